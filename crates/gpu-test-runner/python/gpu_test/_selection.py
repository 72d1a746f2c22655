"""Narrows a suite to the tests that the user has asked for. `api/selection.rs` has the rules."""

from __future__ import annotations

import os
import re
import sys
from typing import Any, Callable, Iterator

from gpu_test._protocol.channel import read_settings

# What may follow the part of an id that names a folder, a file, a class or a function.
_BOUNDARY = re.compile(r"/|::|\[|$")


class Selection:
    # Whether a pytest or a unittest has ended in this process.
    has_had_a_call = False

    def __init__(self, settings: dict[str, Any], *, is_worker: bool) -> None:
        file = settings["selection"]
        fields = read_settings(file) if file else {}
        main = getattr(sys.modules["__main__"], "__file__", None)
        if main and os.path.abspath(main) in fields.get("whole_scripts", []):
            fields = {}
        if fields.get("is_for_first_call") and (self.has_had_a_call or not is_suites_script(main)):
            fields = {}
        self.is_all = not fields
        self.only: list[str] = fields.get("only", [])
        self._only = set(self.only)
        self.parameters: set[str] = set(fields.get("parameters", []))
        # Only a forked call is known to be one of those for which this is meant.
        self._without = set(fields.get("without", [])) if is_worker else set()
        self._replaces_testpaths = bool(fields.get("replaces_testpaths"))
        self._order = {selector: place for place, selector in enumerate(fields.get("order", []))}
        self._root = ""
        self._paths: set[str] = set()
        self._paths_and_parents: set[str] = set()

    @property
    def is_surely_a_part(self) -> bool:
        """A folder that the user names may hold all tests."""
        # A name that the user gives is always there as an absolute path too.
        paths = list(filter(os.path.isabs, self.only))
        return not self.is_all and not (paths and all(map(os.path.isdir, paths)))

    def holds(self, name: str, path: str) -> bool:
        """`name` is the test's id, and `path` is its file."""
        if name in self._without:
            return False
        return not self._only or any(it in self._only for it in _selectors_of(name, path))

    def sort(self, items: list[Any], path_of: Callable[[Any], str]) -> None:
        """Puts tests in the order in which they were named, as pytest does."""

        def place(item: Any) -> int:
            selectors = _selectors_of(item.nodeid, path_of(item))
            return min(self._order.get(it, len(self._order)) for it in selectors)

        if len(self._order) > 1:
            items.sort(key=place)

    def in_place_of_testpaths(self) -> list[str]:
        files = (selector.partition("::")[0] for selector in self.only if self._replaces_testpaths)
        paths = [os.path.normpath(os.path.join(self._root, file)) for file in files]
        return list(dict.fromkeys(paths)) if all(map(os.path.exists, paths)) else []

    def set_root(self, root: str) -> None:
        """`root` is the folder from which pytest names files in ids."""
        self._root = root
        files = {selector.partition("::")[0] for selector in self.only}
        self._paths = {os.path.normpath(os.path.join(root, file)) for file in files}
        self._paths_and_parents = {each for path in self._paths for each in _with_parents(path)}

    def leaves_out(self, path: str) -> bool:
        """Whether a file or folder need not be collected. Outside the root, ids do not tell."""
        if not self._paths or path in self._paths_and_parents:
            return False
        holders = _with_parents(path)
        return self._root in holders and self._paths.isdisjoint(holders)


def is_suites_script(file: str | None) -> bool:
    """Whether the `script` suite has started this file, as opposed to a program that it has run."""
    script = os.environ.get("GPU_TEST_SCRIPT")
    return bool(file and script and os.path.realpath(file) == os.path.realpath(script))


def _selectors_of(name: str, path: str) -> Iterator[str]:
    _, separator, names = name.partition("::")
    for spelling in (name, path.replace(os.sep, "/") + separator + names):
        text = re.sub(r" #\d+$", "", spelling)
        yield from (text[: match.start()] for match in _BOUNDARY.finditer(text))


def _with_parents(path: str) -> list[str]:
    paths = [path]
    while os.path.dirname(paths[-1]) != paths[-1]:
        paths.append(os.path.dirname(paths[-1]))
    return paths
