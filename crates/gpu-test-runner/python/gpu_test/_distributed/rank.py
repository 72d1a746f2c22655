"""A rank's process: joins the process group, runs each job that it is sent, and reports."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import importlib
import importlib.util
import inspect
import io
import os
import pdb
import pickle
import signal
import sys
import threading
import traceback
import warnings
from collections import defaultdict
from importlib.machinery import ModuleSpec
from types import SimpleNamespace
from typing import Any, Callable, NoReturn

import pytest
from _pytest._code import ExceptionInfo
from _pytest.assertion.rewrite import AssertionRewritingHook

from gpu_test import _coverage, _device, _environment, _no_debugger
from gpu_test._distributed import rank_warnings
from gpu_test._distributed.class_state import Deleted
from gpu_test._distributed.classes import DistributedTest
from gpu_test._distributed.job import EXIT, RUN, Job, Report, Setup, ShownWarning, Source, unpickler
from gpu_test._distributed.layout import Ranks
from gpu_test._protocol.channel import flush_output

# A test's traceback starts at the first frame that is not in these files.
_OWN_FILES = (os.path.dirname(__file__), "<frozen importlib", os.path.dirname(importlib.__file__))


def serve(control: int, inherited: dict[str, str]) -> NoReturn:
    """Runs jobs until told to exit. A rank that failed waits too, or its peers would also fail."""
    with open(control, "rb", closefd=False, buffering=0) as orders:
        setup: Setup = pickle.load(orders)
    # The name shows in the stacks that the supervisor reads.
    threading.current_thread().name = f"rank {setup.number}"
    # Line buffering, so that a crash loses no output.
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.BufferedWriter(raw), "utf-8", "backslashreplace", line_buffering=True)
        for raw in (io.FileIO(fd, "w", closefd=False) for fd in (1, 2))
    )
    faulthandler.enable()
    stacks = os.open(setup.file("stack"), os.O_WRONLY | os.O_CREAT, 0o600)
    faulthandler.register(signal.SIGUSR2, stacks)

    # `breakpoint()` calls this too.
    vars(pdb)["set_trace"] = _no_debugger.refuse

    rank = _Rank(setup, inherited)
    # A rank that is stopped does not leave its group, which would wait for the other ranks.
    with contextlib.suppress(KeyboardInterrupt):
        if _run_jobs(rank, setup, control) == EXIT:
            vars(threading)["_shutdown"]()
            rank.leave_group()
    # Exit as an interpreter would, but without destroying torch, which takes longer than a test.
    atexit._run_exitfuncs()
    flush_output()
    os._exit(0)


def _run_jobs(rank: _Rank, setup: Setup, control: int) -> bytes:
    """Returns the first order that is not `RUN`, which is empty if pytest's process has hung up."""
    pid = os.getpid()
    while True:
        order = os.read(control, 1)
        if order != RUN:
            return order
        with open(os.path.join(setup.folder, "job"), "rb") as file:
            report = rank.run(pickle.load(file))
        flush_output()
        _coverage.save()
        if os.getpid() != pid:
            os._exit(report.outcome != "passed")  # The test forked, and this is its child.
        with open(setup.file("report"), "wb") as file:
            pickle.dump(report, file)
        os.write(control, b".")


class _Rank:
    def __init__(self, setup: Setup, env: dict[str, str]) -> None:
        self._number, self._layout, self._folder, self._port = setup
        self._env = env
        self._is_set_up = False
        # What `prepare_rank` has put on the instance, once it has returned.
        self._prepared: dict[str, object] | None = None
        self._driver = _device.Driver(has_gpus=self._layout.on_gpus)
        self._class_state = pytest.MonkeyPatch()
        # The last job's copies of `monkeypatch`, which no fixture undoes here.
        self._patches: list[pytest.MonkeyPatch] = []
        self._finder = _TestModuleFinder()
        sys.meta_path.insert(0, self._finder)

    def run(self, job: Job) -> Report:
        shown: list[ShownWarning] = []
        try:
            self._call(job, shown)
            report = Report("passed")
        except BaseException as error:
            report = _report(error, job)
        report = report._replace(warnings=tuple(shown))
        # The kernels of a rank that has failed or skipped may be waiting for the other ranks.
        fault = self._driver.end_test(float("inf") if report.outcome == "passed" else 0.0)
        if fault is None:
            return report
        if report.outcome in ("passed", "skipped") and not self._driver.caught.has_sticky_error:
            report = Report("failed", f"rank {self._number}: {_device.blame(fault)}")
        return report._replace(has_lost_gpu=True)

    def leave_group(self) -> None:
        dist = sys.modules.get("torch.distributed")
        if dist is not None and dist.is_available() and dist.is_initialized():
            dist.destroy_process_group()

    def _call(self, job: Job, shown: list[ShownWarning]) -> None:
        while self._patches:
            self._patches.pop().undo()
        _environment.apply(_environment.changes(self._env, job.env))
        self._env = job.env
        self._class_state.undo()
        self._finder.sources = job.sources
        sys.path[:] = job.path
        sys.argv[:] = job.argv
        os.chdir(job.directory)
        with contextlib.suppress(OSError):
            os.chdir(job.import_directory)
        _coverage.begin()
        # Import before RANK is set, so that a module sees the same variables as a preloaded one.
        owner: Any = importlib.import_module(job.module)
        os.chdir(job.directory)
        self._set_up()

        for name in job.names[:-1]:
            owner = getattr(owner, name)
        if job.names[:-1]:
            owner = getattr(owner, "gpu_test_class", owner)()
        arguments = {}
        values = unpickler(job, owner)
        for name in job.value_names:
            try:
                value = values.load()
            except Exception as error:
                raise RuntimeError(f"`{name}` cannot be unpickled in a rank: {error}") from error
            if isinstance(value, pytest.MonkeyPatch):
                vars(value).update(vars(pytest.MonkeyPatch()))  # pytest undoes its own patches.
                self._patches.append(value)
            holder, _, attribute = name.rpartition(".")
            if holder == "self":
                vars(owner)[attribute] = value
            elif holder:
                base = type(owner).__mro__[int(holder)]
                if value is Deleted:
                    self._class_state.delattr(base, attribute, raising=False)
                else:
                    self._class_state.setattr(base, attribute, value, raising=False)
            else:
                arguments[name] = value
        self._driver.begin_test(getattr(owner, job.names[-1]))
        if isinstance(owner, Ranks):
            self._prepare(owner)
        with rank_warnings.catching(job.filters, shown):
            if isinstance(owner, DistributedTest):
                _call_through_run(owner, job.names[-1], arguments)
            else:
                _call(
                    getattr(owner, job.names[-1]), arguments, is_test=not isinstance(owner, Ranks)
                )

    def _prepare(self, owner: Ranks) -> None:
        if self._prepared is None:
            before = dict(vars(owner))
            _call(owner.prepare_rank, {}, is_test=False)
            attributes = vars(owner).items()
            self._prepared = {k: v for k, v in attributes if k not in before or before[k] is not v}
        vars(owner).update(self._prepared)

    def _set_up(self) -> None:
        layout = self._layout
        if layout.sets_env:
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(self._port))
            os.environ.update(dict.fromkeys(["RANK", "LOCAL_RANK"], str(self._number)))
            sizes = ["WORLD_SIZE", "LOCAL_SIZE", "LOCAL_WORLD_SIZE"]
            os.environ.update(dict.fromkeys(sizes, str(layout.size)))
        has_gpu = layout.on_gpus and not self._is_set_up and self._select_device()
        if layout.joins_group:
            self._join(has_gpu)
        self._is_set_up = True

    def _select_device(self) -> bool:
        cuda = importlib.import_module("torch").cuda
        if not cuda.is_available():
            return False
        cuda.set_device(self._number % cuda.device_count())
        return True

    def _join(self, has_gpu: bool) -> None:
        dist = importlib.import_module("torch.distributed")
        layout = self._layout
        if self._is_set_up or dist.is_initialized():
            return
        # NCCL refuses two ranks on one GPU.
        has_own_gpu = has_gpu and layout.size <= sys.modules["torch"].cuda.device_count()
        backend = layout.backend or ("nccl" if has_own_gpu and dist.is_nccl_available() else "gloo")
        address = "file://" + os.path.join(self._folder, "rendezvous")
        if layout.init_method == "env://":
            address = "env://" if layout.sets_env else f"tcp://127.0.0.1:{self._port}"
        dist.init_process_group(backend, address, rank=self._number, world_size=layout.size)
        if backend == "nccl":
            dist.barrier(device_ids=[sys.modules["torch"].cuda.current_device()])
        else:
            dist.barrier()


def _call(function: Callable[..., Any], arguments: dict[str, Any], *, is_test: bool) -> None:
    result = function(**arguments)
    if inspect.iscoroutine(result):
        importlib.import_module("asyncio").run(result)
    elif inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TypeError(f"{function.__name__} has a `yield`, so none of it would run")
    elif is_test and result is not None and hasattr(pytest, "PytestReturnNotNoneWarning"):
        text = f"{function.__name__} returned {type(result)}, and a test should return None"
        warnings.warn(pytest.PytestReturnNotNoneWarning(text), stacklevel=1)


def _call_through_run(instance: DistributedTest, name: str, arguments: dict[str, Any]) -> None:
    calls = []

    def test(**fixtures: Any) -> None:
        calls.append(name)
        _call(getattr(instance, name), fixtures, is_test=True)

    instance._current_test = test
    instance.run(**arguments)
    if not calls:
        problem = f"{type(instance).__name__}.run has not run the test"
        raise TypeError(f"{problem}: call `super().run(**fixtures)` in it, or rename it")


class _TestModuleFinder:
    """Finds test modules and conftests where pytest did, and rewrites their asserts as it did."""

    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}
        # These are the few parts of a `Config` that pytest's hook reads.
        state: Any = defaultdict(lambda: SimpleNamespace(trace=lambda message: None))
        config: Any = SimpleNamespace(getini=lambda name: [], stash=state, _store=state)
        self._rewriter: Any = AssertionRewritingHook(config)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self.sources:
            return None
        file, package_path, is_rewritten = self.sources[name]
        if file is None:
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = package_path or []
            return spec
        loader = self._rewriter if is_rewritten else None
        return importlib.util.spec_from_file_location(
            name, file, loader=loader, submodule_search_locations=package_path
        )


def _report(error: BaseException, job: Job) -> Report:
    if isinstance(error, pytest.xfail.Exception):
        return Report("xfailed", error.msg or "")
    if isinstance(error, pytest.skip.Exception):
        return Report("skipped", error.msg or "")
    if isinstance(error, getattr(sys.modules.get("unittest"), "SkipTest", ())):
        return Report("skipped", str(error))
    if isinstance(error, pytest.exit.Exception):
        return Report("exit", error.msg, exit_code=error.returncode)
    with contextlib.suppress(Exception):
        kinds, reason = pickle.loads(job.expected or b"")
        if isinstance(error, kinds):
            return Report("xfailed", reason)

    frames: Any = error.__traceback__
    while frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(_OWN_FILES):
        frames = frames.tb_next
    info = ExceptionInfo.from_exc_info((type(error), error, frames))
    pickled = b""
    with contextlib.suppress(Exception):
        pickled = pickle.dumps(error)
    style: Any = job.traceback_style
    longrepr = info.getrepr(style=style)
    return Report("failed", info.exconly(), pickled, longrepr, context=_first_failure(error))


def _first_failure(error: BaseException) -> str:
    """Describes the exception with which the chain of `error` began, unless that is a skip."""
    while error.__context__ is not None:
        error = error.__context__
    unittest_skip = getattr(sys.modules.get("unittest"), "SkipTest", ())
    if isinstance(error, (pytest.skip.Exception, pytest.xfail.Exception, unittest_skip)):
        return ""
    return "".join(traceback.format_exception_only(type(error), error))
