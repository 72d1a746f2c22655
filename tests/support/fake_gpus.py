"""A machine with fake GPUs: libcuda.so.1 and NVML built from C, whose state is a folder of files.

    count                  the number of cards
    fault                  one of DRIVER_FAULTS
    N/fault                one of CARD_FAULTS; N is the card's number in CUDA, the reverse of NVML's
    N/hung                 appears once a call hangs (for the driver: `hung`)
    N/processes/PID        the bytes that a process holds, for as long as it lives
    N/xids                 the Xid errors so far, one to a line
    N/told                 appears once a listener has passed an Xid error on
    N/memory, capability, exclusive, integrated, mps, mig (the number of instances)

The libraries read these files at every call, so they can change during a run. Tests that gpu-test runs
can `import fake_gpu` to learn their cards, hold memory on them, or break one.
"""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path

import pytest

SOURCES = Path(__file__).with_name("fake_driver")
GIB = 1 << 30

DRIVER_FAULTS = {
    *("stub", "mismatch", "cuda-mismatch", "hang", "crash", "no-device", "unlisted-code"),
    *("no-fabric-manager", "no-mps-server"),
    *("no-jit", "chatty", "no-recovery-action", "r570"),  # With these the driver is healthy.
}
CARD_FAULTS = {
    *("ecc", "ecc-pages", "ecc-rows", "ecc-in-kernel", "unreadable", "hang", "nvml-hang", "crash"),
    *("wrong-result", "launch-fails", "unavailable", "lost", "needs-reset", "unlicensed"),
    *("ecc-contained", "no-power-reading", "prohibited"),  # With these the card is healthy.
    "absent",  # Lost, and no longer counted by CUDA.
    "consumer",  # A healthy card that has no ECC and no power meter.
}


def compile_libraries(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for source, name in [("cuda.c", "libcuda.so.1"), ("nvml.c", "libnvidia-ml.so.1")]:
        command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", str(folder / name)]
        subprocess.run([*command, str(SOURCES / source)], check=True)
    return folder


def build(folder: Path, count: int) -> dict[str, str]:
    """Makes a machine with `count` healthy GPUs, and returns the variables that lead to it."""
    gpus = FakeGpus(folder / "state", compile_libraries(folder / "lib"))
    gpus.plug(count)
    return gpus.variables


class FakeGpus:
    def __init__(self, state: Path, libraries: Path) -> None:
        self.state = state
        self.libraries = libraries
        self.variables = {"FAKE_GPUS": str(state), "LD_LIBRARY_PATH": str(libraries)}
        self.plug(0)

    def plug(self, count: int) -> None:
        """Replaces the cards by `count` healthy and idle ones."""
        shutil.rmtree(self.state, ignore_errors=True)
        self.state.mkdir(parents=True)
        for card in range(count):
            (self.state / str(card) / "processes").mkdir(parents=True)
            self.set(card, memory=80 * GIB, capability="9.0")
        self._write("count", count)

    def set(self, card: int, **properties: int | str) -> None:
        for name, value in properties.items():
            assert name in {"memory", "capability", "exclusive", "integrated", "mps", "mig"}
            self._write(f"{card}/{name}", value)

    def fail(self, card: int, fault: str) -> None:
        assert fault in CARD_FAULTS
        self._write(f"{card}/fault", fault)

    def heal(self, card: int) -> None:
        self._write(f"{card}/fault", "")

    def fail_driver(self, fault: str) -> None:
        assert fault in DRIVER_FAULTS
        self._write("fault", fault)

    def hold(self, card: int, memory: int, pid: int | None = None) -> None:
        """Makes process `pid`, by default this one, hold `memory` bytes on a card."""
        self._write(f"{card}/processes/{pid or os.getpid()}", memory)

    def release(self, card: int, pid: int | None = None) -> None:
        (self.state / f"{card}/processes/{pid or os.getpid()}").unlink()

    def has_hung(self, card: int) -> bool:
        return (self.state / f"{card}/hung").exists()

    @staticmethod
    def uuid(card: int, instance: int = 0) -> str:
        """The UUID of a card, or of one of its MIG instances, which count from 1."""
        kind = "MIG" if instance else "GPU"
        return f"{kind}-{card:02x}{instance:02x}a2a3-a4a5-a6a7-a8a9-aaabacadaeaf"

    def _write(self, name: str, value: int | str) -> None:
        (self.state / "unfinished").write_text(str(value))
        (self.state / "unfinished").replace(self.state / name)


@pytest.fixture(scope="session")
def fake_driver(tmp_path_factory):
    return compile_libraries(tmp_path_factory.mktemp("fake-driver"))


@pytest.fixture
def gpus(project, fake_driver):
    """Gives the project a driver, with no cards until `gpus.plug(count)`."""
    gpus = FakeGpus(project.folder / "gpus", fake_driver)
    project.env = {k: v for k, v in project.env.items() if not k.endswith("_VISIBLE_DEVICES")}
    project.env.update(gpus.variables, GPU_TEST_LOCK_DIR=str(project.folder))
    project.install({"fake_gpu.py": (SOURCES / "fake_gpu.py").read_text()})
    return gpus
