"""Checks that need a real NVIDIA GPU, and a torch that can use it."""

import json
import os
import re
import subprocess

import pytest

pytestmark = [pytest.mark.gpu, pytest.mark.torch, pytest.mark.slow, pytest.mark.xdist_group("gpu")]

AROUND = """
import pytest, torch
def work(): assert torch.ones(3, device="cuda").sum().item() == 3
def bad_index(): return torch.ones(3, device="cuda")[torch.tensor([9], device="cuda")]
def test_before(): work()
def test_fault(): {}
def test_after(): work()
"""
ONE_LOST = {"test_before": "passed", "test_fault": "failed", "test_after": "passed"}


@pytest.fixture(autouse=True, scope="session")
def gpu():
    probe = "import torch; assert torch.cuda.is_available()"
    if subprocess.run([os.environ["GPU_TEST_PYTHON"], "-c", probe], capture_output=True).returncode:
        (pytest.fail if "GPU_TEST_EXPECT_GPU" in os.environ else pytest.skip)("torch sees no GPU")


def probe(project, **env):
    done = project.call("probe", "--json", env=env)
    assert done.returncode == 0
    return json.loads(done.stdout)


def shareable_card(project):
    """The entry of `CUDA_VISIBLE_DEVICES` that selects the first card."""
    first = probe(project)["gpus"][0]
    if first["exclusive"]:
        pytest.skip("the card is in exclusive mode")
    return first["visible_as"]


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.thorough
def test_the_kernel_runs_on_every_gpu(project):
    machine = probe(project)
    assert {gpu["health"]["state"] for gpu in machine["gpus"]} == {"healthy"}
    assert not [note for note in machine["notes"] if "PTX" in note]


def test_the_probe_agrees_with_nvidia_smi(project):
    machine = probe(project)
    fields = "--query-gpu=uuid,name,driver_version,memory.total,memory.free"
    rows = output_of("nvidia-smi", fields, "--format=csv,noheader,nounits").splitlines()
    cards = {uuid: rest for uuid, *rest in (row.split(", ") for row in rows)}
    assert machine["gpus"]
    for gpu in machine["gpus"]:
        assert gpu["uuid"] in output_of("nvidia-smi", "-L")
        # An integrated GPU has `[N/A]` for its memory.
        if not gpu["mig"] and cards[gpu["uuid"]][2].isdigit():
            name, driver, total, free = cards[gpu["uuid"]]
            assert (gpu["name"], machine["driver_version"]) == (name, driver)
            # CUDA's total leaves out what the driver reserves.
            assert gpu["total_memory"] >> 20 == pytest.approx(int(total), rel=0.1)
            assert gpu["free_memory"] >> 20 == pytest.approx(int(free), abs=128)
    if "CUDA_VISIBLE_DEVICES" not in project.env and not machine["gpus"][0]["mig"]:
        assert {gpu["uuid"] for gpu in machine["gpus"]} == set(cards)
    # From driver 610 on, the label has `UMD` in it.
    version = re.search(r"CUDA (?:UMD )?Version: *(\S+)", output_of("nvidia-smi"))
    assert version and version[1] == machine["cuda_version"]


@pytest.mark.parametrize(
    "spelling", [None, "{entry}", "{uuid}", "{uuid:.12}", " {entry},99", "{entry},{entry}", "-1"]
)
def test_the_probe_sees_what_torch_sees(project, spelling):
    last = probe(project)["gpus"][-1]
    value = spelling and spelling.format(entry=last["visible_as"], uuid=last["uuid"])
    env = {"CUDA_VISIBLE_DEVICES": value} if value else {}
    script = """if True:
        import torch
        for index in range(torch._C._cuda_getDeviceCount()):
            gpu = torch.cuda.get_device_properties(index)
            print(gpu.name, f"{gpu.major}.{gpu.minor}", gpu.total_memory)
    """
    settings = [f"{name}={value}" for name, value in env.items()]
    seen = output_of("env", *settings, project.python, "-c", script).splitlines()
    gpus = probe(project, **env)["gpus"]
    found = ["{name} {compute_capability} {total_memory}".format(**gpu) for gpu in gpus]
    # CUDA shows one process only one of several MIG instances.
    assert (found[: len(seen)] if last["mig"] else found) == seen


def test_memory_that_another_process_holds_is_seen(project):
    before = probe(project)["gpus"][0]
    script = "import torch; held = torch.ones(1 << 28, device='cuda'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([project.python, "-c", script], **pipes) as other:
        other.stdout.readline()
        during = probe(project)["gpus"][0]
        other.communicate(b"\n")
    assert other.returncode == 0
    assert before["free_memory"] - during["free_memory"] >= 1 << 30
    assert during["health"]["state"] == ("busy" if during["exclusive"] else "healthy")


def test_two_workers_share_a_card(project):
    entry = shareable_card(project)
    text = """
        import glob, os, subprocess, time, torch
        def test():
            assert torch.cuda.device_count() == 1
            held = torch.ones(1 << 28, device="cuda")
            open(f"holding-{os.getpid()}", "w").close()
            while len(glob.glob("holding-*")) < 2: time.sleep(0.05)
            apps = subprocess.check_output(["nvidia-smi", "--query-compute-apps=pid", "--format=csv,noheader"])
            if str(os.getpid()).encode() in apps.split(): open("pids-are-visible", "w").close()
            time.sleep(2)  # Memory is sampled twice a second.
            assert held[-1].item() == 1
    """
    project.write({"test_a.py": text, "test_b.py": text})
    flags = ["--gpus-per-worker", "0.5", "--timeout", "60"]
    run = project.run(*flags, env={"CUDA_VISIBLE_DEVICES": entry})
    run.assert_passed(2)
    workers = run.results["suites"][0]["workers"]
    assert [worker["gpus"] for worker in workers] == [[entry], [entry]]
    # In a container, the driver may know processes only by their ids on the host.
    if (project.root / "pids-are-visible").exists():
        assert all(worker["peak_gpu_memory"] >= 1 << 30 for worker in workers)


@pytest.mark.parametrize("statement", ["bad_index().cpu()", "bad_index()"], ids=["seen", "unseen"])
def test_a_device_side_assert_costs_one_test(project, statement):
    project.write(AROUND.format(statement))
    run = project.run("-v")
    assert (run.outcomes, run.tests["test_fault"]["cause"]) == (ONE_LOST, "device")
    assert "device-side assert triggered" in run.tests["test_fault"]["message"]
    assert "worker 1 was forked" in run.console


@pytest.mark.parametrize("stream", ["default_stream", "Stream"])
def test_an_illegal_address_is_blamed_on_its_test_even_if_it_comes_late(project, stream):
    if stream == "Stream" and [*map(int, probe(project)["cuda_version"].split("."))] < [12, 5]:
        pytest.skip("this driver cannot be asked about all streams")
    # The kernel writes to an address that was never allocated, after about a second of other work.
    stray = """
def stray_write(stream):
    base = torch.ones(1, device="cuda")
    storage = torch._C._construct_storage_from_data_pointer(base.data_ptr(), base.device, 1 << 46)
    far = torch.empty(0, device="cuda").set_(storage, 1 << 42, (1024,))
    with torch.cuda.stream(stream):
        base.fill_(0)  # To load a kernel would wait for the GPU.
        torch.cuda._sleep(2 * 10**9)
        far.fill_(1)
"""
    project.write(AROUND.format(f"stray_write(torch.cuda.{stream}())") + stray)
    run = project.run("--retries", "1")
    assert (run.outcomes, run.tests["test_fault"]["cause"]) == (ONE_LOST, "device")
    assert "illegal memory access" in run.tests["test_fault"]["message"]
    assert not run.results["suites"][0]["warnings"], "a test's own Xid was put down to the card"


def test_a_device_side_assert_that_a_test_expects_is_excused(project):
    project.write(AROUND.format("pytest.raises(RuntimeError, lambda: bad_index().cpu())"))
    project.run().assert_passed(3)


def test_a_test_that_runs_out_of_memory_on_a_shared_card_passes_alone(project):
    text = """
        import glob, os, time, pytest, torch
        @pytest.mark.parametrize("n", range(2))
        def test(n):
            open(f"began-{n}", "w").close()
            while len(glob.glob("began-*")) < 2: time.sleep(0.05)
            try:
                held = torch.empty(int(0.6 * torch.cuda.mem_get_info()[1]), dtype=torch.uint8, device="cuda")
            finally:
                open(f"tried-{n}-{os.getpid()}", "w").close()
            while len(glob.glob("tried-*")) < 2: time.sleep(0.05)
    """
    project.write(text)
    env = {"CUDA_VISIBLE_DEVICES": shareable_card(project)}
    project.run("--gpus-per-worker", "0.5", "--timeout", "60", env=env).assert_passed(2)
    assert len(list(project.root.glob("tried-*"))) == 3


def test_leases_and_suites_get_different_cards_and_lose_no_test(project):
    count = len(probe(project)["gpus"])
    text = """
        import os, time, pytest, torch
        def test_meet():
            uuid = torch.cuda.get_device_properties(0).uuid
            os.makedirs(f"met/{uuid}")
            while len(os.listdir("met")) < int(os.environ["SUITES"]): time.sleep(0.05)
        @pytest.mark.parametrize("seen", [torch.cuda.device_count()])
        def test_all(seen): assert all(torch.ones(1, device=f"cuda:{n}").item() for n in range(seen))
    """
    suites = {name: {"pytest": ".", "gpus-per-worker": 1, "workers": 1} for name in "ab"[:count]}
    config = {"concurrent-suites": True, "env": {"SUITES": len(suites)}, "suites": suites}
    shareable_card(project)
    project.write({"test_it.py": text, "gpu-test.yml": json.dumps(config)})
    run = project.run("--timeout", "60")
    ids = {test["id"] for suite in run.results["suites"] for test in suite["tests"]}
    assert (run.code, ids) == (0, {"test_it.py::test_meet", f"test_it.py::test_all[{count}]"})


def test_two_ranks_on_one_card_reduce_and_a_fault_in_one_costs_one_test(project):
    text = """
        import pytest, torch, torch.distributed as dist
        from gpu_test import DistributedTest
        @pytest.mark.gpus(1)
        class TestIt(DistributedTest):
            reuse_dist_env = True
            def test_fault(self): torch.ones(3, device="cuda")[torch.tensor([9], device="cuda")]
            def test_after(self):
                total = torch.ones(1, device="cuda")
                dist.all_reduce(total)
                assert total.item() == 2
    """
    project.write(text)
    run = project.run(env={"CUDA_VISIBLE_DEVICES": shareable_card(project)})
    assert list(run.outcomes.values()) == ["failed", "passed"]


def test_a_test_that_is_timed_out_inside_nccl_leaves_the_card_usable(project):
    text = """
        import pytest, torch, torch.distributed as dist
        from gpu_test import DistributedTest
        class TestIt(DistributedTest):
            world_size = min(2, torch.cuda.device_count())
            @pytest.mark.timeout(20)
            def test_stuck(self):
                if dist.get_rank() == 0: torch.cuda._sleep(10**11)
                self.test_after()
            def test_after(self):
                total = torch.ones(1, device="cuda")
                dist.all_reduce(total)
                assert total.item() == self.world_size
    """
    project.write(text)
    assert [test["cause"] for test in project.run().tests.values()] == ["timeout", None]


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
    shareable_card(project)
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
    project.write({"gpu-test.yml": "preload: [engine]"})
    run = project.run("-v", "--isolate", "file")
    run.assert_passed(3)
    assert "engine is imported cold in each worker: it starts the CUDA driver" in run.console
    assert "preloaded torch in" in run.console


def test_ranks_reduce_with_nccl_after_pytest_has_used_cuda(project):
    shareable_card(project)
    project.write(
        """
        import torch, torch.distributed as dist
        from gpu_test import DistributedTest
        torch.ones(1, device="cuda")
        class TestIt(DistributedTest):
            world_size = min(2, torch.cuda.device_count())
            def test_reduces(self):
                assert (dist.get_backend(), torch.cuda.current_device()) == ("nccl", dist.get_rank())
                total = torch.ones(1, device="cuda")
                dist.all_reduce(total)
                assert total.item() == self.world_size
            def test_fails(self):
                assert dist.get_rank() != 0
                dist.barrier()
            test_reduces_again = test_reduces
        """
    )
    assert list(project.run().outcomes.values()) == ["passed", "failed", "passed"]
