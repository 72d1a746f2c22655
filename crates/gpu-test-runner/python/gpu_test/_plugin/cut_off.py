"""Ends a pytest on which the supervisor has hung up, as it does at a timeout."""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import traceback
from types import TracebackType
from typing import Any, NoReturn

from gpu_test._protocol.channel import flush_output


def write_stack(frames: TracebackType | None, path: str) -> None:
    """Says where an interrupt arrived, in case the supervisor could not read that from outside."""
    lines = [
        f'  File "{frame.f_code.co_filename}", line {line} in {frame.f_code.co_name}\n'
        for frame, line in traceback.walk_tb(frames)
    ]
    with contextlib.suppress(OSError), open(path, "w", encoding="utf-8", errors="replace") as file:
        file.writelines(["Interrupted (most recent call first):\n", *reversed(lines)])


def clean_up_and_die(session: Any) -> NoReturn:
    """Tears the fixtures down, and then dies as if it had been killed.

    The session does not finish. Plugins would write reports with the test missing, and xdist would
    stop its other workers, as it does on Ctrl-C.
    """
    with contextlib.suppress(BaseException):
        tear_down_all(session)
    with contextlib.suppress(BaseException):
        atexit._run_exitfuncs()
    flush_output()
    if hasattr(signal, "SIGKILL"):
        os.kill(os.getpid(), signal.SIGKILL)
    os._exit(1)


def tear_down_all(session: Any) -> None:
    state = session._setupstate
    if hasattr(state, "teardown_all"):
        state.teardown_all()
    else:
        state.teardown_exact(None)
