"""A worker or a controller: runs pytest as `python -m pytest` does, with our plugins added."""

from __future__ import annotations

import io
import os
import runpy
import sys
from typing import TYPE_CHECKING, Any

import pytest

from gpu_test import _coverage, _environment
from gpu_test._distributed.plugin import RanksPlugin
from gpu_test._gpus import Gpus
from gpu_test._host.log import LogReader, LogWriter
from gpu_test._host.replay import Replay
from gpu_test._host.report_keeper import ReportKeeper
from gpu_test._plugin.capture import NamedCapture
from gpu_test._plugin.collection import Collection
from gpu_test._plugin.command_line import CommandLine
from gpu_test._plugin.conclusion import Conclusion
from gpu_test._plugin.cov import SharedCoverage
from gpu_test._plugin.excuses import Excuses
from gpu_test._plugin.garbage import DeferredGc
from gpu_test._plugin.gpu_memory import PeakMemory
from gpu_test._plugin.imports import ImportWatcher, StaleSnapshot
from gpu_test._plugin.last_failed import LastFailed
from gpu_test._plugin.loop import Loop, OwnLoop
from gpu_test._plugin.marks import Marks
from gpu_test._plugin.options import Options
from gpu_test._plugin.other_loop import OtherLoop
from gpu_test._plugin.parameters import Parameters
from gpu_test._plugin.reporter import SessionReporter
from gpu_test._plugin.succession import Succession
from gpu_test._plugin.terminal import Terminal
from gpu_test._protocol.messages import WorkerChannel

if TYPE_CHECKING:
    from gpu_test._snapshot.preloaded import PreloadedModules

# The plugins that `worker_entry.py` registers once pytest has started.
plugins: list[object] = []


def run(settings: dict[str, Any], preloaded: PreloadedModules | None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Otherwise the last lines before a crash would be lost.
        sys.stdout.reconfigure(line_buffering=True)
    os.environ.update(settings["lease_env"])
    _environment.leased.update(settings["lease_env"])
    _coverage.begin()
    channel = WorkerChannel(settings["socket"])
    imports = ImportWatcher(settings, channel, preloaded)
    plugins[:] = Plugins(settings, channel, imports).all
    sys.argv[1:] = ["-p", "gpu_test._plugin.worker_entry", *settings["args"]]
    try:
        runpy.run_module("pytest", run_name="__main__", alter_sys=True)
    except SystemExit as exit:
        code = exit.code if isinstance(exit.code, int) else bool(exit.code)
        channel.done(int(code), will_exit=True)
        raise
    except StaleSnapshot:
        sys.exit(1)
    finally:
        imports.close()


class Plugins:
    """Puts our plugins together. Only pytest's options tell whether this is to be a controller."""

    def __init__(
        self, settings: dict[str, Any], channel: WorkerChannel, imports: ImportWatcher
    ) -> None:
        self._settings = settings
        self._channel = channel
        self._inherited = dict(os.environ)
        has_controller: bool = settings["has_controller"]
        log = LogWriter(settings["shared_folder"], settings["number"])
        gpus = Gpus(lambda: settings["gpus"]["installed"], settings["gpus"]["fail_if_too_few"])
        marks = Marks(gpus)
        parameters = Parameters(settings, channel)
        command_line = CommandLine(settings)
        collection = Collection(settings, channel, marks, parameters, command_line)
        coverage = SharedCoverage(settings, channel)
        terminal = Terminal(channel)
        last_failed = LastFailed(settings["suite"], is_written=False)
        keeper = ReportKeeper(log, keeps_passes=has_controller or settings["is_isolated"])
        self._replay = Replay(LogReader(settings["shared_folder"]))
        self._conclusion = Conclusion(
            settings, channel, self._replay, coverage, terminal, last_failed
        )
        self._loop = Loop(
            settings, channel, collection, coverage, imports, keeper, self._conclusion
        )
        self._own_loop = OwnLoop(self._loop)
        self._for_tests: list[object] = [collection, parameters, keeper, self._loop, self._own_loop]
        if settings["quarantine"] or settings["retries"]:
            self._for_tests.append(Excuses(settings["quarantine"], settings["retries"] > 0))
        self.all: list[object] = [
            self,
            imports,
            coverage,
            marks,
            RanksPlugin(gpus, channel.rank_output, is_only_worker=not has_controller),
            NamedCapture(settings["capture"]),
            command_line,
            Options(settings, channel, self._become_controller),
            last_failed,
            terminal,
            self._replay,
            self._conclusion,
            *self._for_tests,
        ]
        if settings["gpus"]["installed"]:
            self.all.append(PeakMemory(channel))
        if has_controller:
            from gpu_test._host.node import XdistWorker

            setup = channel.wait_for_setup() or sys.exit(1)
            self.all.append(XdistWorker(setup, log))
        else:
            self.all.append(Succession(settings))
        if has_controller or (settings["workers"] or 1) > 1:
            self.all.append(DeferredGc())

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: Any) -> None:
        """All plugins are known by now, and with them whether any has a loop of its own."""
        manager = session.config.pluginmanager
        loops = [it for it in manager.hook.pytest_runtestloop.get_hookimpls() if not _wraps(it)]
        if loops[-1].plugin is self._own_loop:
            return
        if self._settings["has_controller"]:
            # In a worker of xdist, no other plugin's loop is called either.
            manager.unregister(self._own_loop)
            manager.register(self._own_loop)
        else:
            manager.register(OtherLoop(self._loop))

    def _become_controller(self, config: Any, workers: int) -> None:
        from gpu_test._host.controller import Controller

        for plugin in self._for_tests:
            config.pluginmanager.unregister(plugin)
        controller = Controller(
            workers,
            self._settings["run_id"],
            self._inherited,
            self._channel,
            self._replay,
            self._conclusion.as_host,
        )
        config.pluginmanager.register(SessionReporter(self._channel))
        # Conftests look for xdist's controller by this name.
        config.pluginmanager.register(controller, "dsession")


def _wraps(implementation: Any) -> bool:
    return bool(implementation.hookwrapper or getattr(implementation, "wrapper", False))
