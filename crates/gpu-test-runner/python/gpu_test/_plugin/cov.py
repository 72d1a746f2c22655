"""Lets pytest-cov report once, on the lines of all workers together."""

from __future__ import annotations

import glob
import importlib
import json
import os
from typing import Any, Iterator

import pytest

from gpu_test._coverage import own_files
from gpu_test._protocol.attempt import Attempt
from gpu_test._protocol.messages import WorkerChannel

_LOST_FILES = (
    "pytest-cov's threshold cannot be judged: a worker died without saving its data, and files "
    "that it alone ran would not count. Name the source, as in --cov=src"
)
# Before pytest-cov had a precision, it did not round. coverage.py allows no more digits than these.
_UNROUNDED = 9


class SharedCoverage:
    """Each worker saves a data file. A last worker, which runs no tests, combines and reports."""

    def __init__(self, settings: dict[str, Any], channel: WorkerChannel) -> None:
        self._channel = channel
        # `session/coverage.rs` reads this file.
        self._note = os.path.join(os.path.dirname(settings["temp_folder"]), "pytest-cov.json")
        # This file exists while the worker has run tests whose lines it has not saved.
        self._unsaved = f"{self._note}.unsaved-{settings['number']}"
        self._is_partial: bool = settings["shards"] > 1
        self._is_first: bool = settings["number"] == 0
        self._is_last: bool = settings["scope"] == "nothing"

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Iterator[None]:
        if getattr(early_config.known_args_namespace, "cov_source", None):
            own_files.omit(importlib.import_module("coverage.inorout"))
        if not self._is_first:
            # Without this, pytest-cov erases the other workers' data files as it starts.
            early_config.known_args_namespace.cov_append = True
        yield

    def before_tests(self, config: Any) -> None:
        if config.pluginmanager.has_plugin("_cov"):
            open(self._unsaved, "wb").close()

    def before_report(self, config: Any, was_only_worker: bool) -> None:
        """Call as the test loop ends, which is just before pytest-cov reports."""
        plugin = config.pluginmanager.get_plugin("_cov")
        controller = getattr(plugin, "cov_controller", None)
        if os.path.exists(self._unsaved):
            os.remove(self._unsaved)
        reports = controller is not None and (was_only_worker or self._is_last)
        if reports and plugin.options.cov_fail_under:
            self._check_whole(plugin.cov_controller.cov.config)
        if reports and self._is_partial and plugin.options.cov_fail_under:
            self._hand_over_threshold(controller, plugin.options)
        if controller is None or was_only_worker:
            return
        coverage = controller.cov
        coverage._warn_no_data = False
        coverage._warn_unimported_source = False
        if self._is_last:
            return

        def save_fragment() -> None:
            coverage.stop()
            coverage.save()

        controller.finish = save_fragment
        plugin.options.cov_report = {}
        plugin.options.cov_fail_under = None

    def _check_whole(self, coverage_config: Any) -> None:
        """With a source, files count even if they never run, so lost data only lowers the total."""
        has_source = any(
            getattr(coverage_config, key, None) for key in ("source", "source_pkgs", "source_dirs")
        )
        if not has_source and glob.glob(f"{glob.escape(self._note)}.unsaved-*"):
            attempt = Attempt([])
            attempt.fail("error", _LOST_FILES)
            self._channel.uncollected("(coverage)", attempt.describe())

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
