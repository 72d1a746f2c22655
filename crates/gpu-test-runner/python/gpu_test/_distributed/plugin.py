"""The little that every pytest loads. The rest is imported by the first distributed test."""

from __future__ import annotations

import contextlib
import re
import sys
from typing import TYPE_CHECKING, Any

import pytest

from gpu_test._distributed import layout
from gpu_test._gpus import Gpus

if TYPE_CHECKING:
    from gpu_test._distributed.launcher import Launcher
    from gpu_test._distributed.logs import Log

_USES_RANKS = rb"from gpu_test import |gpu_test\.Distributed|mark\.distributed\(\s*world_size"


class RanksPlugin:
    """What this pytest knows of the machine, and where its ranks' logs go, if not to files."""

    def __init__(self, gpus: Gpus, log: Log | None = None, is_only_worker: bool = False) -> None:
        self._gpus, self._log = gpus, log
        # Of several workers, most may never get a distributed test.
        self._may_warm_up = is_only_worker
        self._launcher: Launcher | None = None

    def launcher(self, config: Any) -> Launcher:
        if self._launcher is None:
            from gpu_test._distributed import launcher, logs

            self._launcher = launcher.Launcher(self._gpus, self._log or logs.Files(config))
            config.pluginmanager.register(self._launcher)
        return self._launcher

    def pytest_make_collect_report(self, collector: Any) -> None:
        """Goes by the file's text, since by the time it is imported, so is torch."""
        if not self._may_warm_up or "torch" in sys.modules or collector.config.option.collectonly:
            return
        if isinstance(collector, pytest.Module):
            path = getattr(collector, "path", None) or collector.fspath
            with contextlib.suppress(OSError), open(path, "rb") as file:
                if re.search(_USES_RANKS, file.read()):
                    self._may_warm_up = False
                    self.launcher(collector.config).warm_up(collector.config)

    def pytest_runtest_setup(self, item: Any) -> None:
        if type(item).__name__ == "TestCaseFunction" and layout.is_distributed(item):
            problem = "a unittest.TestCase cannot run on ranks\nhint: drop that base class"
            pytest.fail(problem, pytrace=False)


def find_plugin(config: Any) -> RanksPlugin | None:
    plugins = config.pluginmanager.get_plugins()
    return next((plugin for plugin in plugins if isinstance(plugin, RanksPlugin)), None)


def find_launcher(config: Any) -> Launcher:
    ranks, plugin = find_plugin(config), sys.modules.get("gpu_test._plugin")
    if ranks is None or plugin is None or not config.pluginmanager.is_registered(plugin):
        hint = "install the gpu-test wheel; if plugins are not autoloaded, pass `-p gpu_test`"
        pytest.fail(f"gpu-test's pytest plugin is not loaded\nhint: {hint}", pytrace=False)
    return ranks.launcher(config)
