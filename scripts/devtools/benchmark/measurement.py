"""Times the two sides of a row alternately."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, field

from devtools.benchmark.row import Context, Row, Sides
from devtools.benchmark.trial import Timing
from devtools.commands import Failure, say


@dataclass
class Measurement:
    row: Row
    size: str
    versions: str
    # One time for each run.
    own_seconds: list[float] = field(default_factory=list)
    peer_seconds: list[float] = field(default_factory=list)
    peak_bytes: list[int] = field(default_factory=list)

    @property
    def speedup(self) -> float:
        return statistics.median(self.peer_seconds) / statistics.median(self.own_seconds)


def measure(row: Row, context: Context, runs: int) -> Measurement:
    try:
        return _measure(row, context, runs)
    except Failure as failure:
        raise Failure(f"in row {row.name}: {failure}") from None


def _measure(row: Row, context: Context, runs: int) -> Measurement:
    with row.prepare(context) as sides:
        result = Measurement(row, sides.size, sides.versions)
        for run in range(runs):
            turns = range(run * row.repeats, (run + 1) * row.repeats)
            pairs = [_time_both(sides, turn) for turn in turns]
            own = statistics.median(timing.seconds for timing, _ in pairs)
            peer = statistics.median(seconds for _, seconds in pairs)
            result.own_seconds.append(own)
            result.peer_seconds.append(peer)
            result.peak_bytes += [t.peak_bytes for t, _ in pairs if t.peak_bytes is not None]
            say(f"{row.name}, run {run + 1} of {runs}: gpu-test {own:.3f} s, peer {peer:.3f} s")
    return result


def _time_both(sides: Sides, turn: int) -> tuple[Timing, float]:
    """Alternates the side that goes first, so that a drift in machine speed affects both alike."""
    if turn % 2 == 0:
        return sides.own(), sides.peer()
    peer = sides.peer()
    return sides.own(), peer
