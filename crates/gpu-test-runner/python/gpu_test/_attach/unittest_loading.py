"""Watches unittest load its tests: whether that ends well, and which file gives each test."""

from __future__ import annotations

import functools
import os
import sys
import traceback
from typing import Any, Callable, Iterator

from gpu_test._attach.session import AttachedSession
from gpu_test._origin import callers
from gpu_test._patching import call_before
from gpu_test._protocol.attempt import describe_error, traceback_of

# The files from which each test was loaded, by its `id()`. It may be defined in another.
_sources: dict[int, list[str]] = {}
# The files whose code was running when each test was put into a suite.
_builders: dict[int, set[str]] = {}
# The session of each `unittest.main` that is loading now. An imported file may call another.
_starting: list[AttachedSession] = []


def patch(module: Any) -> None:
    """`module` is `unittest.main`."""
    _watch_start(module.TestProgram)
    _watch_runner(module.TestProgram)
    loader, suite_class = module.loader.TestLoader, module.loader.suite.BaseTestSuite
    _note_sources(loader, "loadTestsFromModule", suite_class, _file_of)
    _note_sources(loader, "loadTestsFromName", suite_class, _paths_of)
    call_before(suite_class, "addTest", _note_builders)


def may_come_from(test: Any, is_selected: Callable[[str], bool]) -> bool:
    """Whether a selected path gave this test, whose class may be defined elsewhere."""
    paths = _sources.get(id(test), [])
    # The loader makes one of these for a module or a package that it cannot import.
    if type(test).__name__ == "_FailedTest":
        paths = paths or _paths_of(test._testMethodName)
        if not paths:
            return True
    return any(map(is_selected, [*paths, *_builders.get(id(test), ())]))


def flatten(suite: Any, suite_class: type) -> Iterator[Any]:
    for test in suite:
        if isinstance(test, suite_class):
            yield from flatten(test, suite_class)
        else:
            yield test


def _note_sources(
    loader: type, method: str, suite_class: type, sources: Callable[..., list[str]]
) -> None:
    """`sources` is called with the arguments of the loader's method."""
    original = getattr(loader, method)

    @functools.wraps(original)
    def load(self: Any, *args: Any, **kwargs: Any) -> Any:
        _restart_clock()
        suite = original(self, *args, **kwargs)
        paths = sources(*args, **kwargs)
        for test in flatten([suite], suite_class):
            _sources.setdefault(id(test), []).extend(paths)
        return suite

    setattr(loader, method, load)


def _note_builders(suite: object, test: object) -> None:
    files = {frame.f_code.co_filename for frame in callers()}
    _builders.setdefault(id(test), set()).update(map(_absolute, files))


@functools.lru_cache(maxsize=None)
def _absolute(file: str) -> str:
    """Names such as `<frozen runpy>` are of no file."""
    return os.path.abspath(file) if os.path.exists(file) else ""


def _file_of(module: object, *_: object, **__: object) -> list[str]:
    file = getattr(module, "__file__", None)
    return [os.path.abspath(file)] if file else []


def _paths_of(name: str, module: object = None) -> list[str]:
    """The files or the folder that a dotted name may lead to, even if it cannot be imported."""
    if module is not None:
        return _file_of(module)
    parts = name.split(".")
    tails = [os.path.join(*parts[: end + 1]) + ".py" for end in range(len(parts))]
    tails.append(os.path.join(*parts))
    paths = (os.path.join(folder, tail) for folder in sys.path for tail in tails)
    return list(map(os.path.abspath, filter(os.path.exists, paths)))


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
                    session.end_again(1)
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
