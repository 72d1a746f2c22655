"""Lets a forked worker exit without destroying the modules that the snapshot preloaded.

Destroying torch often takes longer than a file's tests. The rest happens as usual: threads are
joined, `atexit` handlers run, and the worker's own modules and native libraries are finalized,
so a crash or a hang in any of those still shows.

A library that checks for leaks once Python has ended, as nanobind does for Triton, would report
all of its objects. With such a library a worker ends as a cold one does. So does a worker that
has loaded a library with an ELF destructor, since those can only be run for all libraries.
"""

from __future__ import annotations

import atexit
import ctypes
import gc
import os
import sys
import weakref
from typing import Iterable

from gpu_test._snapshot import keeper
from gpu_test._snapshot.exit_handlers import InheritedHandlers
from gpu_test._snapshot.preloaded import PreloadedModules

_MOST_SLOTS = 255


class Ending:
    def __init__(self, preloaded: PreloadedModules) -> None:
        """Call in the snapshot before any preload, so that the libraries' handlers run first."""
        self._preloaded = preloaded
        self._free_slots = _count_free_exit_slots()
        self._modules_seen = 0
        self._has_leak_check = False
        self._handlers: InheritedHandlers | None = None
        atexit.register(self._before_finalization)

    def look_for_leak_checks(self) -> None:
        """Call in the snapshot before a fork."""
        if len(self._preloaded) != self._modules_seen:
            self._modules_seen = len(self._preloaded)
            self._has_leak_check = _count_free_exit_slots() < self._free_slots

    def begin_worker(self) -> None:
        if not self._has_leak_check:
            self._handlers = InheritedHandlers()

    def _before_finalization(self) -> None:
        if self._has_leak_check or (self._handlers and self._handlers.restore_if_needed()):
            self._preloaded.release()
            gc.unfreeze()
            return
        keep_modules(name for unit in self._preloaded.restored for name in unit.modules)
        _never_free(self._preloaded)


def keep_modules(names: Iterable[str]) -> None:
    """Call as Python exits, so that it does not destroy these modules and what they hold."""
    _never_free([sys.modules.pop(name, None) for name in names])


def _never_free(value: object) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def _count_free_exit_slots() -> int:
    """`Py_AtExit` has room for a few functions, and only filling that shows how much is taken."""
    child = os.fork()
    if child == 0:
        count = 0
        while count < _MOST_SLOTS and ctypes.pythonapi.Py_AtExit(None) == 0:
            count += 1
        os._exit(count)
    return os.WEXITSTATUS(keeper.reap(child, 0)[1])


def disown_finalizers() -> None:
    """Call in the snapshot after a preload. No worker owns what these finalizers clean up."""
    for finalizer in list(getattr(weakref.finalize, "_registry", ())):
        finalizer.atexit = False
