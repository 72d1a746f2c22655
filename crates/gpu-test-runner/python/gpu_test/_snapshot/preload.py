"""Imports one module in the snapshot, recording what the import depended on and what it did."""

from __future__ import annotations

import builtins
import contextlib
import importlib
import os
import sys
import tempfile
import warnings
from collections import defaultdict
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, ContextManager, Iterator, Sequence

from gpu_test import _environment, _preloadable, _warning_filters
from gpu_test._origin import Origin, Origins, callers, file_of, is_loading
from gpu_test._patching import replaced
from gpu_test._protocol.channel import flush_output
from gpu_test._snapshot import hazards, log_handlers, operators
from gpu_test._snapshot.entropy import Entropy
from gpu_test._snapshot.preloaded import PreloadedModules, Step, Unit


class _NeedsProject(BaseException):
    """Not an `Exception`, which a library may catch as if an optional import had failed."""


class Preload:
    def __init__(self, preloaded: PreloadedModules, origins: Origins, entropy: Entropy) -> None:
        # The other listed packages that the module imported, outermost first.
        self.libraries: list[str] = []
        self._preloaded = preloaded
        self._origins = origins
        self._entropy = entropy
        self._uses: dict[str, set[str]] = defaultdict(set)
        self._warnings: dict[str, list[tuple[Warning, str, int, str | None]]] = defaultdict(list)

    def run(self, name: str, env: _environment.Changes, file: str | None) -> str | None:
        """Preloads the module. Returns a hazard if that failed, and then this process must exit."""
        inherited = dict(os.environ)
        files = hazards.open_files()
        before = set(sys.modules)
        native = hazards.shared_libraries()
        _environment.apply(env)
        self._step = Step()
        root_logger = hazards.root_logger()
        handlers = log_handlers.on_standard_streams()
        try:
            with contextlib.ExitStack() as watching:
                for fd in (1, 2):
                    watching.enter_context(self._watching_output(fd))
                streams = [os.readlink(f"/proc/self/fd/{fd}") for fd in (1, 2)]
                watching.enter_context(self._watching_imports())
                watching.enter_context(self._watching_environment())
                watching.enter_context(self._watching_warnings())
                watching.enter_context(self._entropy.watching())
                module = importlib.import_module(name)
        except _NeedsProject as needed:
            return f"it imports {needed}, which is part of the project"
        except BaseException as error:
            self.libraries = [found for found in self.libraries if found in sys.modules]
            return f"importing it raised {type(error).__name__}"
        if file is not None and file_of(module) not in (file, None):
            return "workers find it in another place on their sys.path"

        if hazards.root_logger() != root_logger:
            return "it sets up the root logger, which goes differently under pytest"

        before.update(known for unit in self._preloaded.restored for known in unit.modules)
        new = {key: value for key, value in list(sys.modules.items()) if key not in before}
        hazard = hazards.after_import(files, streams=streams) or self._entropy.check(new)
        if hazard is not None:
            return hazard

        loaded = hazards.shared_libraries() - native
        is_native = any(self._origins.of(lib) is not Origin.STANDARD for lib in loaded)
        self._step.has_native_code = is_native
        self._step.reads_any |= is_native
        all_handlers = log_handlers.on_standard_streams()
        self._step.handlers = {it: all_handlers[it] for it in all_handlers.keys() - handlers}
        self._step.missing = self._step.searched.difference(sys.modules)
        self._step.operators = self._preloaded.new_operators(is_of_torch="torch" in new)
        self._step.writes = _environment.changes(self._step.env, os.environ)
        _environment.apply(_environment.changes(os.environ, inherited))
        tempfile.tempdir = None
        units = self._split_by_package(new, name)
        for unit in units:
            unit.bindings += operators.cached(self._step.operators)
        self._preloaded.store(units)
        return None

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if not is_loading(sys._getframe()):
            return None
        self._record_use(name)
        if name in self._preloaded:
            return self._preloaded.spec(name, None)
        spec = PathFinder.find_spec(name) if path is None else None
        origin = self._origins.of(spec.origin) if spec and spec.origin else None
        if origin is Origin.PROJECT:
            raise _NeedsProject(name)
        if origin is Origin.LIBRARY and _preloadable.includes(name):
            self.libraries.append(name)
        if path is None and origin is not Origin.STANDARD and name not in sys.builtin_module_names:
            self._step.searched.add(name)
        return None

    def _split_by_package(self, new: dict[str, Any], name: str) -> list[Unit]:
        """Splits the new modules by package, so that importing numpy does not restore torch."""
        units: dict[str, Unit] = {}
        for key, module in new.items():
            package = key.partition(".")[0]
            file = file_of(sys.modules.get(package))
            if file and package != "__mp_main__" and self._origins.of(file) is not Origin.STANDARD:
                units.setdefault(package, Unit(self._step, package)).modules[key] = module
        present = [*self._preloaded.restored, *units.values()]
        for package, unit in units.items():
            uses = self._uses[package] | {package}
            is_root = package == name.partition(".")[0]
            unit.needs = [other for other in present if is_root or other.package in uses]
            unit.warnings = self._warnings[package]
        return list(units.values())

    def _running_package(self) -> str:
        """The package of the innermost module that is being imported."""
        for frame in callers():
            if frame.f_code.co_name == "<module>" and "__file__" in frame.f_globals:
                return str(frame.f_globals.get("__name__")).partition(".")[0]
        return ""

    def _record_use(self, name: str) -> None:
        self._uses[self._running_package()].add(name.partition(".")[0])

    @contextlib.contextmanager
    def _watching_imports(self) -> Iterator[None]:
        original = builtins.__import__

        # A finder is not called for a module that is loaded already.
        def recording(name: str, *args: Any, **kwargs: Any) -> Any:
            if active:
                self._record_use(name)
            return original(name, *args, **kwargs)

        active = True
        sys.meta_path.insert(0, self)
        builtins.__import__ = recording
        try:
            yield
        finally:
            active = False
            sys.meta_path.remove(self)
            if builtins.__import__ is recording:
                builtins.__import__ = original

    def _watching_environment(self) -> ContextManager[None]:
        step = self._step

        class Watched(type(os.environ)):  # type: ignore[misc]
            def __getitem__(self, name: str) -> Any:
                step.reads.add(name)
                return super().__getitem__(name)

            def __iter__(self) -> Any:
                step.reads_any = True
                return super().__iter__()

        return replaced(os.environ, "__class__", Watched)

    @contextlib.contextmanager
    def _watching_warnings(self) -> Iterator[None]:
        def record(warning: Any, category: object, file: str, line: int, *_: object) -> None:
            frames = (frame for frame in callers() if frame.f_code.co_filename == file)
            module = next((frame.f_globals.get("__name__") for frame in frames), None)
            self._warnings[self._running_package()].append((warning, file, line, module))

        with warnings.catch_warnings():
            warnings.simplefilter("always")
            warnings.showwarning = record  # type: ignore[assignment]
            before = _warning_filters.active()
            yield
            self._step.filters = [it for it in _warning_filters.active() if it not in before]

    @contextlib.contextmanager
    def _watching_output(self, fd: int) -> Iterator[None]:
        flush_output()
        original = os.dup(fd)
        with tempfile.TemporaryFile() as file:
            tempfile.tempdir = None  # The library is to find that folder by itself.
            os.dup2(file.fileno(), fd)
            try:
                yield
            finally:
                flush_output()
                os.dup2(original, fd)
                os.close(original)
            file.seek(0)
            self._step.output[fd - 1] = file.read().decode(errors="replace")
