"""Watches a worker's imports: to send preload hints, and to supply the preloaded modules."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import TYPE_CHECKING, Any, Iterator, Sequence

import pytest
from _pytest.assertion.rewrite import AssertionRewritingHook

from gpu_test import _environment, _preloadable
from gpu_test._origin import Origin, Origins, callers, is_loading, is_measured
from gpu_test._plugin.garbage import GcPause
from gpu_test._protocol.messages import WorkerChannel

if TYPE_CHECKING:
    from gpu_test._snapshot.preloaded import PreloadedModules


# The names by which a test changes what an import gives.
_CHANGES_IMPORTS = frozenset(("monkeypatch", "environ", "putenv", "chdir", "modules", "patchings"))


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
        self._has_collected = False
        self._gc_pause = GcPause()
        self._is_retry: bool = settings["is_retry"]
        self._collects_everything: bool = settings["scope"] == "all"
        self._origins = Origins(settings["project_folders"])
        self._environ = os.environ
        self._inherited = dict(os.environ)
        # The environment that all workers come to have. Later changes are one file's or test's.
        self._shared_env: dict[str, str] | None = None
        self._is_listing: bool = settings["scope"] == "listing"
        if self._is_listing:
            # A listing loads the conftests of all folders, which no other worker does.
            self._shared_env = self._inherited
        self._old_hooks = list(sys.meta_path)
        self._become_first_finder()

    def pytest_addoption(self) -> None:
        # pytest has just put its finder first, and would load a preloaded plugin a second time.
        self._become_first_finder()

    def pytest_sessionstart(self, session: Any) -> None:
        config = session.config
        runs_no_tests = self._is_listing or config.pluginmanager.has_plugin("dsession")
        if self._reports_imports and runs_no_tests:
            from gpu_test._plugin.forecast import likely_imports

            for name in likely_imports(config):
                if name not in sys.modules:
                    self._send_hint(name, None)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self) -> Iterator[None]:
        if not self._collects_everything and self._shared_env is None:
            self._shared_env = dict(os.environ)
        yield
        self._has_collected = True
        self._gc_pause.end()
        if self._collects_everything:
            self._shared_env = dict(os.environ)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name.startswith("gpu_test.") or not is_loading(sys._getframe()):
            return None
        if self._preloaded is not None and name in self._preloaded:
            reason = self._preloaded.stale_reason(name, self._new_hooks())
            # A test that has begun would have to begin again in a cold process.
            if reason is not None and self._has_collected and self._preloaded.can_discard(name):
                self._preloaded.discard(name)
                return None
            if reason is not None:
                self._stop_as_stale(reason)
            return self._preloaded.spec(name, self._stop_as_stale)
        # A test's mocks may break these, which would cost only time.
        with contextlib.suppress(Exception):
            if self._reports_imports and self._is_wanted(name):
                self._send_hint(name, path)
                if self._preloaded is None and not self._has_collected:
                    self._gc_pause.begin(name)
        return None

    def check_before(self, item: Any) -> None:
        """Gives way to a cold worker now, if the snapshot may be wrong for this test."""
        # Not all that an import does can be hidden, and none of it may redeem a failure.
        if self._preloaded and self._is_retry:
            self._stop_as_stale("a retry has not imported all that is preloaded")
        if not self._preloaded or not hasattr(item, "function"):
            return
        code = getattr(inspect.unwrap(item.function), "__code__", None)
        names = code.co_names if code else ()
        for name in names:
            if name in self._preloaded and not self._preloaded.can_discard(name):
                reason = self._preloaded.stale_reason(name, self._new_hooks())
                if _CHANGES_IMPORTS.intersection([*names, *item.fixturenames, *dir(item.function)]):
                    reason = f"{item.nodeid} may change how {name} is imported"
                if reason is not None:
                    self._stop_as_stale(reason)

    def check_failure(self, error: str) -> None:
        """A test that failed because a preloaded module was hidden might pass in a cold process."""
        name = None if self._preloaded is None else self._preloaded.missing_module_in(error)
        if name:
            self._stop_as_stale(f"{name} was used without being imported")

    def close(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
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
        return [
            hook
            for hook in ahead
            if hook not in known and not isinstance(hook, AssertionRewritingHook)
        ]

    def _stop_as_stale(self, reason: str) -> None:
        self._channel.snapshot_stale(reason)
        raise StaleSnapshot(reason)

    def _is_wanted(self, name: str) -> bool:
        """False for what a listed package imports as it loads, which is preloaded with it."""
        if not _preloadable.includes(name):
            return False
        loading = (frame for frame in callers() if frame.f_code.co_name == "<module>")
        importers = (str(frame.f_globals.get("__name__")) for frame in loading)
        return not any(map(_preloadable.includes, importers))

    def _send_hint(self, name: str, path: Sequence[str] | None) -> None:
        """Tells the snapshot before the import, so that both load the module at the same time."""
        spec = PathFinder.find_spec(name, path)
        file = spec and spec.origin
        if not file or self._origins.of(file) is not Origin.LIBRARY or is_measured(name, file):
            return
        now = dict(self._environ)
        changes = _environment.changes(self._inherited, now)
        local = _environment.changes(self._shared_env or now, now)
        hint = {
            "module": name,
            "file": file,
            "env": {key: changes[key] for key in changes if not _environment.is_per_process(key)},
            "local_env": sorted(key for key in local if not _environment.is_per_process(key)),
        }
        self._channel.importing(hint)
