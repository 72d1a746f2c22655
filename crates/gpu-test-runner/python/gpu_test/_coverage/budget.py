"""Bounds the time that saving coverage data between tests may take."""

from __future__ import annotations

import time
from typing import Callable

# Saving may take this many seconds of CPU, and then this share of the time that passes.
_FREE_CPU_SECONDS = 0.1
_CPU_SHARE = 0.05


class CpuBudget:
    def __init__(self) -> None:
        # Tests replace the clocks in `time`, and freezegun those in any module.
        self._wall = time.monotonic
        self._cpu = getattr(time, "thread_time", time.process_time)
        self.reset()

    def reset(self) -> None:
        self._start_time = self._wall()
        self._spent = 0.0

    def run(self, save: Callable[[], None]) -> bool:
        """Calls `save`, or returns False if tests are so quick that saving would slow them."""
        if self._spent > _FREE_CPU_SECONDS + _CPU_SHARE * (self._wall() - self._start_time):
            return False
        start = self._cpu()
        save()
        self._spent += self._cpu() - start
        return True
