"""Notices what tests leave changed in their process, which may be why a later one fails."""

from __future__ import annotations

import logging
import os
import sys
import threading
from typing import Any, Callable, Generator, NamedTuple

import pytest

from gpu_test._protocol.messages import SessionChannel

# pytest, its plugins and libraries set these as they are first used.
_INCIDENTAL_VARIABLES = (
    *("PYTEST_", "COV_CORE_", "COVERAGE_", "KMP_", "__KMP_"),
    *("CUDA_MODULE_LOADING", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"),
)
# These start threads that they keep.
_THREAD_OWNERS = ("concurrent.futures", "multiprocessing", "pytest_timeout", "torch.", "tqdm")
# The getters in `torch._C`, with what they return in a new process.
_TORCH = (
    ("get_default_dtype", "torch's default dtype", "torch.float32"),
    ("is_grad_enabled", "torch's grad mode", "True"),
    ("is_inference_mode_enabled", "torch's inference mode", "False"),
    ("is_autocast_enabled", "torch's autocast", "False"),
    ("is_anomaly_enabled", "torch's anomaly detection", "False"),
    ("_get_deterministic_algorithms", "torch's deterministic algorithms", "False"),
    ("_get_float32_matmul_precision", "torch's matmul precision", "highest"),
    ("_get_cudnn_benchmark", "cuDNN's benchmark mode", "False"),
    ("_get_cudnn_deterministic", "cuDNN's deterministic mode", "False"),
    ("_len_torch_function_stack", "torch's default device, or a function mode", "0"),
    ("_len_torch_dispatch_stack", "torch's dispatch modes", "0"),
)
_GPU_MEMORY_STEP = 256 << 20
# How many tests are remembered for each thing, and how many things.
_MOST_TESTS = 5
_MOST_THINGS = 50


class _Change(NamedTuple):
    before: object
    test: str
    # The shared fixture that made the change, as that test had it set up.
    fixture: str | None


class _Reader:
    """Reads the watched state. A thing that is as in a new process may be left out."""

    def __init__(self) -> None:
        # Saved now, before a test can replace them.
        self._variables: Any = getattr(os.environ, "_data", os.environ)
        self._get_folder = os.getcwd
        self._threads: dict[int, Any] = vars(threading)["_active"]
        self._torch: list[tuple[Callable[[], object], str, str]] = []
        self._latest: object = None

    def read_if_changed(self) -> dict[str, object] | None:
        """Nearly always nothing has changed, and that has to be quick to find."""
        if not self._torch and "torch._C" in sys.modules:
            found = (
                (getattr(sys.modules["torch._C"], name, None), *rest) for name, *rest in _TORCH
            )
            self._torch = [(get, what, usual) for get, what, usual in found if get is not None]
        plain = {
            "the current folder": _try(self._get_folder),
            "`sys.path`": tuple(sys.path),
            "the level of logging": (logging.root.level, logging.root.manager.disable),
        }
        settings = [_try(get) for get, _, _ in self._torch]
        devices = _try(_devices) if self._torch else {}
        raw = (plain, settings, devices, self._variables.copy(), self._threads.copy())
        if raw == self._latest:
            return None
        self._latest = raw

        state: dict[str, object] = {**plain, **(devices if isinstance(devices, dict) else {})}
        for value, (_, what, usual) in zip(settings, self._torch):
            state[what] = None if str(value) == usual else str(value)
        for name, value in list(self._variables.items()):
            if not os.fsdecode(name).startswith(_INCIDENTAL_VARIABLES):
                state[f"the variable {os.fsdecode(name)}"] = value
        for thread in list(self._threads.values()):
            owner = str(getattr(getattr(thread, "_target", None) or type(thread), "__module__", ""))
            if not owner.startswith(_THREAD_OWNERS) and type(thread).__name__ != "_DummyThread":
                state[f"the thread {thread.name}"] = True
        return state


def _devices() -> dict[str, object]:
    state: dict[str, object] = {}
    groups: Any = sys.modules.get("torch.distributed.distributed_c10d")
    if groups is not None and groups.is_initialized() is True:
        state["torch's process group"] = True
    cuda: Any = sys.modules.get("torch.cuda")
    if cuda is not None and cuda.is_initialized() is True:
        state["the current GPU"] = cuda.current_device() or None
        state["the GPU memory that is held"] = cuda.memory_allocated() // _GPU_MEMORY_STEP or None
    return state


def _try(get: Callable[[], object]) -> object:
    """Tests mock torch, and remove the current folder."""
    try:
        return get()
    except Exception:
        return "unknown"


class StateWatcher:
    """Tells the supervisor before each test whom to suspect, since the test may crash."""

    def __init__(self, channel: SessionChannel) -> None:
        self._channel = channel
        self._reader = _Reader()
        self._state: dict[str, object] = {}
        # For each thing, the changes that still stand, from the oldest.
        self._changes: dict[str, list[_Change]] = {}
        self._test: str | None = None
        self._reported: list[dict[str, str]] = []

    def begin_test(self, name: str, item: Any) -> None:
        self._compare()
        self._test = name
        # What a fixture changes is meant for the tests that use it.
        own = getattr(item, "fixturenames", ())
        suspects = [
            {"test": change.test, "what": what}
            for what, changes in self._changes.items()
            for change in changes
            if change.fixture not in own and change.test != name
        ]
        if suspects != self._reported:
            self._reported = suspects
            self._channel.state_changed(suspects)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, None]:
        is_shared = request.scope != "function"
        if is_shared:
            self._compare()
        yield
        if is_shared:
            self._compare(fixturedef.argname)

    def _compare(self, fixture: str | None = None) -> None:
        state = self._reader.read_if_changed()
        if state is None:
            return
        earlier, self._state = self._state, state
        if self._test is None:
            return
        for what in {**earlier, **state}:
            if earlier.get(what) != state.get(what):
                self._note(what, _Change(earlier.get(what), self._test, fixture), state.get(what))

    def _note(self, what: str, change: _Change, value: object) -> None:
        changes = self._changes.pop(what, [])
        values = [each.before for each in changes]
        if value in values:
            del changes[values.index(value) :]
        else:
            del changes[1 : max(1, len(changes) + 2 - _MOST_TESTS)]
            changes.append(change)
        if changes and len(self._changes) < _MOST_THINGS:
            self._changes[what] = changes
