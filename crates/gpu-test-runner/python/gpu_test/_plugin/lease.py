"""Tells what may be due to a worker's GPU lease. `core/pytest/leases.rs` acts on it."""

from __future__ import annotations

import re
from typing import Any

import pytest
from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks
from _pytest.unittest import TestCaseFunction

from gpu_test._plugin.cases import describe_case
from gpu_test._plugin.fingerprint import describe_without_floats, digest
from gpu_test._protocol.attempt import crash_messages
from gpu_test._protocol.channel import encodable
from gpu_test._protocol.messages import Fields

# The words of torch, the CUDA and HIP runtimes and their libraries, JAX, CuPy, NCCL and vLLM.
_OUT_OF_MEMORY = re.compile(
    r"OutOfMemoryError|(CUDA|HIP)[^\n]{0,40}out.of.memory|Error_?MemoryAllocation|hipErrorOutOfMemory"
    r"|_STATUS_ALLOC_FAILED|RESOURCE_EXHAUSTED[^\n]*out of memory|Free memory on device"
    r"|Error in memory profiling",
    re.IGNORECASE,
)
_OF_MEMORY = re.compile(r"memory|VRAM|\d ?[GM]i?B", re.IGNORECASE)
_NO_SUCH_GPU = re.compile(r"invalid device (ordinal|id)|Error_?Invalid_?Device\b", re.IGNORECASE)
_MARKS_COMPARED_ELSEWHERE = ("parametrize", "skip", "skipif", "xfail")
_XFAILS = "__unittest_expecting_failure__"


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
        self._has_failed = report.failed
        text = "\n".join(crash_messages(report.longrepr)) or str(report.longrepr)
        is_xfail = report.skipped and hasattr(report, "wasxfail")
        if report.failed or is_xfail:
            self.name = next((name for name, it in self._signs.items() if it.search(text)), None)
        elif report.skipped and "memory" in self._signs and _OF_MEMORY.search(_reason(report)):
            self.name = "memory"
        # The result will not show these: a skip that a failed teardown follows, a subtest's skip,
        # and an xfail that is the test's own though it has a mark.
        is_hidden = (
            (self._was_skipped and report.failed)
            or _is_skipped_subtest(report)
            or (is_xfail and text.startswith("_pytest.outcomes.XFailed") and "[NOTRUN]" not in text)
        )
        if is_hidden and "gpus" in self._signs:
            self.name = "gpus"
        self._was_skipped |= report.skipped and not _is_skipped_subtest(report)
        return self.name is not None


def _reason(report: Any) -> str:
    return str(report.longrepr[2] if isinstance(report.longrepr, tuple) else "")


def _is_skipped_subtest(report: Any) -> bool:
    return bool(report.skipped and hasattr(report, "context"))


def conditions(item: Any, gpus: int | None) -> Fields | None:
    """The fields of `Conditions`, for a test that asks for so many GPUs."""
    try:
        skip = evaluate_skip_marks(item)
        xfail = evaluate_xfail_marks(item)
    except (Exception, pytest.fail.Exception):
        return None  # A faulty mark is reported when the test runs.
    reason = _unittest_skip(item) if skip is None else str(skip.reason)
    values = [*getattr(getattr(item, "callspec", None), "params", {}).values()]
    values += [gpus] if gpus else []
    values += _other_values(item)
    fields = {
        "skip": reason and encodable(reason),
        "xfail": xfail and encodable(f"{xfail.run} {xfail.strict} {xfail.reason}"),
        "parameters": digest("".join(map(describe_without_floats, values))) if values else None,
    }
    if all(value is None for value in fields.values()):
        return None
    marks = (it for it in item.iter_markers() if it.name in ("skip", "skipif"))
    may_run = skip is not None and not any(map(always_skips, marks))
    may_fail = may_run or bool(xfail and xfail.run and (xfail.strict or xfail.raises))
    return {**fields, "may_fail": may_fail}


def _other_values(item: Any) -> list[object]:
    """What else decides how a test runs, and its id need not show."""
    marks = (it for it in item.iter_markers() if it.name not in _MARKS_COMPARED_ELSEWHERE)
    values: list[object] = [(mark.name, mark.args, mark.kwargs) for mark in marks]
    function = getattr(item, "function", None)
    if _has_flag(getattr(item, "cls", None), _XFAILS) or _has_flag(function, _XFAILS):
        values.append(_XFAILS)
    values.append(describe_case(function, getattr(item, "cls", None)))
    return [value for value in values if value]


def always_skips(mark: Any) -> bool:
    """For `skip` or `skipif`. A condition that is text may depend on what has run before."""
    conditions = [mark.kwargs["condition"]] if "condition" in mark.kwargs else mark.args
    if mark.name == "skip" or not conditions:
        return True
    try:
        return any(not isinstance(it, str) and it for it in conditions)
    except Exception:
        return False  # pytest reports a faulty mark.


def _unittest_skip(item: Any) -> str | None:
    cls = getattr(item, "cls", None)
    # pytest heeds the decorator on no other class.
    is_case = isinstance(item, TestCaseFunction)
    owners = (cls if is_case else None, getattr(item, "function", None))
    skipped = (owner for owner in owners if _has_flag(owner, "__unittest_skip__"))
    return next((str(getattr(owner, "__unittest_skip_why__", "")) for owner in skipped), None)


def _has_flag(owner: object, name: str) -> bool:
    return getattr(owner, name, None) is True
