"""Reports from unittest, whichever runner drives it, by listening to its `TestResult`."""

from __future__ import annotations

import functools
import os
import re
import sys
import time
import traceback
from collections import Counter
from typing import Any, Callable

from gpu_test._attach.session import AttachedSession
from gpu_test._attach.unittest_loading import is_failure
from gpu_test._attach.unittest_sources import Sources, file_of_class, flatten
from gpu_test._origin import callers
from gpu_test._patching import call_before
from gpu_test._protocol.attempt import Attempt, is_in_project
from gpu_test._protocol.messages import unique_ids
from gpu_test._quarantine import Quarantine
from gpu_test._test_case import tear_down_interrupted

# Saved now, before a test can freeze time.
_now = time.monotonic
# The exit status of pytest, and of unittest from Python 3.12, if there is no test.
_NO_TESTS = 5
_UNITTEST_FRAME = r'(?m)^  File ".*[/\\]unittest[/\\]\w+\.py", .*\n(    .*\n)*'
# The lists of a `TestResult` that make it unsuccessful.
_FAILURES = ("failures", "errors", "unexpectedSuccesses")
# How often each id has been left out. A program may run one suite several times.
_left_out: Counter[str] = Counter()


def patch(module: Any) -> None:
    """`module` is `unittest.suite`."""
    _watch(module.TestSuite, module.BaseTestSuite)
    _watch(module.BaseTestSuite, module.BaseTestSuite)


def _watch(watched_class: Any, suite_class: type) -> None:
    original = watched_class.run

    @functools.wraps(original)
    def run(suite: Any, result: Any, *args: Any, **kwargs: Any) -> Any:
        session = AttachedSession.for_unittest()
        if session is None:
            return original(suite, result, *args, **kwargs)
        session.hide_from_children()
        is_main = any(frame.f_globals.get("__name__") == "unittest.main" for frame in callers())
        if is_main and not suite.countTestCases():
            session.exit_code = _NO_TESTS
        names = _leave_out_others(session, suite, suite_class, result)
        listener = ResultListener(session, list(flatten(suite, suite_class)), names, result)
        try:
            return original(suite, result, *args, **kwargs)
        except KeyboardInterrupt as interrupt:
            session.exit_code = 1
            tear_down_interrupted(interrupt.__traceback__)
            if watched_class is not suite_class:
                suite._tearDownPreviousClass(None, result)
                suite._handleModuleTearDown(result)
            raise
        except BaseException as error:
            # unittest lets these out of the set-up and teardown of a class or a module.
            session.exit_code = int(is_failure(error))
            raise
        finally:
            listener.detach()
            session.end()

    watched_class.run = run


def _leave_out_others(
    session: AttachedSession, suite: Any, suite_class: type, result: Any
) -> list[str]:
    """Skips, unreported, the tests that are not for this process. Returns the ids of the rest."""
    directory = session.settings["directory"]
    ids = [_id_of(test, directory) for test in flatten(suite, suite_class)]
    is_own = session.is_for_this_shard(ids)
    if is_own and not session.settings["done"] and session.selection.is_all:
        return ids
    done = Counter(session.settings["done"])
    names = iter(unique_ids(ids))
    kept_names: list[str] = []
    sources = Sources()

    def is_left_out(test: Any) -> bool:
        name = next(names)
        is_selected = functools.partial(session.selection.holds, name)
        file = os.path.join(directory, name.partition("::")[0])
        if not is_own:
            reason = "is for another shard"
        elif not (is_selected(file) or sources.may_be_selected(test, is_selected)):
            reason = "is not selected"
        elif _left_out[name] < done[name]:
            reason = "ran before the restart"
        else:
            kept_names.append(name)
            return False
        _left_out[name] += 1
        result.startTest(test)
        result.addSkip(test, reason)
        result.stopTest(test)
        return True

    def prune(suite: Any) -> None:
        kept = []
        for test in suite:
            if isinstance(test, suite_class):
                prune(test)
            if isinstance(test, suite_class) or not is_left_out(test):
                kept.append(test)
        suite._tests = kept

    prune(suite)
    return kept_names


class ResultListener:
    def __init__(
        self, session: AttachedSession, tests: list[Any], ids: list[str], result: Any
    ) -> None:
        self._session = session
        self._result = result
        self._project = session.settings["project_folders"]
        self._directory: str = session.settings["directory"]
        names = session.announce(ids)
        # Holds no reference to a test, so that unittest can free it and its tensors after its run.
        self._waiting: dict[int, list[tuple[str, type]]] = {}
        for test, name in zip(tests, names):
            self._waiting.setdefault(id(test), []).append((name, type(test)))
        self._quarantine = Quarantine(session.settings["quarantine"])
        # How many of the failures in `result` are of quarantined tests.
        self._excused = 0
        self._name = ""
        self._attempt: Attempt | None = None
        self._start_time = 0.0

        if session.settings["verbose"] and hasattr(result, "showAll"):
            result.showAll = True
            result.dots = False
        listeners: dict[str, Callable[..., None]] = {
            "startTest": self._start,
            "stopTest": self._stop,
            "addSuccess": lambda test: self._record(test, "passed"),
            "addSkip": lambda test, reason: self._record(test, "skipped", str(reason)),
            "addExpectedFailure": lambda test, error: self._record(test, "xfailed"),
            "addUnexpectedSuccess": lambda test: self._record(test, "failed", "Unexpected success"),
            "addFailure": self._fail,
            "addError": self._fail,
            "addSubTest": lambda test, subtest, error: self._fail(subtest, error),
        }
        self._patched = [name for name in listeners if hasattr(result, name)]
        for name in self._patched:
            call_before(result, name, listeners[name])

    def detach(self) -> None:
        for name in self._patched:
            setattr(self._result, name, getattr(self._result, name).__wrapped__)
        # The script's exit code then says whether anything else has gone wrong.
        if self._excused and self._excused == _count_failures(self._result):
            _forget_failures(self._result)

    def _start(self, test: Any) -> None:
        waiting = self._waiting.get(id(test))
        self._begin(waiting.pop(0)[0] if waiting else _id_of(test, self._directory))

    def _begin(self, name: str) -> Attempt:
        self._name = name
        self._attempt = Attempt(self._project)
        self._start_time = _now()
        self._session.channel.started(name)
        return self._attempt

    def _stop(self, test: object = None) -> None:
        attempt = self._attempt
        self._attempt = None
        if attempt is None or (attempt.outcome is None and sys.exc_info()[0] is KeyboardInterrupt):
            return
        # unittest gives no outcome to a test that only skipped a subtest.
        attempt.outcome = attempt.outcome or "passed"
        attempt.duration = _now() - self._start_time
        is_red = attempt.failed and not self._quarantine.holds(self._name)
        AttachedSession.unittest_failures += is_red
        self._session.finish(attempt.describe(), [])

    def _fail(self, test: Any, error: Any) -> None:
        if error is None:
            return
        details = re.sub(_UNITTEST_FRAME, "", "".join(traceback.format_exception(*error))).rstrip()
        if _is_subtest(test):
            details = f"Subtest {test._subDescription()}\n{details}"
        if self._attempt and not self._attempt.location:
            for frame in traceback.extract_tb(error[2]):
                path = os.path.abspath(frame.filename)
                is_unittest = f"{os.sep}unittest{os.sep}" in frame.filename
                if is_in_project(path, self._project) and not is_unittest:
                    self._attempt.location = path, frame.lineno
        message = "".join(traceback.format_exception_only(*error[:2])).strip()
        self._record(test, "failed", message, details)

    def _record(self, test: Any, outcome: str, message: Any = None, details: Any = None) -> None:
        if self._attempt is not None and _is_subtest(test):
            self._attempt.add_subtest(test._subDescription(), outcome)
        if outcome == "skipped" and _is_subtest(test):
            return
        if self._attempt is None and self._waiting.get(id(test)):
            self._start(test)  # Python 3.12.1 does not start a test that it skips.
        if self._attempt is not None:
            self._attempt.fail(outcome, message, details)
            self._excused += outcome == "failed" and self._quarantine.holds(self._name)
        else:
            self._record_fixture(str(test), outcome.replace("failed", "error"), message, details)

    def _record_fixture(self, what: str, outcome: str, message: str, details: str | None) -> None:
        """As in pytest, if a class or module fails to set up, each of its tests gets the error."""
        step, _, owner = what.rstrip(")").partition(" (")
        names = []
        for waiting in self._waiting.values() if step.startswith("setUp") else []:
            cls = waiting[0][1] if waiting else object
            if owner in (cls.__module__, f"{cls.__module__}.{cls.__qualname__}"):
                names.append(waiting.pop(0)[0])
        self._excused += (
            outcome == "error" and bool(names) and all(map(self._quarantine.holds, names))
        )
        for name in names or [what]:
            attempt = self._begin(name)
            attempt.fail(outcome, message, details and f"Error in {step}\n{details}")
            attempt.shared_cause = None if names else f"`{step}`"
            self._stop()


def _id_of(test: Any, directory: str) -> str:
    cls = type(test)
    file = file_of_class(cls)
    if file is None:
        return str(test.id() if hasattr(test, "id") else test)
    path = os.path.relpath(os.path.realpath(file), os.path.realpath(directory))
    method = getattr(test, "_testMethodName", "runTest")
    return "::".join([path.replace(os.sep, "/"), *cls.__qualname__.split("."), method])


def _is_subtest(test: Any) -> bool:
    return isinstance(test, sys.modules["unittest.case"]._SubTest)


def _count_failures(result: Any) -> int:
    return sum(len(getattr(result, kind, ())) for kind in _FAILURES)


def _forget_failures(result: Any) -> None:
    """Has `result` count its failures as expected ones."""
    expected = getattr(result, "expectedFailures", [])
    for kind in _FAILURES:
        entries = getattr(result, kind, [])
        expected.extend(entry for entry in entries if isinstance(entry, tuple))
        entries.clear()
