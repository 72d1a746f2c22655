"""Turns pytest's reports into messages, for workers and attached sessions alike."""

from __future__ import annotations

import re
import traceback
from typing import Any, Generator

import pytest

from gpu_test._distributed.layout import has_marks
from gpu_test._plugin import cut_off
from gpu_test._plugin.forks import record_forks
from gpu_test._plugin.leaks import Leaks
from gpu_test._plugin.shared_teardown import SharedTeardown
from gpu_test._plugin.state import StateWatcher
from gpu_test._protocol.attempt import TRACEBACK_LIMIT, Attempt, truncate
from gpu_test._protocol.channel import encodable
from gpu_test._protocol.messages import SessionChannel
from gpu_test._test_case import tear_down_interrupted

# pytest-timeout gets this much longer than its mark says to end a test in its own way.
_PLUGIN_GRACE_SECONDS = 2.0
# The commands with which CI hosts are told of a secret. The supervisor reads them.
_DECLARATION = re.compile(r"(?:::add-mask::|##\[add-mask|##vso\[task\.set).*", re.IGNORECASE)


class SessionReporter:
    """Reports how a session ends."""

    # Interruptions that another message has told the supervisor about.
    _ALREADY_REPORTED: tuple[type[BaseException], ...] = ()

    def __init__(self, channel: SessionChannel) -> None:
        self._channel = channel

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        self._report_halt(excinfo.value)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: Any) -> Generator[None, Any, None]:
        self._channel.finishing()
        if self._channel.is_cut_off:
            cut_off.clean_up_and_die(session)
        self._begin_finishing(session)
        yield

    def pytest_internalerror(self, excrepr: object) -> None:
        self._channel.internal_error(truncate(str(excrepr), TRACEBACK_LIMIT))

    def _report_halt(self, error: BaseException) -> None:
        if isinstance(error, pytest.exit.Exception):
            self._channel.halted(f"pytest.exit: {error.msg}", by_pytest_exit=True)
        elif not isinstance(error, self._ALREADY_REPORTED):
            reason = "".join(traceback.format_exception_only(type(error), error)).rstrip()
            self._channel.halted(reason, by_pytest_exit=False)

    def _begin_finishing(self, session: Any) -> None:
        """Only pytest's last hooks are left."""


class Reporter(SessionReporter):
    """Reports on the running test. A subclass calls `_begin` and `_result` around each test."""

    def __init__(self, settings: dict[str, Any], channel: SessionChannel, stack_file: str) -> None:
        super().__init__(channel)
        record_forks(settings["forks"])
        project: list[str] = settings["project_folders"]
        self._state = StateWatcher(channel)
        self._stack_file = stack_file
        self._project = project
        self._attempt = Attempt(project)
        self._earlier: list[dict[str, object]] = []
        self._has_timeout_plugin = False
        self._supervisor_has_timer = False
        self._item: Any = None
        self._leaks = Leaks()
        # The seconds in the running test's `timeout` mark.
        self._own_limit: float | None = None
        self._shared_teardown = SharedTeardown(channel, self._blame_shared_fixture)

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: Any) -> None:
        config.pluginmanager.register(self._shared_teardown)
        config.pluginmanager.register(self._state)
        if not config.pluginmanager.has_plugin("timeout"):
            config.addinivalue_line("markers", "timeout(seconds): this test's own time limit")

    def pytest_collectreport(self, report: Any) -> None:
        self._declare_secrets(report, "")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.sections:
            self._declare_secrets(report, report.when)
        if report.outcome == "rerun":
            # pytest-rerunfailures tries again, within this process.
            report.outcome = "failed"
            self._attempt.add(report)
            report.outcome = "rerun"
            self._earlier.append(self._attempt.describe())
            self._attempt = Attempt(self._project)
            self._begin_rerun()
            return
        self._attempt.add(report)
        if report.outcome == "failed":
            if report.when == "teardown" and self._attempt.shared_cause is None:
                self._attempt.shared_cause = self._shared_teardown.suspect
            self._attempt.shared_cause = self._attempt.shared_cause or self._leaks.cause_of(report)
            self._check_failure(self._attempt.errors[-1])
            if not hasattr(report, "context"):
                # The teardown may hang or crash, and the traceback would then be lost.
                self._channel.failing(self._attempt.describe())

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        super().pytest_keyboard_interrupt(excinfo)
        if excinfo.type is KeyboardInterrupt:
            cut_off.write_stack(excinfo.tb, self._stack_file)
            tear_down_interrupted(excinfo.tb)

    @pytest.hookimpl(optionalhook=True)
    def pytest_timeout_set_timer(self, settings: Any) -> bool | None:
        """Gives the supervisor the timer of the `thread` method, which would end the process."""
        self._supervisor_has_timer = settings.method == "thread" and 0 < settings.timeout < 1e9
        if self._supervisor_has_timer:
            self._channel.timer(settings.timeout)
        return self._supervisor_has_timer or None

    @pytest.hookimpl(optionalhook=True)
    def pytest_timeout_cancel_timer(self) -> None:
        if self._supervisor_has_timer:
            self._channel.timer(None)

    def _begin_rerun(self) -> None:
        if self._item is not None:
            self._channel.time_limit(self._own_limit)

    def _declare_secrets(self, report: Any, phase: str) -> None:
        """The output of a test that passes is never sent, but a later test may show its secret."""
        for title, text in report.sections:
            found = _DECLARATION.findall(str(text)) if str(title).endswith(phase) else []
            if found:
                self._channel.declared("\n".join(found))

    def _check_failure(self, error: str) -> None:
        """Raises if this failure must not count."""

    def _blame_shared_fixture(self, cause: str, error: BaseException) -> None:
        self._attempt.shared_cause = self._attempt.shared_cause or cause

    def _begin(self, name: str, item: Any) -> None:
        self._attempt = Attempt(self._project)
        self._earlier = []
        self._leaks.begin_test()
        self._item = item
        self._own_limit = None
        self._state.begin_test(name, item)
        if item is None:
            self._channel.started(name)
            return
        self._has_timeout_plugin = item.config.pluginmanager.has_plugin("timeout")
        line = item.location[1]
        line = line + 1 if isinstance(line, int) and line >= 0 else None
        self._own_limit = self._marked_timeout(item)
        self._channel.started(name, line, self._own_limit)

    def _ensure_outcome(self) -> None:
        if self._attempt.outcome is None:
            self._attempt.fail("error", "a plugin took this test over and reported no result")

    def _result(self) -> tuple[dict[str, object], list[dict[str, object]]]:
        if self._attempt.failed and self._attempt.cause is None and self._timed_out():
            self._attempt.cause = "timeout"
        return self._attempt.describe(), self._earlier

    def _timed_out(self) -> bool:
        return self._has_timeout_plugin and any(
            error.startswith("Failed: Timeout") for error in self._attempt.errors
        )

    def _marked_timeout(self, item: Any) -> float | None:
        """The seconds in the test's `timeout` mark. Zero means no limit."""
        mark = item.get_closest_marker("timeout") if has_marks(item) else None
        if mark is None:
            return None
        try:
            seconds = float(mark.args[0] if mark.args else mark.kwargs["timeout"])
        except (KeyError, TypeError, ValueError):
            return None
        if not 0 < seconds < 1e9:
            return 0.0
        if not self._has_timeout_plugin:
            return seconds
        # `func_only` leaves fixtures out of the limit, which the supervisor's timer cannot do.
        if mark.kwargs.get("func_only", getattr(item.config, "_env_timeout_func_only", False)):
            return 0.0
        return seconds + _PLUGIN_GRACE_SECONDS


def report_uncollected(channel: SessionChannel, project: list[str], report: Any) -> None:
    """Reports a file or class that was skipped, or could not be collected."""
    attempt = Attempt(project)
    attempt.add(report)
    channel.uncollected(encodable(report.nodeid) or "(collection)", attempt.describe())
