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
    _watch_start(module.TestProgram)
    _watch_runner(module.TestProgram)
    for method in ("loadTestsFromModule", "loadTestsFromName"):
        call_before(module.loader.TestLoader, method, lambda *_: _restart_clock())
    unittest_sources.patch(module.loader)


def _watch_start(program: Any) -> None:
    original = program.parseArgs

    @functools.wraps(original)
    def parse_args(*args: Any, **kwargs: Any) -> Any:
        session = AttachedSession.for_unittest()
        if session is None:
            return original(*args, **kwargs)
        session.is_loading = True
        _starting.append(session)
        _restart_clock()
        try:
            return original(*args, **kwargs)
        except BaseException as error:
            if not _is_help(error):
                _report_failed_start(error)
            raise
        finally:
            _starting.pop()
            # A runner of the project's own may never run the tests in this process.
            if session.is_loading:
                session.channel.done(0, will_exit=False)

    program.parseArgs = parse_args


def _watch_runner(program: Any) -> None:
    """The runner itself may fail, before or after the tests."""
    original = program.runTests

    @functools.wraps(original)
    def run_tests(self: Any, *args: Any, **kwargs: Any) -> Any:
        session = AttachedSession.waiting_for_runner()
        try:
            return original(self, *args, **kwargs)
        except BaseException as error:
            # Once it has a result, `unittest.main` exits with that.
            if session is not None and not hasattr(self, "result") and is_failure(error):
                if session.is_loading:
                    _report_failed_start(error)
                else:
                    # The runner may have run several suites, each in a session of its own.
                    (AttachedSession.latest() or session).end_again(1)
            raise

    program.runTests = run_tests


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


def _report_failed_start(error: BaseException) -> None:
    session = AttachedSession.for_unittest()
    if session is not None:
        fields = describe_error(f"unittest could not start: {error!r}", traceback_of(error))
        session.channel.uncollected("(start-up)", fields)
        session.end()
