"""A keeper for systems with no subreapers. It ends only the rank's process group."""

from __future__ import annotations

import contextlib
import os
import signal
import struct
import threading

_GRACE_SECONDS = 1.0


def fork_worker(lifeline: int, output: int) -> bool:
    """Returns true in the worker, as `fork_worker` in `_snapshot/keeper.py` does."""
    if os.fork() != 0:
        return False
    os.setsid()
    worker = os.fork()
    if worker == 0:
        for fd in (1, 2):
            os.dup2(output, fd)
        for fd in (lifeline, output):
            os.close(fd)
        return True

    def send_status() -> None:
        with contextlib.suppress(OSError):
            os.write(lifeline, struct.pack("i", os.waitpid(worker, 0)[1]))

    try:
        os.write(lifeline, struct.pack("2i", os.getpid(), worker))
        waiting = threading.Thread(target=send_status)
        waiting.start()
        if not os.read(lifeline, 1):
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            os.killpg(0, signal.SIGINT)
            waiting.join(_GRACE_SECONDS)
    finally:
        os.killpg(0, signal.SIGKILL)
    return False
