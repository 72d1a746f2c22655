"""The measurements as a Markdown table, and the machine that they come from."""

from __future__ import annotations

import os
import platform
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from devtools.benchmark.rows import PARALLEL_MEAN_TARGET, PARALLEL_ROWS, Row
from devtools.commands import output_of

_HEADINGS = ["row", "tests", "gpu-test", "against", "its time", "result", "target", "verdict"]

_VERSIONS = """
import importlib.metadata, platform
names = ("torch", "pytest", "pytest-xdist", "pytest-cov")
versions = (f"{name} {importlib.metadata.version(name)}" for name in names)
print(f"Python {platform.python_version()}", *versions, sep=", ")
"""


@dataclass
class Measurement:
    row: Row
    tests: int
    own_seconds: list[float]
    peer_seconds: list[float]
    peak_bytes: list[int]

    @property
    def speedup(self) -> float:
        return statistics.median(self.peer_seconds) / statistics.median(self.own_seconds)


def table(measurements: list[Measurement]) -> str:
    lines = [_HEADINGS, ["---"] * len(_HEADINGS), *_lines(measurements)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def machine(binary: Path, python: Path) -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    processor = model[1] if model else platform.machine()
    cores = len(os.sched_getaffinity(0))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"Machine: {processor}, {cores} cores, {memory:.0f} GiB, Linux {platform.release()}; "
        f"load {os.getloadavg()[0]:.1f} at the start.\n"
        f"Versions: {output_of([binary, '--version'])}, {output_of([python, '-c', _VERSIONS])}."
    )


def _lines(measurements: list[Measurement]) -> Iterator[list[str]]:
    parallel = [each.speedup for each in measurements if each.row in PARALLEL_ROWS]
    for each in measurements:
        row = each.row
        yield [
            row.name,
            f"{each.tests:,}",
            _seconds(each.own_seconds),
            row.peer.label,
            _seconds(each.peer_seconds),
            row.target.ratio(each.speedup),
            str(row.target),
            _verdict(row.target.is_met(each.speedup)),
        ]
        if row.memory_limit is not None:
            peak = max(each.peak_bytes)
            yield _derived(
                f"{row.name}, supervisor memory",
                f"{peak / 1e6:.1f} MB",
                f"under {row.memory_limit / 1e6:g} MB",
                met=peak < row.memory_limit,
            )
        if row == PARALLEL_ROWS[-1] and len(parallel) == len(PARALLEL_ROWS):
            mean = statistics.geometric_mean(parallel)
            yield _derived(
                "parallel, geometric mean",
                PARALLEL_MEAN_TARGET.ratio(mean),
                str(PARALLEL_MEAN_TARGET),
                met=PARALLEL_MEAN_TARGET.is_met(mean),
            )


def _derived(name: str, result: str, target: str, *, met: bool) -> list[str]:
    return [name, "", "", "", "", result, target, _verdict(met)]


def _seconds(samples: list[float]) -> str:
    spread = f" ({min(samples):.2f} to {max(samples):.2f})" if len(samples) > 1 else ""
    return f"{statistics.median(samples):.2f} s{spread}"


def _verdict(met: bool) -> str:
    return "met" if met else "**missed**"
