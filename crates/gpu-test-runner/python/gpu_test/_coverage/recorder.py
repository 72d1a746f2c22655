"""Writes one process's lines to its fragment: at checkpoints, and however it leaves."""

from __future__ import annotations

import atexit
import contextlib
import functools
import multiprocessing.queues
import os
import threading
import time
from typing import Any, Callable

import coverage

from gpu_test._coverage import configuration
from gpu_test._coverage.sharing import Neighbours

# Checkpoints may take this many seconds of CPU, and then this share of the time that passes.
_ALLOWANCE = 0.1
_SHARE = 0.05


class Meter:
    def __init__(self, settings: dict[str, Any]) -> None:
        # Tests replace the clocks in `time`, and freezegun those in any module.
        self._wall, self._cpu = time.monotonic, time.thread_time
        self._data_file: str = settings["data_file"]
        self._neighbours = Neighbours()
        with self._neighbours.standing_aside():
            self._session = configuration.start(settings)
            self._neighbours.join(self._session)
        self._is_forked = self._knows_all_files = False
        self._renew()

        atexit.register(self._finish)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)
        for name in ("_exit", "execv", "execve"):
            _precede(os, name, self.save)
        # A pool kills its workers once it has their results.
        _precede(multiprocessing.queues.SimpleQueue, "put", self._before_result)

    def checkpoint(self) -> None:
        """Saves, unless tests are so quick that saving each would slow them."""
        if not self._knows_all_files:
            self._save_with_unrun_files()
        elif self._spent <= _ALLOWANCE + _SHARE * (self._wall() - self._born):
            start = self._cpu()
            self.save()
            self._spent += self._cpu() - start

    def save(self) -> None:
        # This may run under a test's mocks. Lines that are not written now wait for the next time.
        with contextlib.suppress(Exception), self._saving:
            self._neighbours.collect()
            collector = self._session._collector
            if any(list(collector.data.values())):
                collector.flush_data()

    def _save_with_unrun_files(self) -> None:
        """Files of the source that no process imports count too, and finding them takes a walk."""
        self.save()
        self._knows_all_files = True
        with contextlib.suppress(Exception), self._saving:
            data = self._session._data
            (data.add_arcs if self._session.config.branch else data.add_lines)({})
            self._session._post_save_work()

    def _before_result(self) -> None:
        if multiprocessing.current_process().name != "MainProcess":
            self.save()

    def _finish(self) -> None:
        self._neighbours.leave()
        self._session.stop()
        if self._is_forked:
            self.save()
        else:
            self._save_with_unrun_files()

    def _after_fork(self) -> None:
        session = self._session
        session._data = coverage.CoverageData(self._data_file, suffix=True)
        session._collector.use_data(session._data, session.config.context)
        self._is_forked = True
        self._renew()

    def _renew(self) -> None:
        self._saving = threading.RLock()
        self._born, self._spent = self._wall(), 0.0


def _precede(owner: object, name: str, first: Callable[[], None]) -> None:
    plain = getattr(owner, name)

    @functools.wraps(plain)
    def both(*args: Any, **options: Any) -> Any:
        first()
        return plain(*args, **options)

    setattr(owner, name, both)
