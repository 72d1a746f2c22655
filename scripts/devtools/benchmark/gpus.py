"""Measures how busy the scheduler keeps the GPUs, using a fake driver and tests that sleep."""

from __future__ import annotations

import json
import random
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from devtools import paths
from devtools.benchmark.row import Context, FasterBy, Row, Sides, TimeAtMost
from devtools.benchmark.trial import Timing, Trial
from devtools.commands import Command, output_of
from devtools.environments import DEMO

COUNT = 8
DRIVER = "a fake GPU driver"
_TESTS_PER_FILE = 10
# How many tests ask for each number of GPUs.
_MIXED = {1: 160, 2: 60, 8: 10}
_EVEN = [(1, 0.5)] * 320

_BUILD_DRIVER = """
import json, pathlib, sys
sys.path.insert(0, sys.argv[1])
from support import fake_gpus
print(json.dumps(fake_gpus.build(pathlib.Path(sys.argv[2]), int(sys.argv[3]))))
"""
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


def fake_driver(context: Context, gpus: int) -> dict[str, str]:
    """Builds a driver with so many GPUs, and returns the variables that lead to it."""
    build: Command = [DEMO.program("python"), "-B", "-c", _BUILD_DRIVER, paths.REPOSITORY / "tests"]
    folder = tempfile.mkdtemp(dir=context.scratch)
    variables: dict[str, str] = json.loads(output_of([*build, f"{folder}/driver", str(gpus)]))
    return variables


def _runner(context: Context, tests: Tests, gpus: int) -> Callable[[], Timing]:
    python = DEMO.program("python")
    driver = fake_driver(context, gpus)

    def run() -> Timing:
        trial = Trial(context.scratch / "trial")
        _write(trial, tests)
        timing = trial.run([context.binary, "run", "-p", python, "--gpus-per-worker=1"], env=driver)
        results = json.loads((trial.cwd / "gpu-test-results/results.json").read_bytes())
        outcomes = [test["outcome"] for suite in results["suites"] for test in suite["tests"]]
        if timing.exit_code != 0 or outcomes != ["passed"] * len(tests):
            raise trial.failure("not every test passed on the GPUs that it asked for")
        return timing

    return run


def _write(trial: Trial, tests: Tests) -> None:
    (trial.cwd / "conftest.py").write_text(_CONFTEST)
    for start in range(0, len(tests), _TESTS_PER_FILE):
        functions = [
            f"@pytest.mark.gpus({count})\ndef test_{number}(occupy): occupy({count}, {seconds})\n"
            for number, (count, seconds) in enumerate(tests[start : start + _TESTS_PER_FILE])
        ]
        (trial.cwd / f"test_{start:03}.py").write_text("import pytest\n" + "".join(functions))


@contextmanager
def _mixed(context: Context) -> Iterator[Sides]:
    rng = random.Random(1)
    counts = [count for count, many in _MIXED.items() for _ in range(many)]
    rng.shuffle(counts)
    tests = [(count, round(rng.uniform(0.5, 1.5), 2)) for count in counts]
    bound = sum(count * seconds for count, seconds in tests) / COUNT
    yield Sides(_runner(context, tests, COUNT), lambda: bound, f"{len(tests)} tests", DRIVER)


@contextmanager
def _eight(context: Context) -> Iterator[Sides]:
    on_one = _runner(context, _EVEN, 1)
    yield Sides(
        _runner(context, _EVEN, COUNT), lambda: on_one().seconds, f"{len(_EVEN)} tests", DRIVER
    )


ROWS = [
    Row("gpus/mixed", _mixed, "the lower bound", TimeAtMost(1.15)),
    Row("gpus/eight", _eight, "gpu-test on one GPU", FasterBy(7)),
]
