"""Runs the tests that the supervisor names, and reports on each."""

from __future__ import annotations

import traceback
from typing import Any

import pytest
from _pytest.skipping import evaluate_skip_marks

from gpu_test import _coverage
from gpu_test._plugin import cut_off, device
from gpu_test._plugin.collection import Collection
from gpu_test._plugin.cov import SharedCoverage
from gpu_test._plugin.division import Division
from gpu_test._plugin.imports import ImportWatcher, StaleSnapshot
from gpu_test._plugin.reporter import Reporter
from gpu_test._protocol.attempt import Attempt
from gpu_test._protocol.messages import WorkerChannel

_NOT_COLLECTED = (
    "a new process did not collect this test; "
    "its id must be the same each time, with no random value, time or address in it"
)


class Loop(Reporter):
    _ALREADY_REPORTED = (StaleSnapshot,)
    _channel: WorkerChannel

    def __init__(
        self,
        settings: dict[str, Any],
        channel: WorkerChannel,
        collection: Collection,
        coverage: SharedCoverage,
        imports: ImportWatcher,
        division: Division,
    ) -> None:
        super().__init__(settings["project_folders"], channel, settings["capture"]["stack"])
        # The tests that are not to be run again for the sake of one that depends on them.
        self._done: set[str] = set(settings["fatal_tests"])
        self._passed: set[str] = set()
        # The tests that a mark skips, or that depend on one. No other process would run them.
        self._never_run: set[str] = set()
        self._collects_all: bool = settings["scope"] == "all"
        self._collection = collection
        self._coverage = coverage
        self._imports = imports
        self._division = division
        self._driver = device.Driver()
        self._was_only_worker = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        _coverage.checkpoint()
        self._collection.report(session)
        self._coverage.before_tests(session.config)
        self._division.before_tests(session.config)
        try:
            while self._follow_next_order(session):
                pass
            self._tear_down(session)
            self._collection.report_late_tests(session)
        finally:
            vars(session.config).pop("workerinput", None)
            self._coverage.before_report(session.config, self._was_only_worker)
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        if session.shouldstop:
            raise session.Interrupted(session.shouldstop)
        return True

    def _check_failure(self, error: str) -> None:
        self._imports.check_failure(error)

    def _blame_shared_fixture(self, name: str, error: BaseException) -> None:
        # Once a test has left CUDA unusable, every later call fails, through no fault of its own.
        if not (self._has_lost_gpu() and device.is_only_sticky(error)):
            super()._blame_shared_fixture(name, error)

    def _finishing_failed(self, error: BaseException) -> None:
        # With the GPU context lost, the way in which the process exits does not count.
        is_on_purpose = isinstance(error, (SystemExit, pytest.exit.Exception))
        if self._has_lost_gpu() and not is_on_purpose:
            self._report_teardown(error)

    def _report_teardown(self, error: BaseException) -> bool:
        """Returns False for an error that only repeats the last test's CUDA error."""
        if self._has_lost_gpu() and device.is_only_sticky(error):
            return False
        details = "".join(traceback.format_exception(type(error), error, error.__traceback__))
        self._channel.teardown_failed(self._error_outside_test(repr(error), details))
        return True

    def _has_lost_gpu(self) -> bool:
        return self._attempt.cause == "device" or device.mentions_sticky_error(self._attempt.errors)

    def _tear_down(self, session: Any) -> None:
        """After an early stop, fixtures are still set up for a next test that never ran."""
        try:
            cut_off.tear_down_all(session)
        except (Exception, pytest.fail.Exception) as error:
            session.testsfailed += self._report_teardown(error)

    def _follow_next_order(self, session: Any) -> bool:
        """Returns whether to ask the supervisor for another instruction."""
        instruction = self._channel.ready()
        if "stop" in instruction:
            self._was_only_worker = instruction["stop"]["was_only_worker"]
            return False
        names = instruction["run"]["tests"]
        for name, next_name in zip(names, [*names[1:], instruction["run"]["next"]]):
            usable = self._run(name, next_name)
            reason = session.shouldfail or session.shouldstop
            if reason:
                self._channel.halted(str(reason), by_pytest_exit=False)
            if reason or not usable:
                return False
            if self._attempt.failed:
                break  # After a failure, the supervisor decides what runs next.
        return True

    def _run(self, name: str, next_name: str | None) -> bool:
        """Runs one test. Returns whether this process can run another."""
        item = self._collection.items.get(name)
        self._begin(name, item)
        if item is None:
            self._attempt.fail("error", _NOT_COLLECTED)
        else:
            self._run_prerequisites(name, item)
            self._done.add(name)
            upcoming = next_name and (self._missing_before(next_name) or [next_name])[0]
            next_item = self._collection.items.get(upcoming or "")
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=next_item)
        self._ensure_outcome()
        _coverage.checkpoint()

        context_lost = self._check_gpu(name, item)
        unmet = self._note_outcome(name)
        last, earlier = self._result()
        last.update(self._division.fields_of(item))
        self._channel.finished(last, earlier, unmet)
        if context_lost:
            self._channel.gpu_context_lost()
        return not context_lost

    def _note_outcome(self, name: str) -> list[str]:
        """For a test that was skipped or xfailed, returns what it needs and has not passed here."""
        if self._attempt.outcome in ("passed", "xpassed"):
            self._passed.add(name)
        if self._attempt.outcome not in ("skipped", "xfailed"):
            return []
        reason = self._attempt.message or ""
        needs = self._collection.dependencies.behind_skip(name, reason, not self._collects_all)
        if self._never_run.intersection(needs) or _is_skipped_by_mark(self._collection.items[name]):
            self._never_run.add(name)
            return []
        return [needed for needed in needs if needed not in self._passed]

    def _missing_before(self, name: str) -> list[str]:
        return self._collection.dependencies.missing_before(name, self._done)

    def _run_prerequisites(self, name: str, item: Any) -> None:
        """Runs again what a test depends on and another process has run, or it would be skipped.

        That is so after a crash, in a retry, and for a test that depends on another isolated file.
        The outcomes are dropped, since those tests have theirs.
        """
        names = self._missing_before(name)
        if not names:
            return
        self._done.update(names)
        failures = item.session.testsfailed
        items = [self._collection.items[name] for name in names]
        for needed_name, needed, next_item in zip(names, items, [*items[1:], item]):
            self._channel.time_limit(self._marked_timeout(needed))
            item.config.hook.pytest_runtest_protocol(item=needed, nextitem=next_item)
            self._note_outcome(needed_name)
            if self._attempt.shared_fixture is None:
                self._attempt = Attempt(self._project)
        self._earlier = []
        item.session.testsfailed = failures
        self._channel.time_limit(self._marked_timeout(item))

    def _check_gpu(self, name: str, item: Any) -> bool:
        """Returns whether the test left the GPU context unusable, and records that as its cause."""
        attempt = self._attempt
        error = self._driver.sticky_error()
        if error is not None and not attempt.failed:
            if attempt.outcome == "passed" and not device.expects_an_error(item):
                attempt.fail("failed", f"CUDA error: {error}, in a kernel that this test launched")
            else:
                self._channel.warning(f"{name} left CUDA unusable: {error}")
        if error is None and not (attempt.failed and device.mentions_sticky_error(attempt.errors)):
            return False
        attempt.cause = "device"
        return True


def _is_skipped_by_mark(item: Any) -> bool:
    try:
        return evaluate_skip_marks(item) is not None
    except (Exception, pytest.fail.Exception):
        return False  # A hook has skipped the test before pytest came to its faulty mark.
