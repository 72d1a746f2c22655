"""What a worker and a guest both tell the supervisor of the test that is running."""

from __future__ import annotations

from typing import Any

import pytest

from gpu_test._protocol.messages import SessionChannel
from gpu_test._protocol.attempt import Attempt, cut

# pytest-timeout gets this much longer than its mark says to end a test in its own way.
_HEAD_START_SECONDS = 2.0
# Characters kept of a traceback that belongs to no test.
TRACEBACK_LIMIT = 16_000


class Witness:
    # Interruptions that the supervisor has heard of in another way.
    _UNREMARKABLE: tuple[type[BaseException], ...] = ()

    def __init__(self, project: list[str], channel: SessionChannel) -> None:
        self._project = project
        self._channel = channel
        self._attempt = Attempt(project)
        self._earlier: list[dict[str, object]] = []
        self._has_timeout_plugin = False
        self._keeps_plugins_clock = False

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.outcome == "rerun":
            # pytest-rerunfailures tries again, within this process.
            report.outcome = "failed"
            self._attempt.add(report)
            report.outcome = "rerun"
            self._earlier.append(self._attempt.describe())
            self._attempt = Attempt(self._project)
            return
        self._attempt.add(report)
        if report.failed:
            self._check_failure(self._attempt.errors[-1])
            if not hasattr(report, "context"):
                # The teardown may hang or crash, and take this traceback with it.
                self._channel.failing(self._attempt.describe())

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        if isinstance(excinfo.value, pytest.exit.Exception):
            self._channel.halted(f"pytest.exit: {excinfo.value.msg}", by_pytest_exit=True)
        elif not isinstance(excinfo.value, self._UNREMARKABLE):
            self._channel.halted(excinfo.exconly(), by_pytest_exit=False)

    def pytest_internalerror(self, excrepr: object) -> None:
        self._channel.internal_error(cut(str(excrepr), TRACEBACK_LIMIT))

    @pytest.hookimpl(optionalhook=True)
    def pytest_timeout_set_timer(self, settings: Any) -> bool | None:
        """pytest-timeout's thread method ends the process. We do too, and name the cause."""
        self._keeps_plugins_clock = settings.method == "thread" and 0 < settings.timeout < 1e9
        if self._keeps_plugins_clock:
            self._channel.time_limit(settings.timeout)
        return self._keeps_plugins_clock or None

    @pytest.hookimpl(optionalhook=True)
    def pytest_timeout_cancel_timer(self) -> None:
        if self._keeps_plugins_clock:
            self._channel.time_limit(None)

    def _check_failure(self, error: str) -> None:
        """Raises if this failure must not count."""

    def _begin(self, name: str, item: Any) -> None:
        self._attempt, self._earlier = Attempt(self._project), []
        if item is None:
            self._channel.started(name)
            return
        self._has_timeout_plugin = item.config.pluginmanager.has_plugin("timeout")
        line = item.location[1]
        line = line + 1 if isinstance(line, int) and line >= 0 else None
        self._channel.started(name, line, self._own_timeout(item))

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

    def _own_timeout(self, item: Any) -> float | None:
        """The seconds in the test's `timeout` mark. Zero means no limit."""
        mark = item.get_closest_marker("timeout")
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
        # Then the mark leaves fixtures out, which our clock cannot do.
        if mark.kwargs.get("func_only", getattr(item.config, "_env_timeout_func_only", False)):
            return 0.0
        return seconds + _HEAD_START_SECONDS
