"""The measurements as a Markdown table, and the machine that they come from."""

from __future__ import annotations

import os
import platform
import re
import statistics
from collections.abc import Iterator
from pathlib import Path

from devtools.benchmark.measurement import Measurement
from devtools.benchmark.row import Mean
from devtools.commands import output_of

_HEADINGS = ["row", "size", "gpu-test", "against", "its time", "result", "target", "verdict"]


def table(measurements: list[Measurement], means: list[Mean]) -> str:
    lines = [_HEADINGS, ["---"] * len(_HEADINGS), *_lines(measurements, means)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def machine() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    processor = model[1] if model else platform.machine()
    cores = len(os.sched_getaffinity(0))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"Machine: {processor}, {cores} cores, {memory:.0f} GiB, Linux {platform.release()}; "
        f"load {os.getloadavg()[0]:.1f} at the start."
    )


def versions(binary: Path, measurements: list[Measurement]) -> str:
    others = dict.fromkeys(each.versions for each in measurements if each.versions)
    return f"Versions: {', '.join([output_of([binary, '--version']), *others])}."


def _lines(measurements: list[Measurement], means: list[Mean]) -> Iterator[list[str]]:
    for each in measurements:
        row = each.row
        yield [
            row.name,
            each.size,
            _seconds(each.own_seconds),
            row.peer_label,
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
        for mean in means:
            speedups = [other.speedup for other in measurements if other.row in mean.rows]
            if row == mean.rows[-1] and len(speedups) == len(mean.rows):
                speedup = statistics.geometric_mean(speedups)
                target = mean.target
                met = target.is_met(speedup)
                yield _derived(mean.name, target.ratio(speedup), str(target), met=met)


def _derived(name: str, result: str, target: str, *, met: bool) -> list[str]:
    return [name, "", "", "", "", result, target, _verdict(met)]


def _seconds(samples: list[float]) -> str:
    median = statistics.median(samples)
    style = ".3f" if median < 1 else ".2f"
    spread = f" ({min(samples):{style}} to {max(samples):{style}})" if len(samples) > 1 else ""
    return f"{median:{style}} s{spread}"


def _verdict(met: bool) -> str:
    return "met" if met else "**missed**"
