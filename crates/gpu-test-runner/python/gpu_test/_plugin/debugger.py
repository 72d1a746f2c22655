"""Gives pytest's debugger the user's terminal, once a test enters it."""

from __future__ import annotations

import contextlib
import os
import select
import sys
from typing import IO, Any, Callable, Iterator

import pytest
from _pytest.debugging import pytestPDB

from gpu_test._no_debugger import refuse
from gpu_test._patching import call_before
from gpu_test._protocol.channel import flush_output
from gpu_test._protocol.messages import WorkerChannel

_NO_KEYBOARD = (
    "this test has entered the debugger, and there is no keyboard for it; "
    "run `gpu-test run` in a terminal, or add `-- --pdb`"
)


def is_asked_for(option: Any) -> bool:
    return bool(getattr(option, "usepdb", False) or getattr(option, "trace", False))


@contextlib.contextmanager
def _before_debugger(config: Any, step: Callable[[], None]) -> Iterator[None]:
    def unless_nested(*_: object) -> None:
        __tracebackhide__ = True
        # A test may run a pytest of its own, whose debugger it feeds by itself.
        if pytestPDB._config is config:
            step()

    original = vars(pytestPDB)["_init_pdb"]
    call_before(pytestPDB, "_init_pdb", unless_nested)
    try:
        yield
    finally:
        pytestPDB._init_pdb = original  # type: ignore[method-assign]


class NoDebugger:
    """For a session that is only watched."""

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Iterator[None]:
        if is_asked_for(config.option):
            print("gpu-test: this pytest has no terminal, so it runs with no debugger")
            vars(config.option).update(usepdb=False, trace=False)
        with _before_debugger(config, refuse):
            yield


class Debugger:
    def __init__(self, settings: dict[str, Any], channel: WorkerChannel) -> None:
        self._terminal: dict[str, Any] | None = settings["terminal"]
        self._turn_file = os.path.join(settings["shared_folder"], "terminal.lock")
        self._channel = channel
        self._config: Any = None
        self._has_terminal = False
        # While this is open, no other worker's debugger reads the keyboard.
        self._turn: IO[bytes] | None = None
        self._pid = os.getpid()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Iterator[None]:
        self._config = config
        with _before_debugger(config, self._take_terminal):
            yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_exception_interact(self) -> None:
        """pytest prints the traceback before it starts the debugger."""
        if self._config.option.usepdb:
            self._take_terminal()

    def pytest_runtest_logfinish(self) -> None:
        if self._turn is not None:
            self._turn.close()
            self._turn = None

    def _take_terminal(self) -> None:
        __tracebackhide__ = True
        if os.getpid() != self._pid:
            refuse()
        if not self._has_terminal:
            keyboard = self._open_keyboard()
            self._channel.debugging()
            self._redirect(keyboard)
            self._has_terminal = True
        if self._turn is None and sys.platform != "win32":
            import fcntl

            self._turn = open(self._turn_file, "wb")  # noqa: SIM115
            fcntl.flock(self._turn, fcntl.LOCK_EX)

    def _open_keyboard(self) -> int:
        """A `breakpoint()` that was left in a test must not wait for a pipe that stays silent."""
        __tracebackhide__ = True
        is_asked = is_asked_for(self._config.option)
        with contextlib.suppress(OSError):
            if self._terminal is not None:
                keyboard = _open(self._terminal["input"], os.O_RDWR, os.O_RDONLY)
                if is_asked or os.isatty(keyboard) or _has_input(keyboard):
                    return keyboard
                os.close(keyboard)
        if not is_asked:
            pytest.fail(_NO_KEYBOARD)
        return os.open(os.devnull, os.O_RDONLY)

    def _redirect(self, keyboard: int) -> None:
        """For good, since at each breakpoint pytest returns to the descriptors it has saved."""
        manager = self._config.pluginmanager
        capturing = getattr(manager.get_plugin("capturemanager"), "_global_capturing", None)
        screen = None
        if self._terminal is not None and self._terminal["output"] is not None:
            with contextlib.suppress(OSError):
                screen = _open(self._terminal["output"], os.O_RDWR, os.O_WRONLY)
        flush_output()
        for number, (name, new) in enumerate([("in_", keyboard), ("out", screen), ("err", screen)]):
            if new is not None:
                saved = getattr(getattr(capturing, name, None), "targetfd_save", number)
                if os.path.sameopenfile(saved, number) and number > 0:
                    os.dup2(new, number)
                os.dup2(new, saved)
        os.dup2(keyboard, 0)
        reporter = manager.get_plugin("terminalreporter")
        if reporter is not None:
            reporter._tw._file = sys.__stdout__


def _open(path: str, for_console: int, otherwise: int) -> int:
    """Opening a pipe must not wait for its other end, nor make a terminal this process's own."""
    if sys.platform == "win32":
        return os.open(path, for_console)
    file = os.open(path, otherwise | os.O_NONBLOCK | os.O_NOCTTY)
    os.set_blocking(file, True)
    return file


def _has_input(file: int) -> bool:
    is_empty = os.path.samestat(os.fstat(file), os.stat(os.devnull))
    return not is_empty and bool(select.select([file], [], [], 0)[0])
