"""Takes away from a project all that a difference does not need."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

from devtools.differential import source, trial
from devtools.differential.project import Project


def shrink(project: Project, run: trial.Run, programs: trial.Programs) -> trial.Run:
    """Returns the run of the smallest project found that shows the gravest difference of `run`."""
    kind = run.differences[0].kind
    tried = [_as_run(project, run)]
    # Taking one thing away may make another needless, so the passes go on until one finds nothing.
    has_shrunk = True
    while has_shrunk:
        has_shrunk = False
        position = 0
        while position < len(candidates := list(_smaller(project))):
            candidate = candidates[position]
            if _as_run(candidate, run) not in tried:
                tried.append(_as_run(candidate, run))
                (smaller,) = trial.run(candidate, [run.mode], programs)
                if any(difference.kind == kind for difference in smaller.differences):
                    project = candidate
                    run = smaller
                    has_shrunk = True
                    continue
            position += 1
    return run


def _as_run(project: Project, run: trial.Run) -> object:
    """All of `project` that the mode of `run` can see."""
    style = project.quarantine_by if run.mode.quarantines else None
    return source.files_of(project), project.arguments, style


def _smaller(value: Any) -> Iterator[Any]:
    """Yields copies of `value` with one thing taken away, each part before the parts within it."""
    if isinstance(value, list):
        for index in range(len(value)):
            yield value[:index] + value[index + 1 :]
        for index, member in enumerate(value):
            for smaller in _smaller(member):
                yield [*value[:index], smaller, *value[index + 1 :]]
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        for field in dataclasses.fields(value):
            member = getattr(value, field.name)
            if field.default is not dataclasses.MISSING and member != field.default:
                yield dataclasses.replace(value, **{field.name: field.default})
            for smaller in _smaller(member):
                yield dataclasses.replace(value, **{field.name: smaller})
