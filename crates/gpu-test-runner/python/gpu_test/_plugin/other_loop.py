"""Lets a plugin's own `pytest_runtestloop` run the tests, if it runs them as pytest would."""

from __future__ import annotations

from typing import Any, Generator

import pytest

from gpu_test._plugin.loop import Loop


class _LoopEnded(BaseException):
    """The supervisor has no further test for this worker."""


class OtherLoop:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._has_run: set[int] = set()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
        if self._loop.is_in_test:
            yield
            return
        name = self._loop.next_test()
        if name is None and (id(item) in self._has_run or not self._loop.has_collected(item)):
            self._loop.refuse_other_loop()
        if name is None or not self._loop.begin_for_other_loop(name, item):
            raise _LoopEnded
        self._has_run.add(id(item))
        outcome = yield
        if outcome.excinfo is None:
            self._loop.end_test(name, item.session)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtestloop(self) -> Generator[None, Any, None]:
        outcome = yield
        if outcome.excinfo is not None and outcome.excinfo[0] is _LoopEnded:
            outcome.force_result(True)
