"""Measures a suite under gpu-test and under `coverage run`. Both have to cover the same lines."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from devtools.benchmark.row import Context, Row, Sides, Target
from devtools.benchmark.suites import interpreter
from devtools.benchmark.suites.contenders import fresh_copy
from devtools.benchmark.suites.workloads import Workload
from devtools.benchmark.trial import Timing, Trial

Lines = set[tuple[str, int]]
_MOST_NAMED = 20


def row(
    name: str, load: Callable[[], Workload], package: str, options: tuple[str, ...], target: Target
) -> Row:
    per_file = "--isolate" in options

    @contextmanager
    def prepare(context: Context) -> Iterator[Sides]:
        workload = load()
        comparison = _Comparison(context, workload, package)
        yield Sides(
            lambda: comparison.time_gpu_test(options),
            lambda: comparison.time_peer(per_file=per_file),
            f"{len(workload.files)} files",
            interpreter.versions(),
        )

    label = "one `coverage run` per file" if per_file else "`coverage run -m pytest`"
    return Row(name, prepare, f"{label}, and `coverage json`", target)


class _Comparison:
    def __init__(self, context: Context, workload: Workload, package: str) -> None:
        self._context = context
        self._workload = workload
        self._package = package
        self._own: Lines | None = None
        self._peers: Lines | None = None

    def time_gpu_test(self, options: tuple[str, ...]) -> Timing:
        trial = self._trial()
        (trial.cwd / "gpu-test.yml").write_text("coverage: {reports: json}\n")
        out = trial.folder / "results"
        binary = self._context.binary
        python = interpreter.python()
        arguments = [*options, "--", *self._workload.arguments]
        timing = trial.run([binary, "run", "--python", python, "--out", out, *arguments])
        self._own = _covered(trial, out / "coverage.json")
        self._compare(trial)
        return timing

    def time_peer(self, *, per_file: bool) -> float:
        trial = self._trial()
        workload = self._workload
        calls = [[file] for file in workload.files] if per_file else [list(workload.files)]
        steps = [["run", "-m", "pytest", *workload.options, *files] for files in calls]
        seconds = sum(
            trial.run([interpreter.python(), "-m", "coverage", *step]).seconds
            for step in [*steps, ["combine"], ["json"]]
        )
        self._peers = _covered(trial, trial.cwd / "coverage.json")
        self._compare(trial)
        return seconds

    def _trial(self) -> Trial:
        trial = fresh_copy(self._context, self._workload)
        # gpu-test always follows a test's subprocesses, and the peer has to be told to.
        settings = f"[run]\nsource = {self._package}\npatch = subprocess, _exit\n"
        (trial.cwd / ".coveragerc").write_text(settings)
        return trial

    def _compare(self, trial: Trial) -> None:
        if self._own is None or self._peers is None or self._own == self._peers:
            return
        sides = {"gpu-test": self._own - self._peers, "the peer": self._peers - self._own}
        raise trial.failure("; ".join(_only(side, lines) for side, lines in sides.items()))


def _covered(trial: Trial, report: Path) -> Lines:
    files = json.loads(report.read_bytes())["files"] if report.is_file() else {}
    lines = {(name, line) for name, file in files.items() for line in file["executed_lines"]}
    if not lines:
        raise trial.failure("no line was covered")
    return lines


def _only(side: str, lines: Lines) -> str:
    named = "".join(f" {file}:{line}" for file, line in sorted(lines)[:_MOST_NAMED])
    return f"only {side} covered {len(lines)} lines{named}"
