"""Lets pytest-cov report once, on the lines of all workers together."""

from __future__ import annotations

from typing import Any, Iterator

import pytest

from gpu_test._protocol.messages import WorkerChannel

_NOT_JUDGED = (
    "pytest-cov's threshold is not judged, since a shard runs only some of the tests; "
    "`gpu-test merge` judges `coverage.fail-under` of gpu-test.yml"
)


class SharedCoverage:
    """Each worker saves a data file. A last worker, which runs no tests, combines and reports."""

    def __init__(self, settings: dict[str, Any], channel: WorkerChannel) -> None:
        self._channel = channel
        self._is_partial: bool = settings["shards"] > 1
        self._is_first: bool = settings["number"] == 0
        self._is_last: bool = settings["scope"] == "nothing"

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Iterator[None]:
        if not self._is_first:
            # Without this, pytest-cov erases the other workers' data files as it starts.
            early_config.known_args_namespace.cov_append = True
        yield

    def before_report(self, config: Any, was_only_worker: bool) -> None:
        """Call as the test loop ends, which is just before pytest-cov reports."""
        plugin = config.pluginmanager.get_plugin("_cov")
        controller = getattr(plugin, "cov_controller", None)
        reports = controller is not None and (was_only_worker or self._is_last)
        if reports and self._is_partial and plugin.options.cov_fail_under:
            plugin.options.cov_fail_under = None
            self._channel.warning(_NOT_JUDGED)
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
