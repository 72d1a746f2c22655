"""Runs a pytest that nothing supervises, as for `--collect-only`. PYTEST_DONT_REWRITE"""

from __future__ import annotations

import runpy
import sys
from typing import Any

from gpu_test import _plugin
from gpu_test._plugin.selecting import Deselecting
from gpu_test._selection import Selection

_selection: Selection


def run(settings: dict[str, Any]) -> None:
    global _selection
    _selection = Selection(settings, is_worker=True)
    sys.argv[1:] = ["-p", __name__, *settings["args"]]
    runpy.run_module("pytest", run_name="__main__", alter_sys=True)


def pytest_collection(session: Any) -> None:
    config = session.config
    if not config.option.file_or_dir:
        config.args = _selection.in_place_of_testpaths() or config.args


def pytest_addoption(pluginmanager: Any) -> None:
    if not _selection.is_all:
        pluginmanager.register(Deselecting(_selection))
    _plugin.register(pluginmanager)
