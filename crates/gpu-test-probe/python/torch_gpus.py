"""Lists or checks GPUs through torch, for vendors whose driver the probe cannot call itself.

The only argument is the task. `src/protocol.rs` defines the tasks and the messages.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
from typing import Any

ELEMENTS = 1 << 16
HEALTHY = {"health": {"state": "healthy"}}


def send(kind: str, content: object) -> None:
    os.write(1, f"\ngpu-test-probe {json.dumps({kind: content})}\n".encode())


def sick(kind: str, reason: str) -> object:
    return {"health": {"state": "sick", "kind": kind, "reason": reason}}


def summarize(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def describe(torch: Any, index: int) -> dict[str, object]:
    properties = torch.cuda.get_device_properties(index)
    uuid = getattr(properties, "uuid", None)
    return {
        "name": properties.name,
        "uuid": None if uuid is None else str(uuid),
        "compute_capability": f"{properties.major}.{properties.minor}",
        "total_memory": properties.total_memory,
    }


def check(torch: Any) -> object:
    """Runs a small kernel on the first visible GPU, and verifies the result."""
    gpu = describe(torch, 0)
    send("gpu", gpu)
    send("doing", "running a kernel")
    if hasattr(torch.cuda, "mem_get_info"):
        send("gpu", {**gpu, "free_memory": torch.cuda.mem_get_info(0)[0]})
    result = (torch.arange(ELEMENTS, device="cuda") * 3).tolist()
    if result != list(range(0, 3 * ELEMENTS, 3)):
        return sick("wrong-result", "a test kernel gave a wrong result")
    return HEALTHY


def run_task(task: str) -> object:
    send("doing", "importing torch")
    try:
        torch = importlib.import_module("torch")
    except Exception as error:
        send("note", f"other vendors' GPUs are found by torch, which fails: {summarize(error)}")
        return "no-driver"
    send("doing", "starting the driver")
    try:
        count = torch.cuda.device_count()
        if count == 0:
            return "no-gpu"
        if task == "check":
            return check(torch)
        for index in range(count):
            send("gpu", describe(torch, index))
    except Exception as error:
        if "out of memory" in str(error).lower():
            return {"health": {"state": "busy", "reason": "its memory is full"}}
        return sick("ecc" if "ECC" in str(error) else "error", summarize(error))
    return HEALTHY


send("done", run_task(sys.argv[1]))
os._exit(0)  # torch's own shutdown is slow, and can hang on a sick GPU.
