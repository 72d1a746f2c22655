"""Runs a suite under gpu-test or its peer. A time counts only if the outcomes were right."""

from __future__ import annotations

import json
import re
import shutil
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from devtools import results
from devtools.benchmark.row import Context
from devtools.benchmark.suites.interpreter import python
from devtools.benchmark.suites.workloads import Workload
from devtools.benchmark.trial import Timing, Trial
from devtools.commands import Failure, say

_PYTEST_LAST_LINE = re.compile(r"^\d+ \w+.* in [\d.]+s\b", re.MULTILINE)
_PYTEST_COUNT = re.compile(r"(\d+) (passed|failed|error|skipped|xfailed|xpassed)")


@dataclass(frozen=True)
class Peer:
    """A way to run a workload with pytest alone."""

    label: str
    options: tuple[str, ...] = ()
    per_file: bool = False


def time_gpu_test(
    context: Context, workload: Workload, options: tuple[str, ...], *, watch_memory: bool
) -> Timing:
    expected = reference(context, workload)
    trial = fresh_copy(context, workload)
    out = trial.folder / "results"
    arguments = [*options, "--", *workload.arguments]
    timing = trial.run(
        [context.binary, "run", "--python", python(), "--out", out, *arguments],
        watch_memory=watch_memory,
    )
    try:
        actual = {name: test["outcome"] for name, test in results.tests_in(out).items()}
        results.require_same(expected, actual, "gpu-test")
    except Failure as failure:
        raise trial.failure(str(failure)) from None
    if timing.exit_code != (1 if {"failed", "error"} & set(expected.values()) else 0):
        raise trial.failure(f"gpu-test exited with {timing.exit_code}")
    return timing


def time_peer(context: Context, workload: Workload, peer: Peer) -> float:
    # One of pytorch_optimizer's tests fails now and then, when its second rank aborts.
    try:
        return _time_peer_once(context, workload, peer)
    except Failure as failure:
        say(f"{failure}; running it once more")
        return _time_peer_once(context, workload, peer)


def _time_peer_once(context: Context, workload: Workload, peer: Peer) -> float:
    expected = Counter(reference(context, workload).values())
    trial = fresh_copy(context, workload)
    calls = [[file] for file in workload.files] if peer.per_file else [list(workload.files)]
    seconds = sum(
        trial.run([python(), "-m", "pytest", *peer.options, *workload.options, *files]).seconds
        for files in calls
    )
    # Counted from pytest's last lines, since a report file would cost the peer extra time.
    actual: Counter[str] = Counter()
    for line in _PYTEST_LAST_LINE.findall(trial.log.read_text(errors="replace")):
        for count, outcome in _PYTEST_COUNT.findall(line):
            actual[outcome] += int(count)
    if actual != expected:
        raise trial.failure(f"{peer.label} gave {dict(actual)}, not {dict(expected)}")
    return seconds


@cache
def reference(context: Context, workload: Workload) -> dict[str, str]:
    """The outcome that each test has to have."""
    if workload.outcomes:
        return dict(workload.outcomes)
    outcomes = _record(context, workload)
    if "failed" in outcomes.values():
        say("a test failed under plain pytest; running it once more")
        return _record(context, workload)
    return outcomes


def _record(context: Context, workload: Workload) -> dict[str, str]:
    say(f"recording plain pytest's outcomes for {workload.folder.name}")
    trial = fresh_copy(context, workload)
    plugins = trial.folder / "plugins"
    plugins.mkdir()
    shutil.copy(Path(__file__).with_name("outcome_recorder.py"), plugins)
    file = trial.folder / "outcomes.json"
    timing = trial.run(
        [python(), "-m", "pytest", "-p", "outcome_recorder", *workload.arguments],
        env={"PYTHONPATH": str(plugins), "OUTCOMES_FILE": str(file)},
    )
    if timing.exit_code not in (0, 1) or not file.is_file():
        raise trial.failure(f"plain pytest exited with {timing.exit_code}")
    outcomes: dict[str, str] = json.loads(file.read_bytes())
    return outcomes


def fresh_copy(context: Context, workload: Workload) -> Trial:
    """Copies the workload into a new trial. As in a CI checkout, its tests have no bytecode yet."""
    trial = Trial(context.scratch / "trial")
    shutil.copytree(workload.folder, trial.cwd, dirs_exist_ok=True)
    return trial
