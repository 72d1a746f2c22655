"""What a worker or an attached session does differently on Windows."""

from __future__ import annotations

import _winapi
import ctypes
import functools
import msvcrt
import os
import signal
import sys

# Tells mypy on other systems to read no further.
assert sys.platform == "win32"

_FOREVER = -1
_ONCE = 0x8
_CONNECT_MILLISECONDS = 30_000
# A private handle, since `ctypes.windll` shares its functions' types with the tests.
_kernel = ctypes.WinDLL("kernel32")


def connect(address: str) -> int:
    """Opens a named pipe, which takes one new client at a time."""
    access = _winapi.GENERIC_READ | _winapi.GENERIC_WRITE
    while True:
        try:
            handle = _winapi.CreateFile(address, access, 0, 0, _winapi.OPEN_EXISTING, 0, 0)
        except OSError as error:
            if error.winerror != _winapi.ERROR_PIPE_BUSY:
                raise
            _winapi.WaitNamedPipe(address, _CONNECT_MILLISECONDS)
        else:
            return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


@functools.lru_cache(maxsize=None)
def emulate_signals() -> None:
    """Lets the supervisor send this process SIGINT and SIGABRT, by setting an event for each.

    A system thread calls C's `raise` directly, which works even while a test holds the GIL.
    """
    pointer = ctypes.c_void_p
    _kernel.CreateEventW.restype = pointer
    for wanted in (signal.SIGINT, signal.SIGABRT):
        name = f"gpu-test-{wanted.name}-{os.getpid()}"
        event = pointer(_kernel.CreateEventW(None, False, False, name))
        call = (ctypes.CDLL("ucrtbase")["raise"], pointer(wanted))
        _kernel.RegisterWaitForSingleObject(ctypes.byref(pointer()), event, *call, _FOREVER, _ONCE)


def loaded_library(name: str) -> ctypes.CDLL:
    """Opens a library only if it is loaded already, as `RTLD_NOLOAD` does on Unix."""
    if not _kernel.GetModuleHandleW(name):
        raise OSError(f"{name} is not loaded")
    return ctypes.WinDLL(name)
