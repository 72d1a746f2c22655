"""Tests on several ranks, with real torch and gloo. Many share a run, since torch loads slowly."""

import json

import pytest

from support.project import Project

pytestmark = [pytest.mark.torch, pytest.mark.slow]

HEAD = """
import os, sys, time, pytest, torch, torch.distributed as dist
from gpu_test import DistributedFixture, DistributedTest
ranks = pytest.mark.distributed
def note(name, value):
    with open(name, "a") as file: file.write(f"{value}\\n")
def reduce():
    total = torch.tensor([dist.get_rank() + 1])
    dist.all_reduce(total)
    assert total.item() == sum(range(1 + int(os.environ["WORLD_SIZE"])))
"""

WORKING = """
import threaded, warm, numpy
from unittest import mock
torch.ones(900, 900) @ torch.ones(900, 900)  # pytest's process now has OpenMP threads.

class TestSizes(DistributedTest):
    world_size = [2, 3]
    def test_list(self): reduce(); note("list", dist.get_world_size())
    @pytest.mark.world_size(1)
    @pytest.mark.parametrize("world_size", [3])
    def test_mark(self, world_size): assert dist.get_world_size() == 1
    @pytest.mark.parametrize("world_size", [3])
    def test_argument(self, world_size): assert dist.get_world_size() == 3

@ranks(world_size=3, init_method="env://")
def test_env(): reduce(); assert dist.get_backend() == "gloo"
@ranks(world_size=2, init_distributed=False)
def test_joins_by_itself():
    assert not dist.is_initialized()
    dist.init_process_group("gloo"); reduce()
@ranks(world_size=2, set_dist_env=False)
def test_no_variables(): assert "RANK" not in os.environ and dist.get_world_size() == 2

@pytest.fixture(params=[7, 8])
def value(request): note("fixture", os.getpid()); return torch.tensor(request.param)
class saved(DistributedFixture):
    world_size = 3
    def run(self, value, class_tmpdir): torch.save(value, str(class_tmpdir / os.environ["RANK"]))
class saved_by_one(saved):
    world_size = 1
class TestFixtures(DistributedTest):
    def setup_method(self): self.prepared = 5
    def test_load(self, saved, value, class_tmpdir, plain="kept"):
        assert (torch.load(str(class_tmpdir / "2")), plain, self.prepared) == (value, "kept", 5)
    @mock.patch("os.getlogin")
    def test_subclass(self, getlogin, saved_by_one): assert os.getlogin is getlogin

class TestReuse(DistributedTest):
    reuse_dist_env = True
    @pytest.mark.parametrize("n", range(3))
    def test_it(self, n, monkeypatch):
        reduce(); note("reused", os.getpid())
        assert not hasattr(os, "patched")
        monkeypatch.setattr(os, "patched", True, raising=False)

@ranks(world_size=2)
@pytest.mark.parametrize("n", range(2))
def test_fresh(n):
    torch.ones(900, 900) @ torch.ones(900, 900)
    assert warm.process != os.getpid() and threaded.process == os.getpid()
    note("fresh", (os.getpid(), numpy.random.rand()))
    print("secret", os.environ["MY_TOKEN"], "of", dist.get_rank())

@pytest.fixture
def changed(monkeypatch): monkeypatch.setenv("MODE", "other")
@ranks(world_size=1)
def test_changed_variable(changed): assert warm.mode == "other"
@ranks(world_size=1, non_daemonic_procs=True)
def test_cold(): assert warm.process == os.getpid() and warm.mode is None
"""

FAULTS = """
import ctypes, subprocess, threading
def only(rank): return dist.get_rank() == rank

@ranks(world_size=3)
def test_fails():
    subprocess.Popen(["sleep", "600"], start_new_session=True)
    print("said by", dist.get_rank()); dist.barrier()
    found = 41
    if only(1): assert found + 2 == 42
    dist.barrier()
@ranks(world_size=2)
def test_fails_after_leaving():
    if only(1): dist.destroy_process_group(); time.sleep(0.2); raise KeyError("the cause")
    dist.barrier()
@ranks(world_size=3)
def test_crashes():
    if only(2): ctypes.string_at(0)
    dist.barrier()
@ranks(world_size=2)
def test_exits():
    if only(1): os._exit(0)
    dist.barrier()
@ranks(world_size=2)
def test_skips():
    if only(1): pytest.skip("not on this rank")
    dist.barrier()
@ranks(world_size=2)
def test_skip_hides_no_failure():
    if only(0): pytest.skip("no")
    time.sleep(3); assert "connection closed" == "open"
@ranks(world_size=2)
def test_xfails(): pytest.xfail("known")
@ranks(world_size=2)
@pytest.mark.xfail(raises=KeyError)
def test_raises_as_marked(): raise KeyError

def wait_for_nobody(): dist.recv(torch.ones(1), 1)
def sleep_forever(): time.sleep(600)
def deadlock(): [wait_for_nobody, sleep_forever, int][dist.get_rank()]()
# A deadlock reuses the ranks of the test before it, so that their start is not under its limit.
@ranks(world_size=3, reuse_dist_env=True)
def test_starts_ranks(): pass
@ranks(world_size=3, reuse_dist_env=True, exec_timeout=4)
def test_deadlock(): deadlock()

@pytest.fixture
def lock(): return threading.Lock()
@ranks(world_size=2)
def test_unpicklable(lock): pass
@ranks(world_size=0)
def test_no_ranks(): pass
@ranks(world_size=2, requires_cuda_env=True)
def test_needs_gpus(): assert False

class TestReuse(DistributedTest):
    reuse_dist_env = True
    def test_breaks(self): assert only(0); dist.barrier()
    def test_gets_new_ranks(self): reduce()

@ranks(world_size=3, reuse_dist_env=True)
def test_starts_ranks_again(): pass
@ranks(world_size=3, reuse_dist_env=True)
@pytest.mark.timeout(5, method="thread")
def test_deadlock_until_our_timeout(): deadlock()
def test_after(): pass
"""


@pytest.fixture(scope="session")
def working(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("working"))
    project.load_plugins()
    project.write({"test_it.py": HEAD + WORKING, "gpu-test.yml": "preload: [warm, threaded]"})
    identify = "import os, threading, time; process, mode = os.getpid(), os.environ.get('MODE')\n"
    thread = "threading.Thread(target=time.sleep, args=[600], daemon=True).start()"
    project.install({"warm.py": identify, "threaded.py": identify + thread})
    env = {"MY_TOKEN": "hunter2hunter2", "CUDA_VISIBLE_DEVICES": ""}
    return project, project.run(env=env)


@pytest.fixture(scope="session")
def faulty(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("faulty"))
    project.load_plugins()
    project.write(HEAD + FAULTS)
    return project.run(env={"CUDA_VISIBLE_DEVICES": ""})


@pytest.mark.xdist_group("working")
def test_sizes_init_methods_fixtures_and_starts_all_work(working):
    project, run = working
    run.assert_passed(17)
    assert project.lines("list") == ["2", "2", "3", "3", "3"]
    assert len(project.lines("fixture")) == 4 and len(set(project.lines("fixture"))) == 1


@pytest.mark.xdist_group("working")
def test_ranks_are_fresh_and_seeded_apart_unless_reused(working):
    project, _ = working
    processes, numbers = zip(*(line.split() for line in project.lines("fresh")), strict=True)
    assert len(set(processes)) == len(set(numbers)) == 4
    assert len(project.lines("reused")) == 6 and len(set(project.lines("reused"))) == 2


@pytest.mark.xdist_group("working")
def test_each_rank_has_a_log_with_secrets_masked(working):
    _, run = working
    for rank in range(2):
        (log,) = (run.out / "logs").glob(f"*.rank-{rank}.log")
        assert f"==== test_it.py::test_fresh[1]\nsecret *** of {rank}\n" in log.read_text()


@pytest.mark.xdist_group("faulty")
def test_a_fault_costs_only_its_own_test(faulty):
    others = {name: outcome for name, outcome in faulty.outcomes.items() if outcome != "failed"}
    assert others == {
        **dict.fromkeys(["test_skips", "test_needs_gpus"], "skipped"),
        **dict.fromkeys(["test_xfails", "test_raises_as_marked"], "xfailed"),
        **dict.fromkeys(["TestReuse::test_gets_new_ranks", "test_after"], "passed"),
        **dict.fromkeys(["test_starts_ranks", "test_starts_ranks_again"], "passed"),
    }
    assert (faulty.code, len(faulty.outcomes)) == (1, 18)


@pytest.mark.xdist_group("faulty")
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("test_fails", "rank 1 of 3: assert (41 + 2) == 42"),
        ("test_fails_after_leaving", "rank 1 of 2: KeyError: 'the cause'"),
        ("test_crashes", "rank 2 of 3 crashed with SIGSEGV"),
        ("test_exits", "rank 1 of 2 ended with exit code 0"),
        ("test_skips", "not on this rank"),
        ("test_unpicklable", "`lock` cannot be sent to the ranks"),
        ("test_no_ranks", "world_size must be a number from 1 up"),
        ("test_needs_gpus", "needs 2 GPUs, and this machine has none"),
    ],
)
def test_the_cause_is_named_and_the_errors_that_follow_from_it_are_not(faulty, name, message):
    assert message in faulty.tests[name]["message"]
    assert "by peer" not in json.dumps(faulty.tests[name])


@pytest.mark.xdist_group("faulty")
def test_a_failure_has_its_place_and_every_ranks_output(faulty):
    test = faulty.tests["test_fails"]
    assert "found + 2 == 42" in (HEAD + FAULTS).splitlines()[test["line"] - 1]
    assert all(f"[rank {rank}] said by {rank}" in test["output"] for rank in range(3))
    assert "in test_crashes" in faulty.tests["test_crashes"]["traceback"]


@pytest.mark.xdist_group("faulty")
@pytest.mark.parametrize("name", ["test_deadlock", "test_deadlock_until_our_timeout"])
def test_a_deadlock_shows_every_ranks_stack(faulty, name):
    stacks = faulty.tests[name]["traceback"].lower()
    assert all(
        part in stacks for part in ["in wait_for_nobody", "in sleep_forever", "rank 0", "rank 2"]
    )
    assert "in _keep" not in stacks and "in _receive" not in stacks


def test_two_runs_at_once_use_different_ports(tmp_path):
    projects = [Project(tmp_path / name) for name in "ab"]
    for project, other in zip(projects, reversed(projects), strict=True):
        meet = f"""
@pytest.mark.parametrize("turn", ["x", "y"])
@ranks(world_size=2, init_method="env://", backend="gloo")
def test_it(turn):
    note(turn, os.environ["MASTER_PORT"])
    while not os.path.exists("{other.root}/" + turn): time.sleep(0.01)
    reduce()
"""
        project.write(HEAD + meet)
    started = [project.start() for project in projects]
    for project, process in zip(projects, started, strict=True):
        project.finish(process).assert_passed(2)
    assert len({port for project in projects for port in project.lines("x")}) == 2


def test_ranks_lose_no_set_up_no_warning_and_no_failure(project):
    tests = """
import threading
class TestState(DistributedTest):
    world_size, reuse_dist_env, cases = 1, True, []
    @classmethod
    def setup_class(cls): cls.cases, cls.lock = [1], threading.Lock()
    async def prepare_rank(self): self.is_prepared = True
    @pytest.mark.parametrize("n", range(2))
    def test_kept(self, n): assert self.cases == [1] and self.is_prepared

class TestSkipped(DistributedTest):
    world_size, reuse_dist_env = 1, True
    def prepare_rank(self): pytest.skip()
    @pytest.mark.parametrize("n", range(2))
    def test_skipped(self, n): pass

@pytest.mark.filterwarnings("error::pytest.PytestWarning")
class TestWarned(DistributedTest):
    world_size = 1
    def test_returns(self): return False
    def test_thread(self): thread = threading.Thread(target=lambda: 1 / 0); thread.start(); thread.join()

@ranks(world_size=2)
def test_fails_and_is_left_alone():
    if dist.get_rank(): pytest.skip()
    try: assert False
    finally: dist.barrier()
"""
    project.write(HEAD + tests)
    assert list(project.run().outcomes.values()) == 2 * ["passed"] + 2 * ["skipped"] + 3 * [
        "failed"
    ]


@pytest.mark.parametrize(("cards", "backend"), [(1, "gloo"), (2, "nccl")])
@pytest.mark.thorough
def test_nccl_is_the_default_only_if_each_rank_has_a_gpu(project, gpus, cards, backend):
    gpus.plug(cards)
    tests = f"""
torch.cuda.is_available = dist.is_nccl_available = lambda: True
torch.cuda.device_count, torch.cuda.current_device = (lambda: {cards}), (lambda: 0)
torch.cuda.set_device = dist.barrier = lambda *args, **options: None
dist.init_process_group = lambda backend, *args, **options: note("backends", backend)
@pytest.mark.gpus({cards})
@ranks(world_size=2)
def test(): pass
"""
    project.write(HEAD + tests)
    assert (project.run().code, project.lines("backends")) == (0, [backend] * 2)
