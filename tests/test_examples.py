"""The projects in examples/, run as their users would run them."""

import os
import shutil
from pathlib import Path

import pytest

pytestmark = [pytest.mark.torch, pytest.mark.slow]

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


@pytest.fixture
def run_test(project):
    shutil.copytree(EXAMPLES / "pytorch-run-test", project.root, dirs_exist_ok=True)
    project.env["GLOO_SOCKET_IFNAME"] = "lo"
    return project


def test_a_cpp_extension_is_built_with_ninja_and_tested(run_test):
    run = run_test.run("-i", "cpp_extensions")
    run.assert_passed(1)
    assert "[1/1]" in (run.out / "logs/_setup.log").read_text()


def test_without_ninja_it_is_skipped_with_the_reason(run_test):
    run = run_test.run("-i", "cpp_extensions", env={"PATH": str(run_test.libraries)})
    assert (run.code, run.results["status"]) == (0, "skipped")
    assert run.results["reason"] == "the command `ninja` is not on PATH"


def test_each_core_file_gets_a_result_for_each_test(run_test):
    run = run_test.run("-i", "core", env={"CUDA_VISIBLE_DEVICES": ""})
    assert run.code == 0
    assert {name.rpartition("::")[2]: outcome for name, outcome in run.outcomes.items()} == {
        "test_the_gradient_of_a_square": "passed",
        "test_the_shape_of_its_output": "passed",
        "test_it_stays_on_the_gpu": "skipped",
    }


def test_collectives_run_on_each_backend_with_each_init_method(run_test):
    env = {
        "PATH": run_test.env["PATH"] + os.pathsep + os.environ["GPU_TEST_MPI"],
        "CUDA_VISIBLE_DEVICES": "",
        # Open MPI's defaults refuse root, and more ranks than cores.
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        "PRTE_MCA_if_include": "lo",
    }
    run = run_test.run("-i", "distributed", env=env)
    found = [
        (suite["status"], [test["outcome"] for test in suite["tests"]])
        for suite in run.results["suites"]
    ]
    passed, skipped = [("passed", ["passed"])] * 2, [("skipped", [])] * 2
    assert (run.code, found) == (0, [*passed, *skipped, *passed])
