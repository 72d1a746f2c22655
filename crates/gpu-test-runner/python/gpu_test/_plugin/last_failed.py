"""Gives `--lf` and `--ff` the failures of this suite and variant.

pytest has one record for all of them, so a second says whose each failure is. For workers,
`last_failed.rs` writes both.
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
    """For a worker, which only reads."""

    def __init__(self, suite: str) -> None:
        self._suite = suite
        self._read = Cache.get
        self._write = Cache.set
        self._patch = contextlib.ExitStack()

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

    def _get(self, cache: Any, key: str, default: Any) -> Any:
        if key != _SHARED:
            return self._read(cache, key, default)
        by_suite, unowned = self._load(cache)
        return dict.fromkeys([*unowned, *by_suite.get(self._suite, [])], True) or default

    def _set(self, cache: Any, key: str, value: Any) -> None:
        if key == _SHARED:
            self._save(cache, set(value))
        else:
            self._write(cache, key, value)

    def _load(self, cache: Any) -> tuple[dict[str, list[str]], list[str]]:
        """Each suite's failures, and those that plain pytest recorded, which may be any suite's."""
        by_suite = self._read(cache, _BY_SUITE, {})
        owned = {id for ids in by_suite.values() for id in ids}
        return by_suite, [id for id in self._read(cache, _SHARED, {}) if id not in owned]

    def _save(self, cache: Any, failing: set[str]) -> None:
        """A worker knows only of its own tests."""


class RecordedLastFailed(LastFailed):
    """For a session that runs by itself, and so keeps the records too."""

    def __init__(self, suite: str) -> None:
        super().__init__(suite)
        self._failed: set[str] = set()
        self._skipped: set[str] = set()

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            self._failed.add(report.nodeid)
        elif report.skipped and not hasattr(report, "wasxfail"):
            self._skipped.add(report.nodeid)

    def _save(self, cache: Any, failing: set[str]) -> None:
        by_suite, unowned = self._load(cache)
        # A skip clears no failure.
        failing |= self._skipped & {*unowned, *by_suite.get(self._suite, [])}
        by_suite[self._suite] = sorted(failing - (set(unowned) - self._failed))
        self._write(cache, _BY_SUITE, by_suite)
        self._write(cache, _SHARED, dict.fromkeys(sorted(failing.union(*by_suite.values())), True))
