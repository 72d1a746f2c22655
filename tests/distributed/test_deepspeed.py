"""Projects with a conftest in DeepSpeed's style, and the options that such a conftest adds."""

import re

import pytest

from support.tools import from_variable

CONFTEST = """
import pytest, torch

def pytest_addoption(parser): parser.addoption("--torch_ver", default=None)

@pytest.fixture(scope="session", autouse=True)
def right_version(pytestconfig):
    if not torch.__version__.startswith(pytestconfig.getoption("torch_ver") or ""):
        pytest.exit("the project says no", returncode=2)

@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item):
    if getattr(item.cls, "is_dist_test", False):
        item.cls()(item._request)
        item.runtest = lambda: True

def pytest_runtest_teardown(item, nextitem):
    if getattr(item.cls, "reuse_dist_env", False) and not nextitem:
        instance = item.cls()
        for size, pool in instance._pool_cache.items():
            instance._close_pool(pool, size, force=True)

@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef, request):
    if getattr(fixturedef.func, "is_dist_fixture", False):
        fixturedef.func()(request)
"""

OWN_BASE = """
import multiprocessing, os, pytest

def as_rank(cls, name, rank):
    os.environ["RANK"] = str(rank)
    try: getattr(cls(), name)()
    except pytest.skip.Exception as skip: return skip.msg

class DistributedTest:
    is_dist_test, world_size, reuse_dist_env, _pool_cache = True, 2, False, {}
    def __call__(self, request): self.launch(request.function.__name__)
    def launch(self, name):
        size = self.world_size
        pool = self._pool_cache.pop(size, None) or multiprocessing.get_context("forkserver").Pool(size)
        try: skips = pool.starmap(as_rank, [(type(self), name, rank) for rank in range(size)])
        finally: self._close_pool(pool, size)
        if any(skips): pytest.skip(skips[0])
    def _close_pool(self, pool, size, force=False):
        if self.reuse_dist_env and not force: self._pool_cache[size] = pool
        else: pool.close(); pool.join()

class DistributedFixture(DistributedTest):
    def __init_subclass__(cls):
        def maker(): return lambda request: cls().launch("run")
        maker.is_dist_fixture = True
        cls.fixture = pytest.fixture(name=cls.__name__)(maker)
"""

TESTS = """
import os, pytest
from {} import DistributedFixture, DistributedTest
def note(name):
    with open("calls", "a") as file: file.write(name + os.environ["RANK"] + "\\n")

class prepared(DistributedFixture):
    world_size, backend = 3, "gloo"
    def run(self): note("fixture")
own = getattr(prepared, "fixture", None)

class TestIt(DistributedTest):
    backend = "gloo"
    @pytest.mark.usefixtures("prepared")
    def test_passes(self): note("passes")
    def test_fails(self): assert os.environ["RANK"] == "0"
    def test_skips(self): pytest.skip("no")

class TestReuse(DistributedTest):
    reuse_dist_env, backend = True, "gloo"
    def test_last(self): note("last")
"""
VERDICTS = {
    "TestIt::test_passes": "passed",
    "TestIt::test_fails": "failed",
    "TestIt::test_skips": "skipped",
    "TestReuse::test_last": "passed",
}
CALLS = ["fixture0", "fixture1", "fixture2", "last0", "last1", "passes0", "passes1"]


def fake_torch(project, cuda="12.1", version="2.1.0+cu121"):
    source = f"__version__ = {version!r}\nclass version: cuda = {cuda!r}"
    project.install({"torch.py": source})


@pytest.mark.plugins
@pytest.mark.thorough
def test_a_project_with_its_own_base_class_gets_pytests_verdicts(project):
    fake_torch(project)
    project.write(
        {"conftest.py": CONFTEST, "base.py": OWN_BASE, "test_it.py": TESTS.format("base")}
    )
    run = project.run()
    assert sorted(project.lines("calls")) == CALLS
    plain = project.pytest("-v")
    verdicts = {
        k: v.lower() for k, v in re.findall(r"^test_it.py::(\S+) (\w+)", plain.stdout, re.M)
    }
    assert (run.code, run.outcomes) == (plain.returncode, verdicts) == (1, VERDICTS)

    run = project.run("--", "--torch_ver", "1.0")
    assert run.code == project.pytest("--torch_ver", "1.0").returncode == 2
    assert "the project says no" in run.console


@pytest.mark.plugins
@pytest.mark.torch
@pytest.mark.slow
@pytest.mark.thorough
def test_one_changed_import_moves_the_project_to_our_base_class(project):
    project.write({"conftest.py": CONFTEST, "test_it.py": TESTS.format("gpu_test")})
    run = project.run()
    assert (run.code, run.outcomes) == (1, VERDICTS)
    assert sorted(project.lines("calls")) == CALLS


@pytest.mark.oldest_python
@pytest.mark.parametrize(
    ("args", "cuda", "complaint"),
    [
        ("--torch_ver 2.1 --cuda_ver=12", "12.1", None),
        ("--torch_ver=2.1.0", None, None),
        ("--torch_ver 2.10", "12.1", "version 2.10 did not match found torch version 2.1.0+cu121"),
        ("--cuda_ver 12.1", "12.10", "version 12.1 did not match found cuda version 12.10"),
        ("--cuda_ver 12.1", None, "was built without CUDA"),
    ],
)
@pytest.mark.thorough
def test_versions_are_checked_when_asked(project, args, cuda, complaint):
    fake_torch(project, cuda)
    project.write("def test_it(): pass")
    run = project.run("--", *args.split())
    assert run.code == (2 if complaint else 0)
    assert (complaint or "1 passed") in run.console


@pytest.mark.oldest_python
def test_a_conftest_that_is_loaded_late_still_owns_its_option(project):
    fake_torch(project)
    project.write({"a/b/conftest.py": CONFTEST, "a/b/test_it.py": "def test_it(): pass"})
    project.run().assert_passed(1)
    assert "the project says no" in project.run("--", "--torch_ver", "1.0").console


@pytest.mark.slow
@pytest.mark.parametrize("args", [[], ["--", "--forked"]], ids=["", "forked"])
@pytest.mark.thorough
def test_ranks_join_the_real_deepspeeds_layer_and_share_its_import(project, args):
    project.python = from_variable("GPU_TEST_LIBRARIES_PYTHON")
    # On a CPU, DeepSpeed takes this for the number of its devices.
    project.env.update(LOCAL_SIZE="2", PYTEST_PLUGINS="pytest_forked", DS_ACCELERATOR="cpu")
    tests = """
        import pytest, deepspeed.ops, deepspeed.comm as dist
        from gpu_test.deepspeed import DistributedFixture, DistributedTest

        # Otherwise the ranks race to compile an optional extension, which takes minutes.
        deepspeed.ops.__compatible_ops__.clear()

        class saved(DistributedFixture):
            def run(self, class_tmpdir): (class_tmpdir / str(dist.get_rank())).write("")

        class TestComm(DistributedTest):
            @pytest.mark.parametrize("n", range(2))
            def test_sum(self, saved, class_tmpdir, n):
                assert dist.get_world_size() == len(class_tmpdir.listdir()) == 2
                # Every fork of one import has the module at one address.
                print(id(dist), file=open("addresses", "a"), flush=True)

            @pytest.mark.world_size(3)
            def test_too_big(self): assert False
    """
    project.write({"test_it.py": tests, "gpu-test.yml": "preload: [deepspeed]"})
    run = project.run(*args)
    assert list(run.outcomes.values()) == ["passed", "passed", "skipped"]
    assert len(set(project.lines("addresses"))) == 1


def test_deepspeed_is_not_imported_until_its_classes_are_used(project):
    project.install({"deepspeed.py": "raise AssertionError"})
    project.write(
        "from gpu_test.deepspeed import DistributedFixture, DistributedTest\ndef test(): 1"
    )
    project.run().assert_passed(1)
