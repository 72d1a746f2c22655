"""Runs the tests that the supervisor names, and reports on each."""

from __future__ import annotations

import traceback
from typing import Any

import pytest

from gpu_test import _coverage
from gpu_test._protocol.messages import WorkerChannel
from gpu_test._plugin import device
from gpu_test._plugin.collection import Collection
from gpu_test._plugin.cov import SharedCoverage
from gpu_test._plugin.imports import ImportWatch, Stale
from gpu_test._protocol.attempt import Attempt, cut
from gpu_test._plugin.reporter import TRACEBACK_LIMIT, Witness

_NOT_COLLECTED = (
    "a new process did not collect this test; "
    "its id must be the same each time, with no random value, time or address in it"
)


class Loop(Witness):
    _UNREMARKABLE = (Stale,)
    _channel: WorkerChannel

    def __init__(
        self,
        settings: dict[str, Any],
        channel: WorkerChannel,
        collection: Collection,
        coverage: SharedCoverage,
        imports: ImportWatch,
    ) -> None:
        super().__init__(settings["project_folders"], channel)
        self._retries: int = settings["retries"]
        self._collection = collection
        self._coverage = coverage
        self._imports = imports
        self._driver = device.Driver()
        self._sole = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        _coverage.checkpoint()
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

    def _check_failure(self, error: str) -> None:
        self._imports.check_failure(error)

    def _tear_down(self, session: Any) -> None:
        """After an early stop, fixtures are still up for a test that never came."""
        state = session._setupstate
        finish = getattr(state, "teardown_all", None) or (lambda: state.teardown_exact(None))
        try:
            finish()
        except (Exception, pytest.fail.Exception) as error:
            attempt = Attempt(self._project)
            attempt.fail("error", repr(error), cut(traceback.format_exc(), TRACEBACK_LIMIT))
            self._channel.teardown_failed(attempt.describe())

    def _follow_next_order(self, session: Any) -> bool:
        order = self._channel.ready()
        if "stop" in order:
            self._sole = order["stop"]["was_only_worker"]
            return False
        names = order["run"]["tests"]
        for name, following in zip(names, [*names[1:], order["run"]["next"]]):
            usable = self._run(name, self._collection.items.get(following))
            reason = session.shouldfail or session.shouldstop
            if reason:
                self._channel.halted(str(reason), by_pytest_exit=False)
            if reason or not usable:
                return False
            if self._attempt.failed:
                break  # What comes after a failure is for the supervisor to say.
        return True

    def _run(self, name: str, following: Any) -> bool:
        """Runs one test, and tells whether this process is fit for another."""
        item = self._collection.items.get(name)
        self._begin(name, item)
        if item is None:
            self._attempt.fail("error", _NOT_COLLECTED)
        else:
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        self._ensure_outcome()
        _coverage.checkpoint()

        poisoned = self._judge_device(name, item)
        self._channel.finished(*self._result())
        if poisoned:
            self._channel.gpu_context_lost()
        return not poisoned

    def _judge_device(self, name: str, item: Any) -> bool:
        attempt = self._attempt
        error = self._driver.sticky_error()
        if error is not None and not attempt.failed:
            if attempt.outcome == "passed" and not device.expects_an_error(item):
                attempt.fail("failed", f"CUDA error: {error}, in a kernel that this test launched")
            else:
                self._channel.warning(f"{name} left CUDA unusable: {error}")
        poisoned = error is not None or (
            attempt.failed and device.names_sticky_error(attempt.errors)
        )
        if poisoned:
            attempt.cause = "device"
        return poisoned
