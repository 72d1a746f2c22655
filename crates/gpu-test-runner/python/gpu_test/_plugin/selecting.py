"""Applies a selection in a pytest that runs its own loop, as `-k` would."""

from __future__ import annotations

from typing import Any, Generator

import pytest
from _pytest.reports import CollectReport

from gpu_test._plugin.nodes import is_file, path_of
from gpu_test._protocol.attempt import describe_error
from gpu_test._protocol.messages import SessionChannel, unique_ids
from gpu_test._selection import Selection

_APPENDS_TO_A_PART = (
    "pytest-cov's threshold cannot be judged: with `shard-by: test`, --cov-append finds only this "
    "shard's lines of the earlier calls. Use gpu-test's `coverage.fail-under`"
)


class Deselecting:
    def __init__(self, selection: Selection) -> None:
        self._selection = selection

    def pytest_sessionstart(self, session: Any) -> None:
        self._selection.set_root(str(session.config.rootpath))

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> CollectReport | None:
        if is_file(collector) and self._selection.leaves_out(path_of(collector)):
            return CollectReport(collector.nodeid, "passed", None, [])
        return None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: Any, items: list[Any]
    ) -> Generator[None, Any, None]:
        yield
        names = unique_ids(item.nodeid for item in items)
        holds = [self._selection.holds(name, path_of(item)) for name, item in zip(names, items)]
        config.hook.pytest_deselected(items=[it for it, kept in zip(items, holds) if not kept])
        items[:] = [item for item, kept in zip(items, holds) if kept]


def drop_coverage_threshold(config: Any) -> bool:
    """pytest-cov's threshold is meant for all tests. Returns whether there was one."""
    options = getattr(config.pluginmanager.get_plugin("_cov"), "options", None)
    if not getattr(options, "cov_fail_under", None):
        return False
    vars(options)["cov_fail_under"] = None
    return True


def refuse_appended_coverage(config: Any, channel: SessionChannel) -> None:
    """Call in a script whose calls are spread over shards."""
    options = getattr(config.pluginmanager.get_plugin("_cov"), "options", None)
    if getattr(options, "cov_fail_under", None) and config.option.cov_append:
        channel.uncollected("(coverage)", describe_error(_APPENDS_TO_A_PART))
