"""Where a module comes from, which decides whether it may be preloaded."""

from __future__ import annotations

import enum
import os
import re
import sys
from types import FrameType
from typing import Any, Iterator, Sequence

_STANDARD = os.path.dirname(os.path.realpath(os.__file__)) + os.sep
_INSTALLED = {"site-packages", "dist-packages"}


class Origin(enum.Enum):
    STANDARD = enum.auto()
    LIBRARY = enum.auto()
    # Never preloaded: coverage must see it being imported, and pytest rewrites its asserts.
    PROJECT = enum.auto()


class Origins:
    """Tells the origin of a file, given the folders that hold the project."""

    def __init__(self, project: Sequence[str]) -> None:
        self._project = tuple(os.path.join(os.path.realpath(path), "") for path in project)
        self._by_folder: dict[str, Origin] = {}

    def of(self, file: str) -> Origin:
        folder = os.path.dirname(file)
        if folder not in self._by_folder:
            real = os.path.join(os.path.realpath(folder), "")
            if _INSTALLED.intersection(folder.split(os.sep)):
                self._by_folder[folder] = Origin.LIBRARY
            elif real.startswith(_STANDARD) or file in ("built-in", "frozen"):
                self._by_folder[folder] = Origin.STANDARD
            else:
                inside = real.startswith(self._project)
                self._by_folder[folder] = Origin.PROJECT if inside else Origin.LIBRARY
        return self._by_folder[folder]


def namespace(module: object) -> dict[str, Any]:
    """A module's variables, read without making a lazy module load."""
    try:
        variables: dict[str, Any] = object.__getattribute__(module, "__dict__")
    except AttributeError:
        return {}
    return variables


def file_of(module: object) -> str | None:
    """A module's file, or the first folder of a namespace package."""
    variables = namespace(module)
    file = variables.get("__file__")
    if isinstance(file, str):
        return file
    try:
        return os.path.join(next(iter(variables["__path__"])), "")
    except (KeyError, StopIteration, TypeError):
        return None


def callers() -> Iterator[FrameType]:
    """The frames above the caller, innermost first."""
    frame = sys._getframe(1).f_back
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_loading(finder_frame: FrameType) -> bool:
    """Whether a finder was asked by an import, and not by code that only looks for a module."""
    caller = finder_frame.f_back and finder_frame.f_back.f_back
    return caller is not None and caller.f_code.co_name == "_find_and_load_unlocked"


def is_measured(name: str, file: str) -> bool:
    """Whether coverage.py is measuring this module right now, or perhaps a part of its package."""
    coverage = getattr(sys.modules.get("coverage"), "Coverage", None)
    try:
        return any(
            name.partition(".")[0] in _source_names(session.config)
            or session._inorout.should_trace(file, None).trace
            for session in getattr(coverage, "_instances", ())
        )
    except (AttributeError, TypeError):
        return True


def _source_names(config: Any) -> set[str]:
    """Every word that could be a package's name, in what coverage.py is told to measure."""
    options = ("source", "source_pkgs", "source_dirs", "run_include")
    entries = [entry for option in options for entry in getattr(config, option, None) or ()]
    within = (entry.rpartition("-packages/")[2] for entry in entries)
    return {word for entry in within for word in re.findall(r"\w+", entry)}
