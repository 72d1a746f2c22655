"""For the tests that gpu-test runs on fake GPUs: what real ones would do to their cards."""

import ctypes
import os
from pathlib import Path


def cards():
    """The numbers of the cards that this process sees, by asking the fake driver."""
    driver, count, uuid = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), (ctypes.c_ubyte * 16)()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    return [driver.cuDeviceGetUuid(uuid, device) or uuid[0] for device in range(count.value)]


def use(memory):
    """Holds so many bytes on each of them, until this process ends."""
    for card in cards():
        Path(os.environ["FAKE_GPUS"], str(card), "processes", str(os.getpid())).write_text(
            str(memory)
        )


def fail(fault):
    """Makes the first of them sick."""
    Path(os.environ["FAKE_GPUS"], str(cards()[0]), "fault").write_text(fault)
