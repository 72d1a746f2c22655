"""Forks a worker below a keeper of its own, as `Tree::adopt` in gpu-test-process describes.

The keeper is a subreaper. It sends its own pid, the worker's pid and later the worker's wait status
over the `lifeline` socket. Once a byte arrives, it kills every process below it. If the other end
closes instead, it first interrupts the worker.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import signal
import struct
import time
from typing import Callable, Iterator, Sequence

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_KILL_AGAIN_MILLISECONDS = 20
_GRACE_SECONDS = 1.0
# The processes that free shared memory, and their time, as in gpu-test-process's `python.rs`.
_CLEAN_UP_MARKS = (
    b"resource_tracker import main",
    b"semaphore_tracker import main",
    b"torch_shm_manager",
)
_CLEAN_UP_SECONDS = 2.5
_libc = ctypes.CDLL(None)
_prctl = _libc.prctl
_prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]


def fork_worker(lifeline: int, output: int, close_private: Callable[[], None]) -> bool:
    """Returns true in the worker, and false in the process that forks, which closes `output`."""
    if not fork_keeper(close_private):
        os.close(lifeline)
        os.close(output)
        return False
    if not keep_worker(lifeline, output):
        os._exit(0)
    return True


def redirect_output(output: int) -> None:
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)


def fork_keeper(close_private: Callable[[], None]) -> bool:
    """Returns true in the keeper, which must end with `os._exit`."""
    with contextlib.suppress(ChildProcessError):
        while reap()[0]:
            pass
    if os.fork() != 0:
        return False
    try:
        close_private()
        os.setsid()
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    except BaseException:
        os._exit(0)
    return True


def keep_worker(lifeline: int, output: int, worker_fds: Sequence[int] = ()) -> bool:
    """Returns true in the worker, and false in the keeper once nothing is left below it.

    The keeper then has no thread and no child, and so may keep another worker.
    """
    try:
        worker = os.fork()
        if worker != 0:
            for fd in (output, *worker_fds):
                os.close(fd)
            _keep(worker, lifeline)
            return False
    except BaseException:
        os._exit(0)

    os.setpgid(0, 0)
    die_with_parent()
    os.close(lifeline)
    return True


def die_with_parent(wanted: bool = True) -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL if wanted else 0, 0, 0, 0)


def reap(child: int = -1, options: int = os.WNOHANG) -> tuple[int, int]:
    """As `os.waitpid`, and removes the file that OpenMP leaves unless a process exits normally."""
    pid, status = os.waitpid(child, options)
    with contextlib.suppress(OSError):
        os.remove(f"/dev/shm/__KMP_REGISTERED_LIB_{pid}_{os.getuid()}")
    return pid, status


def children() -> Iterator[int]:
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                yield int(name)


def _keep(worker: int, lifeline: int) -> None:
    def send(*numbers: int) -> None:
        with contextlib.suppress(OSError):
            os.write(lifeline, struct.pack(f"{len(numbers)}i", *numbers))

    with _child_exits() as exits:
        send(os.getpid(), worker)
        # Until the worker is reaped, no other process group can have its id.
        is_worker_reaped = False
        kill_time: float | None = None
        events = select.poll()
        events.register(exits, select.POLLIN)
        events.register(lifeline, select.POLLIN)
        while True:
            try:
                pid, status = reap()
            except ChildProcessError:
                return
            if pid == worker:
                is_worker_reaped = True
                send(status)
            if pid != 0:
                continue
            if kill_time is not None and (is_worker_reaped or time.monotonic() >= kill_time):
                _kill_children(spares_clean_up=time.monotonic() < kill_time + _CLEAN_UP_SECONDS)
            for fd, _ in events.poll(None if kill_time is None else _KILL_AGAIN_MILLISECONDS):
                if fd == exits:
                    os.read(exits, 1024)
                else:
                    events.unregister(lifeline)
                    grace = 0 if is_worker_reaped else _interrupt_unless_told(lifeline, worker)
                    kill_time = time.monotonic() + grace


def _interrupt_unless_told(lifeline: int, worker: int) -> float:
    """Returns the seconds until the worker is killed, which are none if a byte asks for that."""
    with contextlib.suppress(OSError):
        if os.read(lifeline, 1):
            return 0
    try:
        os.killpg(worker, signal.SIGINT)
    except OSError:
        return 0  # It has no group yet, and so has not begun.
    return _GRACE_SECONDS


def _kill_children(*, spares_clean_up: bool) -> None:
    """A child's pid cannot be reused until it is reaped, so no other process is hit."""
    for child in children():
        with contextlib.suppress(OSError):
            if not (spares_clean_up and _is_clean_up(child)):
                os.kill(child, signal.SIGKILL)


def _is_clean_up(pid: int) -> bool:
    with open(f"/proc/{pid}/cmdline", "rb") as file:
        command = file.read()
    return any(mark in command for mark in _CLEAN_UP_MARKS)


@contextlib.contextmanager
def _child_exits() -> Iterator[int]:
    """Blocks signals, and gives a descriptor that is readable once a child has ended."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, range(1, signal.SIGRTMIN - 2))
    wanted = ctypes.create_string_buffer(128)
    _libc.sigaddset(wanted, signal.SIGCHLD)
    exits = _libc.signalfd(-1, wanted, 0)
    yield exits
    os.close(exits)
    # Discard pending signals, as from a test's `kill(getppid())`, or they would end this keeper.
    while signal.sigtimedwait(signal.sigpending(), 0):
        pass
    signal.pthread_sigmask(signal.SIG_SETMASK, before)
