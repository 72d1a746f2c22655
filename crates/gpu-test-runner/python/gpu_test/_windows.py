"""What a worker or an attached session does differently on Windows."""

from __future__ import annotations

import _thread
import _winapi
import atexit
import ctypes
import functools
import msvcrt
import os
import signal
import sys

# Tells mypy on other systems to read no further.
assert sys.platform == "win32"

_CTRL_BREAK_EVENT = 1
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
    """Lets the supervisor do to this process what SIGINT and SIGABRT do elsewhere."""
    _treat_break_as_interrupt()
    _abort_on_request()


def _abort_on_request() -> None:
    """A system thread calls C's `raise` directly, which works even while a test holds the GIL."""
    pointer = ctypes.c_void_p
    _kernel.CreateEventW.restype = pointer
    event = pointer(_kernel.CreateEventW(None, False, False, f"gpu-test-abort-{os.getpid()}"))
    call = (ctypes.CDLL("ucrtbase")["raise"], pointer(signal.SIGABRT))
    _kernel.RegisterWaitForSingleObject(ctypes.byref(pointer()), event, *call, _FOREVER, _ONCE)


def _treat_break_as_interrupt() -> None:
    """Only Ctrl-Break can be sent to one group, and it would end Python with no teardown."""

    def on_event(event: int) -> bool:
        if event != _CTRL_BREAK_EVENT:
            return False
        if sys.version_info >= (3, 8):
            # Unlike a handler for SIGBREAK, this also wakes `time.sleep`.
            signal.raise_signal(signal.SIGINT)
        else:
            _thread.interrupt_main()
        return True

    handler = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint)(on_event)
    _kernel.SetConsoleCtrlHandler(handler, True)
    atexit.register(_kernel.SetConsoleCtrlHandler, handler, False)


def loaded_library(name: str) -> ctypes.CDLL:
    """Opens a library only if it is loaded already, as `RTLD_NOLOAD` does on Unix."""
    if not _kernel.GetModuleHandleW(name):
        raise OSError(f"{name} is not loaded")
    return ctypes.WinDLL(name)
