"""Notes each file that belongs in the total, as soon as a process knows of it.

A process that is killed loses its unsaved lines. If its files were lost too, the total could rise.
"""

from __future__ import annotations

import contextlib
import glob
import sys
from typing import Any

from gpu_test._coverage.notes import Notes


class SourceFiles:
    def __init__(self, session: Any, notes: Notes) -> None:
        """Call before `session` starts."""
        self._session = session
        self._notes = notes
        self._should_trace = session._should_trace
        self._imported: list[str] | None = None
        session._should_trace = self._note_if_traced

    def note_configured(self) -> None:
        """Call once the session has started, in the folder that its relative paths start at."""
        for name in self._session._inorout.source_pkgs:
            self._notes.add("source", name)
        for entry in self._session.config.source or ():
            if glob.escape(entry) != entry and not glob.glob(entry, recursive=True):
                self._notes.add("source", entry)
        self._list_sources()

    def _note_if_traced(self, filename: str, frame: Any) -> Any:
        disposition = self._should_trace(filename, frame)
        if disposition.trace and not disposition.file_tracer:
            # An error here would surface in the code that is being measured.
            with contextlib.suppress(Exception):
                self._notes.add("traced", disposition.source_filename)
                self._list_sources()
        return disposition

    def _list_sources(self) -> None:
        """coverage.py finds the files of an importable `source` only once that is imported."""
        sources = self._session._inorout
        unmatched = sources.source_pkgs_unmatched
        names = sources.source_pkgs
        imported = [name for name in names if name in sys.modules or name not in unmatched]
        if imported == self._imported:
            return
        self._imported = imported
        # Listing walks the tree, which one process does for all of the suite's.
        if self._notes.has("walked", repr(imported)):
            return
        files = [path for path, plugin in sources.find_possibly_unexecuted_files() if not plugin]
        self._notes.add("listed", "\n".join(files))
        for name in imported:
            self._notes.add("imported", name)
        self._notes.add("walked", repr(imported))
