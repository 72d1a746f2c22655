"""Detects sticky GPU errors: those after which every later CUDA call in the process fails."""

from __future__ import annotations

import os
import re
import sys
import time
from typing import Any, Callable, Sequence

# The driver's codes for sticky errors, with CUDA's message for each.
_STICKY = {
    214: "uncorrectable ECC error encountered",
    220: "uncorrectable NVLink error detected",
    700: "an illegal memory access was encountered",
    702: "the launch timed out and was terminated",
    710: "device-side assert triggered",
    714: "hardware stack error",
    715: "an illegal instruction was encountered",
    716: "misaligned address",
    717: "operation not supported on global/shared address space",
    718: "invalid program counter",
    719: "unspecified launch failure",
}
_STICKY_NAMES = (
    "(?:cuda|hip)_?Error_?(?:IllegalAddress|Illegal_?Instruction|ILLEGAL_ADDRESS|Assert\\b"
    "|Misaligned_?Address|LaunchFailure|LAUNCH_FAILED|Launch_?Timeout|ECC_?Uncorrectable)"
)
_NOT_READY = 600
# How long to wait for a test's last kernel to fault. A kernel that takes longer is left running.
_SETTLE_SECONDS = 0.25
_LOOKUP_EVERY_SECONDS = 0.01


def mentions_sticky_error(errors: Sequence[str]) -> bool:
    pattern = "|".join([*_STICKY.values(), _STICKY_NAMES])
    return any(re.search(pattern, error, re.IGNORECASE) for error in errors)


def is_only_sticky(error: BaseException) -> bool:
    """Whether `error`, or each error of a group, says that the GPU context is lost."""
    parts = getattr(error, "exceptions", None)
    if isinstance(parts, tuple):
        return all(map(is_only_sticky, parts))
    return mentions_sticky_error([str(error)])


def _opener() -> Callable[[], Any]:
    """A function that gives the driver's library, or raises if it is not loaded."""
    if sys.platform == "win32":
        from gpu_test._windows import loaded_library

        return lambda: loaded_library("nvcuda.dll")
    from ctypes import CDLL

    return lambda: CDLL("libcuda.so.1", os.RTLD_NOLOAD)


class Driver:
    """The CUDA driver, if the tests have loaded it. Nothing here loads or starts it."""

    def __init__(self) -> None:
        self._query: Callable[[None], int] | None = None
        self._next_lookup = 0.0
        # Saved now, before a test can freeze time.
        self._now = time.monotonic
        self._sleep = time.sleep
        try:
            self._open = _opener()
        except ImportError:
            self._next_lookup = float("inf")

    def sticky_error(self) -> str | None:
        """Asks the driver, since a kernel fails after the call that launched it has returned."""
        now = self._now()
        if self._query is None:
            # A lookup takes as long as a trivial test, and CUDA cannot start between two lookups.
            if now < self._next_lookup:
                return None
            self._next_lookup = now + _LOOKUP_EVERY_SECONDS
            try:
                self._query = self._open().cuStreamQuery
            except (OSError, AttributeError):
                return None
        status = self._query(None)
        while status == _NOT_READY and self._now() < now + _SETTLE_SECONDS:
            self._sleep(0.001)
            status = self._query(None)
        return _STICKY.get(status)


def expects_an_error(item: Any) -> bool:
    """Whether the test uses `pytest.raises` or the like, and so may have seen the fault itself."""
    code = getattr(getattr(item, "function", None), "__code__", None)
    return code is not None and any("raises" in name.lower() for name in code.co_names)
