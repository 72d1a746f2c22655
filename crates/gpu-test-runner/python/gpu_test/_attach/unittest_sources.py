"""Tells which files gave a unittest test, so that naming one of them selects it."""

from __future__ import annotations

import functools
import os
import sys
from types import ModuleType
from typing import Any, Callable, Iterator

from gpu_test._origin import callers
from gpu_test._patching import call_before

# The files from which the loader took each test, by its `id()`.
_sources: dict[int, list[str]] = {}
# The files whose code was running when each test was put into a suite.
_builders: dict[int, set[str]] = {}


def patch(module: Any) -> None:
    """`module` is `unittest.loader`."""
    loader, suite_class = module.TestLoader, module.suite.BaseTestSuite
    _note_sources(loader, "loadTestsFromModule", suite_class, _file_of)
    _note_sources(loader, "loadTestsFromName", suite_class, _paths_of)
    call_before(suite_class, "addTest", _note_builders)


class Sources:
    def __init__(self) -> None:
        # The files that define or import each class, by its `id()`.
        self._holders: dict[int, list[str]] = {}
        case = sys.modules["unittest.case"].TestCase
        for module in list(sys.modules.values()):
            # Asking a lazy module for any attribute may load it.
            if type(module) is ModuleType and not module.__name__.startswith("unittest"):
                for value in list(vars(module).values()):
                    if issubclass(type(value), type) and issubclass(value, case):
                        self._holders.setdefault(id(value), []).extend(_file_of(module))

    def may_be_selected(self, test: Any, is_selected: Callable[[str], bool]) -> bool:
        """A test whose origin is unknown may be."""
        cls = type(test)
        paths = _sources.get(id(test), [])
        # The loader makes one of these for a module or a package that it cannot import.
        if cls.__name__ == "_FailedTest":
            paths = paths or _paths_of(test._testMethodName)
        if not paths and file_of_class(cls) is None:
            return True
        others = [*self._holders.get(id(cls), ()), *_builders.get(id(test), ())]
        doctest_file = test._dt_test.filename if cls.__module__ == "doctest" else None
        if doctest_file:
            others.append(os.path.abspath(doctest_file))
        return any(map(is_selected, [*paths, *others]))


def file_of_class(cls: type) -> str | None:
    """None for the standard library's classes, which wrap a test from elsewhere."""
    if cls.__module__.partition(".")[0] in ("unittest", "doctest"):
        return None
    return getattr(sys.modules.get(cls.__module__), "__file__", None)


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
