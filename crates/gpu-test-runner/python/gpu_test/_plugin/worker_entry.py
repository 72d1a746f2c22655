"""Runs a suite's worker as `python -m pytest` would. PYTEST_DONT_REWRITE

Its `-p` names this module, which a pytest that a test starts does not load.
"""

from __future__ import annotations

import io
import runpy
import sys
from typing import TYPE_CHECKING, Any

from gpu_test._plugin.imports import StaleSnapshot
from gpu_test._plugin.terminal import SuiteTerminal
from gpu_test._plugin.worker import Worker

if TYPE_CHECKING:
    from gpu_test._snapshot.preloaded import PreloadedModules

_worker: Worker


def run(settings: dict[str, Any], preloaded: PreloadedModules | None) -> None:
    global _worker
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Otherwise the last lines before a crash would be lost.
        sys.stdout.reconfigure(line_buffering=True)
    _worker = Worker(settings, preloaded, SuiteTerminal)
    sys.argv[1:] = ["-p", __name__, *settings["args"]]
    try:
        with _worker.running():
            runpy.run_module("pytest", run_name="__main__", alter_sys=True)
    except StaleSnapshot:
        sys.exit(1)


def pytest_addoption(pluginmanager: Any) -> None:
    # A test that parses the command line must not find our option on it.
    sys.argv[1:] = sys.argv[3:]
    _worker.register(pluginmanager)
