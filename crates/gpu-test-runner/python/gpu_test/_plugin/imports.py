"""Watches a worker's imports: to send preload hints, and to supply the preloaded modules."""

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
from gpu_test._snapshot.staleness import stale_reasons

if TYPE_CHECKING:
    from gpu_test._snapshot.preloaded import PreloadedModules


class StaleSnapshot(KeyboardInterrupt):
    """The snapshot is wrong for this worker. pytest tears down and stops, as for Ctrl-C."""


class ImportWatcher:
    """A finder at the head of `sys.meta_path`, and a pytest plugin."""

    def __init__(
        self, settings: dict[str, Any], channel: WorkerChannel, preloaded: PreloadedModules | None
    ) -> None:
        self._channel = channel
        self._preloaded = preloaded
        self._reports_imports: bool = settings["report_imports"]
        self._collects_everything: bool = settings["scope"] == "all"
        self._origins = Origins(settings["project_folders"])
        self._environ = os.environ
        self._inherited = dict(os.environ)
        # The environment that all workers come to have. Later changes are one file's or test's.
        self._shared_env: dict[str, str] | None = None
        if settings["scope"] == "listing":
            # A listing loads the conftests of all folders, which no other worker does.
            self._shared_env = self._inherited
        self._old_hooks = list(sys.meta_path)
        self._become_first_finder()

    def pytest_addoption(self) -> None:
        # pytest has just put its finder first, and would load preloaded plugins a second time.
        self._become_first_finder()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self) -> Iterator[None]:
        if not self._collects_everything and self._shared_env is None:
            self._shared_env = dict(os.environ)
        yield
        if self._collects_everything:
            self._shared_env = dict(os.environ)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name.startswith("gpu_test.") or not is_loading(sys._getframe()):
            return None
        if self._preloaded is not None and name in self._preloaded:
            for reason in stale_reasons(self._preloaded, name, self._new_hooks()):
                self._stop_as_stale(reason)
            return self._preloaded.spec(name, self._stop_as_stale)
        # A test's mocks may break the hint, and a lost hint costs only time.
        with contextlib.suppress(Exception):
            if self._reports_imports and self._is_direct_import():
                self._send_hint(name, path)
        return None

    def check_failure(self, error: str) -> None:
        """A test that failed because a preloaded module was hidden might pass in a cold process."""
        name = self._preloaded and self._preloaded.missing_module_in(error)
        if name:
            self._stop_as_stale(f"{name} was used without being imported")

    def close(self) -> None:
        self._reports_imports = False
        if self._preloaded is not None:
            # Put them back in `sys.modules`, since their exit handlers are about to run.
            self._preloaded.restore_all()

    def _become_first_finder(self) -> None:
        if self._reports_imports or self._preloaded is not None:
            sys.meta_path[:] = [self, *(finder for finder in sys.meta_path if finder is not self)]

    def _new_hooks(self) -> list[Any]:
        """The new import hooks ahead of `PathFinder`, which can change what an import gives."""
        ahead = itertools.takewhile(lambda hook: hook is not PathFinder, sys.meta_path)
        known = [self, *self._old_hooks]
        return [hook for hook in ahead if hook not in known and not _rewriting.is_rewriter(hook)]

    def _stop_as_stale(self, reason: str) -> None:
        self._channel.snapshot_stale(reason)
        raise StaleSnapshot(reason)

    def _is_direct_import(self) -> bool:
        """False for what a library imports as it loads, which is preloaded with that library."""
        importer = None
        for frame in callers():
            module = frame.f_globals.get("__name__", "")
            if importer is None and not str(module).startswith((__name__, "importlib", "_frozen")):
                importer = module
                if importer == "_pytest.pathlib":
                    return False  # A test file or a conftest, wherever it lies.
            if frame.f_code.co_name == "<module>":
                return (
                    module == "__main__"
                    or "@pytest_ar" in frame.f_globals
                    or self._origins.of(frame.f_code.co_filename) is Origin.PROJECT
                )
        return True

    def _send_hint(self, name: str, path: Sequence[str] | None) -> None:
        """Tells the snapshot before the import, so that both load the module at the same time."""
        spec = PathFinder.find_spec(name, path)
        file = spec and spec.origin
        if not file or self._origins.of(file) is Origin.PROJECT or is_measured(name, file):
            return
        now = dict(self._environ)
        changes = _environment.changes(self._inherited, now)
        local = _environment.changes(self._shared_env or now, now)
        hint = {
            "module": name,
            "file": file,
            "rewritten": sorted(_rewriting.marked()),
            "env": {key: changes[key] for key in changes if not _environment.is_per_process(key)},
            "local_env": sorted(key for key in local if not _environment.is_per_process(key)),
        }
        self._channel.importing(hint)
