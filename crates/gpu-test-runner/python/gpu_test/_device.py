"""Detects sticky GPU errors: those after which every later CUDA call in the process fails."""

from __future__ import annotations

import contextlib
import dis
import inspect
import re
import sys
import time
from typing import TYPE_CHECKING, Any, Callable, Sequence

from _pytest._code import ExceptionInfo

from gpu_test._patching import call_before

if TYPE_CHECKING:
    from gpu_test._cuda import Cuda

# The driver's codes for sticky errors, with CUDA's message for each.
_STICKY = {
    214: "uncorrectable ECC error encountered",
    220: "uncorrectable NVLink error detected",
    226: "invalid access of peer GPU memory over NVLink or a hardware error",
    700: "an illegal memory access was encountered",
    702: "the launch timed out and was terminated",
    710: "device-side assert triggered",
    714: "hardware stack error",
    715: "an illegal instruction was encountered",
    716: "misaligned address",
    717: "operation not supported on global/shared address space",
    718: "invalid program counter",
    719: "unspecified launch failure",
    721: "tensor memory not completely freed",
    810: "the MPS client has been terminated by the server",
    911: "an async error has occurred in an external entity outside of CUDA",
}
_STICKY_NAMES = (
    "(?:cuda|hip)_?Error_?(?:IllegalAddress|Illegal_?Instruction|ILLEGAL_ADDRESS|Assert\\b"
    "|Misaligned_?Address|LaunchFailure|LAUNCH_FAILED|Launch_?Timeout|ECC_?Uncorrectable"
    "|Contained|Tensor_?Memory_?Leak|Mps_?Client_?Terminated|External_?Device)"
)
# A library may put a sticky error in words of its own.
_GPU_ERROR = re.compile(r"(?i:cuda|hip|nccl)\]?[ _]?(?i:error)|CU[A-Z]+_STATUS_|Error \[CUDA\]")
_NOT_READY = 600
# A kernel on another stream holds up no later test, and may be meant to run beside them.
_OTHER_STREAMS_SECONDS = 5.0
# Even an idle GPU takes a moment to say that all its streams are done.
_IDLE_SECONDS = 0.005
# `sys.monitoring` reserves two ids for no kind of tool. `_coverage/configuration.py` has the other.
_MONITORING_TOOL = 3
_LOOKUP_EVERY_SECONDS = 0.01


def mentions_sticky_error(errors: Sequence[str]) -> bool:
    pattern = "|".join([*_STICKY.values(), _STICKY_NAMES])
    return any(re.search(pattern, error, re.IGNORECASE) for error in errors)


def is_only_sticky(error: BaseException) -> bool:
    """Whether `error`, or each error of a group, says that the GPU context is lost."""
    parts = getattr(error, "exceptions", None)
    if isinstance(parts, tuple):
        return all(map(is_only_sticky, parts))
    return mentions_sticky_error([str(error)])


def blame(error: str) -> str:
    """The message for a test that did not notice its sticky error."""
    return f"CUDA error: {error}, in a kernel that this test launched"


class Driver:
    """The CUDA driver, if the tests have loaded it. Nothing here loads or starts it."""

    def __init__(self, *, has_gpus: bool) -> None:
        self.caught = CaughtErrors(lambda: self._sticky_error(0) is not None)
        self._has_gpus = has_gpus
        self._cuda: Cuda | None = None
        # Whether an earlier test's kernel is still running there, and has been waited for in vain.
        self._is_default_stream_stuck = False
        self._is_any_stream_stuck = False
        self._next_lookup = 0.0
        # Saved now, before a test can freeze time.
        self._now = time.monotonic
        self._sleep = time.sleep
        try:
            from gpu_test._cuda import Cuda

            self._open = Cuda
        except ImportError:
            # This Python was built without ctypes.
            self._next_lookup = float("inf")

    def begin_test(self, function: Any) -> None:
        may_use_gpu = self._has_gpus or self._cuda is not None
        self.caught.begin_test(function if may_use_gpu else None)

    def end_test(self, seconds: float) -> str | None:
        """Waits so long for the test's kernels. Returns the sticky error that one has caused."""
        self.caught.end_test()
        if self._cuda is None:
            # A lookup takes as long as a trivial test, and CUDA cannot start between two lookups.
            now = self._now()
            if now < self._next_lookup:
                return None
            self._next_lookup = now + _LOOKUP_EVERY_SECONDS
        return self._sticky_error(seconds)

    def _sticky_error(self, seconds: float) -> str | None:
        if self._cuda is None:
            try:
                self._cuda = self._open()
            except (OSError, AttributeError):
                return None
        code = self._wait(
            self._cuda.default_stream, 0 if self._is_default_stream_stuck else seconds
        )
        if seconds > 0:
            self._is_default_stream_stuck = code == _NOT_READY
        if code in _STICKY or code == _NOT_READY:
            return _STICKY.get(code)
        limit = min(seconds, _IDLE_SECONDS if self._is_any_stream_stuck else _OTHER_STREAMS_SECONDS)
        codes = self._cuda.all_streams(lambda query: self._wait(query, limit))
        if seconds > 0:
            self._is_any_stream_stuck = _NOT_READY in codes
        return next((_STICKY[code] for code in codes if code in _STICKY), None)

    def _wait(self, query: Callable[[], int], seconds: float) -> int:
        start = self._now()
        while True:
            code = query()
            waited = self._now() - start
            if code != _NOT_READY or waited >= seconds:
                return code
            self._sleep(min(waited, 0.001))


class CaughtErrors:
    """Tells whether a test has seen a sticky error for itself, as one that expects it does."""

    def __init__(self, is_context_dead: Callable[[], bool]) -> None:
        self.has_sticky_error = False
        self._is_context_dead = is_context_dead
        self._has_patched_unittest = False
        self._monitoring: Any = None
        self._code: Any = None
        # `pytest.raises` makes one of these, or fills one in.
        for name in ("__init__", "fill_unfilled"):
            call_before(ExceptionInfo, name, lambda _, info, *rest: self._note(info and info[1]))

    def begin_test(self, function: Any) -> None:
        self.has_sticky_error = False
        if not self._has_patched_unittest and "unittest.case" in sys.modules:
            self._has_patched_unittest = True
            context = sys.modules["unittest.case"]._AssertRaisesContext
            call_before(context, "__exit__", lambda _, kind, error, frames: self._note(error))
        # From Python 3.12 a plain `except` can be seen too, at a cost to every exception.
        monitoring = getattr(sys, "monitoring", None)
        self._code = monitoring and function and getattr(inspect.unwrap(function), "__code__", None)
        if monitoring and self._code and dis.opmap["CHECK_EXC_MATCH"] in self._code.co_code[::2]:
            with contextlib.suppress(ValueError):
                monitoring.use_tool_id(_MONITORING_TOOL, "gpu-test")
                self._monitoring = monitoring
                event = monitoring.events.RAISE
                monitoring.register_callback(_MONITORING_TOOL, event, self._on_raise)
                monitoring.set_events(_MONITORING_TOOL, event)

    def end_test(self) -> None:
        if self._monitoring is not None:
            self._monitoring.set_events(_MONITORING_TOOL, 0)
            self._monitoring.free_tool_id(_MONITORING_TOOL)
            self._monitoring = None

    def _on_raise(self, code: object, offset: int, error: BaseException) -> None:
        if code is self._code:
            self._note(error)

    def _note(self, error: BaseException | None) -> None:
        texts = [part for part in getattr(error, "args", ()) if type(part) is str]
        is_of_gpu = any(map(_GPU_ERROR.search, texts)) or mentions_sticky_error(texts)
        self.has_sticky_error |= is_of_gpu and self._is_context_dead()
