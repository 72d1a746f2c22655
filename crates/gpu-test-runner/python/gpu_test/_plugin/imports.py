"""Watches a worker's imports: to teach the snapshot, and to hand over what it has preloaded."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import TYPE_CHECKING, Any, Iterator, Sequence

import pytest

from gpu_test import _environment, _rewriting
from gpu_test._origin import Origin, Origins, callers, is_loading, is_measured
from gpu_test._protocol.messages import WorkerChannel

if TYPE_CHECKING:
    from gpu_test._snapshot.preloaded import Shelf


class Stale(KeyboardInterrupt):
    """The snapshot is wrong for this worker. pytest tears down and stops, as for Ctrl-C."""


class ImportWatch:
    """A finder at the head of `sys.meta_path`, and a pytest plugin."""

    def __init__(
        self, settings: dict[str, Any], channel: WorkerChannel, shelf: Shelf | None
    ) -> None:
        self._channel = channel
        self._shelf = shelf
        self._teaching: bool = settings["report_imports"]
        self._collects_everything: bool = settings["scope"] == "all"
        self._origins = Origins(settings["project_folders"])
        self._environ = os.environ
        self._inherited = dict(os.environ)
        # The environment that every worker reaches. Changes after that are one file's or test's.
        self._shared: dict[str, str] | None = None
        if settings["scope"] == "listing":
            # It loads the conftests of all folders, which no other worker does.
            self._shared = self._inherited
        self._old_hooks = list(sys.meta_path)
        self._take_the_lead()

    def pytest_addoption(self) -> None:
        # pytest has just put its own finder first, and would load preloaded plugins a second time.
        self._take_the_lead()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self) -> Iterator[None]:
        if not self._collects_everything and self._shared is None:
            self._shared = dict(os.environ)
        yield
        if self._collects_everything:
            self._shared = dict(os.environ)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name.startswith("gpu_test.") or not is_loading(sys._getframe()):
            return None
        if self._shelf is not None and name in self._shelf:
            for objection in self._shelf.objections_to(name, self._new_hooks()):
                self._give_up(objection)
            return self._shelf.spec(name, self._give_up)
        # This runs under the test's mocks, and a lost lesson costs only time.
        with contextlib.suppress(Exception):
            if self._teaching and self._is_asked_for_directly():
                self._teach(name, path)
        return None

    def check_failure(self, error: str) -> None:
        """A test that failed for want of a shelved module might have passed in a cold process."""
        name = self._shelf and self._shelf.missed_in(error)
        if name:
            self._give_up(f"{name} was used without being imported")

    def close(self) -> None:
        self._teaching = False
        if self._shelf is not None:
            # Exit handlers of preloaded modules are about to run.
            self._shelf.empty()

    def _take_the_lead(self) -> None:
        if self._teaching or self._shelf is not None:
            sys.meta_path[:] = [self, *(finder for finder in sys.meta_path if finder is not self)]

    def _new_hooks(self) -> list[Any]:
        """Those that come before Python's own finder, and so can change what an import gives."""
        ahead = itertools.takewhile(lambda hook: hook is not PathFinder, sys.meta_path)
        known = [self, *self._old_hooks]
        return [hook for hook in ahead if hook not in known and not _rewriting.is_rewriter(hook)]

    def _give_up(self, reason: str) -> None:
        self._channel.snapshot_stale(reason)
        raise Stale(reason)

    def _is_asked_for_directly(self) -> bool:
        """False for what a library imports as it loads, which comes along with that library."""
        asker = None
        for frame in callers():
            module = frame.f_globals.get("__name__", "")
            if asker is None and not str(module).startswith((__name__, "importlib", "_frozen")):
                asker = module
                if asker == "_pytest.pathlib":
                    return False  # A test file or a conftest, wherever it lies.
            if frame.f_code.co_name == "<module>":
                return (
                    module == "__main__"
                    or "@pytest_ar" in frame.f_globals
                    or self._origins.of(frame.f_code.co_filename) is Origin.PROJECT
                )
        return True

    def _teach(self, name: str, path: Sequence[str] | None) -> None:
        """Tells the snapshot before the import, so that both load the module at the same time."""
        spec = PathFinder.find_spec(name, path)
        file = spec and spec.origin
        if not file or self._origins.of(file) is Origin.PROJECT or is_measured(name, file):
            return
        now = dict(self._environ)
        changes = _environment.changes(self._inherited, now)
        own = _environment.changes(self._shared or now, now)
        hint = {
            "module": name,
            "file": file,
            "rewritten": sorted(_rewriting.marked()),
            "env": {key: changes[key] for key in changes if not _environment.is_per_process(key)},
            "local_env": sorted(key for key in own if not _environment.is_per_process(key)),
        }
        self._channel.importing(hint)
