"""Watches a pytest that runs its own loop, prints its own report and writes its own files."""

from __future__ import annotations

import os
import sys
import traceback
from typing import Any, Generator

import pytest

from gpu_test import _plugin
from gpu_test._protocol.channel import encodable
from gpu_test._distributed.plugin import RanksPlugin
from gpu_test._gpus import Gpus
from gpu_test._attach.quarantine import Quarantine
from gpu_test._attach.session import XDIST_RUN, Visit
from gpu_test._plugin.capture import NamedCapture
from gpu_test._plugin.collection import place_of
from gpu_test._plugin.marks import Marks
from gpu_test._protocol.attempt import Attempt, cut
from gpu_test._plugin.reporter import TRACEBACK_LIMIT, Witness

_PROGRAMS = ("/pytest", "/py.test", "/pytest/__main__.py", "/pytest.exe/__main__.py")


def attach(config: Any) -> None:
    visit = Visit.begin()
    if visit is None:
        return
    guest = Guest(visit)
    config.add_cleanup(guest.leave)
    settings = visit.settings
    gpus = Gpus(lambda: settings["gpus"]["installed"], settings["gpus"]["fail_if_too_few"])
    ranks = RanksPlugin(gpus, visit.channel.rank_output)
    for plugin in (guest, Marks(gpus), ranks, NamedCapture(visit.capture)):
        config.pluginmanager.register(plugin)
    if visit.settings["quarantine"]:
        config.pluginmanager.register(Quarantine(visit.settings["quarantine"]))
    _plugin.register(config.pluginmanager)


class Guest(Witness):
    def __init__(self, visit: Visit) -> None:
        super().__init__(visit.settings["project_folders"], visit.channel)
        self._visit = visit
        self._names: dict[int, str] = {}
        self._session: Any = None
        self._leads_a_team = False
        self._code_without_session = 0
        visit.join(captures_output=True, xdist_run=os.environ.get(XDIST_RUN))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self) -> Generator[None, Any, None]:
        outcome = yield
        error = outcome.excinfo and outcome.excinfo[1]
        if type(error).__name__ == "ConftestImportFailure":
            self._fail_to_start(str(error), "".join(traceback.format_exception(*outcome.excinfo)))

    # Innermost, since in old versions pytest's own wrapper raises and the outer ones never resume.
    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_cmdline_parse(self) -> Generator[None, Any, None]:
        self._note_misuse((yield))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, None]:
        if self._visit.settings["verbose"] and hasattr(config.option, "verbose"):
            config.option.verbose = max(config.option.verbose, 1)
        self._note_misuse((yield))

    def _note_misuse(self, outcome: Any) -> None:
        """A wrong path or option runs no test, and the script may well swallow the exit code."""
        error = outcome.excinfo and outcome.excinfo[1]
        # xdist's workers say it for themselves, and so does a file that cannot be collected.
        is_told = self._leads_a_team or bool(self._session and self._session.testsfailed)
        if isinstance(error, pytest.UsageError) and not is_told:
            self._code_without_session = pytest.ExitCode.USAGE_ERROR
            story = "\n".join(map(str, error.args))
            lines = [line for line in story.splitlines() if line[:1].strip()]
            problem = next((line for line in lines if not line.startswith("usage:")), story)
            self._fail_to_start(f"pytest could not start: {problem}", story)

    def _fail_to_start(self, message: str, story: str) -> None:
        attempt = Attempt(self._project)
        attempt.fail("error", message, cut(story, TRACEBACK_LIMIT))
        self._channel.uncollected("(start-up)", attempt.describe())

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: Any) -> None:
        if not config.pluginmanager.has_plugin("timeout"):
            config.addinivalue_line("markers", "timeout(seconds): this test's own time limit")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: Any) -> None:
        self._session = session
        self._visit.catch_faults()
        self._leads_a_team = session.config.pluginmanager.has_plugin("dsession")
        if self._leads_a_team:
            # xdist's workers report for themselves, so that each can be timed and ended alone.
            os.environ[XDIST_RUN] = f"{os.getpid()}-{os.urandom(8).hex()}"
            self._channel.done(0)
        else:
            self._visit.hide()

    def pytest_collectstart(self, collector: Any) -> None:
        self._channel.collecting(place_of(collector))

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed and not self._leads_a_team:
            attempt = Attempt(self._project)
            attempt.add(report)
            name = encodable(report.nodeid) or "(collection)"
            self._channel.uncollected(name, attempt.describe())

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> Generator[None, Any, None]:
        if not self._leads_a_team and not session.config.option.collectonly:
            names = self._visit.announce(item.nodeid for item in session.items)
            self._names = dict(zip(map(id, session.items), names))
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
        self._begin(self._names.get(id(item)) or encodable(item.nodeid), item)
        outcome = yield
        if outcome.excinfo is None or self._attempt.failed:
            self._ensure_outcome()
            self._visit.finish(*self._result())

    def pytest_runtest_logreport(self, report: Any) -> None:
        if not self._leads_a_team:
            super().pytest_runtest_logreport(report)

    def leave(self) -> None:
        if self._leads_a_team:
            os.environ.pop(XDIST_RUN, None)
        main = os.path.abspath(getattr(sys.modules["__main__"], "__file__", ""))
        is_program = main.replace(os.sep, "/").endswith(_PROGRAMS)
        code = getattr(self._session, "exitstatus", self._code_without_session)
        self._visit.end(int(code), is_leaving=is_program)
