"""Finds the tests that depend on others, by the marks that plugins have for that.

These are pytest-dependency's `dependency(depends=…)`, pytest-depends' `depends(on=…)`,
pytest-order's `order(after=…, before=…)`, and the `incremental` of pytest's own manual.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Container, Hashable, Iterable, Iterator

# Each mark's keywords that name other tests.
_KEYWORDS = {"dependency": ["depends"], "depends": ["on"], "order": ["after", "before"]}
_MARKS = {*_KEYWORDS, "incremental"}


class Dependencies:
    def __init__(self, items: dict[str, Any]) -> None:
        """`items` has the collected tests by name, in order."""
        # Whether a mark names a test that was not collected, and that may be in another file.
        self.has_unknown_names = False
        self._items = items
        self._needs: dict[str, set[str]] = defaultdict(set)
        marks = [
            (name, mark)
            for name, item in items.items()
            for mark in item.iter_markers()
            if mark.name in _MARKS
        ]
        self._positions = {name: at for at, name in enumerate(items)} if marks else {}
        if marks:
            self._link_in_sequence(marks)
            self._link_by_name(marks)

    def links(self) -> Iterator[tuple[str, str]]:
        """Each pair of a test and one that it depends on."""
        return ((name, needed) for name, needs in self._needs.items() for needed in needs)

    def missing_before(self, name: str, done: Container[str]) -> list[str]:
        """The earlier tests that `name` depends on, directly or not, and that are not `done`."""
        if name not in self._needs:
            return []
        missing = set()
        unread = [name]
        while unread:
            for needed in self._needs.get(unread.pop(), ()):
                is_earlier = self._positions[needed] < self._positions[name]
                if is_earlier and needed not in done and needed not in missing:
                    missing.add(needed)
                    unread.append(needed)
        return sorted(missing, key=self._positions.__getitem__)

    def _link_in_sequence(self, marks: list[tuple[str, Any]]) -> None:
        """Where no names are given, each marked test depends on the one before it."""
        latest: dict[object, str] = {}
        for name, mark in marks:
            item = self._items[name]
            module = getattr(item, "module", None)
            if mark.name == "incremental":
                sequence = item.parent
            elif mark.name == "dependency" and hasattr(module, "depends"):
                sequence = module  # pytest-dependency's `depends()` takes its names at run time.
            else:
                continue
            if latest.get(sequence, name) != name:
                self._needs[name].add(latest[sequence])
            latest[sequence] = name

    def _link_by_name(self, marks: list[tuple[str, Any]]) -> None:
        # The key's first part is the test's file, or is empty for a name that holds in every file.
        known: dict[tuple[str, str], list[str]] = defaultdict(list)
        for name in self._items:
            for key in _names_of(name):
                known[key].append(name)
        for name, mark in marks:
            if mark.kwargs.get("name") is not None:
                for file in (_file_of(name), ""):
                    known[file, str(mark.kwargs["name"])].append(name)

        for name, mark in marks:
            for keyword in _KEYWORDS.get(mark.name, []):
                for wanted in _as_list(mark.kwargs.get(keyword)):
                    found = known.get((_file_of(name), wanted)) or known.get(("", wanted)) or []
                    is_wide = mark.kwargs.get("scope") in ("session", "package")
                    if not found and (is_wide or mark.name == "depends" or ".py" in wanted):
                        self.has_unknown_names = True
                    for other in found:
                        first, second = (name, other) if keyword == "before" else (other, name)
                        self._needs[second].add(first)


def components(links: Iterable[tuple[Hashable, Hashable]]) -> dict[Hashable, int]:
    """Gives everything in `links` a number, which it shares with all that it is linked to."""
    neighbours = defaultdict(list)
    for one, other in links:
        neighbours[one].append(other)
        neighbours[other].append(one)
    numbers: dict[Hashable, int] = {}
    for number, start in enumerate(neighbours):
        unread = [start]
        while unread:
            node = unread.pop()
            if node not in numbers:
                numbers[node] = number
                unread += neighbours[node]
    return numbers


def _file_of(name: str) -> str:
    return name.partition("::")[0]


def _names_of(name: str) -> set[tuple[str, str]]:
    """All that a mark may call a test: any run of its id's parts, with or without parameters."""
    address, bracket, parameters = name.partition("[")
    file, *parts = address.split("::")
    folders = file.split("/")
    keys = set()
    for end in range(len(parts) + 1):
        for suffix in {"", bracket + parameters} if end == len(parts) else [""]:
            keys |= {(file, "::".join(parts[start:end]) + suffix) for start in range(end)}
            paths = ("/".join(folders[start:]) for start in range(len(folders)))
            keys |= {("", "::".join([path, *parts[:end]]) + suffix) for path in paths}
    return keys


def _as_list(names: object) -> list[str]:
    if isinstance(names, (list, tuple, set, frozenset)):
        return [str(name) for name in names]
    return [] if names is None else [str(names)]
