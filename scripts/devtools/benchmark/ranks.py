"""What fresh ranks cost: forks of a snapshot, against a new `forkserver` pool for each test."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from devtools.benchmark.row import Context, FasterBy, Row, Sides
from devtools.benchmark.suites import interpreter
from devtools.benchmark.trial import Timing, Trial
from devtools.commands import Command

_COUNT = 30
_TESTS = """
import os, pytest, torch, torch.distributed as dist
from {base} import DistributedTest

class TestSum(DistributedTest):
    world_size, backend = 2, "gloo"

    @pytest.mark.parametrize("number", range({count}))
    def test_all_reduce(self, number):
        total = torch.tensor([number + dist.get_rank()])
        dist.all_reduce(total)
        assert total.item() == 2 * number + 1
        with open("processes", "a") as file:
            print(os.getpid(), file=file)
"""
_POOL = """
import multiprocessing, torch.distributed as dist

class DistributedTest:
    def launch(self, name, number, store):
        with multiprocessing.get_context("forkserver").Pool(self.world_size) as pool:
            pool.starmap(self.rank, [(n, name, number, store) for n in range(self.world_size)])

    def rank(self, rank, name, number, store):
        dist.init_process_group(self.backend, store, rank=rank, world_size=self.world_size)
        dist.barrier()
        getattr(self, name)(number)
        dist.barrier()
        dist.destroy_process_group()
"""
_POOL_CONFTEST = """
def pytest_pyfunc_call(pyfuncitem):
    store = f"file://{pyfuncitem._request.getfixturevalue('tmp_path')}/store"
    pyfuncitem.cls().launch(pyfuncitem.originalname, pyfuncitem.funcargs["number"], store)
    return True
"""


@contextmanager
def _sides(context: Context) -> Iterator[Sides]:
    python = interpreter.python()

    def run(command: Command, base: str, files: dict[str, str]) -> Timing:
        trial = Trial(context.scratch / "trial")
        for name, text in {**files, "test_sum.py": _TESTS.format(base=base, count=_COUNT)}.items():
            (trial.cwd / name).write_text(text)
        timing = trial.run(command)
        if timing.exit_code or len({*(trial.cwd / "processes").read_text().split()}) != 2 * _COUNT:
            raise trial.failure("not every test passed on two ranks of its own")
        return timing

    pool = {"pool.py": _POOL, "conftest.py": _POOL_CONFTEST}
    yield Sides(
        lambda: run([context.binary, "run", "-p", python], "gpu_test", {}),
        lambda: run([python, "-m", "pytest"], "pool", pool).seconds,
        f"{_COUNT} tests",
        interpreter.versions(),
    )


ROWS = [Row("ranks", _sides, "a forkserver pool per test", FasterBy(12))]
