"""Small files in which measured processes tell the supervisor what a total has to include.

`session/coverage.rs` reads them once the suite is over. Unlike the data, a note is on disk at once,
so it outlives a process that is killed.
"""

from __future__ import annotations

import contextlib
import hashlib
import os

# These are bound now, since a test may replace them in `os`.
from os import access, close, remove, write
from os import open as open_file


class Notes:
    """All processes of a suite share one folder, in which equal notes are one file."""

    def __init__(self, settings_file: str) -> None:
        self._folder = f"{settings_file}.notes"

    def add(self, kind: str, text: str) -> None:
        with contextlib.suppress(OSError):
            file = open_file(self._path(kind, text), os.O_WRONLY | os.O_CREAT, 0o666)
            try:
                write(file, os.fsencode(text))
            finally:
                close(file)

    def has(self, kind: str, text: str) -> bool:
        return access(self._path(kind, text), os.F_OK)

    def discard(self, kind: str, text: str) -> None:
        with contextlib.suppress(OSError):
            remove(self._path(kind, text))

    def _path(self, kind: str, text: str) -> str:
        return f"{self._folder}{os.sep}{kind}.{hashlib.sha256(os.fsencode(text)).hexdigest()[:32]}"
