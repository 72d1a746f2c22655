"""Measures how busy the scheduler keeps the GPUs, using a fake driver and tests that sleep."""

from __future__ import annotations

import json
import random
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from devtools.benchmark.row import Context, FasterBy, Row, Sides, TimeAtMost
from devtools.benchmark.trial import Timing, Trial
from devtools.environments import DEMO
from devtools.fake_driver import build as build_driver

COUNT = 8
DRIVER = "a fake GPU driver"
_TESTS_PER_FILE = 10
# How many tests ask for each number of GPUs.
_MIXED = {1: 160, 2: 60, 8: 10}
_EVEN = [(1, 0.5)] * 320

# Each suite's number of half-second tests, and of workers.
_SUITES = [
    (140, 2),
    (60, 1),
    (120, 2),
    (40, 1),
    (100, 2),
    (80, 2),
    (60, 2),
    (40, 2),
    (20, 1),
    (20, 1),
]

_CONFTEST = """
import fcntl, os, time, pytest

@pytest.fixture
def occupy():
    def occupy(count, seconds):
        gpus = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
        locks = [open(f"{gpu}.lock", "w") for gpu in gpus]
        assert len(locks) == count
        for lock in locks:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(seconds)
    return occupy
"""

# Each test's number of GPUs, and its seconds.
Tests = list[tuple[int, float]]
# A suite's tests, and its workers unless it has as many as fit.
Suite = tuple[Tests, int | None]


def fake_driver(context: Context, gpus: int) -> dict[str, str]:
    """Builds a driver with so many GPUs, and returns the variables that lead to it."""
    return build_driver(DEMO.program("python"), Path(tempfile.mkdtemp(dir=context.scratch)), gpus)


def _runner(context: Context, suites: list[Suite], gpus: int) -> Callable[[], Timing]:
    python = DEMO.program("python")
    driver = fake_driver(context, gpus)

    def run() -> Timing:
        trial = Trial(context.scratch / "trial")
        _write(trial, suites)
        timing = trial.run([context.binary, "run", "-p", python, "--gpus-per-worker=1"], env=driver)
        results = json.loads((trial.cwd / "gpu-test-results/results.json").read_bytes())
        outcomes = [test["outcome"] for suite in results["suites"] for test in suite["tests"]]
        if timing.exit_code != 0 or outcomes != ["passed"] * sum(len(tests) for tests, _ in suites):
            raise trial.failure("not every test passed on the GPUs that it asked for")
        return timing

    return run


def _write(trial: Trial, suites: list[Suite]) -> None:
    (trial.cwd / "conftest.py").write_text(_CONFTEST)
    keys = {}
    for number, (tests, workers) in enumerate(suites):
        name = f"suite{number}"
        _write_tests(trial.cwd / name, tests)
        keys[name] = {"pytest": name, "workers": workers}
    (trial.cwd / "gpu-test.yml").write_text(json.dumps({"concurrent-suites": True, "suites": keys}))


def _write_tests(folder: Path, tests: Tests) -> None:
    folder.mkdir()
    for start in range(0, len(tests), _TESTS_PER_FILE):
        functions = [
            f"@pytest.mark.gpus({count})\ndef test_{number}(occupy): occupy({count}, {seconds})\n"
            for number, (count, seconds) in enumerate(tests[start : start + _TESTS_PER_FILE])
        ]
        (folder / f"test_{start:03}.py").write_text("import pytest\n" + "".join(functions))


@contextmanager
def _mixed(context: Context) -> Iterator[Sides]:
    rng = random.Random(1)
    counts = [count for count, many in _MIXED.items() for _ in range(many)]
    rng.shuffle(counts)
    tests = [(count, round(rng.uniform(0.5, 1.5), 2)) for count in counts]
    bound = sum(count * seconds for count, seconds in tests) / COUNT
    yield Sides(
        _runner(context, [(tests, None)], COUNT), lambda: bound, f"{len(tests)} tests", DRIVER
    )


@contextmanager
def _eight(context: Context) -> Iterator[Sides]:
    on_one = _runner(context, [(_EVEN, None)], 1)
    yield Sides(
        _runner(context, [(_EVEN, None)], COUNT),
        lambda: on_one().seconds,
        f"{len(_EVEN)} tests",
        DRIVER,
    )


@contextmanager
def _suites(context: Context) -> Iterator[Sides]:
    suites: list[Suite] = [([(1, 0.5)] * tests, workers) for tests, workers in _SUITES]
    total = sum(tests for tests, _ in _SUITES)
    bound = 0.5 * max(total / COUNT, *(tests / workers for tests, workers in _SUITES))
    size = f"{len(suites)} suites, {total} tests"
    yield Sides(_runner(context, suites, COUNT), lambda: bound, size, DRIVER)


ROWS = [
    Row("gpus/suites", _suites, "the lower bound", TimeAtMost(1.2)),
    Row("gpus/mixed", _mixed, "the lower bound", TimeAtMost(1.15)),
    Row("gpus/eight", _eight, "gpu-test on one GPU", FasterBy(7)),
]
