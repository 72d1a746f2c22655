"""A row of the benchmark's table: two timed sides, and a target for the ratio of their times.

One side is gpu-test. The other is the peer: the program that gpu-test is compared with.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from devtools.benchmark.trial import Timing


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
class Context:
    """What every row needs: the binary to time, and a folder for temporary files."""

    binary: Path
    scratch: Path


@dataclass(frozen=True)
class Sides:
    """Each side does the work once, and raises `Failure` unless its result is right."""

    own: Callable[[], Timing]
    peer: Callable[[], float]
    # The amount of work, such as "200 tests".
    size: str
    # The versions of the other programs involved.
    versions: str


@dataclass(frozen=True)
class Row:
    name: str
    # Installs, generates and starts what the sides need. None of that is timed.
    prepare: Callable[[Context], AbstractContextManager[Sides]]
    peer_label: str
    target: Target
    # How often each run repeats the work and takes the median, if it is too short to time once.
    repeats: int = 1
    memory_limit: int | None = None


@dataclass(frozen=True)
class Mean:
    """A target for the geometric mean of several rows."""

    name: str
    rows: list[Row]
    target: Target
