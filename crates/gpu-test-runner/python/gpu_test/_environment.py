"""Compares and changes environment variables."""

from __future__ import annotations

import os
from typing import Mapping, Optional

# A value of None stands for a variable that is not set.
Changes = Mapping[str, Optional[str]]

_PER_PROCESS = ("PYTEST_", "COV_CORE_", "COVERAGE_")
# The names of the variables that hold this worker's GPU lease, if it has one.
leased: set[str] = set()


def changes(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str | None]:
    return {name: new.get(name) for name in {*old, *new} if old.get(name) != new.get(name)}


def is_per_process(name: str) -> bool:
    """Whether gpu-test, pytest or a plugin sets this variable anew for each worker or test."""
    return name.startswith(_PER_PROCESS) or name in leased


def apply(wanted: Changes) -> None:
    for name, value in wanted.items():
        # A variable that `os.environ` lacks may still be set for children, and only this unsets it.
        os.environ[name] = value or ""
        if value is None:
            del os.environ[name]
