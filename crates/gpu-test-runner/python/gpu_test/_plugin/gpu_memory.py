"""Reports the most GPU memory that a worker has used."""

from __future__ import annotations

import contextlib
import sys
import time
from typing import Any

from gpu_test._protocol.messages import WorkerChannel

# Asking torch takes far longer than a trivial test.
_ASK_EVERY_SECONDS = 0.5


class PeakMemory:
    """Uses torch's figure, since in a container the driver knows this process by another pid."""

    def __init__(self, channel: WorkerChannel) -> None:
        self._channel = channel
        self._peak = 0
        self._next_time = 0.0
        # Saved now, before a test can freeze time.
        self._now = time.monotonic

    def pytest_runtest_logfinish(self) -> None:
        if self._now() >= self._next_time:
            self._report()

    def pytest_sessionfinish(self) -> None:
        self._report()

    def _report(self) -> None:
        cuda: Any = sys.modules.get("torch.cuda")
        # Tests mock torch, and a broken CUDA context raises.
        with contextlib.suppress(Exception):
            if cuda is not None and cuda.is_initialized() is True:
                self._next_time = self._now() + _ASK_EVERY_SECONDS
                peak = sum(map(cuda.max_memory_reserved, range(cuda.device_count())))
                if type(peak) is int and peak > self._peak:
                    self._peak = peak
                    self._channel.gpu_memory(peak)
