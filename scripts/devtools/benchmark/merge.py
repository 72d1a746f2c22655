"""`gpu-test merge` on 100 shards, against itself on 10."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from devtools.benchmark.row import Context, Row, Sides, TimeAtMost
from devtools.benchmark.trial import Timing, Trial

_TESTS = 5000
_FEW = 10
_MANY = 100


def _shard(number: int, count: int) -> dict[str, object]:
    tests = [
        {
            "id": f"tests/test_{number}_{index // 50}.py::test_gemm[fp8-{index}]",
            "outcome": "passed",
            "flaky": False,
            "attempts": 1,
            "worker": 0,
            "start": index / 10,
            "duration": (index * number % 97) / 1000,
        }
        for index in range(_TESTS)
    ]
    seconds = _TESTS / 10
    suite = {
        "name": "unit",
        "shard": f"{number}/{count}",
        "split": {"total": count * _TESTS, "collection": "c", "assignment": "a"},
        "status": "passed",
        "duration": seconds,
        "warnings": [],
        "workers": [{"number": 0, "start": 0, "duration": seconds, "gpus": []}],
        "tests": tests,
    }
    return {"version": 1, "status": "passed", "duration": seconds, "suites": [suite]}


def _write_shards(folder: Path, count: int) -> None:
    for number in range(1, count + 1):
        (folder / str(number)).mkdir(parents=True)
        (folder / str(number) / "results.json").write_text(json.dumps(_shard(number, count)))


@contextmanager
def _against_itself(context: Context) -> Iterator[Sides]:
    trial = Trial(context.scratch / "trial")
    for count in (_FEW, _MANY):
        _write_shards(trial.folder / str(count), count)

    def merge(count: int) -> Timing:
        out = trial.cwd / "merged"
        shutil.rmtree(out, ignore_errors=True)
        # Flush now, so that the timed command does not wait for the previous one's writes.
        os.sync()
        timing, _ = trial.capture(
            [context.binary, "merge", trial.folder / str(count), "--out", out]
        )
        if (out / "junit.xml").read_text().count("<testcase ") != count * _TESTS:
            raise trial.failure(f"the merge of {count} shards does not have each test once")
        return timing

    size = f"{_MANY} shards of {_TESTS:,} tests"
    yield Sides(lambda: merge(_MANY), lambda: merge(_FEW).seconds, size, "")


ROWS = [Row("merge", _against_itself, f"gpu-test on {_FEW} shards", TimeAtMost(12))]
