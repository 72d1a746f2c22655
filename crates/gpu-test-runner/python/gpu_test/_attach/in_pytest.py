"""Reports from a pytest that is not forked, and so runs its own loop."""

from __future__ import annotations

import contextlib
import os
from typing import Any, Generator, NoReturn

import pytest

from gpu_test import _plugin
from gpu_test._attach import program
from gpu_test._attach.exit_status import EmptySession, StartFailures
from gpu_test._attach.session import XDIST_RUN, AttachedSession
from gpu_test._distributed.plugin import RanksPlugin
from gpu_test._gpus import Gpus
from gpu_test._host.junit import find_junit
from gpu_test._patching import replaced
from gpu_test._plugin.capture import NamedCapture
from gpu_test._plugin.debugger import NoDebugger
from gpu_test._plugin.excuses import Excuses
from gpu_test._plugin.last_failed import LastFailed
from gpu_test._plugin.marks import Marks
from gpu_test._plugin.nodes import location_of
from gpu_test._plugin.reporter import Reporter, report_uncollected
from gpu_test._plugin.resuming import OutsideFilesReporter
from gpu_test._plugin.selecting import (
    Deselecting,
    drop_coverage_threshold,
    refuse_appended_coverage,
)
from gpu_test._protocol.attempt import traceback_of
from gpu_test._protocol.channel import encodable

_LISTING_OPTIONS = ("collectonly", "setupplan", "setuponly")
# The key by which xdist's workers tell their controller that this shard runs none of the tests.
_FOR_ANOTHER_SHARD = "gpu_test_for_another_shard"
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
    plugins = [reporter, reporter.empty, StartFailures(attached.channel), Marks(gpus), ranks]
    plugins.append(OutsideFilesReporter(settings["project_folders"][0], attached.channel))
    if not attached.selection.is_all:
        plugins.append(Deselecting(attached.selection))
    for plugin in (*plugins, NamedCapture(attached.capture), NoDebugger()):
        config.pluginmanager.register(plugin)
    config.pluginmanager.register(LastFailed(settings["suite"], is_written=True))
    if settings["quarantine"]:
        config.pluginmanager.register(Excuses(settings["quarantine"]))
    _plugin.register(config.pluginmanager)


class AttachedReporter(Reporter):
    def __init__(self, attached: AttachedSession) -> None:
        super().__init__(attached.settings, attached.channel, attached.capture["stack"])
        self._attached = attached
        self._names: dict[int, str] = {}
        self.empty = EmptySession()
        self._has_session = False
        self._is_xdist_controller = False
        self._has_options = False
        self._is_running = False
        self._is_finishing = False
        # Whether the options ask only for a list of the tests or of their fixtures.
        self._runs_no_tests = False
        self._is_for_another_shard = False
        self._exit_patch = contextlib.ExitStack()
        attached.join(captures_output=True, xdist_run=os.environ.get(XDIST_RUN))

    # Innermost, since in old versions pytest's own wrapper raises and the outer ones never resume.
    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_cmdline_parse(self) -> Generator[None, Any, None]:
        self._attached.exit_code = _NO_STATUS
        outcome = yield
        if outcome.excinfo:
            self._note_exception(outcome.excinfo[1])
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
            self._note_exception(error)
            self._end(self._attached.exit_code)
        else:
            self._end(int(outcome.get_result() or 0))

    def _note_exception(self, error: BaseException) -> None:
        """`StartFailures` reports the errors from before the session."""
        if isinstance(error, pytest.UsageError):
            self._attached.exit_code = pytest.ExitCode.USAGE_ERROR
        elif self._has_session:
            self._channel.internal_error(traceback_of(error))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: Any) -> None:
        self._has_session = True
        if self._attached.selection.is_surely_a_part:
            drop_coverage_threshold(session.config)
        _, shards = self._attached.settings["shard"] or (1, 1)
        if shards > 1 and not self._runs_no_tests:
            refuse_appended_coverage(session.config, self._channel)
        junit = getattr(find_junit(session.config), "logfile", None)
        if junit is not None:
            self._attached.channel.writes_junit(junit)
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

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: Any) -> Generator[None, Any, None]:
        ids = (item.nodeid for item in session.items)
        if not self._runs_no_tests and not self._attached.is_for_this_shard(ids):
            self._leave_to_another_shard(session.config)
            session.config.hook.pytest_deselected(items=session.items)
            session.items = []
        yield

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if getattr(node, "workeroutput", {}).get(_FOR_ANOTHER_SHARD):
            self._leave_to_another_shard(node.config)

    def _leave_to_another_shard(self, config: Any) -> None:
        self._is_for_another_shard = True
        getattr(config, "workeroutput", {})[_FOR_ANOTHER_SHARD] = True
        drop_coverage_threshold(config)

    def pytest_collectreport(self, report: Any) -> None:
        super().pytest_collectreport(report)
        if not report.passed and not self._is_xdist_controller:
            report_uncollected(self._channel, self._project, report)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> Generator[None, Any, None]:
        if not self._is_xdist_controller and not self._runs_no_tests:
            names = self._attached.announce(item.nodeid for item in session.items)
            self._names = dict(zip(map(id, session.items), names))
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any, nextitem: Any) -> Generator[None, Any, None]:
        if self._runs_no_tests:
            yield
            return
        is_first = self._item is None
        self._shared_teardown.begin_test(ends_session=nextitem is None and not is_first)
        self._begin(self._names.get(id(item)) or encodable(item.nodeid), item)
        outcome = yield
        if outcome.excinfo is None or self._attempt.failed:
            self._ensure_outcome()
            self._attached.finish(*self._result())

    def pytest_runtest_logreport(self, report: Any) -> None:
        if not self._is_xdist_controller:
            super().pytest_runtest_logreport(report)

    def _begin_finishing(self, session: Any) -> None:
        """A conftest may leave by `os._exit`, and the status of a script's child is not seen."""
        self._is_finishing = True
        is_part = self._is_for_another_shard or not self._attached.selection.is_all
        if is_part and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK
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
        is_empty = code == pytest.ExitCode.NO_TESTS_COLLECTED
        return 0 if is_empty and (self._runs_no_tests or self.empty.is_all_skipped) else int(code)

    def _end(self, code: int) -> None:
        is_program = program.is_only_pytest()
        # If pytest is the whole program, an exit handler's `os._exit` is still pytest's.
        if not is_program:
            self._exit_patch.close()
        if self._is_xdist_controller:
            os.environ.pop(XDIST_RUN, None)
        self._attached.exit_code = self._explained(code)
        self._attached.end(will_exit=is_program)
