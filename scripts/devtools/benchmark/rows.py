"""What is compared with what, and the target for each comparison."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from devtools.benchmark import workloads
from devtools.benchmark.workloads import Workload


@dataclass(frozen=True)
class Peer:
    """A way to run a workload with pytest alone."""

    label: str
    options: tuple[str, ...] = ()
    per_file: bool = False


@dataclass(frozen=True)
class TimeAtMost:
    """gpu-test may take `factor` times as long as the peer."""

    factor: float

    def __str__(self) -> str:
        return f"at most {self.factor:g}x its time"

    def is_met(self, speedup: float) -> bool:
        return 1 / speedup <= self.factor

    def ratio(self, speedup: float) -> str:
        return f"{1 / speedup:.3f}x its time"


@dataclass(frozen=True)
class FasterBy:
    """The peer has to take more than `factor` times as long as gpu-test."""

    factor: float

    def __str__(self) -> str:
        return "faster" if self.factor == 1 else f"{self.factor:g}x faster"

    def is_met(self, speedup: float) -> bool:
        return speedup > self.factor

    def ratio(self, speedup: float) -> str:
        return f"{speedup:.2f}x as fast"


Target = TimeAtMost | FasterBy


@dataclass(frozen=True)
class Row:
    name: str
    workload: Callable[[], Workload]
    options: tuple[str, ...]
    peer: Peer
    target: Target
    memory_limit: int | None = None


_PLAIN = Peer("`python -m pytest`")
_PER_FILE = Peer("one pytest process per file", per_file=True)
_TWO_WORKERS = Peer("`pytest -n 2`", ("-n", "2"))
# By default xdist gives up after four restarts for each worker.
_RESTARTING = Peer("`pytest -n 1`", ("-n", "1", "--max-worker-restart", "1000"))

_REAL = {
    "linear_operator": workloads.linear_operator,
    "pytorch_optimizer": workloads.pytorch_optimizer,
}

PARALLEL_ROWS = [
    Row(f"parallel/{name}", workload, ("-j", "2"), _TWO_WORKERS, FasterBy(1))
    for name, workload in _REAL.items()
]
PARALLEL_MEAN_TARGET = FasterBy(1.3)

ROWS = [
    *(
        Row(f"default/{name}", workload, (), _PLAIN, TimeAtMost(1.05))
        for name, workload in _REAL.items()
    ),
    *(
        Row(f"isolate/{name}", workload, ("--isolate", "file"), _PER_FILE, FasterBy(4))
        for name, workload in _REAL.items()
    ),
    *PARALLEL_ROWS,
    Row("crashes", workloads.crashing, (), _RESTARTING, FasterBy(5)),
    *(
        Row(
            f"trivial/{count}",
            partial(workloads.trivial, count),
            (),
            _PLAIN,
            TimeAtMost(1.1),
            memory_limit=100_000_000,
        )
        for count in (5_000, 50_000)
    ),
]
