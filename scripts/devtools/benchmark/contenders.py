"""Runs gpu-test or its peer once. A time counts only if the run had the right outcomes."""

from __future__ import annotations

import json
import re
import shutil
from collections import Counter
from pathlib import Path

from devtools import paths, results
from devtools.benchmark.rows import Peer, Row
from devtools.benchmark.trial import Timing, Trial
from devtools.benchmark.workloads import Workload
from devtools.commands import Command, Failure, say

_PYTEST_LAST_LINE = re.compile(r"^\d+ \w+.* in [\d.]+s\b", re.MULTILINE)
_PYTEST_COUNT = re.compile(r"(\d+) (passed|failed|error|skipped|xfailed|xpassed)")


class Contenders:
    def __init__(self, binary: Path, python: Path, scratch: Path) -> None:
        self._binary = binary
        self._python = python
        self._pytest: Command = [python, "-m", "pytest"]
        self._scratch = scratch
        self._references: dict[Workload, dict[str, str]] = {}

    def gpu_test(self, row: Row, workload: Workload) -> Timing:
        expected = self.reference(workload)
        trial = Trial(workload, self._scratch / "trial")
        out = trial.folder / "results"
        options: Command = ["--python", self._python, "--out", out, *row.options]
        timing = trial.run(
            [self._binary, "run", *options, "--", *workload.arguments],
            watch_memory=row.memory_limit is not None,
        )
        try:
            actual = {name: test["outcome"] for name, test in results.tests_in(out).items()}
            results.require_same(expected, actual, f"gpu-test, in row {row.name},")
            if timing.exit_code != (1 if {"failed", "error"} & set(expected.values()) else 0):
                raise Failure(f"gpu-test exited with {timing.exit_code} in row {row.name}")
        except Failure as failure:
            raise Failure(str(failure), _keep(trial)) from None
        return timing

    def peer(self, peer: Peer, workload: Workload) -> float:
        # One of pytorch_optimizer's tests fails now and then, when its second rank aborts.
        try:
            return self._peer_once(peer, workload)
        except Failure as failure:
            say(f"{failure}; running it once more")
            return self._peer_once(peer, workload)

    def _peer_once(self, peer: Peer, workload: Workload) -> float:
        expected = Counter(self.reference(workload).values())
        trial = Trial(workload, self._scratch / "trial")
        calls = [[file] for file in workload.files] if peer.per_file else [list(workload.files)]
        seconds = sum(
            trial.run([*self._pytest, *peer.options, *workload.options, *files]).seconds
            for files in calls
        )
        # Counted from pytest's last lines, since a report file would cost the peer extra time.
        actual: Counter[str] = Counter()
        for line in _PYTEST_LAST_LINE.findall(trial.log.read_text(errors="replace")):
            for count, outcome in _PYTEST_COUNT.findall(line):
                actual[outcome] += int(count)
        if actual != expected:
            raise Failure(f"{peer.label} gave {dict(actual)}, not {dict(expected)}", _keep(trial))
        return seconds

    def reference(self, workload: Workload) -> dict[str, str]:
        """The outcome that each test has to have."""
        if workload not in self._references:
            known = workload.outcomes
            outcomes = dict(known) if known else self._record(workload)
            if not known and "failed" in outcomes.values():
                say("a test failed under plain pytest; running it once more")
                outcomes = self._record(workload)
            self._references[workload] = outcomes
        return self._references[workload]

    def _record(self, workload: Workload) -> dict[str, str]:
        say(f"recording plain pytest's outcomes for {workload.folder.name}")
        trial = Trial(workload, self._scratch / "trial")
        plugins = trial.folder / "plugins"
        plugins.mkdir()
        shutil.copy(Path(__file__).with_name("outcome_recorder.py"), plugins)
        file = trial.folder / "outcomes.json"
        timing = trial.run(
            [*self._pytest, "-p", "outcome_recorder", *workload.arguments],
            env={"PYTHONPATH": str(plugins), "OUTCOMES_FILE": str(file)},
        )
        if timing.exit_code not in (0, 1) or not file.is_file():
            raise Failure(f"plain pytest exited with {timing.exit_code}", _keep(trial))
        outcomes: dict[str, str] = json.loads(file.read_bytes())
        return outcomes


def _keep(trial: Trial) -> str:
    """Saves a failed trial from the clean-up, and says where it is."""
    kept = paths.cache() / "bench-failure"
    if kept.exists():
        shutil.rmtree(kept)
    shutil.move(trial.folder, kept)
    return f"the run's output is in {kept / trial.log.name}"
