"""Keeps a forked process from running the C exit handlers that it has inherited."""

from __future__ import annotations

import ctypes
import os
from typing import Any, Iterator

from gpu_test import _preloadable

_DT_FINI_ARRAYSZ = 28


class _Library(ctypes.Structure):
    """The public part of the loader's `link_map`."""

    _fields_ = (
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("dynamic_section", ctypes.POINTER(ctypes.c_long)),
        ("next", ctypes.c_void_p),
    )


class InheritedHandlers:
    """Create this in the new process. The handlers that it registers later run as usual."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        # A sanitizer makes its check for leaks in one of them.
        is_sanitized = hasattr(self._libc, "__lsan_do_leak_check")
        self._are_cut_off = hasattr(self._libc, "on_exit") and not is_sanitized
        if self._are_cut_off:
            self._inherited = {library.base for library in self._libraries()}
            # C runs exit handlers newest first.
            self._libc.on_exit(self._libc._exit, None)
            self._libc["__cxa_atexit"](self._libc.fflush, None, None)

    def restore_if_needed(self) -> bool:
        """Call as Python exits. Returns whether the inherited handlers are restored.

        One of them is the loader's, which calls the ELF destructors of new libraries too.
        """
        if not self._are_cut_off:
            return False
        new = (library for library in self._libraries() if library.base not in self._inherited)
        if not any(_has_destructor(it) and not _is_of_a_listed_package(it) for it in new):
            return False
        # This runs all handlers but those of `on_exit`.
        self._libc["__cxa_atexit"](self._libc["__cxa_finalize"], None, None)
        return True

    def _libraries(self) -> Iterator[Any]:
        address = self._libc._handle
        while address:
            library = _Library.from_address(address)
            yield library
            address = library.next


def _is_of_a_listed_package(library: Any) -> bool:
    """Such a package may load a library late, as SciPy does with those in `scipy.libs`."""
    _, _, within = os.fsdecode(library.name).rpartition("-packages/")
    return _preloadable.includes(within.partition("/")[0])


def _has_destructor(library: Any) -> bool:
    """The compiler gives every library one, which only runs its exit handlers."""
    entries = library.dynamic_section
    index = 0
    while entries and entries[index] not in (0, _DT_FINI_ARRAYSZ):
        index += 2
    has_array = bool(entries and entries[index])
    return has_array and bool(entries[index + 1] > ctypes.sizeof(ctypes.c_void_p))
