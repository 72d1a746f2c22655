"""Ends a worker that is not the host, and so must not run the rest of the script's program."""

from __future__ import annotations

import atexit
import ctypes
import sys
from typing import NoReturn

from gpu_test._snapshot.fast_exit import keep_modules


class EarlyExit:
    """Create this before pytest starts.

    What the tests have made is cleaned up as usual, so that a crash in that still shows. The
    program's `finally` blocks and exit handlers do not run, and its objects are not destroyed.
    """

    def __init__(self) -> None:
        self._status: int | None = None
        # Python needs these three to shut down.
        self._programs_modules = sys.modules.keys() - {"builtins", "sys", "threading"}
        # Exit handlers run newest first, so those of the tests come before this one.
        atexit.register(self._before_programs_handlers)

    def exit(self, status: int) -> NoReturn:
        self._status = status
        atexit._run_exitfuncs()
        sys.exit(status)

    def _before_programs_handlers(self) -> None:
        if self._status is not None:
            atexit._clear()
            keep_modules(self._programs_modules)
            ctypes.pythonapi.Py_Exit(int(self._status))
