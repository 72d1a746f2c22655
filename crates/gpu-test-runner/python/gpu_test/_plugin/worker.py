"""A worker or a controller: the plugins by which a pytest runs the tests that it is told to."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import TYPE_CHECKING, Any, Callable, Iterator

import pytest

from gpu_test import _coverage, _environment, _plugin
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
from gpu_test._plugin.debugger import Debugger
from gpu_test._plugin.excuses import Excuses
from gpu_test._plugin.gpu_memory import PeakMemory
from gpu_test._plugin.imports import ImportWatcher
from gpu_test._plugin.last_failed import LastFailed
from gpu_test._plugin.loop import Loop, OwnLoop
from gpu_test._plugin.marks import Marks
from gpu_test._plugin.options import Options
from gpu_test._plugin.other_loop import OtherLoop
from gpu_test._plugin.parameters import Parameters, RetriedParameters
from gpu_test._plugin.reporter import SessionReporter
from gpu_test._plugin.resuming import HiddenVerdict, OutsideFilesReporter
from gpu_test._plugin.succession import Succession
from gpu_test._plugin.terminal import Terminal
from gpu_test._protocol.messages import WorkerChannel
from gpu_test._selection import Selection

if TYPE_CHECKING:
    from gpu_test._snapshot.preloaded import PreloadedModules


class Worker:
    """Puts our plugins together. Only pytest's options tell whether this is to be a controller."""

    def __init__(
        self,
        settings: dict[str, Any],
        preloaded: PreloadedModules | None,
        make_terminal: Callable[[WorkerChannel], Terminal],
    ) -> None:
        os.environ.update(settings["lease_env"])
        _environment.leased.update(settings["lease_env"])
        _coverage.begin()
        channel = WorkerChannel(settings["socket"])
        imports = ImportWatcher(settings, channel, preloaded)
        self.channel = channel
        self._settings = settings
        self._imports = imports
        self._inherited = dict(os.environ)
        has_controller: bool = settings["has_controller"]
        log = LogWriter(settings["shared_folder"], settings["number"])
        gpus = Gpus(lambda: settings["gpus"]["installed"], settings["gpus"]["fail_if_too_few"])
        marks = Marks(gpus)
        parameters = Parameters(settings, channel)
        selection = Selection(settings, is_worker=True)
        command_line = CommandLine(settings, selection)
        collection = Collection(settings, channel, marks, parameters, command_line, selection)
        coverage = SharedCoverage(settings, channel, selection)
        terminal = make_terminal(channel)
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
        lack = self._loop.lack
        has_retries: bool = settings["retries"] > 0
        if has_retries:
            self._for_tests.append(RetriedParameters(settings, channel, parameters))
        if settings["quarantine"] or has_retries or lack.is_possible:
            # A hook may run a test by itself, outside the loop. Nothing would try that one again.
            excuses = Excuses(
                settings["quarantine"],
                lambda report: self._loop.is_in_test and (has_retries or lack.note(report)),
            )
            excuses.excuses_collection = settings["is_narrowed"]
            self._for_tests.append(excuses)
        self.plugins: list[object] = [
            self,
            imports,
            coverage,
            marks,
            RanksPlugin(gpus, channel.rank_output, is_only_worker=not has_controller),
            NamedCapture(settings["capture"]),
            Debugger(settings, channel),
            OutsideFilesReporter(settings["project_folders"][0], channel),
            HiddenVerdict(channel),
            command_line,
            Options(settings, channel, self._become_controller),
            last_failed,
            terminal,
            self._replay,
            self._conclusion,
            *self._for_tests,
        ]
        if settings["gpus"]["installed"]:
            self.plugins.append(PeakMemory(channel))
        if has_controller:
            from gpu_test._host.node import XdistWorker

            setup = channel.wait_for_setup() or sys.exit(1)
            self.plugins.append(XdistWorker(setup, log))
        else:
            self.plugins.append(Succession(settings))

    @property
    def is_host(self) -> bool:
        return self._conclusion.is_host

    @staticmethod
    def status_of(error: BaseException) -> int:
        """The exit status that Python gives for an exception that nothing catches."""
        code = error.code if isinstance(error, SystemExit) else 1
        return int(code if isinstance(code, int) else code is not None)

    def register(self, pluginmanager: Any) -> None:
        while self.plugins:
            pluginmanager.register(self.plugins.pop(0))
        _plugin.register(pluginmanager)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Surrounds the call of pytest."""
        try:
            yield
        except SystemExit as exit:
            self.channel.done(self.status_of(exit), will_exit=True)
            raise
        finally:
            self._imports.close()

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: Any) -> None:
        """All plugins are known by now, and with them whether any has a loop of its own."""
        manager = session.config.pluginmanager
        if not has_other_loop(manager):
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
            self.channel,
            self._replay,
            self._conclusion.as_host,
        )
        config.pluginmanager.register(SessionReporter(self.channel))
        # Conftests look for xdist's controller by this name.
        config.pluginmanager.register(controller, "dsession")


def has_other_loop(pluginmanager: Any) -> bool:
    """Whether another plugin's `pytest_runtestloop` is called before ours."""
    loops = [it for it in pluginmanager.hook.pytest_runtestloop.get_hookimpls() if not _wraps(it)]
    return not isinstance(loops[-1].plugin, OwnLoop)


def _wraps(implementation: Any) -> bool:
    return bool(implementation.hookwrapper or getattr(implementation, "wrapper", False))
