"""What a worker knows about the tests that others depend on: which have run, and how they ended."""

from __future__ import annotations

from typing import Any

import pytest
from _pytest.skipping import evaluate_skip_marks

from gpu_test._plugin.collection import Collection
from gpu_test._plugin.lease import always_skips
from gpu_test._protocol.attempt import Attempt
from gpu_test._protocol.messages import Fields


class Prerequisites:
    def __init__(self, collection: Collection, *, collects_all: bool) -> None:
        self._collection = collection
        self._collects_all = collects_all
        # The tests that are not to be run again for the sake of one that depends on them.
        self.done: set[str] = set()
        # The tests that have failed for good, in any process.
        self.failed: list[str] = []
        self._passed: set[str] = set()
        # The tests that a mark has skipped, or that depend on one.
        self._skipped_by_mark: set[str] = set()
        # For each skipped test, the failed ones that it depends on, also through skipped ones.
        self._failures_behind: dict[str, set[str]] = {}

    def missing_before(self, name: str) -> list[str]:
        """The tests that have to run in this process before `name` can."""
        names = self._collection.dependencies.missing_before(name, self.done)
        return [] if names and self._is_always_skipped(name) else names

    def note_outcome(self, name: str, attempt: Attempt) -> list[Fields]:
        """For a test that was skipped or xfailed, returns what it needs and has not passed here."""
        if attempt.outcome in ("passed", "xpassed"):
            self._passed.add(name)
        if attempt.outcome not in ("skipped", "xfailed"):
            return []
        reason = attempt.message or ""
        needs = self._collection.dependencies.behind_skip(name, reason, not self._collects_all)
        unmet = {it for it in needs if it not in self._passed}
        failures = {each for it in unmet for each in self._failures_behind.get(it, [it])}
        self._failures_behind[name] = failures
        if self._skipped_by_mark & unmet or is_skipped_by_mark(self._collection.items[name]):
            self._skipped_by_mark.add(name)
        causes = [] if self._is_always_skipped(name) else sorted(unmet | failures)
        return [{"id": it, "is_skipped_by_mark": it in self._skipped_by_mark} for it in causes]

    def _is_always_skipped(self, name: str) -> bool:
        """Whether a mark skips the test, whatever has run before it."""
        marks = self._collection.dependencies.skip_marks(name)
        return any(map(always_skips, marks))


def is_skipped_by_mark(item: Any) -> bool:
    try:
        return evaluate_skip_marks(item) is not None
    except (Exception, pytest.fail.Exception):
        return False  # A hook has skipped the test before pytest came to its faulty mark.
