"""Imports one module in the snapshot, recording all that the shelf must know about it."""

from __future__ import annotations

import builtins
import contextlib
import importlib
import os
import shutil
import sys
import tempfile
import warnings
from collections import defaultdict
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, Iterator, Sequence

from gpu_test import _environment, _rewriting
from gpu_test._origin import Origin, Origins, callers, file_of, is_loading
from gpu_test._snapshot import hazards
from gpu_test._snapshot.entropy import Entropy
from gpu_test._snapshot.preloaded import Shelf, Step, Unit


class _NeedsProject(BaseException):
    """Not an `Exception`, which the library might catch and take for a missing option."""


class Preload:
    def __init__(self, shelf: Shelf, origins: Origins, entropy: Entropy) -> None:
        # The other libraries that the module imported, outermost first.
        self.libraries: list[str] = []
        self._shelf, self._origins, self._entropy = shelf, origins, entropy
        self._uses: dict[str, set[str]] = defaultdict(set)
        self._warnings: dict[str, list[tuple[Warning, str, int, str | None]]] = defaultdict(list)
        self._folders: list[str] = []

    def run(
        self, name: str, env: _environment.Changes, rewritten: list[str], file: str | None
    ) -> str | None:
        """Shelves the module, or returns why not. In that case this process must not go on."""
        inherited, files = dict(os.environ), hazards.open_files()
        before, native = set(sys.modules), hazards.shared_libraries()
        _environment.apply(env)
        self._step = step = Step()
        root_logger = hazards.root_logger()
        try:
            with contextlib.ExitStack() as watching:
                watching.enter_context(_rewriting.rewriting(rewritten))
                watching.enter_context(self._watching_imports())
                watching.enter_context(self._watching_environment())
                watching.enter_context(self._watching_warnings())
                watching.enter_context(self._watching_folders())
                watching.enter_context(self._entropy.watching())
                module = importlib.import_module(name)
                step.rewritten = _rewriting.marked()
        except _NeedsProject as needed:
            return f"it imports {needed}, which is part of the project"
        except BaseException as error:
            self.libraries = [found for found in self.libraries if found in sys.modules]
            return f"importing it raised {type(error).__name__}"
        if file is not None and file_of(module) not in (file, None):
            return "workers find it in another place on their sys.path"

        if hazards.root_logger() != root_logger:
            return "it sets up the root logger, which goes differently under pytest"

        before.update(known for unit in self._shelf.taken for known in unit.modules)
        new = {key: value for key, value in list(sys.modules.items()) if key not in before}
        hazard = hazards.after_import(files) or self._entropy.review(new) or self._new_folder()
        if hazard is not None:
            return hazard

        loaded = hazards.shared_libraries() - native
        step.reads_any |= any(self._origins.of(path) is not Origin.STANDARD for path in loaded)
        step.missing = step.sought.difference(sys.modules)
        step.writes = _environment.changes(step.env, os.environ)
        _environment.apply(_environment.changes(os.environ, inherited))
        tempfile.tempdir = None
        self._shelf.put(self._divide(new, name))
        return None

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if not is_loading(sys._getframe()):
            return None
        self._note_use(name)
        if name in self._shelf:
            return self._shelf.spec(name, None)
        spec = PathFinder.find_spec(name) if path is None else None
        origin = self._origins.of(spec.origin) if spec and spec.origin else None
        if origin is Origin.PROJECT:
            raise _NeedsProject(name)
        if origin is Origin.LIBRARY:
            self.libraries.append(name)
        if path is None and origin is not Origin.STANDARD and name not in sys.builtin_module_names:
            self._step.sought.add(name)
        return None

    def _divide(self, new: dict[str, Any], name: str) -> list[Unit]:
        """Splits the new modules by package, so that taking numpy is not taking torch."""
        units: dict[str, Unit] = {}
        for key, module in new.items():
            package = key.partition(".")[0]
            file = file_of(sys.modules.get(package))
            if file and package != "__mp_main__" and self._origins.of(file) is not Origin.STANDARD:
                units.setdefault(package, Unit(self._step, package)).modules[key] = module
        present = [*self._shelf.taken, *units.values()]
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

    def _note_use(self, name: str) -> None:
        self._uses[self._running_package()].add(name.partition(".")[0])

    def _new_folder(self) -> str | None:
        left = list(filter(os.path.isdir, self._folders))
        for folder in left:
            shutil.rmtree(folder, ignore_errors=True)
        return (
            "it makes a temporary folder, which the first worker to end would remove"
            if left
            else None
        )

    @contextlib.contextmanager
    def _watching_imports(self) -> Iterator[None]:
        plain = builtins.__import__

        # A finder does not hear of imports of modules that are loaded already.
        def noting(name: str, *args: Any, **kwargs: Any) -> Any:
            if active:
                self._note_use(name)
            return plain(name, *args, **kwargs)

        active = True
        sys.meta_path.insert(0, self)
        builtins.__import__ = noting
        try:
            yield
        finally:
            active = False
            sys.meta_path.remove(self)
            if builtins.__import__ is noting:
                builtins.__import__ = plain

    @contextlib.contextmanager
    def _watching_environment(self) -> Iterator[None]:
        step, plain = self._step, type(os.environ)

        class Watched(plain):  # type: ignore[valid-type, misc]
            def __getitem__(self, name: str) -> Any:
                step.reads.add(name)
                return super().__getitem__(name)

            def __iter__(self) -> Any:
                step.reads_any = True
                return super().__iter__()

        os.environ.__class__ = Watched
        try:
            yield
        finally:
            os.environ.__class__ = plain

    @contextlib.contextmanager
    def _watching_warnings(self) -> Iterator[None]:
        def note(warning: Any, category: object, file: str, line: int, *_: object) -> None:
            frames = (frame for frame in callers() if frame.f_code.co_filename == file)
            module = next((frame.f_globals.get("__name__") for frame in frames), None)
            self._warnings[self._running_package()].append((warning, file, line, module))

        with warnings.catch_warnings():
            warnings.simplefilter("always")
            warnings.showwarning = note  # type: ignore[assignment]
            before = list(warnings.filters)
            yield
            self._step.filters = [entry for entry in warnings.filters if entry not in before]

    @contextlib.contextmanager
    def _watching_folders(self) -> Iterator[None]:
        plain = tempfile.mkdtemp

        def noting(*args: Any, **kwargs: Any) -> Any:
            self._folders.append(plain(*args, **kwargs))
            return self._folders[-1]

        tempfile.mkdtemp = noting
        try:
            yield
        finally:
            tempfile.mkdtemp = plain
