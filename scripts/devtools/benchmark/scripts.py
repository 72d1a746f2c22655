"""A script of three pytest calls: what leases gain, and what supervising it costs without them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from devtools.benchmark import gpus
from devtools.benchmark.row import Context, FasterBy, Row, Sides, TimeAtMost
from devtools.benchmark.trial import Timing, Trial
from devtools.commands import Command
from devtools.environments import BENCH

_CALLS = ("a", "b", "c")
_COUNT = 96
_TESTS = f"""
import time, pytest

@pytest.mark.parametrize("number", range({_COUNT}))
def test_sleep(number):
    time.sleep(0.5)
"""


@contextmanager
def _sides(keys: dict[str, object], context: Context) -> Iterator[Sides]:
    python = BENCH.program("python")
    driver = gpus.fake_driver(context, gpus.COUNT)

    def run(command: Command) -> Timing:
        trial = Trial(context.scratch / "trial")
        for call in _CALLS:
            (trial.cwd / f"test_{call}.py").write_text(_TESTS)
        lines = [f"{python} -m pytest test_{call}.py" for call in _CALLS]
        (trial.cwd / "qa.sh").write_text("\n".join(["set -e", *lines, ""]))
        config = {"suites": {"qa": {"run": "bash qa.sh", **keys}}}
        (trial.cwd / "gpu-test.yml").write_text(json.dumps(config))
        timing = trial.run(command, env=driver)
        if timing.exit_code or trial.log.read_text().count(f"= {_COUNT} passed") != len(_CALLS):
            raise trial.failure("not every call says that its tests passed")
        return timing

    yield Sides(
        lambda: run([context.binary, "run", "-p", python]),
        lambda: run(["bash", "qa.sh"]).seconds,
        f"{len(_CALLS)} calls of {_COUNT} tests",
        gpus.DRIVER,
    )


ROWS = [
    Row("script/leases", partial(_sides, {"gpus-per-worker": 1}), "bash", FasterBy(6)),
    Row("script/plain", partial(_sides, {}), "bash", TimeAtMost(1.05)),
]
