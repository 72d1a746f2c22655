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


def switches(config: Any) -> list[str]:
    """The project's own flags that are on, such as `--runslow`, by which it may select tests."""
    names = (option.dest for option in config._parser._anonymous.options)
    return sorted(name for name in names if getattr(config.option, name, None) is True)


def selecting(config: Any) -> list[str]:
    """Leaves out a conftest that only marks tests, unless `-m` or `-k` may select by its marks."""
    expressions = f"{config.option.markexpr} {config.option.keyword}"
    names = set(re.findall(r"\w+", expressions)) - {"and", "or", "not"}

    def may_select(path: str) -> bool:
        with open(path, "rb") as file:
            text = file.read()
        return re.search(_SELECTS, text) is not None or any(it.encode() in text for it in names)

    return list(filter(may_select, _with_hook("pytest_collection_modifyitems", config)))


def reach_outside(files: Iterable[str], config: Any) -> bool:
    """Whether one of `files` is outside the folder of a conftest, which may change its tests."""
    folders = {os.path.dirname(conftest.__file__) for conftest in _loaded(config)}
    return bool(folders) and any(
        not is_within(file, folder) for file in set(files) for folder in folders
    )


def _with_hook(hook: str, config: Any) -> list[str]:
    return [conftest.__file__ for conftest in _loaded(config) if hasattr(conftest, hook)]


def _loaded(config: Any) -> list[Any]:
    plugins = (plugin for _, plugin in config.pluginmanager.list_name_plugin())
    # The `__file__` of a namespace package is None.
    files = ((plugin, getattr(plugin, "__file__", None) or "") for plugin in plugins)
    return [plugin for plugin, file in files if os.path.basename(file) == "conftest.py"]
