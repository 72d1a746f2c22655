"""The second attempt after one failure, and what recording a run's identity costs."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from devtools import results
from devtools.benchmark.row import Context, Row, Sides, TimeAtMost
from devtools.benchmark.suites import interpreter
from devtools.benchmark.suites.contenders import fresh_copy, reference
from devtools.benchmark.suites.interpreter import python
from devtools.benchmark.suites.workloads import Workload
from devtools.benchmark.trial import Timing, Trial

_FILES = 100_000
_COMMIT = ["git", "-c", "user.name=A", "-c", "user.email=a@example.invalid", "commit", "-qm."]
# Fails the test that `FAILING` names. With `ALONE`, it drops all others after collection.
_PLUGIN = """
import os, pytest

def pytest_runtest_call(item):
    assert item.nodeid != os.environ.get("FAILING")

@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if os.environ.get("ALONE") in (None, item.nodeid)]
"""


def _commit_all(trial: Trial) -> None:
    for command in (["git", "init", "-q"], ["git", "add", "."], _COMMIT):
        trial.output_of(command)


def second_attempt(name: str, load: Callable[[], Workload]) -> Row:
    @contextmanager
    def prepare(context: Context) -> Iterator[Sides]:
        workload = load()
        expected = reference(context, workload)
        passed = [test for test, outcome in expected.items() if outcome == "passed"]
        failing = passed[len(passed) // 2]
        arguments = ["-p", "one_failure", *workload.arguments]
        run = [str(context.binary), "run", "--python", str(python())]
        first = context.scratch / "first-attempt"

        def checkout() -> Trial:
            trial = fresh_copy(context, workload)
            (trial.cwd / "one_failure.py").write_text(_PLUGIN)
            _commit_all(trial)
            return trial

        def own() -> Timing:
            trial = checkout()
            out = trial.folder / "results"
            timing = trial.run([*run, "--resume", first, "--out", out, "--", *arguments])
            tests = results.tests_in(out)
            outcomes = {name: test["outcome"] for name, test in tests.items()}
            results.require_same(expected, outcomes, "gpu-test")
            if [test for test in passed if "reused" not in tests[test]] != [failing]:
                raise trial.failure("the second attempt ran a test that had passed")
            return timing

        def peer() -> float:
            trial = checkout()
            timing = trial.run([python(), "-m", "pytest", *arguments], env={"ALONE": failing})
            if "\n1 passed" not in trial.log.read_text():
                raise trial.failure("pytest did not run just that test")
            return timing.seconds

        shutil.rmtree(first, ignore_errors=True)
        checkout().run([*run, "--out", first, "--", *arguments], env={"FAILING": failing})
        yield Sides(own, peer, f"1 of {len(expected):,} tests", interpreter.versions())

    label = "pytest, collecting all and running that test"
    return Row(f"resume/{name}", prepare, label, TimeAtMost(1.3))


@contextmanager
def _prepare_identity(context: Context) -> Iterator[Sides]:
    trial = Trial(context.scratch / "large-repository")
    for number in range(_FILES):
        file = trial.cwd / f"{number // 100}" / f"{number}.txt"
        file.parent.mkdir(exist_ok=True)
        file.write_text(str(number))
    (trial.cwd / "gpu-test.yml").write_text("suites: {nothing: {run: 'true'}}\n")
    # git reads again the files that are no older than its index.
    time.sleep(1)
    _commit_all(trial)
    out = trial.folder / "results"

    def own() -> Timing:
        timing, _ = trial.capture([context.binary, "run", "--python", python(), "--out", out])
        if '"the committed files"' not in (out / "results.json").read_text():
            raise trial.failure("the run has recorded no identity")
        return timing

    def peer() -> float:
        return trial.capture(["git", "status", "--porcelain"])[0].seconds

    yield Sides(own, peer, f"{_FILES:,} files", interpreter.versions())


IDENTITY = Row("identity", _prepare_identity, "`git status`", TimeAtMost(3), repeats=5)
