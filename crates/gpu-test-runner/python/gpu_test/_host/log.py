"""The files in which workers leave their reports for the host.

They are in `marshal`'s format, as all of a suite's processes run one Python. Unlike JSON it keeps
tuples and bytes, and unlike `pickle` it imports nothing.
"""

from __future__ import annotations

import contextlib
import marshal
import os
from collections import defaultdict

# These are bound now, since a test may replace them in `os`.
from os import close, getpid, write
from os import open as open_file
from typing import Any

_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)
_LENGTH_BYTES = 8
_MAX_DEPTH = 20


class LogWriter:
    def __init__(self, folder: str, worker: int) -> None:
        self._path = os.path.join(folder, f"{worker}.log")
        self._owner_pid = getpid()

    def add(self, kind: str, key: Any, body: Any) -> None:
        """If this fails, the host makes a report up from the test's result."""
        if getpid() != self._owner_pid:
            return
        data = marshal.dumps((kind, key, body))
        with contextlib.suppress(OSError):
            file = open_file(self._path, _FLAGS, 0o600)
            try:
                write(file, len(data).to_bytes(_LENGTH_BYTES, "little") + data)
            finally:
                close(file)


class LogReader:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._offsets: dict[int, int] = defaultdict(int)
        # By kind, and then by worker and key.
        self.records: dict[str, dict[tuple[int, Any], Any]] = defaultdict(dict)

    def read(self, worker: int) -> None:
        """Adds to `records` what the worker has written since the last call."""
        with contextlib.suppress(OSError), open(f"{self._folder}/{worker}.log", "rb") as file:
            file.seek(self._offsets[worker])
            while True:
                length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
                data = file.read(length)
                if not data or len(data) < length:
                    return
                self._offsets[worker] = file.tell()
                kind, key, body = marshal.loads(data)
                self.records[kind][worker, key] = body

    def take(self, kind: str, worker: int, key: object = None) -> Any:
        return self.records[kind].pop((worker, key), None)

    def take_all(self, kind: str) -> dict[tuple[int, Any], Any]:
        return self.records.pop(kind, {})


def storable(value: Any, depth: int = _MAX_DEPTH) -> Any:
    """A copy of `value` in which all but Python's basic types have become text."""
    kind = type(value)
    if kind in (str, bool, int, float, bytes, type(None)):
        return value
    if depth and isinstance(value, dict):
        return {storable(key, 0): storable(part, depth - 1) for key, part in value.items()}
    if depth and isinstance(value, (list, tuple)):
        parts = [storable(part, depth - 1) for part in value]
        return parts if isinstance(value, list) else tuple(parts)
    try:
        return "".join(f"{value}")
    except Exception:
        return kind.__name__
