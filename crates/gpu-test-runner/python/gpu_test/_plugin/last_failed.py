"""Gives `--lf` and `--ff` the failures of this suite and variant. `last_failed.rs` records them."""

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
    def __init__(self, suite: str) -> None:
        self._suite = suite
        self._read = Cache.get
        self._patch = contextlib.ExitStack()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self) -> Iterator[None]:
        # pytest reads the record in the same call that creates its cache.
        with self._patch:
            self._patch.enter_context(replaced(Cache, "get", functools.partialmethod(_get, self)))
            yield

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: Any) -> None:
        self._patch.close()
        if not hasattr(config, "cache"):
            return
        store = config.cache.set

        def store_all_but_last_failed(key: str, value: object) -> None:
            if key != _SHARED:
                store(key, value)

        config.cache.set = store_all_but_last_failed
        config.cache.get = functools.partial(self.get, config.cache)

    def get(self, cache: Any, key: str, default: Any) -> Any:
        value = self._read(cache, key, default)
        if key != _SHARED:
            return value
        by_suite = self._read(cache, _BY_SUITE, {})
        owned = {id for ids in by_suite.values() for id in ids}
        # A failure that no suite owns was recorded by plain pytest, and may be any suite's.
        unowned = [id for id in value or () if id not in owned]
        return dict.fromkeys([*unowned, *by_suite.get(self._suite, [])], True) or default


def _get(cache: Any, plugin: LastFailed, key: str, default: Any) -> Any:
    return plugin.get(cache, key, default)
