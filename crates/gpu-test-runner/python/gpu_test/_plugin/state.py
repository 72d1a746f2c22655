"""Notices what tests leave changed in their process, which may be why a later one fails."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import threading
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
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
    """Reads the watched state. A thing that is as in a new process may be left out.

    Tests mock anything, and count the calls. So this calls only built-in functions.
    """

    def __init__(self) -> None:
        self._variables: Any = getattr(os.environ, "_data", os.environ)
        self._get_folder = os.getcwd
        self._decode = os.fsdecode
        self._logging = (vars(logging.root), vars(logging.root.manager))
        self._threads: dict[int, Any] = vars(threading)["_active"]
        self._torch: dict[str, Any] = {}
        self._latest: object = None

    def read_if_changed(self) -> dict[str, object] | None:
        """Nearly always nothing has changed, and that has to be quick to find."""
        if not self._torch:
            core = _names_in("torch._C").items()
            self._torch = {name: it for name, it in core if type(it) is BuiltinFunctionType}
        root, manager = self._logging
        plain = {
            "the current folder": _try(self._get_folder),
            "`sys.path`": tuple(sys.path) if type(sys.path) is list else None,
            "the level of logging": (
                root["level"],
                manager.get("_disable", manager.get("disable")),
            ),
        }
        settings = [_try(self._torch[name]) for name, _, _ in _TORCH if name in self._torch]
        devices = self._devices() if self._torch else {}
        raw = (plain, settings, devices, self._variables.copy(), self._threads.copy())
        if raw == self._latest:
            return None
        self._latest = raw

        state: dict[str, object] = {**plain, **devices}
        known = (entry for entry in _TORCH if entry[0] in self._torch)
        for value, (_, what, usual) in zip(settings, known):
            state[what] = None if str(value) == usual else str(value)
        for name, value in list(self._variables.items()):
            if not self._decode(name).startswith(_INCIDENTAL_VARIABLES):
                state[f"the variable {self._decode(name)}"] = value
        for thread in list(self._threads.values()):
            target = vars(thread).get("_target")
            owner = target if type(target) in (FunctionType, MethodType) else type(thread)
            is_foreign = type(thread).__name__ == "_DummyThread"
            if not is_foreign and not str(owner.__module__).startswith(_THREAD_OWNERS):
                state[f"the thread {vars(thread).get('_name')}"] = True
        return state

    def _devices(self) -> dict[str, object]:
        world = _names_in("torch.distributed.distributed_c10d").get("_world")
        has_group = type(world).__name__ == "_World" and vars(world).get("_default_pg") is not None
        state: dict[str, object] = {"torch's process group": has_group or None}
        if _names_in("torch.cuda").get("_initialized") is True:
            with contextlib.suppress(Exception):
                device = self._torch["_cuda_getDevice"]()
                held = self._torch["_cuda_memoryStats"](device)["allocated_bytes"]["all"]["current"]
                state["the current GPU"] = device or None
                state["the GPU memory that is held"] = held // _GPU_MEMORY_STEP or None
        return state


def _names_in(name: str) -> dict[str, Any]:
    module = sys.modules.get(name)
    return vars(module) if type(module) is ModuleType else {}


def _try(get: Callable[[], object]) -> object:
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
        state: Any = _try(self._reader.read_if_changed)
        if not isinstance(state, dict):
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
