"""Lets the tests that gpu-test runs on fake GPUs list their cards, hold memory and break a card."""

import contextlib
import ctypes
import os
import time
from pathlib import Path


def cards():
    """The numbers of the cards that this process sees, by asking the fake driver."""
    driver = ctypes.CDLL("libcuda.so.1")
    count = ctypes.c_int()
    uuid = (ctypes.c_ubyte * 16)()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    return [driver.cuDeviceGetUuid(uuid, device) or uuid[0] for device in range(count.value)]


def use(memory):
    """Holds `memory` bytes on each visible card, until this process ends."""
    for card in cards():
        Path(os.environ["FAKE_GPUS"], str(card), "processes", str(os.getpid())).write_text(
            str(memory)
        )


def fail(fault):
    """Makes the first visible card sick."""
    Path(os.environ["FAKE_GPUS"], str(cards()[0]), "fault").write_text(fault)


def xid(code):
    """Has the driver report an Xid error for the first visible card, once anything listens."""
    card = Path(os.environ["FAKE_GPUS"], str(cards()[0]))
    while not (card / "registered").exists():
        time.sleep(0.01)
    with contextlib.suppress(FileNotFoundError):
        (card / "told").unlink()
    with open(card / "xids", "a") as file:
        print(code, file=file)
    while not (card / "told").exists():
        time.sleep(0.01)
