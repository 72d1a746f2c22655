"""Reads the warning filters, so that another process can set the same."""

from __future__ import annotations

import warnings
from typing import Any


def active() -> list[tuple[Any, ...]]:
    """Each filter as the arguments of `warnings.filterwarnings`. The first match wins."""
    # In a free-threaded Python, `catch_warnings` keeps its filters in a context variable.
    filters = getattr(warnings, "_get_filters", lambda: warnings.filters)()
    return [
        (action, _text_of(message), category, _text_of(module), line)
        for action, message, category, module, line in filters
    ]


def _text_of(pattern: Any) -> str:
    return str(getattr(pattern, "pattern", pattern) or "")
