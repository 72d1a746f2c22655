"""What the scheduler has to know of each test: its file, its resources, and its companions."""

from __future__ import annotations

from typing import Any, Hashable

import pytest

from gpu_test._host.scheduler import find_grouping
from gpu_test._plugin.dependencies import Dependencies, components
from gpu_test._plugin.lease import conditions
from gpu_test._plugin.marks import Marks
from gpu_test._plugin.nodes import path_of
from gpu_test._protocol.channel import encode_path
from gpu_test._protocol.messages import Fields


def describe_tests(
    items: dict[str, Any], dependencies: Dependencies, config: Any, marks: Marks, has_leases: bool
) -> tuple[list[str], list[Fields]]:
    """Returns the tests' files, and the fields of a `CollectedTest` for each test."""
    links: list[tuple[Hashable, Hashable]] = list(dependencies.links()) if items else []
    chains = components(links)
    group_by = config.gpu_test_group_by
    groups = [(name, _group(item, group_by)) for name, item in items.items() if group_by]
    grouping = find_grouping(config) if items else None
    if grouping is not None:
        groups += [(name, str(grouping(item.nodeid))) for name, item in items.items()]
    ordered = ((name, name.partition("::")[0]) for name in dependencies.ordered)
    # A group's name is put in a tuple, so that it cannot be taken for a test's.
    links += [(name, ("group", group)) for name, group in groups if group]
    links += [(name, ("order", file)) for name, file in ordered if items]
    companions = components(links)
    resources = {name: marks.resources(item) for name, item in items.items()}
    # A chain runs on one worker, which must have what each of its tests asks for.
    most: dict[int, Fields] = {}
    for name in filter(chains.__contains__, items):
        own = resources[name]
        both = most.setdefault(chains[name], dict(own))
        both["gpus"] = max(both["gpus"] or 0, own["gpus"] or 0) or None
        both["alone"] |= own["alone"]
        resources[name] = both

    files: dict[str, int] = {}
    tests: list[Fields] = [
        {
            "id": name,
            "file": files.setdefault(path_of(item.getparent(pytest.File) or item), len(files)),
            "group": str(companions[name]) if name in companions else None,
            "chain": chains.get(name),
            "resources": resources[name],
        }
        for name, item in items.items()
    ]
    for test, item in zip(tests, items.values()) if has_leases else ():
        test["conditions"] = conditions(item, marks.resources(item)["gpus"])
    return [encode_path(path) for path in files], tests


def _group(item: Any, group_by: str) -> str | None:
    """The name shared by tests that must run on one worker, as under xdist's `--dist`."""
    if group_by == "group":
        names = [
            str(mark.args[0] if mark.args else mark.kwargs.get("name", "default"))
            for mark in item.iter_markers("xdist_group")
        ]
        return "_".join(sorted(set(names))) or None
    file, _, rest = str(item.nodeid).partition("::")
    classes = rest.partition("[")[0].rpartition("::")[0]
    return f"{file}::{classes}" if classes and group_by == "scope" else file
