"""Carries what `coverage run` measures in each worker to the host, whose program then saves it."""

from __future__ import annotations

import contextlib
import glob
import os
from typing import Any

from gpu_test._coverage.budget import CpuBudget
from gpu_test._plugin.worker import Worker


class CarriedCoverage:
    def __init__(self, coverage: Any, settings: dict[str, Any], worker: Worker) -> None:
        self._worker = worker
        self._collector = coverage._collector
        self._context = coverage.config.context
        self._data = coverage._data
        # In a new process coverage.py would erase the file, although `--append` was given.
        self._data._pid = os.getpid()
        self._stem = os.path.join(settings["shared_folder"], "carried")
        self._collector.use_data(type(self._data)(f"{self._stem}.{os.getpid()}"), self._context)
        self._budget = CpuBudget()

    def pytest_collection_finish(self) -> None:
        self._save()

    def pytest_runtest_logfinish(self) -> None:
        self._budget.run(self._save)

    def pytest_configure(self, config: Any) -> None:
        config.add_cleanup(self._hand_over)

    def _hand_over(self) -> None:
        self._collector.flush_data()
        if not self._worker.is_host:
            return
        self._collector.use_data(self._data, self._context)
        for file in glob.glob(f"{glob.escape(self._stem)}.*[0-9]"):
            carried = type(self._data)(file)
            carried.read()
            self._data.update(carried)

    def _save(self) -> None:
        # A test's mocks may break the write. The lines then stay in memory.
        with contextlib.suppress(Exception):
            self._collector.flush_data()
