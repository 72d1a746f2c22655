"""Reports from a pytest that runs its own loop, prints its own report and writes its own files."""

from __future__ import annotations

import contextlib
import os
import sys
import traceback
from typing import Any, Generator, NoReturn

import pytest

from gpu_test import _plugin
from gpu_test._attach.session import XDIST_RUN, AttachedSession
from gpu_test._distributed.plugin import RanksPlugin
from gpu_test._gpus import Gpus
from gpu_test._patching import replaced
from gpu_test._plugin.capture import NamedCapture
from gpu_test._plugin.excuses import Excuses
from gpu_test._plugin.last_failed import LastFailed
from gpu_test._plugin.marks import Marks
from gpu_test._plugin.reporter import Reporter, location_of, report_uncollected
from gpu_test._protocol.channel import encodable

_PYTEST_PROGRAMS = ("/pytest", "/py.test", "/pytest/__main__.py", "/pytest.exe/__main__.py")
_LISTING_OPTIONS = ("collectonly", "setupplan", "setuponly")
# Stands for the exit status while pytest has begun and has not returned one.
_NO_STATUS = int(pytest.ExitCode.INTERNAL_ERROR)


def attach(config: Any) -> None:
    """Adds our plugins to a pytest that is starting, unless a session is attached already."""
    attached = AttachedSession.begin()
    if attached is None:
        return
    reporter = AttachedReporter(attached)
    config.add_cleanup(reporter.end_unless_running)
    settings = attached.settings
    gpus = Gpus(lambda: settings["gpus"]["installed"], settings["gpus"]["fail_if_too_few"])
    ranks = RanksPlugin(gpus, attached.channel.rank_output)
    for plugin in (reporter, Marks(gpus), ranks, NamedCapture(attached.capture)):
        config.pluginmanager.register(plugin)
    config.pluginmanager.register(LastFailed(settings["suite"], is_written=True))
    if settings["quarantine"]:
        config.pluginmanager.register(Excuses(settings["quarantine"]))
    _plugin.register(config.pluginmanager)


class AttachedReporter(Reporter):
    def __init__(self, attached: AttachedSession) -> None:
        project = attached.settings["project_folders"]
        super().__init__(project, attached.channel, attached.capture["stack"])
        self._attached = attached
        self._names: dict[int, str] = {}
        self._session: Any = None
        self._is_xdist_controller = False
        self._has_options = False
        self._is_running = False
        self._is_finishing = False
        self._has_reported_start = False
        # Whether the options ask only for a list of the tests or of their fixtures.
        self._runs_no_tests = False
        self._has_skipped_files = False
        self._has_found_tests = False
        self._exit_patch = contextlib.ExitStack()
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
        self._attached.exit_code = _NO_STATUS
        outcome = yield
        if outcome.excinfo:
            self._report_exception(outcome.excinfo[1])
        else:
            self._has_options = True
            self._attached.exit_code = 0

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, None]:
        option = config.option
        if self._attached.settings["verbose"] and hasattr(option, "verbose"):
            option.verbose = max(option.verbose, 1)
        self._runs_no_tests = any(getattr(option, name, False) for name in _LISTING_OPTIONS)
        self._is_running = True
        self._attached.exit_code = _NO_STATUS
        outcome = yield
        error = outcome.excinfo and outcome.excinfo[1]
        if isinstance(error, SystemExit) and self._is_finishing:
            code = error.code
            self._end(code if isinstance(code, int) else int(code is not None))
        elif error:
            self._report_exception(error)
            self._end(self._attached.exit_code)
        else:
            self._end(int(outcome.get_result() or 0))

    def _report_exception(self, error: BaseException) -> None:
        """Says why pytest ends without a session's exit status. The script may not notice."""
        if not isinstance(error, pytest.UsageError):
            details = "".join(traceback.format_exception(type(error), error, error.__traceback__))
            if self._session is None:
                self._start_failed(f"pytest could not start: {error!r}", details)
            else:
                self._channel.internal_error(details)
            return
        self._attached.exit_code = pytest.ExitCode.USAGE_ERROR
        # xdist's workers report the error themselves, and a collection error is reported already.
        if not self._is_xdist_controller and not (self._session and self._session.testsfailed):
            details = "\n".join(map(str, error.args))
            lines = [line for line in details.splitlines() if line[:1].strip()]
            problem = next((line for line in lines if not line.startswith("usage:")), details)
            self._start_failed(f"pytest could not start: {problem}", details)

    def _start_failed(self, message: str, details: str) -> None:
        if not self._has_reported_start:
            self._has_reported_start = True
            self._channel.uncollected("(start-up)", self._error_outside_test(message, details))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: Any) -> None:
        self._session = session
        self._attached.catch_faults()
        self._is_xdist_controller = session.config.pluginmanager.has_plugin("dsession")
        if self._is_xdist_controller:
            # xdist's workers report for themselves, so that each can be timed and killed alone.
            os.environ[XDIST_RUN] = f"{os.getpid()}-{os.urandom(8).hex()}"
            self._attached.channel.delegated()
        else:
            self._attached.hide_from_children()

    def pytest_collectstart(self, collector: Any) -> None:
        self._channel.collecting(location_of(collector))

    def pytest_itemcollected(self) -> None:
        self._has_found_tests = True

    def pytest_collectreport(self, report: Any) -> None:
        super().pytest_collectreport(report)
        self._has_skipped_files |= report.skipped
        if not report.passed and not self._is_xdist_controller:
            report_uncollected(self._channel, self._project, report)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> Generator[None, Any, None]:
        if not self._is_xdist_controller and not self._runs_no_tests:
            names = self._attached.announce(item.nodeid for item in session.items)
            self._names = dict(zip(map(id, session.items), names))
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
        if self._runs_no_tests:
            yield
            return
        self._begin(self._names.get(id(item)) or encodable(item.nodeid), item)
        outcome = yield
        if outcome.excinfo is None or self._attempt.failed:
            self._ensure_outcome()
            self._attached.finish(*self._result())

    def pytest_runtest_logreport(self, report: Any) -> None:
        if not self._is_xdist_controller:
            super().pytest_runtest_logreport(report)

    def _begin_finishing(self) -> None:
        """A conftest may leave by `os._exit`, and the status of a script's child is not seen."""
        self._is_finishing = True
        leave = os._exit

        def report_and_leave(status: int) -> NoReturn:
            self._end(status)
            self._attached.end_again(self._explained(status))
            leave(status)

        self._exit_patch.enter_context(replaced(os, "_exit", report_and_leave))

    def end_unless_running(self) -> None:
        """pytest cleans up before it returns its exit status, and also if it never runs."""
        if not self._is_running:
            code = self._attached.exit_code
            self._end(code if self._has_options else code or _NO_STATUS)

    def _explained(self, code: int) -> int:
        """Having no tests is no failure if only a list is wanted, or if their files are skipped."""
        # xdist's controller is not told of the tests that its workers deselect.
        may_have_tests = self._has_found_tests or self._is_xdist_controller
        is_all_skipped = self._has_skipped_files and not may_have_tests
        is_empty = code == pytest.ExitCode.NO_TESTS_COLLECTED
        return 0 if is_empty and (self._runs_no_tests or is_all_skipped) else int(code)

    def _end(self, code: int) -> None:
        main = os.path.abspath(getattr(sys.modules["__main__"], "__file__", ""))
        is_program = main.replace(os.sep, "/").endswith(_PYTEST_PROGRAMS)
        # If pytest is the whole program, an exit handler's `os._exit` is still pytest's.
        if not is_program:
            self._exit_patch.close()
        if self._is_xdist_controller:
            os.environ.pop(XDIST_RUN, None)
        self._attached.exit_code = self._explained(code)
        self._attached.end(will_exit=is_program)
