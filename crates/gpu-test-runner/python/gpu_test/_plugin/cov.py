"""Lets the host's pytest-cov report on the lines of all workers, those of dead ones included."""

from __future__ import annotations

import contextlib
import glob
import importlib
import json
import os
from typing import Any, Iterator

import pytest

from gpu_test._coverage import own_files
from gpu_test._coverage.budget import CpuBudget
from gpu_test._plugin.selecting import drop_coverage_threshold, refuse_appended_coverage
from gpu_test._protocol.attempt import describe_error
from gpu_test._protocol.messages import WorkerChannel
from gpu_test._selection import Selection

_LOST_FILES = (
    "pytest-cov's threshold cannot be judged: a worker died without saving its data, and files "
    "that it alone ran would not count. Name the source, as in --cov=src"
)
# Before pytest-cov had a precision, it did not round. coverage.py allows no more digits than these.
_UNROUNDED = 9


class SharedCoverage:
    def __init__(
        self, settings: dict[str, Any], channel: WorkerChannel, selection: Selection
    ) -> None:
        self._channel = channel
        # `session/coverage.rs` reads this file.
        self._note = os.path.join(settings["shared_folder"], "pytest-cov.json")
        # This file exists while the worker may have lines that it has not saved.
        self._unsaved = f"{self._note}.unsaved-{settings['number']}"
        self._is_first: bool = settings["number"] == 0
        self._is_selection = selection.is_surely_a_part
        self._is_in_sharded_script = bool(settings.get("is_of_script")) and settings["shards"] > 1
        self._plugin: Any = None
        self._budget = CpuBudget()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Iterator[None]:
        if getattr(early_config.known_args_namespace, "cov_source", None):
            own_files.omit(importlib.import_module("coverage.inorout"))
        if not self._is_first:
            # Without this, pytest-cov erases the other workers' data files as it starts.
            early_config.known_args_namespace.cov_append = True
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: Any) -> None:
        if self._is_selection and drop_coverage_threshold(session.config) and self._is_first:
            self._channel.warning("pytest-cov's threshold is not checked, as only some tests run")
        if self._is_in_sharded_script and self._is_first:
            refuse_appended_coverage(session.config, self._channel)
        plugin = session.config.pluginmanager.get_plugin("_cov")
        if getattr(plugin, "cov_controller", None) is not None:
            self._plugin = plugin
            # In an xdist worker pytest-cov now starts anew, and would lose what conftests have run.
            if hasattr(session.config, "workerinput"):
                self._save()

    def before_tests(self) -> None:
        if self._plugin is not None:
            open(self._unsaved, "wb").close()
            self._save()

    def checkpoint(self) -> None:
        """Call between tests, so that a crash in the next one does not lose the lines so far."""
        if self._plugin is not None:
            self._budget.run(self._save)

    def before_report(self, *, is_partial: bool) -> None:
        """Call as the host's test loop ends, which is just before pytest-cov reports."""
        self._after_tests(is_whole=self._is_first)
        if self._plugin is not None and self._plugin.options.cov_fail_under:
            self._check_whole(self._plugin.cov_controller.cov.config)
            if is_partial:
                self._hand_over_threshold(self._plugin.cov_controller, self._plugin.options)

    def leave_report_to_host(self, config: Any) -> None:
        self._after_tests(is_whole=False)
        if self._plugin is None or hasattr(config, "workerinput"):
            return
        coverage = self._plugin.cov_controller.cov

        def save_without_combining() -> None:
            coverage.stop()
            coverage.save()

        self._plugin.cov_controller.finish = save_without_combining
        vars(self._plugin.options).update(cov_report={}, cov_fail_under=None)

    def _save(self) -> None:
        # A test's mocks may break the write. The lines then stay in memory.
        with contextlib.suppress(Exception):
            collector = self._plugin.cov_controller.cov._collector
            if any(list(collector.data.values())):
                try:
                    collector.flush_data()
                except Exception:
                    collector._activity = lambda: True

    def _after_tests(self, *, is_whole: bool) -> None:
        if self._plugin is None:
            return
        with contextlib.suppress(OSError):
            os.remove(self._unsaved)
        if not is_whole:
            self._plugin.cov_controller.cov._warn_no_data = False
            self._plugin.cov_controller.cov._warn_unimported_source = False

    def _check_whole(self, coverage_config: Any) -> None:
        """With a source, files count even if they never run, so lost data only lowers the total."""
        has_source = any(
            getattr(coverage_config, key, None) for key in ("source", "source_pkgs", "source_dirs")
        )
        if not has_source and glob.glob(f"{glob.escape(self._note)}.unsaved-*"):
            self._channel.uncollected("(coverage)", describe_error(_LOST_FILES))

    def _hand_over_threshold(self, controller: Any, options: Any) -> None:
        """A shard has only some of the lines, so the threshold is judged on those of all shards."""
        fail_under = options.cov_fail_under
        options.cov_fail_under = None
        finish = controller.finish

        def finish_and_note() -> None:
            finish()
            config = controller.cov.config
            data_file = os.path.join(controller.topdir, config.data_file)
            note = {
                "fail_under": fail_under,
                "precision": getattr(options, "cov_precision", _UNROUNDED),
                "folder": controller.topdir,
                "rcfile": config.config_file,
                "data_file": data_file if os.path.exists(data_file) else None,
            }
            with open(self._note, "w", encoding="utf-8") as file:
                json.dump(note, file)

        controller.finish = finish_and_note
