"""Reports from a pytest that runs its own loop, prints its own report and writes its own files."""

from __future__ import annotations

import os
import sys
import traceback
from typing import Any, Generator

import pytest

from gpu_test import _plugin
from gpu_test._attach.quarantine import Quarantine
from gpu_test._attach.session import XDIST_RUN, AttachedSession
from gpu_test._distributed.plugin import RanksPlugin
from gpu_test._gpus import Gpus
from gpu_test._plugin.capture import NamedCapture
from gpu_test._plugin.marks import Marks
from gpu_test._plugin.reporter import Reporter, location_of, report_uncollected
from gpu_test._protocol.channel import encodable

_PYTEST_PROGRAMS = ("/pytest", "/py.test", "/pytest/__main__.py", "/pytest.exe/__main__.py")


def attach(config: Any) -> None:
    """Adds our plugins to a pytest that is starting, unless a session is attached already."""
    attached = AttachedSession.begin()
    if attached is None:
        return
    reporter = AttachedReporter(attached)
    config.add_cleanup(reporter.end)
    settings = attached.settings
    gpus = Gpus(lambda: settings["gpus"]["installed"], settings["gpus"]["fail_if_too_few"])
    ranks = RanksPlugin(gpus, attached.channel.rank_output)
    for plugin in (reporter, Marks(gpus), ranks, NamedCapture(attached.capture)):
        config.pluginmanager.register(plugin)
    if settings["quarantine"]:
        config.pluginmanager.register(Quarantine(settings["quarantine"]))
    _plugin.register(config.pluginmanager)


class AttachedReporter(Reporter):
    def __init__(self, attached: AttachedSession) -> None:
        super().__init__(attached.settings["project_folders"], attached.channel)
        self._attached = attached
        self._names: dict[int, str] = {}
        self._session: Any = None
        self._is_xdist_controller = False
        self._code_without_session = 0
        attached.join(captures_output=True, xdist_run=os.environ.get(XDIST_RUN))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self) -> Generator[None, Any, None]:
        outcome = yield
        error = outcome.excinfo and outcome.excinfo[1]
        if type(error).__name__ == "ConftestImportFailure":
            self._start_failed(str(error), "".join(traceback.format_exception(*outcome.excinfo)))

    # Innermost, since in old versions pytest's own wrapper raises and the outer ones never resume.
    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_cmdline_parse(self) -> Generator[None, Any, None]:
        self._report_usage_error((yield))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, None]:
        if self._attached.settings["verbose"] and hasattr(config.option, "verbose"):
            config.option.verbose = max(config.option.verbose, 1)
        self._report_usage_error((yield))

    def _report_usage_error(self, outcome: Any) -> None:
        """A wrong path or option runs no test, and the script may well swallow the exit code."""
        error = outcome.excinfo and outcome.excinfo[1]
        # xdist's workers report the error themselves, and a collection error is reported already.
        is_reported = self._is_xdist_controller or bool(self._session and self._session.testsfailed)
        if isinstance(error, pytest.UsageError) and not is_reported:
            self._code_without_session = pytest.ExitCode.USAGE_ERROR
            details = "\n".join(map(str, error.args))
            lines = [line for line in details.splitlines() if line[:1].strip()]
            problem = next((line for line in lines if not line.startswith("usage:")), details)
            self._start_failed(f"pytest could not start: {problem}", details)

    def _start_failed(self, message: str, details: str) -> None:
        self._channel.uncollected("(start-up)", self._error_outside_test(message, details))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: Any) -> None:
        self._session = session
        self._attached.catch_faults()
        self._is_xdist_controller = session.config.pluginmanager.has_plugin("dsession")
        if self._is_xdist_controller:
            # xdist's workers report for themselves, so that each can be timed and killed alone.
            os.environ[XDIST_RUN] = f"{os.getpid()}-{os.urandom(8).hex()}"
            self._channel.done(0, will_exit=False)
        else:
            self._attached.hide_from_children()

    def pytest_collectstart(self, collector: Any) -> None:
        self._channel.collecting(location_of(collector))

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed and not self._is_xdist_controller:
            report_uncollected(self._channel, self._project, report)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> Generator[None, Any, None]:
        if not self._is_xdist_controller and not session.config.option.collectonly:
            names = self._attached.announce(item.nodeid for item in session.items)
            self._names = dict(zip(map(id, session.items), names))
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
        self._begin(self._names.get(id(item)) or encodable(item.nodeid), item)
        outcome = yield
        if outcome.excinfo is None or self._attempt.failed:
            self._ensure_outcome()
            self._attached.finish(*self._result())

    def pytest_runtest_logreport(self, report: Any) -> None:
        if not self._is_xdist_controller:
            super().pytest_runtest_logreport(report)

    def end(self) -> None:
        if self._is_xdist_controller:
            os.environ.pop(XDIST_RUN, None)
        main = os.path.abspath(getattr(sys.modules["__main__"], "__file__", ""))
        is_program = main.replace(os.sep, "/").endswith(_PYTEST_PROGRAMS)
        code = getattr(self._session, "exitstatus", self._code_without_session)
        self._attached.end(int(code), will_exit=is_program)
