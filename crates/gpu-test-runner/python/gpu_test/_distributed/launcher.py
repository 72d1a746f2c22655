"""The pytest plugin that runs a test or a fixture on its ranks, and raises their failure."""

from __future__ import annotations

import contextlib
import os
import pickle
import shutil
import sys
import warnings
from typing import Any, Generator, NoReturn

import pytest

from gpu_test._distributed import job, layout, rank_warnings
from gpu_test._distributed.logs import Log
from gpu_test._distributed.starter import Cold, Snapshot, Snapshots
from gpu_test._distributed.world import Verdict, World
from gpu_test._gpus import Gpus

# Docker gives a container 64 MiB, and NCCL's own guide asks for 1 GiB.
_LEAST_SHARED_MEMORY = 256 << 20


class RankError(Exception):
    """Replaces a rank's exception that cannot be raised in pytest's process."""


class Launcher:
    def __init__(self, gpus: Gpus, log: Log) -> None:
        self._gpus = gpus
        self._log = log
        self._snapshots = Snapshots()
        # Ranks that wait for the next test of their class.
        self._reused: dict[tuple[str, layout.Layout], World] = {}
        # Spare ranks are forked for the next test while the previous test's ranks exit.
        self._spare: dict[object, World] = {}
        self._is_spare_wanted = False
        self._latest_starter: Snapshot | Cold = Cold()
        self._has_checked_shared_memory = False
        self._owner_pid = os.getpid()
        self.collected_in = os.curdir

    def warm_up(self, config: Any) -> None:
        self._snapshots.warm_up(str(config.rootpath))

    def prepare_for_forks(self, config: Any) -> None:
        """Has the snapshot ready in this process, so that the forks which run tests share it."""
        self._snapshots.ready_for(job.libraries(config), str(config.rootpath))

    def pytest_collection_finish(self, session: Any) -> None:
        if not any(map(layout.is_distributed, session.items)):
            self._snapshots.close()

    def run_test(self, request: Any, instance: object) -> None:
        __tracebackhide__ = True
        item = request.node
        keeps_defaults = not isinstance(instance, layout.Options)
        given = job.arguments(request, item.obj, keeps_defaults=keeps_defaults)
        options = layout.of_test(item, instance, given.get("world_size"))
        classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
        work = job.pack(item.config, item.module, [*classes, item.originalname], instance, given)
        work = work._replace(expected=job.expected_errors(item))
        owner = item.getparent(pytest.Class) or item.getparent(pytest.Module)
        self._run(request, instance, work, options, owner if layout.is_reused(options) else None)

    def run_fixture(self, request: Any, fixture: Any) -> None:
        __tracebackhide__ = True
        options = layout.copy_of(fixture)
        cls = type(fixture)
        if not isinstance(options.world_size, int):
            pytest.fail(f"the fixture {cls.__name__} can have only one world_size", pytrace=False)
        module = sys.modules[cls.__module__]
        names = [*cls.__qualname__.split("."), "run"]
        # Conftests outside packages all have one name, and only the latest is in `sys.modules`.
        for plugin in request.config.pluginmanager.get_plugins():
            if getattr(plugin, "__file__", None) == fixture.gpu_test_file:
                module = plugin
        work = job.pack(request.config, module, names, fixture, job.arguments(request, fixture.run))
        self._run(request, fixture, work, options, None)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, None]:
        outcome = yield
        longrepr = call.excinfo and vars(call.excinfo.value).get("gpu_test_traceback")
        if longrepr and outcome.get_result().failed:
            outcome.get_result().longrepr = longrepr

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: Any, nextitem: Any) -> Generator[None, Any, None]:
        is_sibling = nextitem is not None and nextitem.parent is item.parent
        self._is_spare_wanted = is_sibling and layout.is_distributed(nextitem)
        yield
        if not self._is_spare_wanted:
            self._close_spare()

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        self._close_spare()
        while self._reused:
            self._reused.popitem()[1].close()
        self._snapshots.close()

    def _run(
        self, request: Any, instance: object, work: job.Job, options: layout.Options, owner: Any
    ) -> None:
        """`owner` is the class or module that keeps the ranks afterwards, if any does."""
        __tracebackhide__ = True
        test = request.node.nodeid
        work = work._replace(import_directory=self.collected_in)
        seconds = layout.seconds_allowed(options)

        def on_lines(rank: int, lines: str) -> None:
            self._log(rank, test, lines)
            text = "".join(f"[rank {rank}] {line}\n" for line in lines.rstrip("\n").split("\n"))
            encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
            print(text.encode(encoding, "replace").decode(encoding), end="", flush=True)

        layouts = layout.layouts(options, self._gpus.installed())
        for wanted in layouts:
            if wanted.on_gpus:
                self._gpus.check_ranks(request.node, wanted.size)
                self._check_shared_memory(wanted)
            elif isinstance(instance, layout.Ranks):
                instance._check_devices(wanted.size)
            key = (owner.nodeid if owner else "", wanted)
            world = self._reused.pop(key, None) or self._start(request, wanted)
            try:
                verdict = world.run(work, seconds, on_lines)
                rank_warnings.show(world.warnings())
                if world.can_continue() and owner is not None:
                    self._reused[key] = world
                    owner.addfinalizer(lambda key=key: self._release(key, seconds))
                elif world.can_continue():
                    if wanted is layouts[-1]:
                        self._start_spare(request, layouts[0])
                    verdict = world.exit_ranks(seconds) or verdict
            finally:
                if key not in self._reused:
                    world.close()
            if verdict.report.outcome != "passed":
                if verdict.rank is not None and verdict.report.traceback is not None:
                    self._log(verdict.rank, test, str(verdict.report.traceback))
                _raise_verdict(verdict, wanted.size)

    def _start(self, request: Any, wanted: layout.Layout) -> World:
        if os.name != "posix":
            hint = "run this test under WSL, or mark it `skipif(sys.platform == 'win32')`"
            pytest.fail(f"gpu-test cannot start ranks on Windows\nhint: {hint}", pytrace=False)
        libraries = job.libraries(request.config)
        project = str(request.config.rootpath)
        starter = Cold() if wanted.cold else self._snapshots.ready_for(libraries, project)
        self._latest_starter = starter
        spare = None
        if isinstance(starter, Snapshot):
            spare = self._spare.pop((starter.state(), wanted), None)
        self._close_spare()
        return spare or _new_world(request, wanted, starter)

    def _start_spare(self, request: Any, wanted: layout.Layout) -> None:
        starter = self._latest_starter
        # A fork for one test, as with `--forked`, has no next test.
        is_wanted = self._is_spare_wanted and os.getpid() == self._owner_pid
        if is_wanted and isinstance(starter, Snapshot):
            # Spare ranks only save time, so an error here must not fail the test that has passed.
            with contextlib.suppress(OSError):
                self._spare[starter.state(), wanted] = _new_world(request, wanted, starter)

    def _close_spare(self) -> None:
        while self._spare:
            self._spare.popitem()[1].close()

    def _release(self, key: tuple[str, layout.Layout], seconds: float) -> None:
        world = self._reused.pop(key, None)
        if world is not None:
            with contextlib.closing(world):
                verdict = world.exit_ranks(seconds)
            if verdict is not None:
                _raise_verdict(verdict, world.layout.size)

    def _check_shared_memory(self, wanted: layout.Layout) -> None:
        is_nccl = "nccl" in (wanted.backend or "nccl").lower()
        if self._has_checked_shared_memory or not is_nccl or wanted.size == 1:
            return
        self._has_checked_shared_memory = True
        free = shutil.disk_usage("/dev/shm").free if os.path.isdir("/dev/shm") else 0
        if free < _LEAST_SHARED_MEMORY:
            # The warning is only advice, so `-W error` must not turn it into a failure.
            with warnings.catch_warnings():
                warnings.simplefilter("always")
                warnings.warn(
                    f"/dev/shm has only {free >> 20} MiB free, and NCCL fails with a vague system "
                    "error when that runs out\nhint: start the container with --shm-size=1g",
                    stacklevel=1,
                )


def _new_world(request: Any, wanted: layout.Layout, starter: Snapshot | Cold) -> World:
    world = World(wanted, str(request.getfixturevalue("tmp_path_factory").getbasetemp()))
    try:
        world.start(starter)
    except BaseException:
        world.close()
        raise
    return world


def _raise_verdict(verdict: Verdict, size: int) -> NoReturn:
    report = verdict.report
    if report.outcome == "skipped":
        skip = pytest.skip.Exception(report.message)
        skip._use_item_location = True
        raise skip
    if report.outcome == "xfailed":
        pytest.xfail(report.message)
    if report.outcome == "exit":
        pytest.exit(report.message, returncode=report.exit_code)
    if report.traceback is None:
        pytest.fail(f"{report.message}\n{verdict.details}".rstrip(), pytrace=False)

    # Raise the rank's own exception if possible, so that `xfail(raises=…)` matches it.
    error: Exception = RankError(report.message)
    with contextlib.suppress(Exception):
        original = pickle.loads(report.error)
        error = original if isinstance(original, Exception) else error
    where = f"rank {verdict.rank} of {size}"
    longrepr = report.traceback
    if longrepr.reprcrash is not None:
        longrepr.reprcrash.message = f"{where}: {longrepr.reprcrash.message}"
    longrepr.addsection(f"raised on {where}", "Any other rank was stopped.")
    vars(error)["gpu_test_traceback"] = longrepr
    raise error
