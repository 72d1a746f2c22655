"""The examples, run with `gpu-test run` as their users would run them."""

import json
import os

import pytest

from support import tools
from support.examples import files_of, on_loopback

pytestmark = [pytest.mark.torch, pytest.mark.slow, pytest.mark.plugins]


@pytest.fixture
def run_test(project):
    project.write(files_of("pytorch-run-test"))
    project.env["GLOO_SOCKET_IFNAME"] = "lo"
    return project


@pytest.mark.thorough
def test_a_cpp_extension_is_built_with_ninja_and_tested(run_test):
    tools.on_path("ninja")
    run = run_test.run("-i", "cpp_extensions")
    run.assert_passed(1)
    assert "[1/1]" in (run.out / "logs/_setup.log").read_text()


def test_without_ninja_it_is_skipped_with_the_reason(run_test):
    run = run_test.run("-i", "cpp_extensions", env={"PATH": str(run_test.libraries)})
    assert (run.code, run.results["status"]) == (0, "skipped")
    assert run.results["reason"] == "the command `ninja` is not on PATH"


@pytest.mark.thorough
def test_each_core_file_gets_a_result_for_each_test(run_test):
    run = run_test.run("-i", "core", env={"CUDA_VISIBLE_DEVICES": ""})
    assert run.code == 0
    assert {name.rpartition("::")[2]: outcome for name, outcome in run.outcomes.items()} == {
        "test_the_gradient_of_a_square": "passed",
        "test_the_shape_of_its_output": "passed",
        "test_it_stays_on_the_gpu": "skipped",
    }


@pytest.mark.thorough
def test_collectives_run_on_each_backend_with_each_init_method(run_test):
    env = {
        "PATH": run_test.env["PATH"] + os.pathsep + tools.from_variable("GPU_TEST_MPI"),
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
    passed = [("passed", ["passed"])] * 2
    skipped = [("skipped", [])] * 2
    assert (run.code, found) == (0, [*passed, *skipped, *passed])


def test_a_broken_file_is_named_and_stops_the_later_suites(run_test):
    broken = files_of("pytorch-run-test")["test/test_autograd.py"].replace("6.0", "9.0")
    run_test.write({"test/test_autograd.py": broken})
    run = run_test.run()
    [failed] = [name for name, outcome in run.outcomes.items() if outcome == "failed"]
    assert failed.endswith("test_autograd.py::TestAutograd::test_the_gradient_of_a_square")
    first, *later = [suite["status"] for suite in run.results["suites"]]
    assert (run.code, first, set(later)) == (1, "failed", {"skipped"})


@pytest.fixture
def deepspeed(project):
    project.write(files_of("deepspeed"))
    project.python = tools.from_variable("GPU_TEST_LIBRARIES_PYTHON")
    # On a CPU, DeepSpeed takes `LOCAL_SIZE` for the number of its devices.
    project.env.update(DS_ACCELERATOR="cpu", LOCAL_SIZE="3")
    project.env.update(GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES="")
    return project


@pytest.mark.thorough
def test_ranks_and_their_fixture_need_no_conftest_and_run_under_leases(deepspeed, gpus):
    gpus.plug(4)
    run = deepspeed.run("--torch-ver", "2.13")
    run.assert_passed(3)
    [suite] = run.results["suites"]
    leases = {worker["number"]: len(worker["gpus"]) for worker in suite["workers"]}
    # Ranks on the CPU accelerator ask for no GPU of their own, so each test has the usual lease.
    assert [leases[test["worker"]] for test in suite["tests"]] == [1, 1, 1]


@pytest.mark.thorough
def test_a_failure_on_one_rank_names_the_test_and_the_rank(deepspeed):
    source = files_of("deepspeed")["src/partition.py"]
    broken = "torch.cat(parts[::-1] if dist.get_rank() else parts)"
    deepspeed.write({"src/partition.py": source.replace("torch.cat(parts)", broken)})
    run = deepspeed.run("--", "-k", "TestSlices")
    assert (run.code, list(run.outcomes.values())) == (1, ["passed", "failed"])
    failed = run.tests["tests/test_partition.py::TestSlices::test_gathering_restores_the_whole"]
    assert "rank 1" in failed["message"]


def test_another_torch_than_the_expected_one_is_refused_before_any_test(deepspeed):
    run = deepspeed.run("--torch-ver", "2.1")
    assert (run.code, run.outcomes) == (2, {})
    assert "2.13" in run.results["reason"]


@pytest.mark.thorough
def test_an_unedited_script_is_spread_over_gpus_and_shards(project, gpus, recorder):
    files = files_of("transformer-engine")
    project.write({**files, "gpu-test.yml": on_loopback(files["gpu-test.yml"], recorder.url)})
    more = "".join(f"\ndef test_{number}(): pass" for number in range(3))
    project.write({"tests/test_scaling.py": files["tests/test_scaling.py"] + more})
    project.env["PIP_NO_INDEX"] = "1"
    gpus.plug(2)
    options = ["--conda=", "--setup-script=ci/build.sh", "--include=pytorch_unittest"]
    shares = []
    for number in 1, 2:
        assert project.run(*options, f"--shard={number}/2", f"--out=parts/{number}").code == 0
        [suite] = json.loads((project.root / f"parts/{number}/results.json").read_text())["suites"]
        leases = {worker["number"]: tuple(worker["gpus"]) for worker in suite["workers"]}
        assert {leases[test["worker"]] for test in suite["tests"]} <= {("0",), ("1",)}
        shares.append(len(suite["tests"]))
    assert sorted(shares) == [2, 3]
    assert project.call("merge", "parts", "--python", project.python).returncode == 0
