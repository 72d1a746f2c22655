"""Watches unittest load its tests: whether that ends well, and which file gives each test."""

from __future__ import annotations

import functools
import os
import sys
import traceback
from typing import Any, Iterator

from gpu_test._attach.session import AttachedSession
from gpu_test._patching import call_before
from gpu_test._protocol.attempt import describe_error, traceback_of

# The files from which each test was loaded, by its `id()`. It may be defined in another.
_sources: dict[int, list[str]] = {}
# The session of each `unittest.main` that is loading now. An imported file may call another.
_starting: list[AttachedSession] = []


def patch(module: Any) -> None:
    """`module` is `unittest.main`."""
    _watch_start(module.TestProgram)
    loader = module.loader.TestLoader
    _note_sources(loader, module.loader.suite.BaseTestSuite)
    for name in ("loadTestsFromModule", "loadTestsFromName"):
        call_before(loader, name, lambda *_: _restart_clock())


def sources_of(test: Any) -> list[str]:
    """The paths by which a user may select a test, beside the file of its class."""
    if type(test).__name__ != "_FailedTest":
        return _sources.get(id(test), [])
    # This stands for a module or a package that could not be imported.
    parts = test._testMethodName.split(".")
    paths = (os.path.abspath(os.path.join(folder, *parts)) for folder in sys.path)
    return [it for path in paths for it in (path, f"{path}.py") if os.path.exists(it)]


def flatten(suite: Any, suite_class: type) -> Iterator[Any]:
    for test in suite:
        if isinstance(test, suite_class):
            yield from flatten(test, suite_class)
        else:
            yield test


def _note_sources(loader: Any, suite_class: type) -> None:
    original = loader.loadTestsFromModule

    @functools.wraps(original)
    def load(self: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        suite = original(self, module, *args, **kwargs)
        file = getattr(module, "__file__", None)
        if file is not None:
            for test in flatten([suite], suite_class):
                _sources.setdefault(id(test), []).append(os.path.abspath(file))
        return suite

    loader.loadTestsFromModule = load


def _watch_start(program: Any) -> None:
    """A script may not notice that `unittest.main` could not load its tests."""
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
