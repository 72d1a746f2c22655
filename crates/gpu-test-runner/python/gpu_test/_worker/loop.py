"""Runs the tests that the supervisor names, and reports on each."""

from __future__ import annotations

import traceback
from typing import Any

import pytest

from gpu_test._channel import Channel
from gpu_test._worker import device
from gpu_test._worker.collection import Collection
from gpu_test._worker.cov import SharedCoverage
from gpu_test._worker.imports import ImportWatch, Stale
from gpu_test._worker.verdict import Attempt, cut

# pytest-timeout gets this much longer than its mark says to end a test in its own way.
_HEAD_START_SECONDS = 2.0
# Characters kept of a traceback that belongs to no test.
_TRACEBACK_LIMIT = 16_000
_NOT_COLLECTED = (
    "a new process did not collect this test; "
    "its id must be the same each time, with no random value, time or address in it"
)


class Loop:
    def __init__(
        self,
        settings: dict[str, Any],
        channel: Channel,
        collection: Collection,
        coverage: SharedCoverage,
        imports: ImportWatch,
    ) -> None:
        self._project = settings["project"]
        self._retries: int = settings["retries"]
        self._channel = channel
        self._collection = collection
        self._coverage = coverage
        self._imports = imports
        self._driver = device.Driver()
        self._attempt = Attempt(self._project)
        self._earlier: list[dict[str, object]] = []
        self._has_timeout_plugin = False
        self._keeps_plugins_clock = False
        self._sole = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        self._has_timeout_plugin = session.config.pluginmanager.has_plugin("timeout")
        self._collection.report(session)
        try:
            while self._follow_next_order(session):
                pass
            self._tear_down(session)
            if self._retries:
                # Then an exit code of 1 can only be a plugin's, which no retry can redeem.
                session.testsfailed = 0
        finally:
            vars(session.config).pop("workerinput", None)
            self._coverage.leave(session.config, sole=self._sole)
        return True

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
            self._imports.check_failure(self._attempt.errors[-1])
            if not hasattr(report, "context"):
                # The teardown may hang or crash, and take this traceback with it.
                self._channel.send("failing", self._attempt.describe())

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        if isinstance(excinfo.value, pytest.exit.Exception):
            self._channel.send(
                "halted", {"reason": f"pytest.exit: {excinfo.value.msg}", "asked": True}
            )
        elif not isinstance(excinfo.value, Stale):
            self._channel.send("halted", {"reason": excinfo.exconly(), "asked": False})

    def pytest_internalerror(self, excrepr: object) -> None:
        self._channel.send("broke", cut(str(excrepr), _TRACEBACK_LIMIT))

    @pytest.hookimpl(optionalhook=True)
    def pytest_timeout_set_timer(self, settings: Any) -> bool | None:
        """pytest-timeout's thread method ends the process. We do too, and name the cause."""
        self._keeps_plugins_clock = settings.method == "thread" and 0 < settings.timeout < 1e9
        if self._keeps_plugins_clock:
            self._channel.send("limit", settings.timeout)
        return self._keeps_plugins_clock or None

    @pytest.hookimpl(optionalhook=True)
    def pytest_timeout_cancel_timer(self) -> None:
        if self._keeps_plugins_clock:
            self._channel.send("limit", None)

    def _tear_down(self, session: Any) -> None:
        """After an early stop, fixtures are still up for a test that never came."""
        state = session._setupstate
        finish = getattr(state, "teardown_all", None) or (lambda: state.teardown_exact(None))
        try:
            finish()
        except (Exception, pytest.fail.Exception) as error:
            attempt = Attempt(self._project)
            attempt.fail("error", repr(error), cut(traceback.format_exc(), _TRACEBACK_LIMIT))
            self._channel.send("teardown_failed", attempt.describe())

    def _follow_next_order(self, session: Any) -> bool:
        self._channel.send("ready")
        order = self._channel.receive()
        if "run" not in order:
            self._sole = order.get("stop", {}).get("sole", False)
            return False
        names = order["run"]["tests"]
        for name, following in zip(names, [*names[1:], order["run"]["next"]]):
            usable = self._run(name, self._collection.items.get(following))
            reason = session.shouldfail or session.shouldstop
            if reason:
                self._channel.send("halted", {"reason": str(reason), "asked": False})
            if reason or not usable:
                return False
            if self._attempt.failed:
                break  # What comes after a failure is for the supervisor to say.
        return True

    def _run(self, name: str, following: Any) -> bool:
        """Runs one test, and tells whether this process is fit for another."""
        self._attempt, self._earlier = Attempt(self._project), []
        item = self._collection.items.get(name)
        if item is None:
            self._channel.send("started", (name, None, None))
            self._attempt.fail("error", _NOT_COLLECTED)
        else:
            line = item.location[1]
            line = line + 1 if isinstance(line, int) and line >= 0 else None
            self._channel.send("started", (name, line, self._own_timeout(item)))
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        if self._attempt.outcome is None:
            self._attempt.fail("error", "a plugin took this test over and reported no result")

        poisoned = self._judge_device(name, item)
        if self._attempt.failed and self._attempt.cause is None and self._timed_out():
            self._attempt.cause = "timeout"
        self._channel.queue("finished", (self._attempt.describe(), self._earlier))
        if poisoned:
            self._channel.send("poisoned")
        return not poisoned

    def _judge_device(self, name: str, item: Any) -> bool:
        attempt = self._attempt
        error = self._driver.sticky_error()
        if error is not None and not attempt.failed:
            if attempt.outcome == "passed" and not device.expects_an_error(item):
                attempt.fail("failed", f"CUDA error: {error}, in a kernel that this test launched")
            else:
                self._channel.queue("warning", f"{name} left CUDA unusable: {error}")
        poisoned = error is not None or (
            attempt.failed and device.names_sticky_error(attempt.errors)
        )
        if poisoned:
            attempt.cause = "device"
        return poisoned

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
