"""Finds hazards: state that a forked process cannot share with its parent."""

from __future__ import annotations

import contextlib
import ctypes
import logging
import os
import sys
import time
import warnings
from typing import Collection

from gpu_test._snapshot import keeper

_CUDA_NOT_INITIALIZED = 3
_HARMLESS_FILES = ("/dev/null", "/dev/random", "/dev/urandom")


def before_imports() -> str | None:
    """Why this process may not fork workers, before anything has been preloaded."""
    if sys.gettrace() or sys.getprofile() or "coverage" in sys.modules:
        return "the interpreter starts under a tracer or coverage.py"
    return of_process()


def after_import(
    files_before: dict[str, str], keepers: Collection[int] = (), streams: Collection[str] = ()
) -> str | None:
    """Why this process may no longer fork. `streams` were stdout and stderr during the import."""
    return of_process() or _new_file(files_before, streams) or _new_child(keepers)


def of_process() -> str | None:
    """What no fork of this process could use."""
    return _started_driver() or _live_threads()


def root_logger() -> object:
    return logging.root.level, list(logging.root.handlers)


def shared_libraries() -> set[str]:
    with open("/proc/self/maps", errors="replace") as maps:
        return {line[line.index("/") :].rstrip() for line in maps if ".so" in line and "/" in line}


def open_files() -> dict[str, str]:
    files = {}
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            files[fd] = os.readlink(f"/proc/self/fd/{fd}")
    return files


def _started_driver() -> str | None:
    # Importing torch loads the driver without starting it, and that is safe.
    for path in shared_libraries():
        if os.path.basename(path).startswith("libcuda.so"):
            try:
                status = ctypes.CDLL(path).cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
            except (OSError, AttributeError):
                return "it loads a CUDA driver that cannot say whether it has started"
            if status != _CUDA_NOT_INITIALIZED:
                return "it starts the CUDA driver, which a forked process cannot use"
    return None


def _live_threads() -> str | None:
    if len(os.listdir("/proc/self/task")) == 1:
        return None
    # Some thread pools, such as OpenBLAS's, stop at a fork and start again when needed. Those are
    # harmless, so fork once and count only the threads that are left.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        child = os.fork()
    if child == 0:
        os._exit(0)
    keeper.reap(child, 0)
    for _ in range(20):
        if len(os.listdir("/proc/self/task")) == 1:
            return None
        time.sleep(0.002)
    if any("libgomp" in path for path in shared_libraries()):
        return "it leaves threads running, and a fork hangs if they are GNU OpenMP's pool"
    return "it leaves threads running, which a forked process would lack"


def _new_file(before: dict[str, str], streams: Collection[str]) -> str | None:
    """Also finds GPU drivers other than CUDA's, since a driver keeps its device open."""
    files = open_files()
    # DeepSpeed leaves a copy of stderr open, which it never uses again.
    harmless = (*_HARMLESS_FILES, *streams, files.get("1"), files.get("2"))
    for fd, path in files.items():
        if before.get(fd) != path and path not in harmless:
            return f"it leaves {path} open, which all workers would share"
    return None


def _new_child(keepers: Collection[int]) -> str | None:
    try:
        while keeper.reap()[0]:
            pass
    except ChildProcessError:
        return None
    if keepers and all(child in keepers for child in keeper.children()):
        return None
    return "it leaves a process running, which all workers would share"
