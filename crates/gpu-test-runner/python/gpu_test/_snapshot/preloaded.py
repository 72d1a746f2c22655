"""Keeps preloaded modules out of `sys.modules` until a worker imports them.

So a test sees only the modules that it would see in a new process. And the moment of its import
is the moment to check that a real import would have given the same result.
"""

from __future__ import annotations

import os
import re
import sys
import warnings
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable, Iterator, Sequence

from gpu_test import _environment
from gpu_test._origin import namespace
from gpu_test._snapshot.staleness import objections


class Step:
    """One import by the snapshot: what it depended on, and what it did besides loading modules."""

    def __init__(self) -> None:
        self.env = dict(os.environ)
        self.path = list(sys.path)
        # The variables that it read. Native code may read any, unseen.
        self.reads: set[str] = set()
        self.reads_any = False
        self.sought: set[str] = set()
        self.missing: set[str] = set()
        self.rewritten: set[str] = set()
        self.writes: _environment.Changes = {}
        self.filters: list[Any] = []
        self.replayed = False


class Unit:
    """The modules of one top-level package that one step loaded. They appear together."""

    def __init__(self, step: Step, package: str) -> None:
        self.step = step
        self.package = package
        self.modules: dict[str, Any] = {}
        self.needs: list[Unit] = []
        self.warnings: list[tuple[Warning, str, int, str | None]] = []
        # Submodules that are attributes of a package from an earlier step.
        self.bindings: list[tuple[dict[str, Any], str, Any]] = []


class Shelf:
    def __init__(self) -> None:
        self._units: dict[str, Unit] = {}
        self._written: set[tuple[str, str | None]] = set()
        # The units that are in `sys.modules`.
        self.taken: list[Unit] = []

    def __contains__(self, name: str) -> bool:
        return name in self._units

    def wrote(self, name: str, value: str | None) -> bool:
        """Whether a preloaded module gives this variable this value."""
        return (name, value) in self._written

    def put(self, units: list[Unit]) -> None:
        """Shelves new units, and those that were taken to load them."""
        for unit in units:
            self._written.update(unit.step.writes.items())
            for name, module in unit.modules.items():
                parent, _, child = name.rpartition(".")
                variables = namespace(sys.modules.get(parent))
                if parent not in unit.modules and variables.get(child, unit) is module:
                    unit.bindings.append((variables, child, module))
        for unit in [*units, *self.taken]:
            unit.step.replayed = False
            for variables, child, _ in unit.bindings:
                variables.pop(child, None)
            # A later step may have replaced or removed one of them.
            unit.modules = {
                name: sys.modules.pop(name) for name in unit.modules if name in sys.modules
            }
            self._units.update(dict.fromkeys(unit.modules, unit))
        self.taken = []

    def spec(self, name: str, give_up: Callable[[str], None] | None) -> ModuleSpec:
        """Loading this takes a module off the shelf. In a worker, it repeats its warnings too."""
        return ModuleSpec(name, _Loader(self, self._units[name], give_up))  # type: ignore[arg-type]

    def wanted_for(self, name: str) -> list[Unit]:
        """The units that importing this module would take."""
        return self._closure(self._units[name])

    def objections_to(self, name: str, hooks: Sequence[Any]) -> Iterator[str]:
        """Why this module may not be taken, in a worker that has added these import hooks."""
        return objections(self, name, hooks)

    def missed_in(self, error: str) -> str | None:
        """The shelved module whose absence this error complains of, if any."""
        match = re.search(r"module '([\w.]+)' has no attribute '(\w+)'|KeyError: '([\w.]+)'", error)
        name = match and ".".join(filter(None, match.groups()))
        return name if name and name in self else None

    def take(self, wanted: Unit) -> list[Unit]:
        """Puts a unit in `sys.modules`, with all that it needs. Returns those newly taken."""
        units = self._closure(wanted)
        for unit in units:
            self._restore(unit)
            if not unit.step.replayed:
                unit.step.replayed = True
                _environment.apply(unit.step.writes)
                for action, message, category, module, line in reversed(unit.step.filters):
                    patterns = [getattr(part, "pattern", part) or "" for part in (message, module)]
                    warnings.filterwarnings(action, patterns[0], category, patterns[1], line)
        return units

    def empty(self) -> None:
        """Takes everything, with no checks and no effects."""
        for unit in set(self._units.values()):
            self._restore(unit)

    def _restore(self, unit: Unit) -> None:
        sys.modules.update(unit.modules)
        for variables, child, module in unit.bindings:
            variables[child] = module
        for name in unit.modules:
            self._units.pop(name, None)
        self.taken.append(unit)

    def _closure(self, wanted: Unit) -> list[Unit]:
        seen, found, pending = set(self.taken), [], [wanted]
        while pending:
            unit = pending.pop()
            if unit not in seen:
                seen.add(unit)
                found.append(unit)
                pending += unit.needs
        return found[::-1]


class _Loader:
    """The import system makes a blank module, and then uses what it finds in `sys.modules`."""

    def __init__(self, shelf: Shelf, unit: Unit, give_up: Callable[[str], None] | None) -> None:
        self._shelf, self._unit, self._give_up = shelf, unit, give_up

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, blank: ModuleType) -> None:
        units = self._shelf.take(self._unit)
        sys.modules[blank.__name__] = self._unit.modules[blank.__name__]
        if self._give_up is None:
            return
        try:
            for unit in units:
                for warning, file, line, module in unit.warnings:
                    warnings.warn_explicit(warning, type(warning), file, line, module or file)
        except Warning as error:
            self._give_up(
                f"importing {blank.__name__} gives a {type(error).__name__}, an error here"
            )
