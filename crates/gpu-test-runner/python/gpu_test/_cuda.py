"""Asks the CUDA driver about the work that tests have launched. It never starts the driver."""

from __future__ import annotations

import ctypes
import os
import sys
from typing import Callable, Iterator

_EVENT_DISABLE_TIMING = 2

# Returns the driver's code for some work: 0, "not ready" or an error.
Query = Callable[[], int]


class Cuda:
    """The driver's library. Raises `OSError` unless this process has loaded it already."""

    def __init__(self) -> None:
        if sys.platform == "win32":
            from gpu_test._windows import loaded_library

            self._library = loaded_library("nvcuda.dll")
        else:
            self._library = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
        self._query_stream: Callable[[None], int] = self._library.cuStreamQuery
        # CUDA 12.5 added it.
        self._can_record = hasattr(self._library, "cuCtxRecordEvent")

    def default_stream(self) -> int:
        """The code of the default stream of this thread's current GPU."""
        return self._query_stream(None)

    def all_streams(self, wait: Callable[[Query], int]) -> list[int]:
        """The code of each GPU in use, after `wait` for what any thread has launched on it."""
        if not self._can_record:
            return []
        return [self._wait_for_gpu(number, wait) for number in self._gpus_in_use()]

    def _gpus_in_use(self) -> Iterator[int]:
        count, flags, is_active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
        self._library.cuDeviceGetCount(ctypes.byref(count))
        for number in range(count.value):
            state = ctypes.byref(flags), ctypes.byref(is_active)
            if not self._library.cuDevicePrimaryCtxGetState(number, *state) and is_active:
                yield number

    def _wait_for_gpu(self, number: int, wait: Callable[[Query], int]) -> int:
        library = self._library
        context, event = ctypes.c_void_p(), ctypes.c_void_p()
        code = int(library.cuDevicePrimaryCtxRetain(ctypes.byref(context), number))
        if code:
            return code
        # The tests still hold the context, since it is active.
        library.cuDevicePrimaryCtxRelease_v2(number)
        code = int(library.cuCtxPushCurrent_v2(context))
        if code:
            return code
        try:
            code = int(
                library.cuEventCreate(ctypes.byref(event), _EVENT_DISABLE_TIMING)
                or library.cuCtxRecordEvent(context, event)
            )
            return code or wait(lambda: library.cuEventQuery(event))
        finally:
            if event:
                library.cuEventDestroy_v2(event)
            library.cuCtxPopCurrent_v2(None)
