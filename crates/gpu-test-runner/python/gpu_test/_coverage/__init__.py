"""Measures a process with the project's coverage.py, if the suite asks for that.

Every process imports this module, so all that costs time is in the others.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpu_test._coverage.recorder import Meter

# Names the settings file. A Python that starts with it set is measured from then on.
VARIABLE = "GPU_TEST_COVERAGE"
# The same for a worker or a snapshot, which chooses its own moment.
_DEFERRED = "GPU_TEST_DEFERRED_COVERAGE"

_meter: Meter | None = None
_has_begun = False


def accept() -> None:
    """Call as a worker or a snapshot boots, so that both have the same environment."""
    if _DEFERRED in os.environ:
        os.environ[VARIABLE] = os.environ.pop(_DEFERRED)


def deferring() -> dict[str, str] | None:
    """The environment for a child that is not to be measured yet, if that is not this one."""
    if VARIABLE not in os.environ:
        return None
    return {name: value for name, value in os.environ.items() if name != VARIABLE}


def preload() -> None:
    """Spares each worker that is forked from this process the import."""
    if VARIABLE in os.environ:
        with contextlib.suppress(Exception):
            importlib.import_module("gpu_test._coverage.recorder")


def begin() -> None:
    """Never fails. What went wrong is left in a file, for the supervisor to tell once."""
    global _meter, _has_begun
    if _has_begun or VARIABLE not in os.environ:
        return
    _has_begun, settings_file = True, os.environ[VARIABLE]
    try:
        with open(settings_file, encoding="utf-8") as file:
            settings = json.load(file)
        # A folder named `coverage` imports too.
        if getattr(importlib.import_module("coverage"), "version_info", (0,)) < (5,):
            raise ModuleNotFoundError(name="coverage")
        _meter = importlib.import_module("gpu_test._coverage.recorder").Meter(settings)
    except Exception as error:
        problem = f"coverage.py cannot start: {error}"
        if isinstance(error, ModuleNotFoundError) and error.name == "coverage":
            problem = f"{sys.executable} lacks coverage.py 5 or later (`pip install coverage`)"
        _leave_note(f"{settings_file}.problem", problem)
    else:
        _leave_note(f"{settings_file}.python", sys.executable)


def checkpoint() -> None:
    """Call between tests, so that a crash in the next one does not cost the lines so far."""
    if _meter is not None:
        _meter.checkpoint()


def save() -> None:
    if _meter is not None:
        _meter.save()


def _leave_note(path: str, text: str) -> None:
    """The first process to do so wins."""
    with contextlib.suppress(OSError), open(path, "xb") as file:
        file.write(os.fsencode(text))
