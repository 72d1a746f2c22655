"""Measures a process with the project's coverage.py, if the suite asks for that.

Every process imports this module, so the slow imports are in its submodules.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpu_test._coverage.notes import Notes
    from gpu_test._coverage.recorder import Recorder

# Names the settings file. A Python that starts with it set is measured from then on.
VARIABLE = "GPU_TEST_COVERAGE"
# Replaces VARIABLE for a worker or a snapshot, so that `sitecustomize.py` does not measure it.
_DEFERRED = "GPU_TEST_DEFERRED_COVERAGE"

# With `patch = subprocess`, coverage.py's `.pth` file measures a Python that has this set.
CHILD_CONFIG = "COVERAGE_PROCESS_CONFIG"

_recorder: Recorder | None = None
# The settings file and the problem, if measuring could not begin and no test has run since.
_failure: tuple[str, str] | None = None
_has_begun = False


def restore_variable() -> None:
    """Call as a worker or a snapshot boots, so that both have the same environment."""
    if _DEFERRED in os.environ:
        os.environ[VARIABLE] = os.environ.pop(_DEFERRED)


def unmeasured_environment() -> dict[str, str] | None:
    """The environment for a child that must not be measured yet. None means the current one."""
    if VARIABLE not in os.environ:
        return None
    environment = {name: value for name, value in os.environ.items() if name != VARIABLE}
    if _recorder is not None and environment.get(CHILD_CONFIG) == _recorder.child_config:
        environment.pop(CHILD_CONFIG, None)
    return environment


def preload() -> None:
    """Imports coverage.py in the snapshot, so that each forked worker need not."""
    if VARIABLE in os.environ:
        with contextlib.suppress(Exception):
            importlib.import_module("gpu_test._coverage.recorder")


def begin() -> None:
    """Starts measuring. A problem is not raised, but written to a file for the supervisor."""
    global _recorder, _failure, _has_begun
    if _has_begun or VARIABLE not in os.environ:
        return
    _has_begun = True
    settings_file = os.environ[VARIABLE]
    try:
        with open(settings_file, encoding="utf-8") as file:
            settings = json.load(file)
        # Any folder named `coverage` can be imported, but has no `version_info`.
        if getattr(importlib.import_module("coverage"), "version_info", (0,)) < (5,):
            raise ModuleNotFoundError(name="coverage")
        recorder = importlib.import_module("gpu_test._coverage.recorder")
        _recorder = recorder.Recorder(settings, _notes(settings_file))
    except Exception as error:
        problem = f"coverage.py cannot start: {error}"
        if isinstance(error, ModuleNotFoundError) and error.name == "coverage":
            problem = f"{sys.executable} lacks coverage.py 5 or later (`pip install coverage`)"
        _failure = (settings_file, problem)
        _write_once(f"{settings_file}.problem", problem)
    else:
        _write_once(f"{settings_file}.python", sys.executable)


def checkpoint() -> bool:
    """Call between tests, so that a crash in the next one does not lose the lines so far.

    Returns False if this process is left with lines that it has not saved.
    """
    _note_unmeasured_tests()
    return _recorder is None or _recorder.checkpoint()


def save() -> None:
    if _recorder is not None:
        _recorder.save()
    _note_unmeasured_tests()


def _note_unmeasured_tests() -> None:
    """A Python that is not measured may be a mere tool. One that runs tests leaves a gap."""
    global _failure
    if _failure is not None:
        settings_file, problem = _failure
        _failure = None
        _notes(settings_file).add("lost", problem)


def _notes(settings_file: str) -> Notes:
    from gpu_test._coverage.notes import Notes

    return Notes(settings_file)


def _write_once(path: str, text: str) -> None:
    """Does nothing if another process has written the file."""
    with contextlib.suppress(OSError), open(path, "xb") as file:
        file.write(os.fsencode(text))
