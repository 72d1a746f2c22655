"""Keeps the garbage collector from scanning torch's objects again and again as they are made."""

from __future__ import annotations

import gc
import importlib
import weakref
from typing import Any, Callable

# Python 3.12 freezes a few hundred objects by itself. A call of `gc.freeze` adds many thousands.
_MOST_FROZEN_BY_PYTHON = 1000


class GcPause:
    """The import of a listed package makes a million objects, and little garbage."""

    def __init__(self) -> None:
        # Does nothing unless the collector is paused.
        self.end: Callable[[], object] = lambda: None

    def begin(self, module: str) -> None:
        """Call from a finder. The pause ends with the import, unless a traceback holds on to it."""
        threshold = gc.get_threshold()[0]
        if not (gc.isenabled() and threshold) or gc.get_freeze_count() > _MOST_FROZEN_BY_PYTHON:
            return
        gc.collect(1)
        # The import's lock is dropped as it ends. To wrap the loader instead would add a frame to
        # the stack, by which the module's warnings are attributed and filtered.
        machinery: Any = importlib
        self.end = weakref.finalize(
            machinery._bootstrap._module_locks[module](), _resume, threshold
        )
        gc.set_threshold(0)


def _resume(threshold: int) -> None:
    """Leaves alone what the package has done to the collector by itself."""
    if gc.get_freeze_count() <= _MOST_FROZEN_BY_PYTHON:
        # This moves the new objects to the oldest generation, without a scan for each younger one.
        gc.freeze()
        gc.unfreeze()
    if gc.get_threshold()[0] == 0:
        gc.set_threshold(threshold)
