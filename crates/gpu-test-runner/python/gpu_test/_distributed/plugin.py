"""The small plugin that every pytest loads. The first distributed test imports the launcher."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import sys
from types import FunctionType
from typing import TYPE_CHECKING, Any

import pytest

from gpu_test._distributed import layout
from gpu_test._gpus import Gpus

if TYPE_CHECKING:
    from gpu_test._distributed.launcher import Launcher
    from gpu_test._distributed.logs import Log

_USES_RANKS = rb"from gpu_test[. ]|gpu_test\.Distributed|mark\.distributed\(\s*world_size"


class RanksPlugin:
    """Creates the launcher when it is first needed. With no `log`, ranks' logs go to files."""

    def __init__(self, gpus: Gpus, log: Log | None = None, is_only_worker: bool = False) -> None:
        self._gpus = gpus
        self._log = log
        # With several workers, most may never get a distributed test.
        self._may_warm_up = is_only_worker
        self._launcher: Launcher | None = None
        self._call = _CallOnRanks()
        self._collected_in = os.curdir

    def launcher(self, config: Any) -> Launcher:
        if self._launcher is None:
            from gpu_test._distributed import launcher, logs

            self._launcher = launcher.Launcher(self._gpus, self._log or logs.Files(config))
            config.pluginmanager.register(self._launcher)
        self._launcher.collected_in = self._collected_in
        return self._launcher

    def pytest_make_collect_report(self, collector: Any) -> None:
        if not isinstance(collector, pytest.Class):
            self._warm_up_for(collector)
        elif _may_have_ranks(collector):
            # Hooks such as `pytest_generate_tests` may change the class from here on.
            _remember_class(collector)

    def _warm_up_for(self, collector: Any) -> None:
        """Starts the rank snapshot early if the file's text mentions distributed tests.

        Once the file has been imported, so has torch, and the two imports could not overlap.
        """
        if not self._may_warm_up or "torch" in sys.modules or collector.config.option.collectonly:
            return
        if isinstance(collector, pytest.Module):
            path = getattr(collector, "path", None) or collector.fspath
            with contextlib.suppress(OSError), open(path, "rb") as file:
                if re.search(_USES_RANKS, file.read()):
                    self._may_warm_up = False
                    self.launcher(collector.config).warm_up(collector.config)

    def pytest_collection_finish(self, session: Any) -> None:
        config = session.config
        with contextlib.suppress(OSError):
            self._collected_in = os.getcwd()
        for item in session.items:
            if layout.is_distributed(item):
                _remember_class(item)
        if hasattr(config.option, "forked") and not config.option.collectonly:
            is_all = config.option.forked
            forked = (it for it in session.items if is_all or it.get_closest_marker("forked"))
            if any(map(layout.is_distributed, forked)):
                self.launcher(config).prepare_for_forks(config)

    def pytest_runtest_setup(self, item: Any) -> None:
        if not layout.is_distributed(item):
            return
        if type(item).__name__ == "TestCaseFunction":
            problem = "a unittest.TestCase cannot run on ranks\nhint: drop that base class"
            pytest.fail(problem, pytrace=False)
        # A hook may have marked the test since it was collected.
        _remember_class(item)
        # The last plugin to be registered is asked first, so no conftest can call the test itself.
        if not item.config.pluginmanager.is_registered(self._call):
            item.config.pluginmanager.register(self._call)


def _may_have_ranks(collector: Any) -> bool:
    if issubclass(collector.cls, layout.Options):
        return True
    values = (it for base in collector.cls.__mro__ for it in vars(base).values())
    of_methods = (vars(it).get("pytestmark", ()) for it in values if type(it) is FunctionType)
    marks = itertools.chain(collector.iter_markers(), *of_methods)
    return any(mark.name == "distributed" for mark in marks)


def _remember_class(item: Any) -> None:
    if item.cls is not None:
        from gpu_test._distributed import class_state

        class_state.remember(item.cls)


class _CallOnRanks:
    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: Any) -> bool | None:
        __tracebackhide__ = True
        if not layout.is_distributed(pyfuncitem):
            return None
        find_launcher(pyfuncitem.config).run_test(pyfuncitem._request, pyfuncitem.instance)
        return True


def find_plugin(config: Any) -> RanksPlugin | None:
    plugins = config.pluginmanager.get_plugins()
    return next((plugin for plugin in plugins if isinstance(plugin, RanksPlugin)), None)


def find_launcher(config: Any) -> Launcher:
    """Fails the test if the plugin is not loaded."""
    ranks = find_plugin(config)
    plugin = sys.modules.get("gpu_test._plugin")
    if ranks is None or plugin is None or not config.pluginmanager.is_registered(plugin):
        hint = "install the gpu-test wheel; if plugins are not autoloaded, pass `-p gpu_test`"
        pytest.fail(f"gpu-test's pytest plugin is not loaded\nhint: {hint}", pytrace=False)
    return ranks.launcher(config)
