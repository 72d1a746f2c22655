"""Extends pytest-rerunfailures to a test that kills its process, as xdist does."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import pytest


def count_reruns(item: Any) -> int:
    """How often the plugin would run the test again, whatever its error."""
    mark = item.get_closest_marker("flaky")
    options = {**vars(item.config.option), **(mark.kwargs if mark else {})}
    # A condition that is text or a function may ask about the error. And the plugin, which hears
    # nothing of the crash, could neither count it nor fail the session for it.
    is_for_any_error = options.get("condition", True) is True and not any(
        options.get(name) or _ini(item.config, name) for name in ("only_rerun", "rerun_except")
    )
    is_counted = options.get("fail_on_flaky") or options.get("max_suite_reruns") is not None
    if not is_for_any_error or is_counted:
        return 0
    count = getattr(sys.modules.get("pytest_rerunfailures"), "get_reruns_count", None)
    with contextlib.suppress(Exception):
        return max(0, int((count(item) if count else item.config.option.reruns) or 0))
    return 0


def _ini(config: Any, name: str) -> object:
    try:
        return config.getini(name)
    except ValueError:
        return None  # Older versions of the plugin have no such key.


def limit_reruns(item: Any, count: int) -> None:
    """Leaves the test only the reruns that it did not use up before its process died."""
    mark = item.get_closest_marker("flaky")
    options = {**(mark.kwargs if mark else {}), "reruns": count}
    item.add_marker(pytest.mark.flaky(**options), append=False)
