"""Keeps preloaded modules out of `sys.modules` until a worker imports them.

A test therefore sees only the modules that it would see in a new process. As the worker imports a
module, `staleness.py` checks that a real import would have given the same result.
"""

from __future__ import annotations

import os
import re
import sys
import warnings
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable, NamedTuple, Sequence

from gpu_test import _environment
from gpu_test._origin import namespace
from gpu_test._snapshot import log_handlers, operators
from gpu_test._snapshot.staleness import stale_reasons


class Step:
    """One import by the snapshot: what it depended on, and what it did besides loading modules."""

    def __init__(self) -> None:
        self.env = dict(os.environ)
        self.path = list(sys.path)
        self.folder = os.getcwd()
        # The variables that the import read. Native code may read any variable unnoticed.
        self.reads: set[str] = set()
        self.reads_any = False
        # The top-level modules that the import looked for on `sys.path`, and those not found.
        self.searched: set[str] = set()
        self.missing: set[str] = set()
        self.has_native_code = False
        # What the import has registered with a torch that an earlier step loaded.
        self.operators: set[str] = set()
        # The variables and warning filters that the import set, and what it printed on stdout and
        # stderr. A worker must replay them.
        self.output = ["", ""]
        self.writes: _environment.Changes = {}
        self.filters: list[Any] = []
        self.handlers: dict[Any, str] = {}
        self.replayed = False


class Unit:
    """The modules of one top-level package that one step loaded. They are restored together."""

    def __init__(self, step: Step, package: str) -> None:
        self.step = step
        self.package = package
        self.modules: dict[str, Any] = {}
        self.needs: list[Unit] = []
        self.warnings: list[tuple[Warning, str, int, str | None]] = []
        # Submodules and operators that are attributes of something from an earlier step.
        self.bindings: list[tuple[dict[str, Any], str, Any]] = []


class PreloadedModules:
    """The snapshot stores units here, and a worker restores the ones that it imports."""

    def __init__(self) -> None:
        self._units: dict[str, Unit] = {}
        self._written: set[tuple[str, str | None]] = set()
        self._operators = operators.registered()
        # The units that are in `sys.modules`.
        self.restored: list[Unit] = []

    def __contains__(self, name: str) -> bool:
        return name in self._units

    def __len__(self) -> int:
        return len(self._units)

    def wrote(self, name: str, value: str | None) -> bool:
        """Whether a preloaded module gives this variable this value."""
        return (name, value) in self._written

    def new_operators(self, *, is_of_torch: bool) -> set[str]:
        """Call after each import. The step that loads torch has nothing to hide from its users."""
        new = operators.registered() - self._operators
        self._operators |= new
        if is_of_torch or not new:
            return set()
        operators.guard_lookup()
        return new

    def store(self, units: list[Unit]) -> None:
        """Moves new units out of `sys.modules`, along with the units restored to load them."""
        for unit in units:
            self._written.update(unit.step.writes.items())
            for name, module in unit.modules.items():
                parent, _, child = name.rpartition(".")
                variables = namespace(sys.modules.get(parent))
                if parent not in unit.modules and variables.get(child, unit) is module:
                    unit.bindings.append((variables, child, module))
        for unit in [*units, *self.restored]:
            unit.step.replayed = False
            operators.hidden |= unit.step.operators
            for variables, child, _ in unit.bindings:
                variables.pop(child, None)
            # A later step may have replaced or removed one of the modules.
            unit.modules = {
                name: sys.modules.pop(name) for name in unit.modules if name in sys.modules
            }
            self._units.update(dict.fromkeys(unit.modules, unit))
        self.restored = []

    def spec(self, name: str, on_stale: Callable[[str], None] | None) -> ModuleSpec:
        """Returns a spec that restores the module. With `on_stale`, it also repeats warnings."""
        return ModuleSpec(name, _Loader(self, self._units[name], on_stale))  # type: ignore[arg-type]

    def units_for(self, name: str) -> list[Unit]:
        """The units that importing this module would restore."""
        return self._with_dependencies(self._units[name])

    def stale_reason(self, name: str, hooks: Sequence[Any]) -> str | None:
        return next(stale_reasons(self, name, hooks), None)

    def can_discard(self, name: str) -> bool:
        """Native code cannot be loaded twice, and torch's modules register operators with it."""
        units = self._bound_to(name)
        return not any(
            unit.step.has_native_code or unit.step.operators or unit.package == "torch"
            for unit in units
        )

    def discard(self, name: str) -> None:
        """Forgets a module, so that it is imported anew."""
        doomed = self._bound_to(name)
        self._units = {key: unit for key, unit in self._units.items() if unit not in doomed}

    def release(self) -> None:
        """Drops every reference to a module, so that Python can destroy it as it exits."""
        for unit in self.restored:
            vars(unit.step).clear()
            vars(unit).update(modules={}, bindings=[], warnings=[])

    def missing_module_in(self, error: str) -> str | None:
        """The preloaded module that this error message says is missing, if any."""
        match = re.search(r"module '([\w.]+)' has no attribute '(\w+)'|KeyError: '([\w.]+)'", error)
        name = match and ".".join(filter(None, match.groups()))
        return name if name and name in self else None

    def restore(self, wanted: Unit) -> list[Unit]:
        """Puts a unit in `sys.modules`, with all that it needs. Returns the units added."""
        units = self._with_dependencies(wanted)
        for unit in units:
            self._add_to_sys_modules(unit)
            if not unit.step.replayed:
                unit.step.replayed = True
                _environment.apply(unit.step.writes)
                log_handlers.redirect(unit.step.handlers)
                for stream, text in zip((sys.stdout, sys.stderr), unit.step.output):
                    if text:
                        stream.write(text)
                for arguments in reversed(unit.step.filters):
                    warnings.filterwarnings(*arguments)
        return units

    def restore_all(self) -> None:
        """Restores every module, with no checks, and without replaying what its import did."""
        for unit in set(self._units.values()):
            self._add_to_sys_modules(unit)

    def _add_to_sys_modules(self, unit: Unit) -> None:
        sys.modules.update(unit.modules)
        operators.hidden -= unit.step.operators
        for variables, child, module in unit.bindings:
            variables[child] = module
        for name in unit.modules:
            self._units.pop(name, None)
        self.restored.append(unit)

    def _bound_to(self, name: str) -> set[Unit]:
        """The units that importing this module would restore, and those that need any of them."""
        own = set(self.units_for(name))
        others = set(self._units.values()) - own
        return own | {unit for unit in others if own.intersection(self._with_dependencies(unit))}

    def _with_dependencies(self, wanted: Unit) -> list[Unit]:
        seen = set(self.restored)
        found = []
        pending = [wanted]
        while pending:
            unit = pending.pop()
            if unit not in seen:
                seen.add(unit)
                found.append(unit)
                pending += unit.needs
        return found[::-1]


class _Loader(NamedTuple):
    """The import system makes a blank module, and then uses what it finds in `sys.modules`."""

    preloaded: PreloadedModules
    unit: Unit
    on_stale: Callable[[str], None] | None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, blank: ModuleType) -> None:
        units = self.preloaded.restore(self.unit)
        sys.modules[blank.__name__] = self.unit.modules[blank.__name__]
        if self.on_stale is None:
            return
        try:
            for unit in units:
                for warning, file, line, module in unit.warnings:
                    warnings.warn_explicit(warning, type(warning), file, line, module or file)
        except Warning as error:
            category = type(error).__name__
            self.on_stale(f"importing {blank.__name__} gives a {category}, an error here")
