"""For the processes that cannot have the user's terminal."""

from __future__ import annotations

import pytest

_NO_TERMINAL = (
    "this test has entered the debugger in a process that has no terminal, such as a rank. "
    "To debug it, put `import debugpy; debugpy.listen(5678 + int(os.environ.get('RANK', 0))); "
    "debugpy.wait_for_client()` before the breakpoint, run with `--timeout 0`, "
    "and attach to that port"
)


def refuse(*_: object, **__: object) -> None:
    """Takes the debugger's place where it could only read an empty stdin."""
    __tracebackhide__ = True
    pytest.fail(_NO_TERMINAL)
