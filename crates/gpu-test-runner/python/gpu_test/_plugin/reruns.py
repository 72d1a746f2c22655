"""Extends pytest-rerunfailures to a test that kills its process, as xdist does."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import pytest


def count_reruns(item: Any) -> int:
    """How often the plugin would run the test again, whatever its error."""
    mark = item.get_closest_marker("flaky")
    if (mark and mark.kwargs.get("only_rerun")) or getattr(item.config.option, "only_rerun", None):
        return 0
    count = getattr(sys.modules.get("pytest_rerunfailures"), "get_reruns_count", None)
    with contextlib.suppress(Exception):
        return max(0, int((count(item) if count else item.config.option.reruns) or 0))
    return 0


def limit_reruns(item: Any, count: int) -> None:
    """Leaves the test only the reruns that it did not use up before its process died."""
    mark = item.get_closest_marker("flaky")
    options = {**(mark.kwargs if mark else {}), "reruns": count}
    item.add_marker(pytest.mark.flaky(**options), append=False)
