"""Tells what may be due to a worker's GPU lease. `core/pytest/leases.rs` acts on it."""

from __future__ import annotations

import re
from typing import Any

import pytest
from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks

from gpu_test._plugin.fingerprint import digest
from gpu_test._protocol.channel import encodable
from gpu_test._protocol.messages import Fields

# The words of torch, the CUDA and HIP runtimes and their libraries, JAX, CuPy, NCCL and vLLM.
_OUT_OF_MEMORY = re.compile(
    r"OutOfMemoryError|(CUDA|HIP)[^\n]{0,40}out.of.memory|Error_?MemoryAllocation|hipErrorOutOfMemory"
    r"|_STATUS_ALLOC_FAILED|RESOURCE_EXHAUSTED[^\n]*out of memory|Free memory on device"
    r"|Error in memory profiling",
    re.IGNORECASE,
)
_NO_SUCH_GPU = re.compile(r"invalid device (ordinal|id)|Error_?Invalid_?Device\b", re.IGNORECASE)
_MAX_PARTS = 64


class Lack:
    """What the running test has shown to be missing: `gpus`, `memory`, or nothing."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._signs = {"gpus": _NO_SUCH_GPU} if settings["is_narrowed"] else {}
        if settings["shares_gpu"]:
            self._signs["memory"] = _OUT_OF_MEMORY
        self.is_possible = bool(self._signs)
        self.begin_test()

    def begin_test(self) -> None:
        self.name: str | None = None
        self._has_failed = False
        self._was_skipped = False

    def note(self, report: Any) -> bool:
        """Returns whether the test is going to run again. Only its first failure decides that."""
        if self._has_failed:
            return self.name is not None
        if report.failed:
            self._has_failed = True
            text = _messages(report.longrepr)
            self.name = next((name for name, it in self._signs.items() if it.search(text)), None)
        # A result does not show a subtest's skip, nor a skip that a failed teardown follows.
        if "gpus" in self._signs and (
            (self._was_skipped and report.failed) or _is_skipped_subtest(report)
        ):
            self.name = "gpus"
        self._was_skipped |= report.skipped and not _is_skipped_subtest(report)
        return self.name is not None


def _is_skipped_subtest(report: Any) -> bool:
    return bool(report.skipped and hasattr(report, "context"))


def conditions(item: Any, shortage: str | None) -> Fields | None:
    """The fields of `Conditions`. `shortage` is why the test's `gpus` mark skips it, if it does."""
    try:
        skip = evaluate_skip_marks(item)
        xfail = evaluate_xfail_marks(item)
    except (Exception, pytest.fail.Exception):
        return None  # A faulty mark is reported when the test runs.
    reason = shortage or _unittest_skip(item) if skip is None else str(skip.reason)
    values = getattr(getattr(item, "callspec", None), "params", {}).values()
    fields = {
        "skip": reason and encodable(reason),
        "xfail": xfail and encodable(f"{xfail.run} {xfail.strict} {xfail.reason}"),
        "parameters": digest(_numbers_and_names(list(values))) if values else None,
    }
    return fields if any(value is not None for value in fields.values()) else None


def _unittest_skip(item: Any) -> str | None:
    owners = (getattr(item, "cls", None), getattr(item, "function", None))
    skipped = (owner for owner in owners if getattr(owner, "__unittest_skip__", None) is True)
    return next((str(getattr(owner, "__unittest_skip_why__", "")) for owner in skipped), None)


def _numbers_and_names(value: Any, depth: int = 4) -> str:
    """Leaves out floats and tensors, which are often random and so differ in every process."""
    kind = type(value)
    if kind in (int, str, range) or (kind.__module__, kind.__name__) == ("torch", "device"):
        return repr(value)
    if depth and kind in (list, tuple, dict):
        parts = list(value.values() if kind is dict else value)[:_MAX_PARTS]
        return f"[{','.join(_numbers_and_names(part, depth - 1) for part in parts)}]"
    return ""


def _messages(longrepr: Any) -> str:
    """The messages of an exception and of its causes, without the source code around them."""
    crashes = [link[1] for link in getattr(longrepr, "chain", [])]
    crashes.append(getattr(longrepr, "reprcrash", None))
    return "\n".join(crash.message for crash in crashes if crash is not None) or str(longrepr)
