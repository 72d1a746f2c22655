"""Makes an id such as `test_gemm[dtype0]` mean the same parameters in all of a suite's processes.

pytest numbers a parameter that has no name of its own. If those come from a set of objects, or from
a list that other files add to, each process numbers them differently. A retry would then pass with
another parameter than the one that failed.
"""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any, Generator, TypeVar

import pytest

from gpu_test._plugin.fingerprint import describe, describe_without_floats, digest
from gpu_test._plugin.nodes import path_of
from gpu_test._protocol.channel import encodable
from gpu_test._protocol.messages import WorkerChannel

Record = TypeVar("Record")


class Parameters:
    """The first process to collect a file records its tests' ids, and the others follow it."""

    def __init__(self, settings: dict[str, Any], channel: WorkerChannel) -> None:
        self._folder: str = settings["shared_folder"]
        self._is_narrow_retry = settings["scope"] == "file" and not settings["is_isolated"]
        self._channel = channel
        self._root: str = settings["project_folders"][0]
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
        by_file = _fingerprint(items, self._root)
        yield
        has_other_parameters = False
        for file, functions in by_file.items():
            # For each test function, the id of the test that has each fingerprint.
            ours = {
                function: {mark: item.nodeid for mark, item in tests.items()}
                for function, tests in functions.items()
            }
            first = _first_record(self._folder, f"{digest(file)}.ids", ours)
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


class RetriedParameters:
    """Skips a retry whose test has drawn other parameters, such as a random shape, on import.

    Its pass would say nothing of the failure. Other floats and tensors' data do not count.
    """

    def __init__(
        self, settings: dict[str, Any], channel: WorkerChannel, parameters: Parameters
    ) -> None:
        self._folder: str = settings["shared_folder"]
        self._is_retry: bool = settings["is_retry"]
        self._channel = channel
        self._parameters = parameters
        self._differing: set[str] = set()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: Any) -> None:
        by_file: dict[str, dict[str, str]] = {}
        for item in filter(self._parameters.fingerprint_of, session.items):
            described = "".join(map(describe_without_floats, item.callspec.params.values()))
            by_file.setdefault(path_of(item), {})[self._parameters.id_of(item)] = digest(described)
        for file, ours in by_file.items():
            first = _first_record(self._folder, f"{digest(file)}.parameters", ours)
            self._differing.update(name for name, it in ours.items() if first.get(name, it) != it)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        name = self._parameters.id_of(item)
        if self._is_retry and name in self._differing:
            reason = "is not retried, since it has other parameters in a new process"
            self._channel.warning(f"{encodable(name)} {reason}")
            pytest.skip(f"the test {reason}")


def _first_record(folder: str, name: str, ours: Record) -> Record:
    """Returns what the first process to come here has recorded under `name`."""
    record = os.path.join(folder, name)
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
            first: Record = json.load(found)
    except OSError:
        return ours
    return first


def _fingerprint(items: list[Any], root: str) -> dict[str, dict[str, dict[str, Any]]]:
    """Returns, by file and function, the tests whose ids do not spell their parameters out.

    A test's fingerprint stands for its own parameters among all of its function's. So if those are
    random, and differ in each process, no two fingerprints are equal.
    """
    by_function: dict[tuple[str, str], list[tuple[str, Any]]] = {}
    descriptions: dict[int, str] = {}
    for item in items:
        callspec = getattr(item, "callspec", None)
        if callspec is not None and not _is_spelt_out(callspec):
            values = callspec.params.values()
            for value in values:
                if id(value) not in descriptions:
                    descriptions[id(value)] = describe(value, root)
            own = digest("\0".join(descriptions[id(value)] for value in values))
            function = f"{item.parent.nodeid}::{item.name.partition('[')[0]}"
            by_function.setdefault((path_of(item), function), []).append((own, item))

    found: dict[str, dict[str, dict[str, Any]]] = {}
    for (file, function), tests in by_function.items():
        whole = digest(function + "".join(sorted(own for own, _ in tests)))
        # Parameters that look alike keep the order in which they came.
        counts: dict[str, int] = {}
        marked = found.setdefault(file, {}).setdefault(function, {})
        for own, item in tests:
            counts[own] = counts.get(own, 0) + 1
            marked[f"{whole}{own}{counts[own]}"] = item
    return found


def _is_spelt_out(callspec: Any) -> bool:
    values = callspec.params.values()
    are_plain = all(type(value) in (str, int, float, bool, type(None)) for value in values)
    return are_plain and callspec.id == "-".join(map(str, values))
