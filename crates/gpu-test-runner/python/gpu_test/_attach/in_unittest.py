"""Watches unittest, whichever runner drives it, through the result that it fills in."""

from __future__ import annotations

import functools
import os
import re
import sys
import time
import traceback
from typing import Any, Callable, Iterator

from gpu_test._attach.session import Visit
from gpu_test._protocol.attempt import Attempt

# Taken now, before a test freezes time.
_now = time.monotonic
_OWN_FRAME = r'(?m)^  File ".*[/\\]unittest[/\\]\w+\.py", .*\n(    .*\n)*'


def adapt(module: Any) -> None:
    plain = module.TestSuite.run

    @functools.wraps(plain)
    def run(suite: Any, result: Any, *args: Any, **options: Any) -> Any:
        visit = Visit.begin()
        if visit is None:
            return plain(suite, result, *args, **options)
        visit.join(captures_output=False)
        visit.hide()
        listener = Listener(visit, list(_leaves(suite, module.BaseTestSuite)), result)
        try:
            return plain(suite, result, *args, **options)
        finally:
            listener.detach()
            visit.end()

    module.TestSuite.run = run


class Listener:
    def __init__(self, visit: Visit, tests: list[Any], result: Any) -> None:
        self._visit = visit
        self._result = result
        self._project = visit.settings["project_folders"]
        names = visit.announce(self._id_of(test) for test in tests)
        # Not the tests themselves: unittest frees each, and its tensors, once it has run.
        self._waiting: dict[int, list[tuple[str, type]]] = {}
        for test, name in zip(tests, names):
            self._waiting.setdefault(id(test), []).append((name, type(test)))
        self._attempt: Attempt | None = None
        self._place: dict[str, object] = {}
        self._since = 0.0

        if visit.settings["verbose"] and hasattr(result, "showAll"):
            result.showAll, result.dots = True, False
        listeners: dict[str, Callable[..., None]] = {
            "startTest": self._start,
            "stopTest": self._stop,
            "addSuccess": lambda test: self._note(test, "passed"),
            "addSkip": lambda test, reason: self._note(test, "skipped", str(reason)),
            "addExpectedFailure": lambda test, error: self._note(test, "xfailed"),
            "addUnexpectedSuccess": lambda test: self._note(test, "failed", "Unexpected success"),
            "addFailure": self._fail,
            "addError": self._fail,
            "addSubTest": lambda test, subtest, error: self._fail(subtest, error),
        }
        self._attached = [name for name in listeners if hasattr(result, name)]
        for name in self._attached:
            setattr(result, name, _preceded(getattr(result, name), listeners[name]))

    def detach(self) -> None:
        for name in self._attached:
            setattr(self._result, name, getattr(self._result, name).__wrapped__)

    def _start(self, test: Any) -> None:
        waiting = self._waiting.get(id(test))
        self._begin(waiting.pop(0)[0] if waiting else self._id_of(test))

    def _begin(self, name: str) -> None:
        self._attempt, self._place, self._since = Attempt(self._project), {}, _now()
        self._visit.channel.started(name)

    def _stop(self, test: object = None) -> None:
        attempt, self._attempt = self._attempt, None
        if attempt is None or (attempt.outcome is None and sys.exc_info()[0] is KeyboardInterrupt):
            return
        # A test whose only news was a skipped subtest is given no outcome.
        attempt.outcome = attempt.outcome or "passed"
        self._visit.finish(
            {**attempt.describe(), **self._place, "duration": _now() - self._since}, []
        )

    def _fail(self, test: Any, error: Any) -> None:
        if error is None:
            return
        own = f"{os.sep}unittest{os.sep}"
        frames = [f for f in traceback.extract_tb(error[2]) if own not in f.filename]
        story = "".join(traceback.format_exception(*error))
        story = re.sub(_OWN_FRAME, "", story).rstrip()
        if hasattr(test, "test_case"):
            story = f"Subtest {test._subDescription()}\n{story}"
        for frame in frames if not self._place and self._attempt else []:
            path = os.path.abspath(frame.filename)
            if path.startswith(tuple(self._project)) and f"-packages{os.sep}" not in path:
                self._place = {"file": path, "line": frame.lineno}
        message = "".join(traceback.format_exception_only(*error[:2])).strip()
        self._note(test, "failed", message, story)

    def _note(self, test: Any, outcome: str, message: Any = None, story: str | None = None) -> None:
        if outcome == "skipped" and hasattr(test, "test_case"):
            return
        if self._attempt is None and self._waiting.get(id(test)):
            self._start(test)  # Python 3.12.1 does not start a test that it skips.
        if self._attempt is not None:
            self._attempt.fail(outcome, message, story)
        else:
            self._note_fixture(str(test), outcome.replace("failed", "error"), message, story)

    def _note_fixture(self, what: str, outcome: str, message: str, story: str | None) -> None:
        """As in pytest, a class or module that is not set up gives each of its tests the reason."""
        step, _, owner = what.rstrip(")").partition(" (")
        names = []
        for waiting in self._waiting.values() if step.startswith("setUp") else []:
            kind = waiting[0][1] if waiting else object
            if owner in (kind.__module__, f"{kind.__module__}.{kind.__qualname__}"):
                names.append(waiting.pop(0)[0])
        for name in names or [what]:
            self._begin(name)
            assert self._attempt is not None
            self._attempt.fail(outcome, message, story and f"Error in {step}\n{story}")
            self._stop()

    def _id_of(self, test: Any) -> str:
        kind = type(test)
        file = getattr(sys.modules.get(kind.__module__), "__file__", None)
        if file is None or kind.__module__.partition(".")[0] in ("unittest", "doctest"):
            return str(test.id() if hasattr(test, "id") else test)
        directory = os.path.realpath(self._visit.settings["directory"])
        path = os.path.relpath(os.path.realpath(file), directory)
        method = getattr(test, "_testMethodName", "runTest")
        return "::".join([path.replace(os.sep, "/"), *kind.__qualname__.split("."), method])


def _leaves(suite: Any, suite_class: type) -> Iterator[Any]:
    for test in suite:
        if isinstance(test, suite_class):
            yield from _leaves(test, suite_class)
        else:
            yield test


def _preceded(method: Callable[..., object], listener: Callable[..., None]) -> Any:
    @functools.wraps(method)
    def both(*args: Any, **options: Any) -> object:
        listener(*args, *options.values())
        return method(*args, **options)

    return both
