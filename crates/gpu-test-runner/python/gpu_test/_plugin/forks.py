"""Notes which test each forked process comes from, in case it is left running."""

from __future__ import annotations

import contextlib
import os


def record_forks(path: str) -> None:
    """A process that runs another program needs no note, since its environment can be read."""

    # Saved now, since a test may fork while it mocks any of these.
    open_file, write, close, get_pid = os.open, os.write, os.close, os.getpid
    variables = getattr(os.environ, "_data", {})

    def note() -> None:
        with contextlib.suppress(Exception):
            test = variables.get(b"PYTEST_CURRENT_TEST", b"").replace(b"\n", b" ")
            file = open_file(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            write(file, b"%d %s\n" % (get_pid(), test))
            close(file)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=note)
