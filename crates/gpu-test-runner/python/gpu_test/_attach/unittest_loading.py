"""Watches `unittest.main` load its tests and start its runner. A script may not see those fail."""

from __future__ import annotations

import functools
import traceback
from typing import Any

from gpu_test._attach import unittest_sources
from gpu_test._attach.session import AttachedSession
from gpu_test._patching import call_before
from gpu_test._protocol.attempt import describe_error, traceback_of

# The session of each `unittest.main` that is loading now. An imported file may call another.
_starting: list[AttachedSession] = []


def patch(module: Any) -> None:
    """`module` is `unittest.main`."""
    _watch_program(module.TestProgram)
    _watch_loading(module.TestProgram)
    for method in ("loadTestsFromModule", "loadTestsFromName"):
        call_before(module.loader.TestLoader, method, lambda *_: _restart_clock())
    unittest_sources.patch(module.loader)
    _watch_lone_tests(module.runner.TextTestRunner, module.loader)


def _watch_lone_tests(runner: Any, loader: Any) -> None:
    """Only suites are watched. This kind of suite adds no fixtures of a class or a module."""
    original = runner.run

    @functools.wraps(original)
    def run(self: Any, test: Any) -> Any:
        is_lone = isinstance(test, loader.case.TestCase)
        return original(self, loader.suite.BaseTestSuite([test]) if is_lone else test)

    runner.run = run


def _watch_program(program: Any) -> None:
    original = program.__init__

    @functools.wraps(original)
    def main(self: Any, *args: Any, **kwargs: Any) -> None:
        session = AttachedSession.for_unittest()
        if session is None:
            original(self, *args, **kwargs)
            return
        session.is_loading = True
        _starting.append(session)
        _restart_clock()
        failures = AttachedSession.unittest_failures
        has_failed = False
        try:
            original(self, *args, **kwargs)
        except BaseException as error:
            # Once it has a result, `unittest.main` exits with that.
            has_failed = is_failure(error) and not hasattr(self, "result")
            is_cut_short = session in _starting and not _is_help(error)
            if session.is_loading and (has_failed or is_cut_short):
                message = f"unittest could not start: {error!r}"
                session.channel.uncollected(
                    "(start-up)", describe_error(message, traceback_of(error))
                )
                session.is_loading = False
                session.end()
                has_failed = False
            raise
        finally:
            # A runner may have added to its result what no test has reported.
            is_successful = getattr(getattr(self, "result", None), "wasSuccessful", lambda: True)
            if has_failed or not (is_successful() or AttachedSession.unittest_failures > failures):
                # The runner may have run several suites, each in a session of its own.
                (AttachedSession.latest() or session).end_again(1)
            _finish_loading(session)

    program.__init__ = main


def _watch_loading(program: Any) -> None:
    original = program.parseArgs

    @functools.wraps(original)
    def parse_args(*args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        if _starting:
            _finish_loading(_starting[-1])

    program.parseArgs = parse_args


def _finish_loading(session: AttachedSession) -> None:
    if session in _starting:
        _starting.remove(session)
        # A runner of the project's own may never run the tests in this process.
        if session.is_loading:
            session.channel.done(0, will_exit=False)


def is_failure(error: BaseException) -> bool:
    if isinstance(error, SystemExit):
        return bool(error.code)
    return not isinstance(error, KeyboardInterrupt)


def _restart_clock() -> None:
    """The time limit is for the import of one file."""
    if _starting and _starting[-1].is_loading:
        _starting[-1].channel.collecting(None)


def _is_help(error: BaseException) -> bool:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_from_parser = frame.f_globals.get("__name__") == "argparse"
    return isinstance(error, SystemExit) and not error.code and is_from_parser
