"""Notes which test each forked process comes from, in case it is left running."""

from __future__ import annotations

import contextlib
import os


def record_forks(path: str) -> None:
    """A process that runs another program needs no note, since its environment can be read."""

    def note() -> None:
        test = os.environ.get("PYTEST_CURRENT_TEST", "").replace("\n", " ")
        # A test may have replaced `open`, and this must not disturb it.
        with contextlib.suppress(Exception):
            file = open_file(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            write(file, os.fsencode(f"{os.getpid()} {test}\n"))
            close(file)

    open_file, write, close = os.open, os.write, os.close
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=note)
