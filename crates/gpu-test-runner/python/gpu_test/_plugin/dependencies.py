"""Finds the tests that depend on others, by the marks that plugins have for that.

These are pytest-dependency's `dependency(depends=…)`, pytest-depends' `depends(on=…)`,
pytest-order's `order(after=…, before=…)`, and the `incremental` of pytest's own manual.
"""

from __future__ import annotations

import itertools
import sys
from collections import defaultdict
from typing import Any, Container, Hashable, Iterable, Iterator

from gpu_test._distributed.layout import has_marks

# Each mark's keywords that name other tests.
_KEYWORDS = {"dependency": ["depends"], "depends": ["on"], "order": ["after", "before"]}
_MARKS = {*_KEYWORDS, "incremental"}
# A module that calls pytest-dependency's `depends()` has imported one of these.
_AT_RUN_TIME = ("depends", "pytest_dependency")


class Dependencies:
    def __init__(self, items: dict[str, Any], known: dict[str, list[str]] | None = None) -> None:
        """`items` has the collected tests by name, in order.

        `known` has what some of them turned out to depend on when they ran before.
        """
        # Whether a test was named that was not collected, and that may be in another file.
        self.has_unknown_names = False
        self._items = items
        self._needs: dict[str, set[str]] = defaultdict(set)
        self._marks: list[tuple[str, Any]] = []
        self._skip_marks: dict[str, list[Any]] = defaultdict(list)
        for name, item in items.items():
            for mark in item.iter_markers() if has_marks(item) else ():
                if mark.name in _MARKS:
                    self._marks.append((name, mark))
                elif mark.name in ("skip", "skipif"):
                    self._skip_marks[name].append(mark)
        # The tests whose marks give them a place in the order.
        self.ordered = [name for name, mark in self._marks if mark.name == "order"]
        self._positions: dict[str, int] = {}
        # The key's first part is the test's file, or is empty for a name that holds in every file.
        self._by_name: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._follows_file_order = False
        self._link_in_sequence()
        self._link_by_name()
        for name, wanted in (known or {}).items():
            for each in wanted if name in items else ():
                found = self._find(each, name)
                self._needs[name].update(found)
                self.has_unknown_names |= not found

    def links(self) -> Iterator[tuple[str, str]]:
        """Each pair of a test and one that it depends on."""
        return ((name, needed) for name, needs in self._needs.items() for needed in needs)

    def skip_marks(self, name: str) -> list[Any]:
        """Those that the test was collected with. A hook may add others after a failure."""
        return self._skip_marks.get(name, [])

    def follow_file_order(self) -> None:
        """From now on each test needs all earlier ones of its file, as it may without saying so."""
        self._follows_file_order = True

    def missing_before(self, name: str, done: Container[str]) -> list[str]:
        """The earlier tests that `name` depends on, directly or not, and that are not `done`."""
        missing = set()
        if self._follows_file_order and name in self._items:
            earlier = itertools.takewhile(name.__ne__, self._items)
            missing = {it for it in earlier if it not in done and _file_of(it) == _file_of(name)}
        elif name not in self._needs:
            return []
        unread = [name, *missing]
        while unread:
            for needed in self._needs.get(unread.pop(), ()):
                if self._precedes(needed, name) and needed not in done and needed not in missing:
                    missing.add(needed)
                    unread.append(needed)
        return sorted(missing, key=self._position)

    def behind_skip(self, name: str, reason: str, may_be_elsewhere: bool) -> list[str]:
        """The earlier tests that may have caused the skip or xfail of `name`.

        `may_be_elsewhere` says that other files have not been collected.
        """
        needs = set(self._needs.get(name, ()))
        # This is how pytest-dependency words a skip, also for a name that it gets at run time.
        # From a wider fixture, the skip names that fixture's module or class.
        has_plugin = "pytest_dependency" in sys.modules
        subject = "" if has_plugin else self._items[name].name
        _, is_named, wanted = reason.partition(f"{subject} depends on ")
        if is_named:
            # The reason does not give the name's scope.
            found = [*self._find(wanted, name), *self._by_name.get(("", wanted), ())]
            if not found and may_be_elsewhere and (has_plugin or ".py" in wanted):
                return [wanted]
            needs = set(found) or needs
        return sorted(needed for needed in needs if self._precedes(needed, name))

    def _precedes(self, one: str, other: str) -> bool:
        return self._position(one) < self._position(other)

    def _position(self, name: str) -> int:
        self._positions = self._positions or {name: at for at, name in enumerate(self._items)}
        return self._positions[name]

    def _find(self, wanted: str, by: str) -> list[str]:
        """The tests that the test `by` means by `wanted`."""
        if wanted in self._items:
            return [wanted]
        if not self._by_name:
            for name in self._items:
                for key in _names_of(name):
                    self._by_name[key].append(name)
            for name, mark in self._marks:
                for file in (_file_of(name), "") if mark.kwargs.get("name") is not None else ():
                    self._by_name[file, str(mark.kwargs["name"])].append(name)
        return self._by_name.get((_file_of(by), wanted)) or self._by_name.get(("", wanted)) or []

    def _link_in_sequence(self) -> None:
        """Where no names are given, each marked test depends on the one before it."""
        latest: dict[object, str] = {}
        for name, mark in self._marks:
            item = self._items[name]
            module = getattr(item, "module", None)
            if mark.name == "incremental":
                sequence = item.parent
            elif mark.name == "dependency" and any(hasattr(module, each) for each in _AT_RUN_TIME):
                sequence = module  # pytest-dependency's `depends()` takes its names at run time.
            else:
                continue
            if latest.get(sequence, name) != name:
                self._needs[name].add(latest[sequence])
            latest[sequence] = name

    def _link_by_name(self) -> None:
        for name, mark in self._marks:
            # A project may have a `depends` mark of its own, which names no test.
            is_wide = mark.kwargs.get("scope") in ("session", "package") or (
                mark.name == "depends" and "pytest_depends" in sys.modules
            )
            for keyword in _KEYWORDS.get(mark.name, []):
                for wanted in _as_list(mark.kwargs.get(keyword)):
                    found = self._find(wanted, name)
                    self.has_unknown_names |= not found and (is_wide or ".py" in wanted)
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
    file, _, rest = name.partition("::")
    address, bracket, parameters = rest.partition("[")
    parts = address.split("::") if rest else []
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
