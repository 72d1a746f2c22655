"""The life of a rank."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import importlib
import importlib.util
import inspect
import io
import os
import pickle
import signal
import sys
import threading
from importlib.machinery import ModuleSpec
from typing import Any, Iterator, NoReturn

import pytest
from _pytest._code import ExceptionInfo

from gpu_test import _environment, _coverage, _rewriting
from gpu_test._distributed.job import RUN, Job, Report, Source
from gpu_test._distributed.layout import Layout

_OURS = (os.path.dirname(__file__), "<frozen importlib", os.path.dirname(importlib.__file__))


def serve(control: int, inherited: dict[str, str]) -> NoReturn:
    """A rank that has failed waits like any other. Were it to leave, its peers would fail too."""
    with open(control, "rb", closefd=False, buffering=0) as orders:
        number, layout, folder, port = pickle.load(orders)
    # The name shows in the stacks that the supervisor reads.
    threading.current_thread().name = f"rank {number}"
    # Whole lines, at once, so that a crash loses none.
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.BufferedWriter(raw), "utf-8", "backslashreplace", line_buffering=True)
        for raw in (io.FileIO(fd, "w", closefd=False) for fd in (1, 2))
    )
    faulthandler.enable()
    stacks = os.open(os.path.join(folder, f"stack-{number}"), os.O_WRONLY | os.O_CREAT, 0o600)
    faulthandler.register(signal.SIGUSR2, stacks)

    rank, process = _Rank(number, layout, folder, port, inherited), os.getpid()
    with _lifetime():
        while os.read(control, 1) == RUN:
            with open(os.path.join(folder, "job"), "rb") as file:
                report = rank.run(pickle.load(file))
            _flush()
            _coverage.save()
            if os.getpid() != process:
                os._exit(report.outcome != "passed")  # The test forked, and this is its child.
            with open(os.path.join(folder, f"report-{number}"), "wb") as file:
                pickle.dump(report, file)
            os.write(control, b".")
        rank.leave_group()
    # Taking torch apart would take longer than most tests.
    os._exit(0)


@contextlib.contextmanager
def _lifetime() -> Iterator[None]:
    """Spans all of the project's code in a rank, and ends as an interpreter would."""
    yield
    atexit._run_exitfuncs()
    _flush()


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


class _Rank:
    def __init__(
        self, number: int, layout: Layout, folder: str, port: int, env: dict[str, str]
    ) -> None:
        self._number, self._layout, self._folder, self._port = number, layout, folder, port
        self._env = env
        self._is_set_up = False
        self._finder = _PytestsModules()
        sys.meta_path.insert(0, self._finder)

    def run(self, job: Job) -> Report:
        try:
            self._call(job)
        except BaseException as error:
            return _report(error, job.traceback_style)
        return Report("passed")

    def leave_group(self) -> None:
        dist = sys.modules.get("torch.distributed")
        if dist is not None and dist.is_available() and dist.is_initialized():
            dist.destroy_process_group()

    def _call(self, job: Job) -> None:
        _environment.apply(_environment.changes(self._env, job.env))
        self._env, self._finder.sources = job.env, job.sources
        sys.path[:], sys.argv[:] = job.path, job.argv
        os.chdir(job.directory)
        _coverage.begin()
        # Before RANK is set, so that a module sees the same whether or not it was preloaded.
        owner: Any = importlib.import_module(job.module)
        self._set_up()

        for name in job.names[:-1]:
            owner = getattr(owner, name)
        if job.names[:-1]:
            owner = getattr(owner, "gpu_test_class", owner)()
        arguments = {}
        for name, data in job.values.items():
            try:
                value = pickle.loads(data)
            except Exception as error:
                raise RuntimeError(f"`{name}` cannot be unpickled in a rank: {error}") from error
            if name.startswith("self."):
                vars(owner)[name[len("self.") :]] = value
            else:
                arguments[name] = value
        result = getattr(owner, job.names[-1])(**arguments)
        if inspect.iscoroutine(result):
            importlib.import_module("asyncio").run(result)
        elif inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise TypeError(f"{job.names[-1]} has a `yield`, so none of it would run")

    def _set_up(self) -> None:
        layout, number = self._layout, self._number
        if layout.sets_env:
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(self._port))
            os.environ.update(dict.fromkeys(["RANK", "LOCAL_RANK"], str(number)))
            sizes = ["WORLD_SIZE", "LOCAL_SIZE", "LOCAL_WORLD_SIZE"]
            os.environ.update(dict.fromkeys(sizes, str(layout.size)))
        has_gpu = layout.on_gpus and not self._is_set_up and self._select_device()
        if layout.joins:
            self._join(has_gpu)
        self._is_set_up = True

    def _select_device(self) -> bool:
        cuda = importlib.import_module("torch").cuda
        if not cuda.is_available():
            return False
        cuda.set_device(self._number % cuda.device_count())
        return True

    def _join(self, has_gpu: bool) -> None:
        dist, layout = importlib.import_module("torch.distributed"), self._layout
        if self._is_set_up or dist.is_initialized():
            return
        backend = layout.backend or ("nccl" if has_gpu and dist.is_nccl_available() else "gloo")
        address = "file://" + os.path.join(self._folder, "rendezvous")
        if layout.init_method == "env://":
            address = "env://" if layout.sets_env else f"tcp://127.0.0.1:{self._port}"
        dist.init_process_group(backend, address, rank=self._number, world_size=layout.size)
        if backend == "nccl":
            dist.barrier(device_ids=[sys.modules["torch"].cuda.current_device()])
        else:
            dist.barrier()


class _PytestsModules:
    """Finds test modules and conftests where pytest did, and rewrites their asserts as it did."""

    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}
        with _rewriting.rewriting([]):
            self._rewriter: Any = sys.meta_path[0]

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


def _report(error: BaseException, style: Any) -> Report:
    if isinstance(error, pytest.xfail.Exception):
        return Report("xfailed", error.msg or "")
    if isinstance(error, pytest.skip.Exception):
        return Report("skipped", error.msg or "")
    if isinstance(error, getattr(sys.modules.get("unittest"), "SkipTest", ())):
        return Report("skipped", str(error))
    if isinstance(error, pytest.exit.Exception):
        return Report("exit", error.msg, exit_code=error.returncode)

    frames: Any = error.__traceback__
    while frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(_OURS):
        frames = frames.tb_next
    info = ExceptionInfo.from_exc_info((type(error), error, frames))
    pickled = b""
    with contextlib.suppress(Exception):
        pickled = pickle.dumps(error)
    picture = info.getrepr(style=style)
    return Report("failed", info.exconly(), pickled, picture)
