"""Which way of running a suite is compared with which, and the target for each."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from devtools.benchmark.row import Context, FasterBy, Mean, Row, Sides, Target, TimeAtMost
from devtools.benchmark.suites import covered, diagnosis, interpreter, resumed, sharded, workloads
from devtools.benchmark.suites.contenders import Peer, reference, time_gpu_test, time_peer
from devtools.benchmark.suites.workloads import Workload


def _row(
    name: str,
    load: Callable[[], Workload],
    options: tuple[str, ...],
    peer: Peer,
    target: Target,
    memory_limit: int | None = None,
) -> Row:
    @contextmanager
    def prepare(context: Context) -> Iterator[Sides]:
        versions = interpreter.versions()
        workload = load()
        yield Sides(
            partial(
                time_gpu_test, context, workload, options, watch_memory=memory_limit is not None
            ),
            partial(time_peer, context, workload, peer),
            f"{len(reference(context, workload)):,} tests",
            versions,
        )

    return Row(name, prepare, peer.label, target, memory_limit=memory_limit)


_PLAIN = Peer("`python -m pytest`")
_PER_FILE = Peer("one pytest process per file", per_file=True)
_TWO_WORKERS = Peer("`pytest -n 2`", ("-n", "2"))
# By default xdist gives up after four restarts for each worker.
_RESTARTING = Peer("`pytest -n 1`", ("-n", "1", "--max-worker-restart", "1000"))

_REAL = {
    "linear_operator": workloads.linear_operator,
    "pytorch_optimizer": workloads.pytorch_optimizer,
}

_PARALLEL = [
    _row(f"parallel/{name}", workload, ("-j", "2"), _TWO_WORKERS, FasterBy(1))
    for name, workload in _REAL.items()
]
PARALLEL_MEAN = Mean("parallel, geometric mean", _PARALLEL, FasterBy(1.3))

_MEASURED: dict[str, tuple[tuple[str, ...], Target]] = {
    "coverage": ((), TimeAtMost(1.05)),
    "coverage-parallel": (("-j", "2"), FasterBy(1)),
    "coverage-isolate": (("--isolate", "file"), FasterBy(2)),
}

ROWS = [
    *(
        _row(f"default/{name}", workload, (), _PLAIN, TimeAtMost(1.03))
        for name, workload in _REAL.items()
    ),
    *(
        _row(f"isolate/{name}", workload, ("--isolate", "file"), _PER_FILE, FasterBy(5))
        for name, workload in _REAL.items()
    ),
    *_PARALLEL,
    *(
        covered.row(f"{mode}/{name}", workload, name, options, target)
        for mode, (options, target) in _MEASURED.items()
        for name, workload in _REAL.items()
    ),
    *(row for name, workload in _REAL.items() for row in sharded.rows(name, workload)),
    *(resumed.second_attempt(name, workload) for name, workload in _REAL.items()),
    resumed.IDENTITY,
    *(diagnosis.watching(name, workload) for name, workload in _REAL.items()),
    diagnosis.WHY,
    _row("crashes", workloads.crashing, (), _RESTARTING, FasterBy(7)),
    *(
        _row(
            f"trivial/{count}",
            partial(workloads.trivial, count),
            (),
            _PLAIN,
            TimeAtMost(1.08),
            memory_limit=100_000_000,
        )
        for count in (5_000, 50_000)
    ),
]
