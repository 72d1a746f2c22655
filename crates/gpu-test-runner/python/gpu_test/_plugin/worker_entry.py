"""The module that a worker's `-p` names. A pytest that a test starts does not load it."""

from __future__ import annotations

import sys
from typing import Any

from gpu_test._plugin import register, worker


def pytest_addoption(pluginmanager: Any) -> None:
    # A test that parses the command line must not find our option on it.
    sys.argv[1:] = sys.argv[3:]
    while worker.plugins:
        pluginmanager.register(worker.plugins.pop(0))
    register(pluginmanager)
