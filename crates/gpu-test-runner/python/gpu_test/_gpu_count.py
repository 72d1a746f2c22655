"""Counts GPUs where no supervisor has: in another process, so as not to start CUDA in this one."""

from __future__ import annotations

import functools
import os
import subprocess
import sys

_ASK_DRIVER = """
import ctypes
try:
    driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
except OSError:
    print(0)
else:
    print(0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value)
"""
_ASK_TORCH = "import torch; print(torch.cuda.device_count())"
_AMD_DRIVER = "/dev/kfd"
_PATIENCE_SECONDS = 120


@functools.lru_cache(maxsize=None)
def count_gpus() -> int:
    question = _ASK_TORCH if os.path.exists(_AMD_DRIVER) else _ASK_DRIVER
    command = [sys.executable, "-c", question]
    try:
        answer = subprocess.run(command, capture_output=True, timeout=_PATIENCE_SECONDS, check=True)
        return int(answer.stdout.split()[-1])
    except (subprocess.SubprocessError, IndexError, ValueError) as error:
        reason = type(error).__name__
    raise RuntimeError(f"cannot count the GPUs ({reason})\nhint: `gpu-test probe` examines them")
