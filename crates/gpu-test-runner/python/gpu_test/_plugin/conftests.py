"""Which conftests bear on the tests of other folders, where a file alone would not load them."""

from __future__ import annotations

import os
import re
from typing import Any, Iterable

# The usual ways in which `pytest_collection_modifyitems` drops or moves a test.
_SELECTS = rb"pytest_deselected|items\[:\]\s*=|del items\[|items\.(remove|pop|clear|sort|reverse)\("


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))


def with_options(config: Any) -> list[str]:
    return _with_hook("pytest_addoption", config)


def selecting(config: Any) -> list[str]:
    """Leaves out a conftest that only marks tests, which isolation keeps from other folders."""

    def may_select(path: str) -> bool:
        with open(path, "rb") as file:
            return re.search(_SELECTS, file.read()) is not None

    return list(filter(may_select, _with_hook("pytest_collection_modifyitems", config)))


def reach_outside(files: Iterable[str], config: Any) -> bool:
    """Whether a conftest is shown the tests of one of `files` that is not in its folder."""
    folders = list(map(os.path.dirname, _with_hook("pytest_collection_modifyitems", config)))
    return bool(folders) and any(
        not is_within(file, folder) for file in set(files) for folder in folders
    )


def _with_hook(hook: str, config: Any) -> list[str]:
    return [
        plugin.__file__
        for _, plugin in config.pluginmanager.list_name_plugin()
        if os.path.basename(getattr(plugin, "__file__", "")) == "conftest.py"
        and hasattr(plugin, hook)
    ]
