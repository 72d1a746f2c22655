"""The wheel, built with the dev profile and installed in a venv that sees pytest and torch."""

import os
import subprocess

import pytest

from support import tools
from support.fake_gpus import FakeGpus
from support.paths import REPOSITORY
from support.project import Project

pytestmark = [pytest.mark.torch, pytest.mark.slow, pytest.mark.xdist_group("wheel")]

DISTRIBUTED = """
import pytest, torch.distributed as dist
from gpu_test import DistributedTest
class TestIt(DistributedTest):
    backend = "gloo"
    def test_passes(self): print("hello"); assert dist.get_world_size() == 2
    def test_fails(self): assert dist.get_rank() + 10 == 10
"""


@pytest.fixture(scope="session")
def venv(tmp_path_factory):
    maturin = tools.from_variable("GPU_TEST_MATURIN")
    folder = tmp_path_factory.mktemp("wheel")
    build = [maturin, "build", "--profile=dev", "--compatibility=linux", "--auditwheel=skip"]
    build += ["--compression-method=stored", "--out", folder]
    subprocess.run(build, cwd=REPOSITORY, check=True)
    create = [os.environ["GPU_TEST_PYTHON"], "-m", "venv", "--system-site-packages"]
    subprocess.run([*create, "--without-pip", folder], check=True)
    install = [folder / "bin/python", "-m", "pip", "install", "--no-index", *folder.glob("*.whl")]
    subprocess.run(install, check=True)
    return folder


@pytest.fixture
def installed(venv, tmp_path):
    project = Project(tmp_path)
    project.python = str(venv / "bin/python")
    project.binary = str(venv / "bin/gpu-test")
    project.load_plugins()
    return project


def test_the_package_is_marked_as_typed(venv):
    assert list(venv.glob("lib/*/site-packages/gpu_test/py.typed"))


def test_unused_it_changes_nothing_and_imports_no_torch(installed):
    installed.write(
        """
        import os, sys, pytest
        @pytest.mark.distributed
        def test_it():
            assert "torch" not in sys.modules and "RANK" not in os.environ
            with pytest.raises(ChildProcessError): os.waitpid(-1, os.WNOHANG)
        """
    )
    installed.write({"pytest.ini": "[pytest]\nmarkers = distributed"})
    outputs = [installed.pytest("-qq", *args) for args in [(), ("-p", "no:gpu_test")]]
    assert [(done.returncode, done.stdout) for done in outputs] == [(0, outputs[1].stdout)] * 2
    assert "--cuda_ver" in installed.pytest("--help").stdout


def test_plain_pytest_knows_the_marks(installed, fake_driver, tmp_path):
    gpus = FakeGpus(tmp_path / "gpus", fake_driver)
    gpus.plug(2)
    installed.env = {k: v for k, v in installed.env.items() if k != "CUDA_VISIBLE_DEVICES"}
    installed.env.update(gpus.variables)
    installed.write(
        """
        import pytest
        @pytest.mark.serial
        @pytest.mark.gpus(2)
        def test_two(): pass
        @pytest.mark.gpus(3)
        def test_three(): assert False
        """
    )
    output = installed.pytest("--strict-markers", "-rs").stdout
    assert "1 passed, 1 skipped" in output and "needs 3 GPUs, and this machine has 2" in output


@pytest.mark.thorough
def test_ranks_run_under_xdist_with_any_import_mode(installed, tmp_path):
    installed.write({"some/where/test_it.py": DISTRIBUTED})
    temp = tmp_path / "temp"
    done = installed.pytest("-n1", "--import-mode=importlib", f"--basetemp={temp}")
    assert "1 failed, 1 passed" in done.stdout and "assert (1 + 10) == 10" in done.stdout
    assert "raised on rank 1 of 2" in done.stdout
    assert "test_passes\nhello\n" in next(temp.glob("*/rank-1.log")).read_text()


def test_the_installed_binary_and_the_installed_plugin_work_together(installed):
    installed.write({"test_it.py": DISTRIBUTED, "pytest.ini": "[pytest]\nfilterwarnings = error"})
    run = installed.run()
    assert run.outcomes == {"TestIt::test_passes": "passed", "TestIt::test_fails": "failed"}


def test_without_the_plugin_a_distributed_test_does_not_run_alone(installed):
    installed.write(
        "import gpu_test\nclass TestIt(gpu_test.DistributedTest):\n def test(self): pass"
    )
    done = installed.pytest("-p", "no:gpu_test")
    assert done.returncode == 1 and "plugin is not loaded" in done.stdout
    installed.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    assert installed.pytest("-p", "gpu_test", "--setup-only").returncode == 0
