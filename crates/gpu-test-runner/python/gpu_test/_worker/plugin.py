"""The module that `-p` names. A pytest that a test starts does not load it."""

from __future__ import annotations

from typing import Any

from gpu_test._worker import session


def pytest_addoption(pluginmanager: Any) -> None:
    while session.plugins:
        pluginmanager.register(session.plugins.pop(0))
