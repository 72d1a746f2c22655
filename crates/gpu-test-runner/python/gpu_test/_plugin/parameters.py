"""Makes an id such as `test_gemm[dtype0]` mean the same parameters in all of a suite's processes.

pytest numbers a parameter that has no name of its own. If those come from a set of objects, or from
a list that other files add to, each process numbers them differently. A retry would then pass with
another parameter than the one that failed.
"""

from __future__ import annotations

import binascii
import contextlib
import itertools
import json
import os
import re
from typing import Any, Dict, Generator

import pytest

from gpu_test._plugin.reporter import path_of
from gpu_test._protocol.messages import WorkerChannel

# For each test function, the id of the test that has each fingerprint.
Ids = Dict[str, Dict[str, str]]

_NAMED_BY_PYTEST = (str, bytes, int, float, complex, type(None))
_ADDRESS = re.compile(r"0x[0-9a-fA-F]+")
_MAX_DEPTH = 3
_MAX_PARTS = 32


class Parameters:
    """The first process to collect a file records its tests' ids, and the others follow it."""

    def __init__(self, settings: dict[str, Any], channel: WorkerChannel) -> None:
        self._folder: str = settings["parameters_folder"]
        self._is_narrow_retry = settings["scope"] == "file" and not settings["is_isolated"]
        self._channel = channel
        # These are by the `id()` of an item, since two items of one node id may be equal.
        self._fingerprints: dict[int, str] = {}
        self._first_ids: dict[int, str] = {}
        self._items: object = None

    def id_of(self, item: Any) -> str:
        """The id that the test with these parameters has in the first process."""
        return self._first_ids.get(id(item)) or item.nodeid

    def fingerprint_of(self, item: Any) -> str | None:
        return self._fingerprints.get(id(item))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> Generator[None, Any, None]:
        # The tests are taken before any is deselected, and their ids once plugins have changed any.
        by_file = _fingerprint(items)
        yield
        has_other_parameters = False
        for file, functions in by_file.items():
            ours = {
                function: {mark: item.nodeid for mark, item in tests.items()}
                for function, tests in functions.items()
            }
            first = self._read_first_ids(file, ours)
            for function, tests in functions.items():
                ids = first.get(function, {})
                if ids.keys() != tests.keys():
                    has_other_parameters = True
                elif sorted(ids.values()) == sorted(ours[function].values()):
                    self._first_ids.update((id(item), ids[mark]) for mark, item in tests.items())
                self._fingerprints.update((id(item), mark) for mark, item in tests.items())
        # An item that is freed could pass its `id()` on to another.
        self._items = by_file
        if has_other_parameters and self._is_narrow_retry:
            self._channel.needs_all_files()

    def _read_first_ids(self, file: str, ours: Ids) -> Ids:
        record = os.path.join(self._folder, f"{_digest(file)}.ids")
        draft = f"{record}.{os.getpid()}"
        with contextlib.suppress(OSError):
            with open(draft, "w") as written:
                json.dump(ours, written)
            # Unlike a rename, this fails if another process was first.
            os.link(draft, record)
        with contextlib.suppress(OSError):
            os.remove(draft)
        try:
            with open(record) as found:
                first: Ids = json.load(found)
        except OSError:
            return ours
        return first


def _fingerprint(items: list[Any]) -> dict[str, dict[str, dict[str, Any]]]:
    """Returns, by file and function, the tests that have other parameters than strings and numbers.

    A test's fingerprint stands for its own parameters among all of its function's. So if those are
    random, and differ in each process, no two fingerprints are equal.
    """
    by_function: dict[tuple[str, str], list[tuple[str, Any]]] = {}
    descriptions: dict[int, str] = {}
    for item in items:
        values = getattr(getattr(item, "callspec", None), "params", {}).values()
        if not all(issubclass(type(value), _NAMED_BY_PYTEST) for value in values):
            for value in values:
                if id(value) not in descriptions:
                    descriptions[id(value)] = _describe(value, _MAX_DEPTH)
            own = _digest("\0".join(descriptions[id(value)] for value in values))
            function = item.nodeid.partition("[")[0]
            by_function.setdefault((path_of(item), function), []).append((own, item))

    found: dict[str, dict[str, dict[str, Any]]] = {}
    for (file, function), tests in by_function.items():
        whole = _digest(function + "".join(sorted(own for own, _ in tests)))
        # Parameters that look alike keep the order in which they came.
        counts: dict[str, int] = {}
        marked = found.setdefault(file, {}).setdefault(function, {})
        for own, item in tests:
            counts[own] = counts.get(own, 0) + 1
            marked[f"{whole}{own}{counts[own]}"] = item
    return found


def _describe(value: Any, depth: int) -> str:
    """A text that is the same in every process. A tensor's `repr` is slow, and may start CUDA."""
    kind = type(value)
    try:
        if issubclass(kind, _NAMED_BY_PYTEST):
            return repr(value)
        if depth == 0:
            return kind.__name__
        if kind.__name__ == "function" or issubclass(kind, type):
            line = getattr(getattr(value, "__code__", None), "co_firstlineno", "")
            return f"{value.__module__}.{value.__qualname__}{line}"
        if issubclass(kind, (set, frozenset)):
            return str(sorted(_describe(part, depth - 1) for part in value))
        if issubclass(kind, (tuple, list)):
            return str([_describe(part, depth - 1) for part in value[:_MAX_PARTS]])
        if issubclass(kind, dict):
            return _describe_fields(value, depth)
        if hasattr(kind, "__len__"):
            return kind.__name__
        with contextlib.suppress(AttributeError):
            fields = object.__getattribute__(value, "__dict__")
            if fields:
                return kind.__name__ + _describe_fields(fields, depth)
        return _ADDRESS.sub("", repr(value))
    except Exception:
        return kind.__name__


def _describe_fields(fields: dict[Any, Any], depth: int) -> str:
    pairs = itertools.islice(fields.items(), _MAX_PARTS)
    return str([(_describe(key, depth - 1), _describe(part, depth - 1)) for key, part in pairs])


def _digest(text: str) -> str:
    return f"{binascii.crc32(text.encode('utf-8', 'backslashreplace')):08x}"
