"""A worker, a controller or a snapshot that has been forked from a script's pytest."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import sys
import traceback
from typing import Any, Callable, Generator, Iterator

import pytest
from _pytest import config as pytest_config

from gpu_test import _environment, _preloadable
from gpu_test._attach import program
from gpu_test._attach.carried_coverage import CarriedCoverage
from gpu_test._attach.early_exit import EarlyExit
from gpu_test._attach.exit_status import EmptySession, StartFailures
from gpu_test._attach.script_terminal import ScriptTerminal
from gpu_test._attach.session import obey_interrupts
from gpu_test._patching import call_before, replaced
from gpu_test._plugin.imports import StaleSnapshot
from gpu_test._plugin.worker import Worker, has_other_loop
from gpu_test._protocol.channel import read_settings


def run(
    main: Callable[[], Any], args: list[str], output: int, settings_file: str, is_snapshot: bool
) -> int:
    """Returns pytest's exit status in the host. Any other process exits."""
    settings = read_settings(settings_file)
    _preloadable.packages.update(settings["preload"])
    preloaded = None
    if is_snapshot:
        from gpu_test._snapshot.server import Server

        server = Server(settings)
        # The supervisor takes the closing of this pipe for the snapshot's end.
        own_pipe = output
        settings_file, output = server.serve()
        os.close(own_pipe)
        settings = read_settings(settings_file)
        preloaded = server.preloaded
    obey_interrupts()
    argv = list(sys.argv)
    unleased = {name: os.environ.get(name) for name in settings["lease_env"]}
    own = {**settings, "args": args, "is_of_script": True}
    worker = Worker(own, preloaded, lambda _: ScriptTerminal(settings))
    try:
        return _run_worker(main, worker, settings, output)
    finally:
        sys.argv[:] = argv
        _environment.apply(unleased)


def _run_worker(
    main: Callable[[], Any], worker: Worker, settings: dict[str, Any], output: int
) -> int:
    plugin = ForkedSession(worker, settings, output)
    worker.plugins.append(plugin)
    coverage = program.own_coverage()
    if coverage is not None:
        worker.plugins.append(CarriedCoverage(coverage, settings, worker))
    is_in_program = coverage is not None or not program.is_only_pytest()
    leave = EarlyExit().exit if is_in_program else sys.exit
    try:
        with worker.running(), _registering(worker, settings):
            status: int = main()
            plugin.on_exit_status(status)
            if worker.is_host and not program.is_only_pytest():
                worker.channel.returning(status)
            else:
                worker.channel.done(status, will_exit=True)
    except BaseException as error:
        if worker.is_host:
            raise
        if not isinstance(error, (SystemExit, StaleSnapshot)):
            traceback.print_exc()
        leave(Worker.status_of(error))
    if not worker.is_host:
        leave(status)
    return status


@contextlib.contextmanager
def _registering(worker: Worker, settings: dict[str, Any]) -> Iterator[None]:
    """Adds our plugins where `-p` would, but leaves the command line as the script gave it."""
    original = pytest_config.get_config

    def get_config(*args: Any, **kwargs: Any) -> Any:
        pytest_config.get_config = original
        config = original(*args, **kwargs)
        manager = config.pluginmanager
        # If the worker is for one file or folder, the supervisor blames that.
        if settings.get("scope_location") is None:
            manager.register(StartFailures(worker.channel))
        call_before(manager, "consider_preparse", lambda *_: worker.register(manager))
        return config

    with replaced(pytest_config, "get_config", get_config):
        yield


class ForkedSession:
    """What a script's pytest needs beyond the plugins of any worker."""

    def __init__(self, worker: Worker, settings: dict[str, Any], output: int) -> None:
        self._worker = worker
        self._settings = settings
        self._output = output
        self._empty = EmptySession()
        self._has_begun = False
        self._has_broken_file = False
        self._catch_faults()

    def on_exit_status(self, status: int) -> None:
        """A plugin may do something else in place of the tests, as `--markers` does."""
        is_all_skipped = self._settings["scope"] == "all" and self._empty.is_all_skipped
        is_empty = is_all_skipped and status == pytest.ExitCode.NO_TESTS_COLLECTED
        if is_empty or (status == 0 and not self._has_begun):
            self._worker.channel.nothing_to_run()
        self._catch_faults()

    def pytest_keyboard_interrupt(self) -> None:
        self._has_begun = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: Any) -> None:
        self._has_begun = True
        self._catch_faults()
        session.config.pluginmanager.register(self._empty)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection_modifyitems(self, config: Any) -> Generator[None, Any, None]:
        """Another plugin's loop may not keep to the supervisor's order, so it is only watched."""
        if has_other_loop(config.pluginmanager) and not self._settings["has_controller"]:
            self._worker.channel.refused("a plugin has a `pytest_runtestloop` of its own", "")
            os._exit(pytest.ExitCode.USAGE_ERROR)
        yield

    def pytest_collectreport(self, report: Any) -> None:
        self._has_broken_file |= report.failed and not report.nodeid.endswith(")")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: Any) -> None:
        """The other files have run, but the script gets the status that pytest would have given."""
        stops = self._has_broken_file and not session.config.option.continue_on_collection_errors
        if stops and self._worker.is_host and session.exitstatus == pytest.ExitCode.TESTS_FAILED:
            session.exitstatus = pytest.ExitCode.INTERRUPTED

    def _catch_faults(self) -> None:
        """The standard streams are the script's. Only this pipe leads to the supervisor."""
        faulthandler.enable(self._output)
