"""Writes one process's lines to its data file: at checkpoints, and however the process exits."""

from __future__ import annotations

import atexit
import contextlib
import multiprocessing.queues
import os
import threading
from typing import Any, Iterator

import coverage

from gpu_test._coverage import configuration
from gpu_test._coverage.budget import CpuBudget
from gpu_test._coverage.notes import Notes
from gpu_test._coverage.sharing import OtherCollectors
from gpu_test._patching import call_before


class Recorder:
    # Whether the data file exists, and why the last save failed if it did.
    _has_fragment: bool
    _failure: str | None

    def __init__(self, settings: dict[str, Any], notes: Notes) -> None:
        self._budget = CpuBudget()
        self._data_file: str = settings["data_file"]
        self._notes = notes
        self._others = OtherCollectors()
        configuration.stop_duplicate(self._data_file)
        with self._others.stopped():
            self._session, self.child_config = configuration.start(settings, notes)
            self._others.join(self._session)
        # After a write has failed, coverage.py would take the unsaved lines for saved ones.
        self._session._collector._activity = lambda: True
        self._is_forked = False
        self._has_unrun_files = False
        self._reset()

        atexit.register(self._finish)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)
        for name in ("_exit", "execv", "execve"):
            call_before(os, name, self._save_for_good)
        # A pool kills its workers once it has their results.
        call_before(multiprocessing.queues.SimpleQueue, "put", self._before_result)

    def checkpoint(self) -> bool:
        """Returns whether all lines so far are saved."""
        if not self._has_unrun_files:
            self._save_with_unrun_files()
        elif not self._budget.run(self.save):
            return False
        return self._failure is None

    def save(self) -> None:
        with self._saving():
            self._save_lines()

    def _save_with_unrun_files(self) -> None:
        """Also records the source files that no process imports, which takes a walk of the tree."""
        self._has_unrun_files = True
        with self._saving():
            self._save_lines()
            data = self._session._data
            (data.add_arcs if self._session.config.branch else data.add_lines)({})
            self._session._post_save_work()

    def _save_for_good(self, *_: object) -> None:
        save = self.save if self._is_forked else self._save_with_unrun_files
        save()
        # With an older coverage.py, a write fails if another thread adds a line meanwhile.
        if self._failure is not None:
            save()

    def _save_lines(self) -> None:
        self._others.save_our_lines()
        collector = self._session._collector
        if any(list(collector.data.values())):
            collector.flush_data()

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        """A test's mocks may break a write. The next save then makes up for it."""
        with self._lock:
            earlier = self._failure
            try:
                yield
                self._failure = None
                self._note_fragment()
            except Exception as error:
                self._failure = f"process {os.getpid()} could not save its data: {error}"
                self._notes.add("lost", self._failure)
            if earlier is not None and earlier != self._failure:
                self._notes.discard("lost", earlier)

    def _note_fragment(self) -> None:
        data = self._session._data
        if not self._has_fragment and data._have_used:
            self._notes.add("fragment", data.data_filename())
            self._has_fragment = True

    def _before_result(self, *_: object) -> None:
        if multiprocessing.current_process().name != "MainProcess":
            self.save()

    def _finish(self) -> None:
        self._others.detach()
        self._session.stop()
        self._save_for_good()

    def _after_fork(self) -> None:
        session = self._session
        session._data = coverage.CoverageData(self._data_file, suffix=True)
        session._collector.use_data(session._data, session.config.context)
        self._is_forked = True
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._budget.reset()
        self._has_fragment = False
        self._failure = None
