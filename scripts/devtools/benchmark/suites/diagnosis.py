"""What watching state costs, and `gpu-test why` against detect-test-pollution."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from devtools import results
from devtools.benchmark.row import Context, FasterBy, Row, Sides, TimeAtMost
from devtools.benchmark.suites import interpreter
from devtools.benchmark.suites.contenders import fresh_copy, reference
from devtools.benchmark.suites.interpreter import python
from devtools.benchmark.suites.workloads import Workload
from devtools.benchmark.trial import Timing, Trial
from devtools.environments import DETECT_POLLUTION

_TESTS = 256
_POLLUTER = "test_it.py::test_77"
_VICTIM = "test_it.py::test_victim"
_MOST_PROCESSES = 12
_PEER = "import detect_test_pollution as tool; raise SystemExit(tool.main())"
# Adds up the time in the watcher, which is too little to tell from the noise between two runs.
_STOPWATCH = """
import pathlib, time
from gpu_test._plugin.state import StateWatcher

seconds = 0.0

def timed(method):
    def call(*args):
        global seconds
        start = time.perf_counter()
        method(*args)
        seconds += time.perf_counter() - start
    return call

StateWatcher.begin_test = timed(StateWatcher.begin_test)
StateWatcher._compare = timed(StateWatcher._compare)

def pytest_sessionfinish():
    pathlib.Path(__file__).with_name("watching.txt").write_text(str(seconds))
"""


def watching(name: str, load: Callable[[], Workload]) -> Row:
    @contextmanager
    def prepare(context: Context) -> Iterator[Sides]:
        workload = load()
        expected = reference(context, workload)

        def measure() -> tuple[Timing, float]:
            trial = fresh_copy(context, workload)
            (trial.cwd / "stopwatch.py").write_text(_STOPWATCH)
            out = trial.folder / "results"
            run = [str(context.binary), "run", "--python", str(python()), "--out", str(out)]
            timing = trial.run([*run, "--", "-p", "stopwatch", *workload.arguments])
            tests = results.tests_in(out)
            if any("suspects" in test for test in tests.values()):
                raise trial.failure("a test has suspects")
            outcomes = {name: test["outcome"] for name, test in tests.items()}
            results.require_same(expected, outcomes, "gpu-test")
            return timing, timing.seconds - float((trial.cwd / "watching.txt").read_text())

        # The two sides of a turn share one run, in whichever order they are asked for.
        runs: list[tuple[Timing, float]] = []

        def shared_run() -> tuple[Timing, float]:
            if runs:
                return runs.pop()
            runs.append(measure())
            return runs[0]

        size = f"{len(expected):,} tests"
        yield Sides(lambda: shared_run()[0], lambda: shared_run()[1], size, interpreter.versions())

    return Row(f"watching/{name}", prepare, "that run, less the watching", TimeAtMost(1.02))


def _source() -> str:
    """The pollution is of a kind that is not watched, so that there is no suspect."""
    lines = ["import torch", "cache = []"]
    for number in range(_TESTS):
        pollutes = _POLLUTER.endswith(f"_{number}")
        lines.append(f"def test_{number}(): torch.ones(8).sum(); {pollutes} and cache.append(1)")
    return "\n".join([*lines, "def test_victim(): assert not cache", ""])


@contextmanager
def _prepare(context: Context) -> Iterator[Sides]:
    trial = Trial(context.scratch / "polluted")
    (trial.cwd / "test_it.py").write_text(_source())
    [module] = DETECT_POLLUTION.prefix().rglob("detect_test_pollution.py")
    shutil.copy(module, trial.cwd)
    out = trial.folder / "results"
    trial.run([context.binary, "run", "--python", python(), "--out", out])

    def own() -> Timing:
        options = ["--python", str(python()), "--out", str(out), "--json"]
        timing, text = trial.capture([context.binary, "why", _VICTIM, *options])
        answer = json.loads(text)
        if answer["after"] != [_POLLUTER] or answer["processes"] > _MOST_PROCESSES:
            raise trial.failure(f"gpu-test answered {answer}")
        return timing

    def peer() -> float:
        options = ["--failing-test", _VICTIM, "--tests", "test_it.py"]
        timing, text = trial.capture([python(), "-c", _PEER, *options])
        if _POLLUTER not in text:
            raise trial.failure("detect-test-pollution has not found the polluter")
        return timing.seconds

    yield Sides(own, peer, f"1 of {_TESTS} tests", interpreter.versions())


WHY = Row("why", _prepare, "detect-test-pollution", FasterBy(1))
