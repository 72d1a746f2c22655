"""What one pytest would select among all listed files, where the files alone cannot tell.

`--lf` looks at all tests, and a conftest may deselect tests outside its own folder. Importing the
files together may go wrong, which is why they are isolated. So a fork does it, and if that gives no
answer, nothing is left out.
"""

from __future__ import annotations

import json
import os
import select
import signal
from typing import Any, Callable, NamedTuple

from gpu_test._protocol.channel import encodable

# A fork that takes this many seconds over one file is taken to hang.
_PATIENCE = 300


class Selection(NamedTuple):
    # The ids of each file's tests that were deselected, by the file's position.
    deselected: list[list[str]]
    # Whether each file has a selected test, or could not be collected.
    is_wanted: list[bool]


def select_among_all(
    session: Any, files: list[Any], plugin: object, keep_alive: Callable[[], None]
) -> Selection:
    """`files` are collectors, and `plugin` is the one that has kept them from being collected."""
    everything = Selection([[] for _ in files], [True for _ in files])
    if not hasattr(os, "fork"):
        return everything
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            session.config.pluginmanager.unregister(plugin)
            selection = _select(session, files, lambda: os.write(writer, b" "))
            with open(writer, "w") as pipe:
                print(json.dumps(selection), file=pipe)
        finally:
            os._exit(0)
    os.close(writer)
    try:
        answer = _read_line(reader, keep_alive)
    finally:
        os.close(reader)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    return Selection(*json.loads(answer)) if answer.endswith(b"\n") else everything


def _select(session: Any, files: list[Any], on_progress: Callable[[], object]) -> Selection:
    tests = []
    has_failed = []
    for file in files:
        failures = session.testsfailed
        tests.append(list(session.genitems(file)))
        has_failed.append(session.testsfailed > failures)
        on_progress()
    session.items = items = [item for own in tests for item in own]
    config = session.config
    config.hook.pytest_collection_modifyitems(session=session, config=config, items=items)
    # An id, since a hook may replace a test by another object.
    kept = {item.nodeid for item in items}
    gone = [[encodable(item.nodeid) for item in own if item.nodeid not in kept] for own in tests]
    each = zip(has_failed, tests, gone)
    return Selection(gone, [failed or len(own) > len(lost) for failed, own, lost in each])


def _read_line(reader: int, keep_alive: Callable[[], None]) -> bytes:
    """Returns less than a line if the writer dies or hangs."""
    data = b""
    idle_seconds = 0.0
    while not data.endswith(b"\n") and idle_seconds < _PATIENCE:
        keep_alive()
        idle_seconds += 0.25
        if select.select([reader], [], [], 0.25)[0]:
            more = os.read(reader, 1 << 16)
            if not more:
                break
            data += more
            idle_seconds = 0.0
    return data
