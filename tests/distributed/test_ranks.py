"""How ranks start, report and end. A stand-in for torch lets these tests run on Python 3.7 too."""

import signal
import subprocess

import pytest

from support.paths import PYTHON_PACKAGE
from support.run import wait_for

BARE_TORCH = {"torch/__init__.py": "", "torch/distributed.py": "is_available = lambda: False"}

IN_A_FOLDER = {
    "conftest.py": """
        import os, gpu_test
        class prepared(gpu_test.DistributedFixture):
            init_distributed, backend = False, "gloo"
            def run(self, tmp_path): (tmp_path / os.environ["RANK"]).write_text(__file__)
        """,
    "test_{}.py": """
        import multiprocessing, os, unittest, pytest, gpu_test
        alone = pytest.mark.distributed(world_size=2, init_distributed=False, backend="gloo")
        def child(): pass
        @alone
        def test_passes(prepared, tmp_path):
            assert os.path.dirname((tmp_path / "1").read_text()) == os.path.dirname(__file__)
            process = multiprocessing.get_context("spawn").Process(target=child)
            process.start(); process.join()
            assert process.exitcode == 0
        class TestNested:
            class inner(gpu_test.DistributedFixture):
                init_distributed, backend = False, "gloo"
                def run(self): pytest.skip("from a fixture")
            def test_skips(self, inner): pass
            @alone
            def test_fails(self): assert os.environ["RANK"] * 2 == "00"
        class TestCase(unittest.TestCase):
            @alone
            def test_refused(self): pass
        """,
}


@pytest.mark.parametrize(
    "args", [[], pytest.param(["--isolate", "file"], marks=pytest.mark.oldest_python), ["-j", "2"]]
)
@pytest.mark.thorough
def test_ranks_find_their_code_in_any_kind_of_worker(project, args):
    project.install(BARE_TORCH)
    for folder in "abc":
        project.write({f"{folder}/{k.format(folder)}": v for k, v in IN_A_FOLDER.items()})
    run = project.run(*args)
    for name, outcome, message in [
        ("test_passes", "passed", ""),
        ("TestNested::test_skips", "skipped", "from a fixture"),
        ("TestNested::test_fails", "failed", "rank 1 of 2: AssertionError: assert ('1' * 2) =="),
        ("TestCase::test_refused", "error", "cannot run on ranks"),
    ]:
        for test in (run.tests[f"{folder}/test_{folder}.py::{name}"] for folder in "abc"):
            assert test["outcome"] == outcome and message in (test.get("message") or "")


@pytest.mark.oldest_python
def test_ranks_on_gpus_get_a_lease_of_their_size(project, gpus):
    """The ranks get a torch that asks the fake driver."""
    gpus.plug(4)
    project.install(
        {
            "torch/__init__.py": "from . import cuda",
            "torch/distributed.py": "is_available = lambda: False",
            "torch/cuda.py": """
                import fake_gpu
                is_available = device_count = lambda: len(fake_gpu.cards())
                def set_device(index): global card; card = fake_gpu.cards()[index]
                """,
        }
    )
    project.write(
        """
        import shutil, types, fake_gpu, pytest, torch
        from gpu_test import DistributedFixture, DistributedTest
        shutil.disk_usage = lambda path: types.SimpleNamespace(free=64 << 20)
        fake_gpu.cards()  # pytest's process has now started CUDA.
        def note(name):
            with open(name, "a") as file: print(len(fake_gpu.cards()), torch.cuda.card, file=file)
        class four(DistributedFixture):
            world_size, init_distributed = 4, False
            def run(self): note("fixture")
        class TestIt(DistributedTest):
            world_size, init_distributed = 3, False
            def test_three(self): note("three")
            def test_fixture(self, four): pass
            @pytest.mark.world_size([2, 5])
            def test_list(self): note("list")
            @pytest.mark.gpus(1)
            def test_shared(self): note("shared")
        """
    )
    run = project.run("--gpus-per-worker", "1")
    assert (run.code, list(run.outcomes.values()).count("passed")) == (0, 3)
    assert run.tests["TestIt::test_list"]["message"] == "needs 5 GPUs, and this machine has 4"
    for name, cards, ranks in [
        ("three", 3, 3),
        ("fixture", 4, 4),
        ("list", 2, 2),
        ("shared", 1, 3),
    ]:
        seen, selected = zip(*map(str.split, project.lines(name)), strict=True)
        assert (seen, len(set(selected))) == ((str(cards),) * ranks, cards)
    assert "/dev/shm has only 64 MiB free" in run.console


ALONE = """
import os, signal, subprocess, sys, pytest, torch
alone = pytest.mark.distributed(world_size=1, init_distributed=False, backend="gloo")
"""


@pytest.mark.oldest_python
def test_a_rank_inherits_nothing_from_the_one_before(project):
    project.install({**BARE_TORCH, "late.py": "import os; process = os.getpid()"})
    first = """
def note():
    state = os.listdir("/proc/self/fd"), signal.pthread_sigmask(signal.SIG_BLOCK, [])
    print(state, file=open("state", "a"))
@alone
def test_litters():
    note()
    os.kill(os.getppid(), signal.SIGTERM)
    print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid, file=open("left", "w"))
@alone
def test_next():
    note()
    assert not os.path.exists("/proc/" + open("left").read().strip())
@alone
def test_kills_its_keeper():
    os.kill(os.getppid(), signal.SIGKILL); signal.pause()
@alone
def test_after(): note()
"""
    second = "import late\n@alone\ndef test_preloaded(): assert late.process != os.getpid()"
    project.write({"test_a.py": ALONE + first, "test_b.py": ALONE + second})
    project.write({"gpu-test.yml": "preload: [late]"})
    run = project.run()
    assert list(run.outcomes.values()).count("passed") == 4
    assert "lost with its keeper" in run.tests["test_a.py::test_kills_its_keeper"]["message"]
    assert project.lines("state") == project.lines("state")[:1] * 3


@pytest.mark.oldest_python
@pytest.mark.parametrize(("selected", "imports"), [("test_ranks", 2), ("test_plain", 1)])
@pytest.mark.thorough
def test_the_snapshot_loads_torch_during_collection_and_stays_only_if_needed(
    project, selected, imports
):
    # Each import of torch waits for the other.
    torch = """
import os, time
print(os.getpid(), file=open("imports", "a"), flush=True)
while len(open("imports").readlines()) < 2: time.sleep(0.01)
"""
    project.install({**BARE_TORCH, "torch/__init__.py": torch})
    tests = f"""
def check():
    assert sum(os.path.exists("/proc/" + p) for p in open("imports").read().split()) == {imports}
@alone
def test_ranks(): check()
def test_plain(): check()
"""
    project.write(ALONE + tests)
    (project.libraries / "gpu_test").symlink_to(PYTHON_PACKAGE)
    command = [project.python, "-m", "pytest", "-p", "gpu_test._plugin", "-k", selected]
    subprocess.run(command, cwd=project.root, env=project.env, check=True, timeout=60)


@pytest.mark.oldest_python
@pytest.mark.parametrize("platform", ["linux", "darwin"])
@pytest.mark.thorough
def test_nothing_outlives_a_sigkill_of_plain_pytest(project, platform):
    (project.libraries / "gpu_test").symlink_to(PYTHON_PACKAGE)
    pretend = f"import sys, pytest; sys.platform = {platform!r}"
    project.install({**BARE_TORCH, "sitecustomize.py": pretend})
    project.write(
        """
        import os, subprocess, time, pytest
        @pytest.mark.distributed(world_size=2, init_distributed=False, backend="gloo")
        def test_passes(): pass
        @pytest.mark.distributed(world_size=2, init_distributed=False, backend="gloo")
        def test_hangs():
            subprocess.Popen(["sleep", "600"])
            open("up" + os.environ["RANK"], "w"); time.sleep(600)
        """
    )
    command = [project.python, "-m", "pytest", "-x", "-p", "gpu_test._plugin"]
    with subprocess.Popen(command, cwd=project.root, env=project.env) as process:
        try:
            wait_for(lambda: len(list(project.root.glob("up?"))) == 2 or process.poll() is not None)
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL
    wait_for(lambda: not project.processes())


@pytest.mark.oldest_python
def test_an_async_generator_fails(project):
    project.install(BARE_TORCH)
    project.write(
        """
        import gpu_test
        class TestIt(gpu_test.DistributedTest):
            init_distributed, backend = False, "gloo"
            async def test_a(self): yield
        """
    )
    run = project.run()
    assert run.code == 1
    assert "has a `yield`" in run.tests["TestIt::test_a"]["message"]


def test_a_conftest_cannot_call_a_test_in_place_of_its_ranks_and_their_threads_count(project):
    project.install(BARE_TORCH)
    conftest = """
        import pytest
        @pytest.hookimpl(tryfirst=True)
        def pytest_pyfunc_call(pyfuncitem):
            pyfuncitem.obj()
            return True
    """
    tests = """
        import os, threading, gpu_test
        class TestIt(gpu_test.DistributedTest):
            init_distributed, backend = False, "gloo"
            def test_rank(self): assert os.environ.get("RANK") != "1"
            def test_thread(self):
                threading.Thread(target=lambda: threading.main_thread().join() or os.abort()).start()
    """
    project.write({"conftest.py": conftest, "test_it.py": tests})
    assert list(project.run().outcomes.values()) == ["failed", "failed"]


@pytest.mark.oldest_python
def test_a_base_class_prepares_each_rank_and_wraps_each_test_and_filters_reach_them(project):
    project.install(BARE_TORCH)
    project.write("""
        import warnings, pytest, gpu_test
        steps = []
        class Prepared:
            init_distributed, backend = False, "gloo"
            def prepare_rank(self): steps.append("prepared")
        class saved(Prepared, gpu_test.DistributedFixture):
            def run(self): assert steps == ["prepared"]
        class TestIt(Prepared, gpu_test.DistributedTest):
            def run(self, **fixtures):
                steps.append(list(fixtures))
                super().run(**fixtures)
            def test_steps(self, saved): assert steps == ["prepared", ["saved"]]
            @pytest.mark.filterwarnings("error:not reduced")
            def test_warns(self): warnings.warn("not reduced")
        class TestNeverRun(Prepared, gpu_test.DistributedTest):
            def run(self): pass
            def test(self): pass
    """)
    run = project.run()
    assert list(run.outcomes.values()) == ["passed", "failed", "failed"]
    assert "TestNeverRun.run has not run the test" in run.tests["TestNeverRun::test"]["message"]


REUSING = """
import os, threading, time, warnings, pytest
alone = pytest.mark.distributed(world_size=2, init_distributed=False, reuse_dist_env=True)
"""


@pytest.mark.oldest_python
def test_ranks_see_the_class_as_its_setup_has_left_it(project):
    tests = """
class TestBase:
    is_set, cases = False, {"fp16": []}
    @classmethod
    def setup_class(cls):
        TestBase.is_set, cls.lock = True, threading.Lock()
        cls.cases["fp16"].append(1)
    @pytest.fixture
    def unset(self, monkeypatch): monkeypatch.setattr(type(self), "mode", "odd", raising=False)
    def test_plain(self): pass
    @alone
    def test_set(self, unset): assert TestBase.is_set and self.cases["fp16"] and self.mode == "odd"
    @alone
    def test_undone(self): assert not hasattr(self, "mode")
    @alone
    def test_lock(self): hasattr(self, "lock")
class TestDerived(TestBase): pass
"""
    project.write(REUSING + tests)
    run = project.run()
    assert list(run.outcomes.values()) == 2 * ["passed", "passed", "passed", "failed"]
    assert "`TestBase.lock` cannot be sent" in run.tests["TestBase::test_lock"]["message"]


def test_a_rank_gets_what_a_hook_or_a_set_up_has_changed_within_its_class(project):
    tests = """
import types
def pytest_generate_tests(metafunc): metafunc.cls.backend = "fused"
class TestIt:
    backend, config, data, old = "plain", types.SimpleNamespace(dtype="fp32"), bytearray(1), 1
    @classmethod
    def setup_class(cls):
        cls.config.dtype, cls.data[0] = "fp16", 7
        del cls.old
        cls.weights = []
        cls.optimizer = [cls.weights]
    def setup_method(self): self.callback = self.setup_method
    @alone
    def test(self):
        assert (self.backend, self.config.dtype, self.data[0]) == ("fused", "fp16", 7)
        assert not hasattr(self, "old") and self.optimizer[0] is self.weights
        assert self.callback.__self__ is self
class TestUnpicklable:
    config = types.SimpleNamespace(activation=lambda: 1, dtype="fp32")
    @classmethod
    def setup_class(cls): cls.config.dtype = "fp16"
    @alone
    def test(self):
        with pytest.raises(RuntimeError, match="cannot be sent"): self.config
"""
    project.write(REUSING + tests)
    project.run().assert_passed(2)


@pytest.mark.oldest_python
@pytest.mark.parametrize(("other", "outcome"), [("assert 0", "failed"), ("pass", "xfailed")])
def test_an_expected_error_on_one_rank_excuses_no_other(project, other, outcome):
    test = f"""
@pytest.mark.xfail(raises=NotImplementedError)
@alone
def test():
    if os.environ["RANK"] == "0": raise NotImplementedError
    time.sleep(0.3); {other}
"""
    project.write(REUSING + test)
    assert project.run().outcomes == {"test": outcome}


def test_the_warnings_of_ranks_count_as_their_tests(project):
    tests = """
class Handle:
    def __del__(self): raise RuntimeError("never waited for")
@alone
@pytest.mark.filterwarnings("error")
def test_unraisable(): Handle()
@alone
def test_warns():
    for number in range(3): warnings.warn(f"slow path {number}")
"""
    project.write(REUSING + tests)
    run = project.run()
    assert run.outcomes == {"test_unraisable": "failed", "test_warns": "passed"}
    assert "slow path 2" in run.console
    codes = [project.run("--", "-k", "warns", "-o", f"max_warnings={most}").code for most in (2, 3)]
    assert codes == [1, 0]


def test_a_rank_sees_a_module_and_a_default_as_pytest_does(project):
    test = """
        import os, pytest
        DATA = os.path.exists("data")
        @pytest.fixture(autouse=True)
        def tolerance(monkeypatch, tmp_path): monkeypatch.chdir(tmp_path); return 1.0
        @pytest.mark.distributed(world_size=2, init_distributed=False, backend="gloo")
        def test(tmp_path, tolerance=0.1):
            assert (DATA, tolerance, os.getcwd()) == (True, 0.1, str(tmp_path))
    """
    project.install(BARE_TORCH)
    project.write({"test_it.py": test, "data": ""})
    project.run().assert_passed(1)
