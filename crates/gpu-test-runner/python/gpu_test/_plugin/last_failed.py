"""Gives `--lf` and `--ff` the failures of this suite and variant.

pytest has one record for all of them, in which one's pass would clear another's failure. So a
second record says whose each failure is.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Iterator

import pytest
from _pytest.cacheprovider import Cache

from gpu_test._patching import replaced

_SHARED = "cache/lastfailed"
_BY_SUITE = "gpu-test/lastfailed"


class LastFailed:
    def __init__(self, suite: str, *, is_written: bool) -> None:
        # Of a suite's sessions, only one that has seen all results may write.
        self.is_written = is_written
        self._suite = suite
        self._read = Cache.get
        self._write = Cache.set
        self._patch = contextlib.ExitStack()
        self._failed: set[str] = set()
        self._skipped: set[str] = set()
        self._running: set[str] = set()
        self._files: set[str] = set()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self) -> Iterator[None]:
        # pytest reads the record in the same call that creates its cache.
        def get(cache: Any, key: str, default: Any) -> Any:
            return self._get(cache, key, default)

        with self._patch:
            self._patch.enter_context(replaced(Cache, "get", get))
            yield

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: Any) -> None:
        self._patch.close()
        if hasattr(config, "cache"):
            config.cache.get = functools.partial(self._get, config.cache)
            config.cache.set = functools.partial(self._set, config.cache)

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed and not report.nodeid.endswith(")"):
            self._failed.add(report.nodeid)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.outcome == "failed":
            self._failed.add(report.nodeid)
        elif report.outcome == "skipped" and not hasattr(report, "wasxfail"):
            self._skipped.add(report.nodeid)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._running.add(nodeid)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._running.discard(nodeid)
        self._files.add(nodeid.partition("::")[0])

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: Any) -> None:
        config = session.config
        plugin = config.pluginmanager.get_plugin("lfplugin")
        if self.is_written and plugin is not None and not hasattr(config, "workerinput"):
            self._save(config.cache, set(map(str, plugin.lastfailed)))

    def _get(self, cache: Any, key: str, default: Any) -> Any:
        if key != _SHARED:
            return self._read(cache, key, default)
        by_suite, unowned = self._load(cache)
        return dict.fromkeys([*unowned, *by_suite.get(self._suite, [])], True) or default

    def _set(self, cache: Any, key: str, value: Any) -> None:
        if key != _SHARED:
            self._write(cache, key, value)

    def _load(self, cache: Any) -> tuple[dict[str, list[str]], list[str]]:
        """Each suite's failures, and those that plain pytest recorded, which may be any suite's."""
        by_suite = self._read(cache, _BY_SUITE, {})
        owned = {id for ids in by_suite.values() for id in ids}
        return by_suite, [id for id in self._read(cache, _SHARED, {}) if id not in owned]

    def _save(self, cache: Any, failing: set[str]) -> None:
        """A skip clears no failure, and a test that was cut off may have hung."""
        by_suite, unowned = self._load(cache)
        before = {*unowned, *by_suite.get(self._suite, [])}
        # A file that has given tests can be collected now, though perhaps not in this process.
        failing = {id for id in failing - self._files if "::" in id or not id.endswith(")")}
        failed = self._failed | self._running
        failing |= failed | (self._skipped & before)
        if failing != before or failed:
            by_suite[self._suite] = sorted(failing - (set(unowned) - failed))
            self._write(cache, _BY_SUITE, by_suite)
            everyones = sorted(failing.union(*by_suite.values()))
            self._write(cache, _SHARED, dict.fromkeys(everyones, True))
