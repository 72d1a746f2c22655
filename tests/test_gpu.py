"""Checks that need a real NVIDIA GPU, and a torch that can use it."""

import os
import subprocess

import pytest

pytestmark = [pytest.mark.gpu, pytest.mark.torch, pytest.mark.slow]

AROUND = """
import pytest, torch
def work(): assert torch.ones(3, device="cuda").sum().item() == 3
def bad_index(): return torch.ones(3, device="cuda")[torch.tensor([9], device="cuda")]
def test_before(): work()
def test_fault(): {}
def test_after(): work()
"""
ONE_LOST = {"test_before": "passed", "test_fault": "failed", "test_after": "passed"}


@pytest.fixture(autouse=True, scope="module")
def gpu():
    probe = "import torch; assert torch.cuda.is_available()"
    if subprocess.run([os.environ["GPU_TEST_PYTHON"], "-c", probe], capture_output=True).returncode:
        pytest.skip("torch sees no GPU")


@pytest.mark.parametrize("statement", ["bad_index().cpu()", "bad_index()"], ids=["seen", "unseen"])
def test_a_device_side_assert_costs_one_test(project, statement):
    project.write(AROUND.format(statement))
    run = project.run("-v")
    assert (run.outcomes, run.tests["test_fault"]["cause"]) == (ONE_LOST, "device")
    assert "device-side assert triggered" in run.tests["test_fault"]["message"]
    assert "worker 1 was forked" in run.console


def test_running_out_of_memory_needs_no_new_process(project):
    project.write(AROUND.format("torch.empty(10**13, device='cuda')"))
    run = project.run("-v")
    assert (run.outcomes, run.tests["test_fault"]["cause"]) == (ONE_LOST, None)
    assert "worker 1" not in run.console


def test_a_hung_kernel_costs_one_test(project):
    project.write(AROUND.format("torch.cuda._sleep(10**11); torch.cuda.synchronize()"))
    run = project.run("--timeout", "20")
    assert (run.outcomes, run.tests["test_fault"]["cause"]) == (ONE_LOST, "timeout")
    assert "in synchronize" in run.tests["test_fault"]["traceback"]


@pytest.mark.parametrize("mode", [["--isolate", "file"], ["-j", "4"]], ids=" ".join)
def test_forked_workers_use_cuda_even_if_they_touch_it_at_import(project, mode):
    text = """
        import torch
        assert torch.cuda.is_available()
        def test():
            model = torch.nn.Linear(4, 4).cuda()
            optimizer = torch.optim.Adam(model.parameters())
            model(torch.ones(4, device="cuda")).sum().backward()
            optimizer.step()
            with open("draws", "a") as file: print(torch.rand(2, device="cuda").tolist(), file=file)
    """
    project.write({f"test_{number}.py": text for number in range(4)})
    run = project.run("-v", *mode)
    run.assert_passed(4)
    assert "preloaded torch in" in run.console
    assert run.console.count("was forked") >= 3
    assert len(set(project.lines("draws"))) == 4


def test_a_library_that_starts_the_real_driver_is_imported_cold(project):
    project.install({"engine.py": "import torch; torch.cuda.is_available()"})
    text = "import engine\ndef test(): assert engine.torch.ones(1).cuda().item() == 1"
    project.write({f"test_{number}.py": text for number in range(3)})
    run = project.run("-v", "--isolate", "file")
    run.assert_passed(3)
    assert "engine is imported cold in each worker: it starts the CUDA driver" in run.console
    assert "preloaded torch in" in run.console
