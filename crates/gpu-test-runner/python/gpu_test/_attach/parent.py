"""The script's own process, while its pytest runs in forks of it.

It forks what the supervisor asks for, passes signals on, and in the end does as the host did.
"""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import os
import random
import resource
import signal
from typing import Any, Callable, Iterator, NoReturn

import pytest

from gpu_test._attach import program
from gpu_test._protocol.channel import flush_output
from gpu_test._protocol.messages import AttachedChannel
from gpu_test._snapshot import keeper
from gpu_test._snapshot.requests import Requests

_PASSED_ON = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM")


class Parent:
    def __init__(self, channel: AttachedChannel) -> None:
        self._channel = channel

    def serve(self, main: Callable[[], Any], args: list[str]) -> int | None:
        """Returns pytest's exit status, in the one process that is to go on as the program.

        None means that this process has to run pytest itself.
        """
        requests = Requests(self._channel.fileno())
        # Python seeds `random` anew in a fork, and a program may have chosen its seed.
        random_state = None if program.is_only_pytest() else random.getstate()
        with contextlib.closing(requests), self._passing_signals_on():
            request = requests.receive()
            while request is not None and "fork" in request:
                # What is imported here, no worker has to import again.
                forked = importlib.import_module("gpu_test._attach.forked")
                lifeline, output = requests.take_descriptors()
                flush_output()
                if keeper.fork_worker(lifeline, output, requests.close):
                    break
                request = requests.receive()
        if request is None:
            _await_end()
        [(kind, fields)] = request.items()
        if kind == "fork":
            if random_state is not None:
                random.setstate(random_state)
            status: int = forked.run(main, args, output, **fields)
            return status
        if kind == "exit":
            os._exit(fields["code"])
        if kind == "die":
            _die(fields["signal"])
        return _as_exit_code(fields["code"]) if kind == "return" else None

    @contextlib.contextmanager
    def _passing_signals_on(self) -> Iterator[None]:
        """A fork leaves this block too, and so has the program's own handlers."""
        handlers = {number: signal.getsignal(number) for number in map(_number, _PASSED_ON)}
        # Python cannot put back a handler that native code has set.
        caught = [number for number in handlers if handlers[number] not in (None, signal.SIG_IGN)]
        for number in caught:
            signal.signal(number, lambda number, _: self._channel.signalled(number))
        try:
            yield
        finally:
            for number in caught:
                signal.signal(number, handlers[number])


def _number(name: str) -> int:
    return int(signal.Signals[name])


def _as_exit_code(code: int) -> int:
    return next((known for known in pytest.ExitCode if known == code), code)


def _await_end() -> NoReturn:
    """The run is being cancelled. If this process ended now, the script would go on."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    while True:
        signal.pause()


def _die(number: int) -> NoReturn:
    """The process that first died of this signal has left the stack and the core file."""
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    os._exit(128 + number)
