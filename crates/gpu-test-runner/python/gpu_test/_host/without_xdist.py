"""What xdist adds to pytest, for an environment that lacks it: options, hooks and fixtures."""

from __future__ import annotations

import argparse
import os
import sys
from typing import Any, Sequence

import pytest

_OPTIONS: dict[tuple[str, ...], dict[str, Any]] = {
    ("-n", "--numprocesses"): {
        "dest": "numprocesses",
        "type": lambda text: text if text in ("auto", "logical") else int(text),
    },
    ("--maxprocesses",): {"dest": "maxprocesses", "type": int},
    ("--max-worker-restart",): {"dest": "maxworkerrestart"},
    ("--dist",): {"dest": "dist", "default": "no"},
}


def has_xdist(pluginmanager: Any) -> bool:
    return hasattr(pluginmanager.hook, "pytest_configure_node") and bool(
        pluginmanager.hook.pytest_configure_node.has_spec()
    )


def find_worker_count(args: Sequence[str]) -> str | None:
    """The value of `-n`, before any parser knows that option."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-n", "--numprocesses", nargs="?")
    count: str | None = parser.parse_known_args(list(map(str, args)))[0].numprocesses
    return count


def add_options(parser: Any, args: Sequence[str]) -> None:
    """Adds those that `args` use, and that no conftest has taken for a purpose of its own."""
    unknown = parser.parse_known_and_unknown_args(args)[1]
    for names, settings in _OPTIONS.items():
        if any(word.startswith(names) for word in unknown):
            parser.getgroup("xdist")._addoption(*names, **settings)


def stand_in(config: Any) -> None:
    """Call before `pytest_configure`, in which plugins look for xdist."""
    config.pluginmanager.add_hookspecs(_Hooks)
    manager = config.pluginmanager
    is_taken = manager.is_blocked("xdist") or manager.has_plugin("xdist")
    manager.register(_Plugin(), None if is_taken else "xdist")
    config.addinivalue_line("markers", "xdist_group(name): with --dist loadgroup, share a worker")
    # Unless it finds xdist's package, this plugin does not report a worker's reruns.
    reruns = sys.modules.get("pytest_rerunfailures")
    if reruns is not None:
        vars(reruns)["works_with_current_xdist"] = lambda: True


class _Hooks:
    @pytest.hookspec()
    def pytest_xdist_setupnodes(self, config: Any, specs: Any) -> None: ...

    @pytest.hookspec()
    def pytest_xdist_newgateway(self, gateway: Any) -> None: ...

    @pytest.hookspec()
    def pytest_configure_node(self, node: Any) -> None: ...

    @pytest.hookspec()
    def pytest_testnodeready(self, node: Any) -> None: ...

    @pytest.hookspec()
    def pytest_testnodedown(self, node: Any, error: Any) -> None: ...

    @pytest.hookspec()
    def pytest_xdist_node_collection_finished(self, node: Any, ids: Any) -> None: ...

    @pytest.hookspec(firstresult=True)
    def pytest_xdist_auto_num_workers(self, config: Any) -> None: ...

    @pytest.hookspec(firstresult=True)
    def pytest_xdist_make_scheduler(self, config: Any, log: Any) -> None: ...

    @pytest.hookspec(firstresult=True)
    def pytest_handlecrashitem(self, crashitem: Any, report: Any, sched: Any) -> None: ...


class _Plugin:
    @pytest.hookimpl(trylast=True)
    def pytest_xdist_auto_num_workers(self) -> int:
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1

    @pytest.fixture(scope="session")
    def worker_id(self, request: Any) -> object:
        return request.config.workerinput["workerid"]

    @pytest.fixture(scope="session")
    def testrun_uid(self, request: Any) -> object:
        return request.config.workerinput["testrunuid"]
