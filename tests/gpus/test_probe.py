"""`gpu-test probe`, on fake drivers."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.fake_gpus import GIB, SOURCES, FakeGpus
from support.run import wait_for

uuid = FakeGpus.uuid
HEALTHY = {"state": "healthy"}
needs_bare_machine = pytest.mark.skipif(
    any(Path(device).exists() for device in ["/dev/nvidiactl", "/dev/kfd", "/dev/mxcd"]),
    reason="this machine's own driver would be found",
)


def probe(project, *args, **env):
    done = project.call("probe", "--json", *args, env=env)
    done.machine = json.loads(done.stdout)
    done.gpus = done.machine["gpus"]
    done.states = [gpu["health"]["state"] for gpu in done.gpus]
    wait_for(lambda: not project.processes())
    return done


def folder_with(project, gpus, *names):
    """A folder that has some of the fake libraries, under the names given."""
    folder = project.folder / "-".join(names)
    folder.mkdir()
    for name in names:
        shutil.copy(gpus.libraries / (name.removesuffix(".1") + ".1"), folder / name)
    return str(folder)


@needs_bare_machine
def test_a_machine_with_no_driver_has_no_gpu_and_starts_no_python(project):
    project.install({"torch.py": "open('imported', 'w')"})
    done = probe(project, "--python", project.python)
    assert (done.returncode, done.gpus, done.machine["fault"], done.stderr) == (0, [], None, "")
    assert not (project.root / "imported").exists()
    assert done.machine["shared_memory"] == shutil.disk_usage("/dev/shm").total


@pytest.mark.parametrize("count", [0, 1, 8])
def test_every_gpu_is_described(project, gpus, count):
    gpus.plug(count)
    done = probe(project)
    assert done.returncode == 0
    assert (done.machine["driver_version"], done.machine["cuda_version"]) == ("550.54.15", "12.4")
    same = {
        "name": "Fake H100",
        "compute_capability": "9.0",
        "mig": False,
        "exclusive": False,
        "prohibited": False,
    }
    same |= {"total_memory": 80 * GIB, "free_memory": 80 * GIB, "processes": [], "health": HEALTHY}
    own = [{"index": card, "visible_as": str(card), "uuid": uuid(card)} for card in range(count)]
    assert done.gpus == [gpu | same for gpu in own]


def test_the_table_shows_what_is_known_even_with_a_sick_gpu(project, gpus):
    gpus.plug(2)
    gpus.hold(0, 70 * GIB)
    gpus.fail(1, "ecc")
    done = project.call("probe")
    first, *table = done.stdout.splitlines()
    assert first.startswith("2 GPUs, driver 550.54.15, CUDA 12.4, /dev/shm ")
    assert table == [
        f"GPU  name       {'UUID':40}  capability  free      total     health   used by",
        f"0    Fake H100  {uuid(0)}  9.0         10.0 GiB  80.0 GiB  healthy  pid {os.getpid()} (70.0 GiB)",
        f"1    Fake H100  {uuid(1)}  9.0         80.0 GiB  80.0 GiB  sick",
    ]
    assert done.returncode == 3
    assert "GPU 1 (Fake H100, GPU-0100a2a3) is sick: 2 uncorrectable ECC errors" in done.stderr
    assert "hint: " in done.stderr


@pytest.mark.parametrize(
    ("value", "entries", "cards", "note"),
    [
        ("5,2", ["5", "2"], [5, 2], None),
        (" 3 , 1,", ["3", "1"], [3, 1], None),
        ("1gpu,02", ["1gpu", "02"], [1, 2], None),
        (f"{uuid(6)},GPU-01", [uuid(6), "GPU-01"], [6, 1], None),
        ("0,2,-1,1", ["0", "2"], [0, 2], None),
        ("4,9,1", ["4"], [4], "ends at `9`"),
        ("GPU-0", [], [], "ends at `GPU-0`"),
        ("NoDevFiles", [], [], "ends at `NoDevFiles`"),
        ("0,1,0", [], [], "has `0` twice"),
        ("", [], [], "hides every GPU"),
        ("-1", [], [], "hides every GPU"),
    ],
)
def test_visible_devices_in_every_spelling(project, gpus, value, entries, cards, note):
    gpus.plug(8)
    for card in range(8):
        gpus.hold(card, card * GIB)
    done = probe(project, CUDA_VISIBLE_DEVICES=value)
    assert done.returncode == 0
    assert [(gpu["index"], gpu["visible_as"]) for gpu in done.gpus] == list(enumerate(entries))
    found = [(gpu["uuid"], gpu["free_memory"]) for gpu in done.gpus]
    assert found == [(uuid(card), (80 - card) * GIB) for card in cards]
    assert note in done.stderr if note else not done.stderr


def test_each_named_mig_instance_is_a_gpu_with_its_cards_faults(project, gpus):
    gpus.plug(2)
    gpus.set(0, mig=4)
    gpus.set(1, mig=2)
    gpus.fail(1, "ecc")
    entries = [uuid(0, 3), "MIG-0001", uuid(1, 2)]
    done = probe(project, CUDA_VISIBLE_DEVICES=",".join([*entries, "MIG-ff"]))
    assert [gpu["visible_as"] for gpu in done.gpus] == entries
    assert [(gpu["uuid"], gpu["mig"], gpu["total_memory"] // GIB) for gpu in done.gpus] == [
        (uuid(0, 3), True, 20),
        (uuid(0, 1), True, 20),
        (uuid(1, 2), True, 40),
    ]
    assert done.states == ["healthy", "healthy", "sick"]
    assert "ends at `MIG-ff`" in done.stderr


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("ecc", "ecc", "2 uncorrectable ECC errors"),
        ("ecc-pages", "ecc", "until it is reset"),
        ("ecc-rows", "ecc", "could not be replaced"),
        ("ecc-in-kernel", "ecc", "CUDA_ERROR_ECC_UNCORRECTABLE"),
        ("unreadable", "unreadable", "cannot read its memory"),
        ("needs-reset", "needs-reset", "the driver asks for a reset"),
        ("unlicensed", "unlicensed", "licence"),
        ("lost", "lost", "fallen off the bus"),
        ("wrong-result", "wrong-result", "1 of 65536 results wrong"),
        ("launch-fails", "error", "cuCtxSynchronize failed with CUDA_ERROR_LAUNCH_FAILED (719)"),
        ("unavailable", "error", "CUDA_ERROR_DEVICE_UNAVAILABLE"),
        ("crash", "crash", "SIGABRT while running a kernel"),
        ("hang", "hang", "no answer for 3s while running a kernel"),
        ("nvml-hang", "hang", "no answer for 3s while reading its state"),
    ],
)
@pytest.mark.thorough
def test_a_sick_card_is_told_from_the_others(project, gpus, fault, kind, words):
    gpus.plug(4)
    gpus.fail(1, fault)
    done = probe(project, "--deadline", "3" if kind == "hang" else "0")
    assert (done.returncode, done.states) == (3, ["healthy", "sick", "healthy", "healthy"])
    assert (done.gpus[1]["health"]["kind"], done.gpus[1]["uuid"]) == (kind, uuid(1))
    assert words in done.stderr


@pytest.mark.parametrize(
    ("fault", "driver", "capability", "state"),
    [
        ("no-power-reading", "chatty", "9.0", "healthy"),
        ("ecc-contained", "chatty", "9.0", "healthy"),
        ("ecc-contained", "no-recovery-action", "8.0", "healthy"),
        ("ecc-contained", "no-recovery-action", "7.0", "sick"),
        ("prohibited", "chatty", "9.0", "busy"),
    ],
)
def test_a_card_that_works_is_not_refused(project, gpus, fault, driver, capability, state):
    gpus.plug(1)
    gpus.set(0, capability=capability)
    gpus.fail(0, fault)
    gpus.fail_driver(driver)
    done = probe(project)
    assert (done.states, bool(done.machine["notes"])) == ([state], state == "healthy")


@pytest.mark.parametrize(
    ("fault", "hint"), [("no-fabric-manager", "nvidia-fabricmanager"), ("no-mps-server", "MPS")]
)
def test_a_service_that_is_down_is_named(project, gpus, fault, hint):
    gpus.plug(1)
    gpus.fail_driver(fault)
    done = probe(project)
    assert (done.returncode, hint in done.stderr.partition("hint:")[2]) == (3, True)


def test_mps_clients_are_seen_and_an_integrated_gpu_has_the_systems_memory(project, gpus):
    gpus.plug(2)
    gpus.set(0, mps=1)
    gpus.hold(0, GIB)
    gpus.set(1, integrated=1, memory=1 << 50)
    with_mps, integrated = probe(project).gpus
    assert with_mps["processes"] == [{"pid": os.getpid(), "memory": GIB}]
    assert 0 < integrated["free_memory"] < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize("fault", ["ecc", "hang", "absent"])
def test_a_sick_card_that_is_not_ours_does_not_count(project, gpus, fault):
    gpus.plug(2)
    gpus.fail(1, fault)
    done = probe(project, CUDA_VISIBLE_DEVICES="0")
    assert (done.returncode, done.states) == (0, ["healthy"])


def test_a_card_that_cuda_no_longer_counts_is_sick(project, gpus):
    gpus.plug(3)
    gpus.fail(0, "absent")
    done = probe(project)
    assert (done.returncode, done.states) == (3, ["healthy", "healthy", "sick"])
    assert "nvidia-smi's GPU 2: it has fallen off the bus" in done.stderr


@pytest.mark.parametrize("env", [{}, {"CUDA_VISIBLE_DEVICES": "0"}], ids=["unset", "set"])
def test_losing_the_only_card_does_not_make_a_cpu_machine(project, gpus, env):
    gpus.plug(1)
    gpus.fail(0, "absent")
    done = probe(project, **env)
    assert (done.returncode, done.machine["fault"]["kind"]) == (3, "lost")


def test_all_cards_are_checked_at_once(project, gpus):
    gpus.plug(8)
    for card in range(8):
        gpus.fail(card, "hang")
    process = project.spawn(["probe", "--deadline", "0"])
    wait_for(lambda: all(gpus.has_hung(card) for card in range(8)))
    for card in range(8):
        gpus.heal(card)
    assert project.finish(process).code == 0


def test_a_cancelled_probe_leaves_no_process(project, gpus):
    gpus.plug(1)
    gpus.fail(0, "hang")
    process = project.spawn(["probe"])
    wait_for(lambda: gpus.has_hung(0))
    process.terminate()
    assert project.finish(process).code == 143


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("stub", "stub-library", "/libcuda.so.1 is a stub library"),
        ("mismatch", "driver-mismatch", "driver/library version mismatch"),
        ("cuda-mismatch", "driver-mismatch", "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"),
        ("hang", "hang", "no answer for 3s while starting CUDA"),
        ("crash", "crash", "SIGKILL while starting CUDA: the driver's last words"),
        ("no-device", "error", "NVML shows GPUs, but CUDA shows none"),
        ("unlisted-code", "error", "cuInit failed with error (12345)"),
    ],
)
@pytest.mark.thorough
def test_a_sick_driver_is_not_a_cpu_machine(project, gpus, fault, kind, words):
    gpus.plug(2)
    gpus.fail_driver(fault)
    done = probe(project, "--deadline", "3" if kind == "hang" else "0")
    assert (done.returncode, done.gpus, done.machine["fault"]["kind"]) == (3, [], kind)
    assert done.machine["driver_version"] == (None if fault == "mismatch" else "550.54.15")
    assert words in done.stderr
    assert probe(project, CUDA_VISIBLE_DEVICES="").returncode == 0


def test_a_stub_under_the_linkers_name_does_not_hide_the_driver(project, gpus):
    gpus.plug(1)
    project.compile("libcuda.so", "int cuInit(unsigned flags) { return 34; }")
    done = probe(project, LD_LIBRARY_PATH=f"{project.libraries}:{gpus.libraries}")
    assert (done.returncode, done.states) == (0, ["healthy"])


@needs_bare_machine
def test_a_toolkit_without_a_driver_is_a_cpu_machine(project):
    project.compile("libcuda.so", "int cuInit(unsigned flags) { return 34; }")
    done = probe(project)
    assert (done.returncode, done.gpus) == (0, [])
    assert f"only the stub library {project.libraries}/libcuda.so" in done.stderr


@needs_bare_machine
def test_cards_without_cudas_library_are_a_fault(project, gpus):
    gpus.plug(1)
    done = probe(project, LD_LIBRARY_PATH=folder_with(project, gpus, "libnvidia-ml.so.1"))
    assert (done.returncode, done.machine["fault"]["kind"]) == (3, "missing-library")


@needs_bare_machine
def test_cuda_without_nvml_is_enough(project, gpus):
    gpus.plug(1)
    gpus.hold(0, 30 * GIB)
    done = probe(project, LD_LIBRARY_PATH=folder_with(project, gpus, "libcuda.so.1"))
    assert (done.states, done.gpus[0]["free_memory"]) == (["healthy"], 50 * GIB)


def test_a_consumer_card_and_an_unusual_driver_are_healthy(project, gpus):
    gpus.plug(2)
    gpus.fail(0, "consumer")
    gpus.fail_driver("chatty")
    assert probe(project).states == ["healthy"] * 2
    gpus.fail_driver("no-jit")
    done = probe(project)
    assert done.states == ["healthy"] * 2
    assert done.stderr.count("only memory was checked") == 1


@pytest.mark.parametrize(
    ("missing", "note"),
    [
        ("cuDeviceGetUuid_v2 cuDeviceGetUuid cuDeviceGetAttribute cuGetErrorName", None),
        ("cuModuleLoadData", "only memory was checked"),
        ("cuLaunchKernel", "the driver has no cuLaunchKernel"),
        ("cuDevicePrimaryCtxRetain", "the driver has no cuDevicePrimaryCtxRetain"),
    ],
)
def test_a_driver_that_lacks_a_function_is_not_sick(project, gpus, missing, note):
    gpus.plug(2)
    renames = "".join(f"#define {name} no_{name}\n" for name in missing.split())
    project.compile("libcuda.so.1", f'{renames}#include "{SOURCES / "cuda.c"}"')
    done = probe(project, LD_LIBRARY_PATH=f"{project.libraries}:{gpus.libraries}")
    assert (done.returncode, done.states) == (0, ["healthy"] * 2)
    assert note in done.stderr if note else not done.stderr


def test_another_jobs_cards_are_busy_and_it_is_left_alone(project, gpus):
    gpus.plug(4)
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        gpus.hold(0, 80 * GIB, other.pid)
        gpus.hold(1, GIB, other.pid)
        gpus.hold(2, GIB, other.pid)
        gpus.set(2, exclusive=1)
        gpus.set(3, exclusive=1)
        done = probe(project)
        other.communicate(b"\n")
    assert (done.returncode, done.states) == (0, ["busy", "healthy", "busy", "healthy"])
    assert done.gpus[0]["processes"] == [{"pid": other.pid, "memory": 80 * GIB}]
    assert "exclusive mode" in done.gpus[2]["health"]["reason"]
    assert other.returncode == 0


def test_the_sampler_follows_memory_on_every_card(project, gpus):
    gpus.plug(2)
    gpus.hold(0, GIB)
    with project.spawn(["probe-child", "watch"], stdout=subprocess.PIPE) as child:
        lines = (line.partition(b" ")[2] for line in child.stdout if line.strip())
        samples = (sorted(use["memory"] for _, use in json.loads(line)["sample"]) for line in lines)
        assert next(samples) == [GIB]
        gpus.hold(1, 2 * GIB)
        wait_for(lambda: next(samples) == [GIB, 2 * GIB])


TORCH = """
import os, time, types
print("a banner", end="", flush=True)
CARDS = os.environ.get("{variable}", "0,1,2").split(",")
FAULT = os.environ.get("FAULT_" + CARDS[0])

class cuda:
    def device_count(): return len(CARDS)
    def mem_get_info(index): return 60 << 30, 64 << 30
    def get_device_properties(index):
        return types.SimpleNamespace(name="C50" + CARDS[index], major=8, minor=0, total_memory=64 << 30)

class arange(list):
    def __init__(self, count, device):
        assert device == "cuda"
        if FAULT == "hang": time.sleep(600)
        if FAULT not in (None, "wrong"): raise RuntimeError(FAULT)
        super().__init__(range(count))
    def __mul__(self, factor):
        return types.SimpleNamespace(tolist=lambda: [item * factor + bool(FAULT) for item in self])
"""


@pytest.mark.oldest_python
def test_a_named_variable_probes_through_torch(project, gpus):
    gpus.plug(1)
    project.install({"torch.py": TORCH.format(variable="NPU_DEVICES")})
    flags = ["--python", project.python, "--visibility-variable", "NPU_DEVICES"]
    done = probe(project, *flags, NPU_DEVICES="2,0")
    assert (done.returncode, done.machine["visibility_variable"]) == (0, "NPU_DEVICES")
    assert [(gpu["visible_as"], gpu["name"]) for gpu in done.gpus] == [("2", "C502"), ("0", "C500")]
    assert {(gpu["free_memory"], gpu["compute_capability"]) for gpu in done.gpus} == {
        (60 * GIB, "8.0")
    }


@pytest.mark.parametrize(
    ("env", "variable", "count"),
    [
        ({"MACA_PATH": "/opt/maca"}, "CUDA_VISIBLE_DEVICES", 3),
        ({"HIP_VISIBLE_DEVICES": "1,2", "CUDA_VISIBLE_DEVICES": ""}, "HIP_VISIBLE_DEVICES", 2),
    ],
)
def test_an_evident_vendor_probes_through_torch(project, gpus, env, variable, count):
    project.install({"torch.py": TORCH.format(variable=variable)})
    done = probe(project, "--python", project.python, **env)
    assert (done.states, done.machine["visibility_variable"]) == (["healthy"] * count, variable)


@pytest.mark.parametrize(
    ("fault", "state", "kind"),
    [
        ("wrong", "sick", "wrong-result"),
        ("hang", "sick", "hang"),
        ("HIP error: uncorrectable ECC error encountered", "sick", "ecc"),
        ("HIP out of memory", "busy", None),
    ],
)
@pytest.mark.thorough
def test_torch_tells_one_bad_card_from_the_others(project, gpus, fault, state, kind):
    project.install({"torch.py": TORCH.format(variable="CUDA_VISIBLE_DEVICES")})
    flags = ["--python", project.python, "--deadline", "4" if kind == "hang" else "0"]
    done = probe(project, *flags, MACA_PATH="/opt/maca", FAULT_1=fault)
    assert (done.returncode, done.states) == (3 if kind else 0, ["healthy", state, "healthy"])
    assert done.gpus[1]["health"].get("kind") == kind


def test_another_vendor_without_a_python_is_named(project, gpus):
    done = probe(project, MACA_PATH="/opt/maca", PATH="")
    assert (done.returncode, done.gpus) == (0, [])
    assert "there is no Python" in done.stderr


@pytest.mark.oldest_python
def test_a_torch_that_cannot_be_imported_is_named(project, gpus):
    project.install({"torch.py": "raise ImportError('libmcruntime.so is missing')"})
    done = probe(project, "--python", project.python, MACA_PATH="/opt/maca")
    assert (done.returncode, done.gpus) == (0, [])
    assert "libmcruntime.so is missing" in done.stderr


@pytest.mark.torch
@needs_bare_machine
def test_a_real_torch_without_gpus_finds_none(project):
    done = probe(
        project, "--python", project.python, "--visibility-variable", "HIP_VISIBLE_DEVICES"
    )
    assert (done.returncode, done.gpus, done.stderr) == (0, [], "")


@pytest.mark.parametrize(
    "flag", ["--python=nowhere", "--visibility-variable=A=B", "--deadline=soon"]
)
def test_a_bad_flag_is_refused(project, flag):
    done = project.call("probe", flag)
    assert (done.returncode, done.stdout) == (2, "")
    assert flag.partition("=")[0] in done.stderr
