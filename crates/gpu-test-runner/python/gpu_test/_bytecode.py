"""Compiles a worker's modules on another core. They are unpacked anew for each run."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from importlib.machinery import SourceFileLoader
from typing import Iterator

_FOLDERS = ("_plugin", "_host", "_protocol", "")


@contextlib.contextmanager
def compiling_meanwhile(package: str) -> Iterator[None]:
    """What is not compiled by the end of the block is left to its import."""
    child = None
    is_compiled = os.path.isdir(os.path.join(package, _FOLDERS[0], "__pycache__"))
    has_own_cache = getattr(sys, "pycache_prefix", None) is not None
    if sys.platform == "linux" and not is_compiled and not has_own_cache:
        # A fork is not safe beside a thread, which a `.pth` file may have started.
        with contextlib.suppress(OSError):
            if len(os.listdir("/proc/self/task")) == 1:
                child = os.fork()
    if child == 0:
        try:
            _compile(package)
        finally:
            os._exit(0)
    try:
        yield
    finally:
        if child is not None:
            with contextlib.suppress(OSError):
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)


def _compile(package: str) -> None:
    sys.dont_write_bytecode = False
    for folder in _FOLDERS:
        for entry in os.scandir(os.path.join(package, folder)):
            if entry.name.endswith(".py"):
                SourceFileLoader("", entry.path).get_code("")
