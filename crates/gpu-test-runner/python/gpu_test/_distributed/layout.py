"""What a test asks for: how many ranks, and how they are set up."""

from __future__ import annotations

import os
import sys
from typing import Any, Iterator, NamedTuple, Sequence

import pytest


class Options:
    """The class attributes of a test or a fixture, and the keywords of the `distributed` mark."""

    #: A list runs each size in turn, as one test.
    world_size: int | Sequence[int] = 2
    #: None means NCCL where each rank has a GPU of its own, and otherwise gloo.
    backend: str | None = None
    #: "file://" or "env://". The file and the port are chosen for each launch.
    init_method: str = "file://"
    #: Whether the ranks join a process group before the test.
    init_distributed: bool = True
    #: Whether RANK, WORLD_SIZE, MASTER_PORT and the like are set.
    set_dist_env: bool = True
    #: Whether each rank needs a GPU, whatever the backend.
    requires_cuda_env: bool = False
    #: Whether the tests of a class share their ranks and their process group.
    reuse_dist_env: bool = False
    #: Whether each rank is a new interpreter, and never a fork.
    non_daemonic_procs: bool = False
    #: In seconds, for each size. None means DS_UNITTEST_TIMEOUT, or 600.
    exec_timeout: float | None = None


NAMES = tuple(Options.__annotations__)


class Ranks(Options):
    """What the classes of tests and of fixtures share."""

    def prepare_rank(self) -> None:
        """Is called once in each rank, after it has joined the process group."""

    def _check_devices(self, wanted: int) -> None:
        """Is called in pytest's process, before ranks start that need none of its GPUs."""


class Layout(NamedTuple):
    """One launch. Ranks are reused only for an equal layout."""

    size: int
    backend: str | None
    init_method: str
    joins_group: bool
    sets_env: bool
    on_gpus: bool
    cold: bool


def needs_nothing(item: Any) -> bool:
    """A quick check that a test needs no ranks or GPUs. It runs for every test of every project."""
    return "gpu_test._distributed.classes" not in sys.modules and not has_marks(item)


def has_marks(item: Any) -> bool:
    """Is several times as quick as pytest's search for a mark."""
    while item is not None and not item.own_markers:
        item = item.parent
    return item is not None


def is_distributed(item: Any) -> bool:
    if needs_nothing(item):
        return False
    cls = getattr(item, "cls", None)
    if cls is not None and issubclass(cls, Options):
        return True
    # Many projects have a `distributed` mark of their own, or a base class that starts ranks.
    return _mark(item) is not None and not getattr(cls, "is_dist_test", False)


def of_test(item: Any, source: object, argument: object = None) -> Options:
    """`source` is the test's class or instance, and `argument` the value of its `world_size`."""
    options = copy_of(source if issubclass(item.cls or object, Options) else Options)
    mark = _mark(item)
    for name, value in mark.kwargs.items() if mark else ():
        if name not in NAMES:
            known = ", ".join(NAMES)
            pytest.fail(f"the `distributed` mark has no `{name}`; it has {known}", pytrace=False)
        setattr(options, name, value)
    size = item.get_closest_marker("world_size")
    if size is not None and (size in item.own_markers or argument is None):
        options.world_size = size.args[0] if size.args else size.kwargs.get("n")
    elif argument is not None:
        options.world_size = argument  # type: ignore[assignment]
    return options


def copy_of(source: object) -> Options:
    options = Options()
    vars(options).update({name: getattr(source, name) for name in NAMES})
    return options


def sizes(options: Options) -> list[int]:
    given: Any = options.world_size
    listed = list(given) if isinstance(given, (list, tuple, range)) else [given]
    if not listed or any(type(size) is not int or size < 1 for size in listed):
        problem = f"world_size must be a number from 1 up, or a list of those, and is {given!r}"
        pytest.fail(problem, pytrace=False)
    return listed


def layouts(options: Options, installed: int) -> list[Layout]:
    if options.init_method not in ("file://", "env://"):
        problem = f'init_method must be "file://" or "env://", and is {options.init_method!r}'
        pytest.fail(problem, pytrace=False)
    setup = options.backend, options.init_method, options.init_distributed, options.set_dist_env
    on_gpus = _is_on_gpus(options, installed)
    return [Layout(size, *setup, on_gpus, options.non_daemonic_procs) for size in sizes(options)]


def seconds_allowed(options: Options) -> float:
    return float(options.exec_timeout or os.environ.get("DS_UNITTEST_TIMEOUT") or 600)


def is_reused(options: Options) -> bool:
    is_off = options.non_daemonic_procs or os.environ.get("DS_DISABLE_REUSE_DIST_ENV") == "1"
    return options.reuse_dist_env and not is_off


def launches(item: Any) -> Iterator[Options | None]:
    """The options of a test and its fixtures. Yields None if a fixture decides the size."""
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    for overrides in definitions.values():
        fixture = getattr(overrides[-1].func, "gpu_test_class", None) if overrides else None
        if isinstance(fixture, type):
            yield copy_of(fixture)
    if is_distributed(item):
        argument = getattr(getattr(item, "callspec", None), "params", {}).get("world_size")
        takes_size = "world_size" in item._fixtureinfo.argnames
        options = of_test(item, item.cls, argument if takes_size else None)
        is_marked = any(mark.name == "world_size" for mark in item.own_markers)
        is_known = not takes_size or argument is not None or is_marked
        yield options if is_known or not _is_on_gpus(options, 1) else None


def gpus_for(launch: Options | None, installed: int) -> int:
    """The GPUs to reserve. With a list of sizes, the test runs until one is too big."""
    if launch is None:
        return installed
    if not _is_on_gpus(launch, installed):
        return 0
    first, *others = sizes(launch)
    return max([first, *(size for size in others if size <= installed)])


def _is_on_gpus(options: Options, installed: int) -> bool:
    if options.backend is None and installed:
        return True
    return options.requires_cuda_env or "nccl" in str(options.backend).lower()


def _mark(item: Any) -> Any:
    marks = (mark for mark in item.iter_markers("distributed") if "world_size" in mark.kwargs)
    return next(marks, None)
