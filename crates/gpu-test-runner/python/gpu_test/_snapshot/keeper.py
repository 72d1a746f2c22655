"""Forks a worker below a keeper of its own, as `Tree::adopt` in gpu-test-process describes."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import struct
import threading
import time
from typing import Sequence

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl
_prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]


def fork_worker(lifeline: int, output: int, private: Sequence[int]) -> bool:
    """Returns true in the worker and false in the snapshot, which alone keeps `private` open."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    if os.fork() != 0:
        os.close(lifeline)
        os.close(output)
        return False

    worker = -1
    try:
        for fd in private:
            os.close(fd)
        os.setsid()
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        worker = os.fork()
        if worker != 0:
            os.close(output)
            _keep(worker, lifeline)
    finally:
        if worker != 0:
            os._exit(0)

    os.setsid()
    die_with_parent()
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    os.close(lifeline)
    return True


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def _keep(worker: int, lifeline: int) -> None:
    def tell(*numbers: int) -> None:
        with contextlib.suppress(OSError):
            os.write(lifeline, struct.pack(f"{len(numbers)}i", *numbers))

    def kill_all_once_cut_off() -> None:
        with contextlib.suppress(OSError):
            os.read(lifeline, 1)
        while True:
            with reaping:
                _kill_children()
            time.sleep(0.02)

    signal.pthread_sigmask(signal.SIG_BLOCK, range(1, signal.SIGRTMIN - 2))
    # A child's id cannot be reused until it is reaped, so killing and reaping take turns.
    reaping = threading.Lock()
    tell(os.getpid(), worker)
    threading.Thread(target=kill_all_once_cut_off, daemon=True).start()
    with contextlib.suppress(ChildProcessError):
        while True:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
            with reaping:
                pid, status = os.wait()
            if pid == worker:
                tell(status)


def _kill_children() -> None:
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                os.kill(int(name), signal.SIGKILL)
