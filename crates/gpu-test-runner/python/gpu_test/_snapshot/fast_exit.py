"""Lets a forked worker exit without destroying the modules that the snapshot preloaded.

Destroying torch often takes longer than a file's tests. The rest happens as usual: threads are
joined, `atexit` handlers run, and the worker's own modules and native libraries are finalized,
so a crash or a hang in any of those still shows.
"""

from __future__ import annotations

import atexit
import ctypes
import sys
import weakref

from gpu_test._snapshot.preloaded import PreloadedModules


def skip_preloaded_modules(preloaded: PreloadedModules) -> None:
    """Call in the snapshot before any preload, so that the libraries' handlers run first."""

    def hide_from_finalization() -> None:
        names = [name for unit in preloaded.restored for name in unit.modules]
        modules = [sys.modules.pop(name, None) for name in names]
        ctypes.pythonapi.Py_IncRef(ctypes.py_object([modules, preloaded]))

    atexit.register(hide_from_finalization)


def disown_finalizers() -> None:
    """Call in the snapshot after a preload. No worker owns what these finalizers clean up."""
    for finalizer in list(getattr(weakref.finalize, "_registry", ())):
        finalizer.atexit = False


def skip_inherited_destructors() -> None:
    """Call in a new worker. C runs exit handlers newest first, so `_exit` cuts off older ones."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):
        libc.on_exit(libc._exit, None)
        libc["__cxa_atexit"](libc.fflush, None, None)
