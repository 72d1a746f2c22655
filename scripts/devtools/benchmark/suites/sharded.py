"""The slowest of four shards, against the ideal and against pytest-split.

Each tool makes its real split from the same recorded durations, and those durations then give each
shard's time. So a row measures the split alone, and the machine's noise cannot decide it.
"""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from devtools import results
from devtools.benchmark.row import Context, Row, Sides, TimeAtMost
from devtools.benchmark.suites import interpreter
from devtools.benchmark.suites.contenders import fresh_copy
from devtools.benchmark.suites.interpreter import python
from devtools.benchmark.suites.workloads import Workload
from devtools.benchmark.trial import Timing, Trial
from devtools.commands import say
from devtools.environments import PYTEST_SPLIT

_COUNT = 4
# pytest's exit code for a group that is empty.
_NO_TESTS = 5
_ALGORITHMS = ("duration_based_chunks", "least_duration")


@dataclass(frozen=True)
class _Recording:
    history: Path
    seconds: dict[str, float]

    def slowest(self, trial: Trial, tool: str, shards: list[list[str]]) -> float:
        if sorted(test for shard in shards for test in shard) != sorted(self.seconds):
            raise trial.failure(f"the shards of {tool} do not have each test exactly once")
        # Round to the history's milliseconds, so that floating-point error cannot break a tie.
        slowest = round(max(sum(self.seconds[test] for test in shard) for shard in shards), 3)
        files = sum(len({test.partition("::")[0] for test in shard}) for shard in shards)
        say(f"{tool}: the slowest shard has {slowest:.3f} s; the shards enter {files} files")
        return slowest


def _run(context: Context, trial: Trial, workload: Workload, *options: str | Path) -> list[str]:
    out = trial.folder / "results"
    command: list[str | Path] = [
        context.binary,
        "run",
        "--python",
        python(),
        "--out",
        out,
        *options,
    ]
    # Failed tests are accepted: other rows check outcomes, and pytorch_optimizer has a flaky test.
    if (code := trial.run([*command, "--", *workload.arguments]).exit_code) not in (0, 1):
        raise trial.failure(f"gpu-test exited with {code}")
    return list(results.tests_in(out))


@cache
def _record(context: Context, workload: Workload) -> _Recording:
    say(f"recording the durations of {workload.folder.name}")
    history = context.scratch / f"{workload.folder.name}.json"
    tests = _run(context, fresh_copy(context, workload), workload, "--history", history)
    recorded = json.loads(history.read_bytes())["suites"][0]["tests"]
    seconds = {test: recorded[test][0] / 1000 if test in recorded else 0 for test in tests}
    return _Recording(history, seconds)


@cache
def _gpu_test(context: Context, workload: Workload) -> float:
    recording = _record(context, workload)
    trial = fresh_copy(context, workload)
    shards = [
        _run(context, trial, workload, "--history", recording.history, f"--shard={k}/{_COUNT}")
        for k in range(1, _COUNT + 1)
    ]
    return recording.slowest(trial, "gpu-test", shards)


def _ideal(context: Context, workload: Workload) -> float:
    seconds = _record(context, workload).seconds.values()
    return max(sum(seconds) / _COUNT, *seconds)


@cache
def _pytest_split(context: Context, workload: Workload) -> float:
    recording = _record(context, workload)
    trial = fresh_copy(context, workload)
    (trial.cwd / ".test_durations").write_text(json.dumps(recording.seconds))
    # Copy pytest-split to a folder of its own, so that only these calls load it as a plugin.
    plugins = trial.folder / "plugins"
    for package in PYTEST_SPLIT.prefix().glob("lib/python*/site-packages/pytest_split*"):
        shutil.copytree(package, plugins / package.name)

    def shard(algorithm: str, number: int) -> list[str]:
        options = [f"--splits={_COUNT}", f"--group={number}", f"--splitting-algorithm={algorithm}"]
        listing = [*workload.arguments, "--collect-only", "--verbosity=-1"]
        file = trial.folder / "listing"
        env = {"PYTHONPATH": str(plugins)}
        with file.open("wb") as stdout:
            done = trial.run([python(), "-m", "pytest", *options, *listing], env=env, stdout=stdout)
        if done.exit_code not in (0, _NO_TESTS):
            raise trial.failure(f"pytest-split exited with {done.exit_code}")
        return [line for line in file.read_text().splitlines() if line in recording.seconds]

    return min(
        recording.slowest(trial, name, [shard(name, k) for k in range(1, _COUNT + 1)])
        for name in _ALGORITHMS
    )


def rows(name: str, load: Callable[[], Workload]) -> list[Row]:
    def row(kind: str, peer: Callable[[Context, Workload], float], label: str, most: float) -> Row:
        @contextmanager
        def prepare(context: Context) -> Iterator[Sides]:
            workload = load()
            yield Sides(
                lambda: Timing(_gpu_test(context, workload), 0, None),
                lambda: peer(context, workload),
                f"{len(_record(context, workload).seconds):,} tests, {_COUNT} shards",
                PYTEST_SPLIT.pip[0].replace("==", " ")
                if peer is _pytest_split
                else interpreter.versions(),
            )

        return Row(f"shards/{kind}/{name}", prepare, label, TimeAtMost(most))

    return [
        row("ideal", _ideal, "the lower bound", 1.05),
        row("pytest-split", _pytest_split, "pytest-split's better algorithm", 1),
    ]
