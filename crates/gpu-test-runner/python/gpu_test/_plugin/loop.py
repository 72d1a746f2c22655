"""Runs the tests that the supervisor names, and reports on each."""

from __future__ import annotations

from collections import deque
from typing import Any, Generator

import pytest
from _pytest.skipping import evaluate_xfail_marks

from gpu_test import _coverage, _device
from gpu_test._host.report_keeper import ReportKeeper
from gpu_test._plugin import cut_off
from gpu_test._plugin.collection import Collection
from gpu_test._plugin.conclusion import Conclusion
from gpu_test._plugin.cov import SharedCoverage
from gpu_test._plugin.imports import ImportWatcher, StaleSnapshot
from gpu_test._plugin.lease import Lack
from gpu_test._plugin.prerequisites import Prerequisites, is_skipped_by_mark
from gpu_test._plugin.reporter import Reporter
from gpu_test._plugin.reruns import count_reruns, limit_reruns
from gpu_test._protocol.attempt import Attempt, describe_error, traceback_of
from gpu_test._protocol.messages import WorkerChannel

_NOT_COLLECTED = (
    "a new process did not collect this test; "
    "its id must be the same each time, with no random value, time or address in it"
)
# How long to wait for the kernels of a test that has no time limit. Some are meant to run for ever.
_KERNEL_SECONDS = 30.0
_OTHER_LOOP = "a plugin's `pytest_runtestloop` does not run each test once and in order"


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
        keeper: ReportKeeper,
        conclusion: Conclusion,
    ) -> None:
        super().__init__(settings, channel, settings["capture"]["stack"])
        self._prerequisites = Prerequisites(collection, collects_all=settings["scope"] == "all")
        self._collection = collection
        self._coverage = coverage
        self._imports = imports
        self._keeper = keeper
        self._conclusion = conclusion
        self._driver = _device.Driver(has_gpus=settings["gpus"]["installed"] > 0)
        self._has_timeout: bool = settings["has_timeout"]
        self.lack = Lack(settings)
        # The reruns that a test has left, if this worker runs it again after a crash.
        self._reruns_after_crash: int | None = settings["reruns_left"]
        self._has_reruns = False
        self._reruns_left = 0
        # The tests of the latest instruction that have not begun, and the one reserved to follow.
        self._ordered: deque[str] = deque()
        self._reserved: str | None = None
        self._tests_run = 0
        self._has_repeated = False
        self._has_stopped = False
        self._has_left = False
        self.is_in_test = False

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtestloop(self, session: Any) -> Generator[None, Any, None]:
        """Surrounds the loop, whether that is `run_tests` or a plugin's own."""
        _coverage.checkpoint()
        self._collection.report(session)
        self._coverage.before_tests()
        self._has_reruns = session.config.pluginmanager.has_plugin("rerunfailures")
        outcome = yield
        error = outcome.excinfo and outcome.excinfo[1]
        is_halt = isinstance(error, (KeyboardInterrupt, pytest.exit.Exception))
        if is_halt:
            self._report_halt(error)
        elif not error and self.next_test() is not None:
            self.refuse_other_loop()
        may_host = is_halt or not error or isinstance(error, session.Failed)
        self._leave(session, may_host=may_host)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self) -> Generator[None, Any, None]:
        """Surrounds `pytest_unconfigure` and pytest's last clean-up too."""
        outcome = yield
        if outcome.excinfo:
            self._finishing_failed(outcome.excinfo[1])

    def run_tests(self, session: Any) -> None:
        for name in iter(self.next_test, None):
            item = self._collection.items.get(name)
            self._begin_test(name, item)
            if item is None:
                self._attempt.fail("error", _NOT_COLLECTED)
            else:
                following = self._ordered[0] if self._ordered else self._reserved
                upcoming = (
                    following and (self._prerequisites.missing_before(following) or [following])[0]
                )
                next_item = self._collection.items.get(upcoming or "")
                self._shared_teardown.begin_test(
                    ends_session=next_item is None and self._tests_run > 0
                )
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=next_item)
            self.end_test(name, session)
        self._tear_down(session)
        self._collection.report_late_tests(session)
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        if session.shouldstop:
            raise session.Interrupted(session.shouldstop)

    def next_test(self) -> str | None:
        if not self._ordered and not self._has_stopped:
            order = self._channel.ready().get("run")
            if order is None:
                self._has_stopped = True
            else:
                self._ordered.extend(order["tests"])
                self._reserved = order["next"]
                self._prerequisites.done.update(order["failures"]["fatal"])
                self._prerequisites.failed = order["failures"]["failed"]
        return None if self._has_stopped else self._ordered.popleft()

    def begin_for_other_loop(self, name: str, item: Any) -> bool:
        """Returns False if `item` is not the test that the supervisor has named."""
        if self._collection.items.get(name) is not item:
            self.refuse_other_loop()
            return False
        self._begin_test(name, item)
        return True

    def has_collected(self, item: Any) -> bool:
        return any(it is item for it in self._collection.items.values())

    def end_test(self, name: str, session: Any) -> None:
        self.is_in_test = False
        self._ensure_outcome()
        is_saved = _coverage.checkpoint()
        self._coverage.checkpoint()
        context_lost = self._check_gpu(name)
        self._report_hidden_teardown()
        unmet = self._prerequisites.note_outcome(name, self._attempt)
        last, earlier = self._result()
        if not is_saved:
            last["unsaved"] = True
        lack = None if context_lost and self._attempt.failed else self.lack.name
        self._keeper.end_test(name)
        self._tests_run += 1
        self._channel.finished(last, earlier, unmet, lack)
        if context_lost:
            self._channel.gpu_context_lost()
        reason = session.shouldfail or session.shouldstop
        if reason:
            self._channel.halted(str(reason), by_pytest_exit=False)
        self._has_stopped = bool(reason or context_lost)
        if self._attempt.failed:
            self._ordered.clear()  # After a failure, the supervisor decides what runs next.

    def pytest_collectreport(self, report: Any) -> None:
        if not self._has_left:
            super().pytest_collectreport(report)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if not self._has_left:
            if self.lack.is_possible and not report.passed:
                self.lack.note(report)
            super().pytest_runtest_logreport(report)

    def _leave(self, session: Any, *, may_host: bool) -> None:
        self._has_left = True
        self._keeper.close()
        self._collection.close()
        # Plugins here have seen a second result of each test that was run again for another.
        host = self._channel.leaving() if may_host and not self._has_repeated else None
        if host is None:
            is_cut_short = not session.items or self._tests_run < len(session.items)
            self._conclusion.as_part(session, is_cut_short=is_cut_short)
        else:
            self._conclusion.as_last_worker(session, host, self._collection.items)

    def refuse_other_loop(self) -> None:
        self._has_stopped = True
        self._channel.refused(
            _OTHER_LOOP, "start pytest from a `run` suite, or turn that plugin off"
        )

    def _begin_test(self, name: str, item: Any) -> None:
        self._imports.check_before(item)
        self.is_in_test = True
        self._begin(name, item)
        if item is not None:
            self._run_prerequisites(name, item)
            self._prerequisites.done.add(name)
        if item is not None and self._has_reruns:
            if self._reruns_after_crash is None:
                self._reruns_left = count_reruns(item)
            else:
                self._reruns_left = self._reruns_after_crash
                limit_reruns(item, self._reruns_left)
            if self._reruns_left:
                self._channel.reruns_left(self._reruns_left)
        self._keeper.begin_test()
        self.lack.begin_test()
        self._driver.begin_test(getattr(item, "function", None))

    def _begin_rerun(self) -> None:
        super()._begin_rerun()
        if self._reruns_left:
            self._reruns_left -= 1
            self._channel.reruns_left(self._reruns_left)

    def _check_failure(self, error: str) -> None:
        self._imports.check_failure(error)

    def _blame_shared_fixture(self, cause: str, error: BaseException) -> None:
        # Once a test has left CUDA unusable, every later call fails, through no fault of its own.
        if not (self._has_lost_gpu() and _device.is_only_sticky(error)):
            super()._blame_shared_fixture(cause, error)

    def _finishing_failed(self, error: BaseException) -> None:
        # With the GPU context lost, the way in which the process exits does not count.
        is_on_purpose = isinstance(error, (SystemExit, pytest.exit.Exception))
        if self._has_lost_gpu() and not is_on_purpose:
            self._report_teardown(error)

    def _report_teardown(self, error: BaseException) -> bool:
        """Returns False for an error that only repeats the last test's CUDA error."""
        if self._has_lost_gpu() and _device.is_only_sticky(error):
            return False
        self._channel.teardown_failed(describe_error(repr(error), traceback_of(error)))
        return True

    def _report_hidden_teardown(self) -> None:
        """An `xfail` mark covers the shared teardown that follows its test.

        In one pytest that is the teardown's last test, which may have no such mark.
        """
        failure = self._shared_teardown.failure
        self._shared_teardown.failure = None
        if failure is not None and self._attempt.outcome in ("xfailed", "skipped"):
            node, error = failure
            tests = (item for item in self._collection.items.values() if node in item.listchain())
            last = deque(tests, maxlen=1)
            if last and last[0] is not self._item and not _is_xfailed_by_mark(last[0]):
                self._report_teardown(error)

    def _has_lost_gpu(self) -> bool:
        return self._attempt.cause == "device" or _device.mentions_sticky_error(
            self._attempt.errors
        )

    def _tear_down(self, session: Any) -> None:
        """After an early stop, fixtures are still set up for a next test that never ran."""
        try:
            cut_off.tear_down_all(session)
        except (Exception, pytest.fail.Exception) as error:
            session.testsfailed += self._report_teardown(error)

    def _run_prerequisites(self, name: str, item: Any) -> None:
        """Runs again what a test depends on and another process has run, or it would be skipped.

        That is so after a crash, in a retry, and for a test that depends on another isolated file.
        The outcomes are dropped, since those tests have theirs.
        """
        names = self._prerequisites.missing_before(name)
        if not names:
            return
        self._prerequisites.done.update(names)
        self._has_repeated = True
        failures = item.session.testsfailed
        items = [self._collection.items[name] for name in names]
        for needed_name, needed, next_item in zip(names, items, [*items[1:], item]):
            self._channel.time_limit(self._marked_timeout(needed))
            if needed_name in self._prerequisites.failed:
                self._keep_failing(needed)
            item.config.hook.pytest_runtest_protocol(item=needed, nextitem=next_item)
            self._prerequisites.note_outcome(needed_name, self._attempt)
            self._leaks.begin_test()
            if self._attempt.shared_cause is None:
                self._attempt = Attempt(self._project)
        self._earlier = []
        item.session.testsfailed = failures
        self._channel.time_limit(self._own_limit)

    def _keep_failing(self, item: Any) -> None:
        """Those that depend on a flaky test have to see the outcome that counts."""
        run = item.runtest

        def run_and_fail() -> None:
            run()
            if not self._attempt.failed:
                pytest.fail("this test has failed in another process", pytrace=False)

        item.runtest = run_and_fail

    def _check_gpu(self, name: str) -> bool:
        """Returns whether the test left the GPU context unusable, and records that as its cause."""
        attempt = self._attempt
        is_timed = self._has_timeout if self._own_limit is None else self._own_limit > 0
        error = self._driver.end_test(float("inf") if is_timed else _KERNEL_SECONDS)
        if error is not None and not attempt.failed:
            if attempt.outcome != "xfailed" and not self._driver.caught.has_sticky_error:
                attempt.fail("failed", _device.blame(error))
            else:
                self._channel.warning(f"{name} left CUDA unusable: {error}")
        if error is None and not (attempt.failed and _device.mentions_sticky_error(attempt.errors)):
            return False
        attempt.cause = "device"
        return True


class OwnLoop:
    """Takes the place of pytest's loop. As under pytest, other plugins' hooks come before it."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop

    def pytest_runtestloop(self, session: Any) -> bool:
        self._loop.run_tests(session)
        return True


def _is_xfailed_by_mark(item: Any) -> bool:
    try:
        xfail = evaluate_xfail_marks(item)
        return xfail is not None and xfail.raises is None and not is_skipped_by_mark(item)
    except (Exception, pytest.fail.Exception):
        return False
