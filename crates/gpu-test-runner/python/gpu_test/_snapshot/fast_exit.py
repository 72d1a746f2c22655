"""Lets a forked worker exit without taking apart what the snapshot built.

Destroying torch takes longer than many a file's tests. All else happens as usual: threads are
joined, `atexit` handlers run, and the worker's own modules and native libraries are finalized,
so a crash or a hang in any of those still shows.
"""

from __future__ import annotations

import atexit
import ctypes
import sys
import weakref

from gpu_test._snapshot.preloaded import Shelf


def arrange(shelf: Shelf) -> None:
    """Call in the snapshot before any preload, so that the libraries' handlers run first."""

    def hide_from_finalization() -> None:
        modules = [sys.modules.pop(name, None) for unit in shelf.taken for name in unit.modules]
        ctypes.pythonapi.Py_IncRef(ctypes.py_object([modules, shelf]))

    atexit.register(hide_from_finalization)


def disown_finalizers() -> None:
    """Call in the snapshot after a preload. What these would clean up is no worker's own."""
    for finalizer in list(getattr(weakref.finalize, "_registry", ())):
        finalizer.atexit = False


def skip_inherited_destructors() -> None:
    """Call in a new worker. C runs exit handlers newest first, and gets no further than these."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):
        libc.on_exit(libc._exit, None)
        libc["__cxa_atexit"](libc.fflush, None, None)
