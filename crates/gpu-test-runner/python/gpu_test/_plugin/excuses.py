"""Keeps the failures that may be excused out of pytest's exit status.

Whatever else fails the session, such as a coverage threshold, then still shows in that status.
"""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Iterator

import pytest

from gpu_test._patching import replaced
from gpu_test._quarantine import Quarantine


class Excuses:
    def __init__(
        self, quarantine: list[str], is_run_again: Callable[[Any], bool] = lambda report: False
    ) -> None:
        """`is_run_again` says of a failed report whether its test may get another try."""
        self._quarantine = Quarantine(quarantine)
        self._is_run_again = is_run_again
        # Whether another process decides which files cannot be collected.
        self.excuses_collection = False
        self._session: Any = None
        # Whether a report belongs to a test's result. Only such a failure can be excused.
        self._is_in_test = False

    def pytest_sessionstart(self, session: Any) -> None:
        self._session = session
        # xdist's controller runs no test itself, and gets its workers' reports.
        self._is_in_test = session.config.pluginmanager.has_plugin("dsession")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Iterator[None]:
        with replaced(self, "_is_in_test", True):
            yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_logreport(self, report: Any) -> Iterator[None]:
        is_own = report.failed and self._is_in_test
        is_excused = is_own and (
            self._is_run_again(report) or self._quarantine.holds(report.nodeid)
        )
        with self._not_counted() if is_excused else contextlib.nullcontext():
            yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collectreport(self, report: Any) -> Iterator[None]:
        is_collecting = self.excuses_collection and not self._session.testscollected
        is_excused = report.failed and (is_collecting or self._quarantine.holds(report.nodeid))
        with self._not_counted() if is_excused else contextlib.nullcontext():
            yield

    @contextlib.contextmanager
    def _not_counted(self) -> Iterator[None]:
        failures = self._session.testsfailed
        # Once this failure has reached `--maxfail`, pytest's decision to stop cannot be undone.
        with replaced(self._session.config.option, "maxfail", 0):
            yield
        # pytest has counted one. Any more is a plugin's own verdict.
        self._session.testsfailed = max(failures, self._session.testsfailed - 1)
