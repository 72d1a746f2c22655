"""Reasons why a real import in this worker might not give what the snapshot got."""

from __future__ import annotations

import os
import sys
from importlib.machinery import PathFinder
from typing import TYPE_CHECKING, Any, Iterator, Sequence

from gpu_test import _environment
from gpu_test._origin import file_of, is_measured, namespace

if TYPE_CHECKING:
    from gpu_test._snapshot.preloaded import PreloadedModules, Step, Unit


def stale_reasons(preloaded: PreloadedModules, name: str, hooks: Sequence[Any]) -> Iterator[str]:
    """`hooks` are the import hooks that this worker has and the snapshot did not have."""
    units = preloaded.units_for(name)
    for step in {unit.step: None for unit in units}:
        for variable in _changed_variables(preloaded, step):
            yield f"{variable} was changed before {name} was imported"
        if not os.path.samefile(os.curdir, step.folder):
            yield f"the current folder was changed before {name} was imported"
        for shadowing in _shadowing_files(step):
            yield f"{shadowing} is now on sys.path, and {name} would import it"
        for stub in step.missing.intersection(sys.modules):
            yield f"{stub} was put in sys.modules before {name} was imported"

    marked = {name for hook in sys.meta_path for name in getattr(hook, "_must_rewrite", ())}
    for unit in units:
        for module in unit.modules.keys() & sys.modules.keys():
            if sys.modules[module] is not unit.modules[module]:
                yield f"{module} was put in sys.modules before {name} was imported"
        for module in marked.intersection(unit.modules):
            yield f"pytest is to rewrite the asserts of {module}"
        for module in _claimed_by_hooks(unit, hooks):
            yield f"an import hook wants to load {module}"
        file = file_of(next(iter(unit.modules.values()), None))
        if file is not None and is_measured(unit.package, file):
            yield f"coverage measures {unit.package}, and must see it being imported"


def _changed_variables(preloaded: PreloadedModules, step: Step) -> Iterator[str]:
    for name, value in _environment.changes(step.env, os.environ).items():
        is_read = name in step.reads or (step.reads_any and not _environment.is_per_process(name))
        # A value that a preloaded library set depends only on the order of imports, so ignore it.
        if is_read and not preloaded.wrote(name, step.env[name] if value is None else value):
            yield name


def _shadowing_files(step: Step) -> Iterator[str]:
    added = [entry for entry in sys.path if entry not in step.path]
    for name in step.searched if added else ():
        found = PathFinder.find_spec(name, added)
        if found is not None and found.loader is not None and found.origin is not None:
            yield found.origin


def _claimed_by_hooks(unit: Unit, hooks: Sequence[Any]) -> Iterator[str]:
    for hook in hooks:
        for name in unit.modules:
            parent = name.rpartition(".")[0]
            path = namespace(unit.modules.get(parent, sys.modules.get(parent))).get("__path__")
            try:
                if (path is not None or not parent) and hook.find_spec(name, path) is not None:
                    yield name
            except Exception:
                yield name
