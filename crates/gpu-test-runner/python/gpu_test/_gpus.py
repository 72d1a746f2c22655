"""How many GPUs the machine has, and what happens to a test that needs more."""

from __future__ import annotations

import functools
import os
import subprocess
import sys
from typing import Any, Callable

import pytest

_ASK_DRIVER = """
import ctypes, sys
name = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
try:
    driver, count = ctypes.CDLL(name), ctypes.c_int()
except OSError:
    print(0)
else:
    print(0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value)
"""
_ASK_TORCH = "import torch; print(torch.cuda.device_count())"
_AMD_DRIVER = "/dev/kfd"
_TIMEOUT_SECONDS = 120


class Gpus:
    """Under plain pytest `installed` is slow, so call it only for a test that needs a GPU."""

    def __init__(self, installed: Callable[[], int], fail_if_too_few: bool) -> None:
        self.installed = installed
        self.fail_if_too_few = fail_if_too_few

    def shortage(self, wanted: int) -> str | None:
        """Returns the reason to skip or fail a test that needs `wanted` GPUs, if any."""
        if not wanted or wanted <= self.installed():
            return None
        gpus = "1 GPU" if wanted == 1 else f"{wanted} GPUs"
        return f"needs {gpus}, and this machine has {self.installed() or 'none'}"

    def check_ranks(self, item: Any, ranks: int) -> None:
        """Each rank needs a GPU, unless the test's `gpus` mark says that the ranks share fewer."""
        shortage = marked_count(item) is None and self.shortage(ranks)
        if shortage and self.fail_if_too_few:
            pytest.fail(shortage, pytrace=False)
        if shortage:
            pytest.skip(shortage)


def marked_count(item: Any) -> int | None:
    """The number in a test's `gpus` mark. A `gpus` mark with another value is the project's own."""
    mark = item.get_closest_marker("gpus")
    if mark is None:
        return None
    count = mark.args[0] if mark.args else mark.kwargs.get("n")
    return count if type(count) is int and count >= 0 else None


@functools.lru_cache(maxsize=None)
def count_gpus() -> int:
    """For plain pytest. Counts in another process, so that CUDA does not start in this one."""
    script = _ASK_TORCH if os.path.exists(_AMD_DRIVER) else _ASK_DRIVER
    command = [sys.executable, "-c", script]
    try:
        answer = subprocess.run(command, capture_output=True, timeout=_TIMEOUT_SECONDS, check=True)
        return int(answer.stdout.split()[-1])
    except (subprocess.SubprocessError, IndexError, ValueError) as error:
        reason = type(error).__name__
    raise RuntimeError(f"cannot count the GPUs ({reason})\nhint: `gpu-test probe` examines them")
