"""One rank, seen from pytest's process."""

from __future__ import annotations

import codecs
import contextlib
import os
import pickle
import signal
import socket
import struct
from typing import Callable

from gpu_test._distributed.job import Report
from gpu_test._distributed.starter import Cold, Snapshot

# Characters kept of its output, in which a crash leaves its stack.
_TAIL = 32_000
_LONGEST_LINE = 1 << 20
_PLUMBING = ("/gpu_test/_", "<frozen importlib.", "Extension modules: ")


class RankProcess:
    """It hangs below a keeper, which kills it and all that it started once the lifeline is cut."""

    def __init__(self, number: int, folder: str, starter: Snapshot | Cold) -> None:
        self.number = number
        self.report: Report | None = None
        # How it ended, such as "crashed with SIGSEGV".
        self.ending: str | None = None
        self.has_left_cleanly = False
        self.is_gone = False
        self.on_lines: Callable[[int, str], None] = lambda number, lines: None
        self._folder = folder
        self._told = b""
        self._tail = self._unfinished = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        pairs = [socket.socketpair() for _ in range(2)]
        (self._lifeline, lifeline), (self._control, control) = pairs
        # A pipe, since a socket cannot be opened as /dev/stdout.
        self._output, output = os.pipe()
        os.set_blocking(self._output, False)
        self.readers = {
            self._output: self._read_output,
            self._control.fileno(): self._read_report,
            self._lifeline.fileno(): self._read_lifeline,
        }
        with lifeline, control, open(output, "wb"):
            starter.start([lifeline.fileno(), output, control.fileno()])

    def send(self, data: bytes) -> None:
        # If it has died, its keeper says so.
        with contextlib.suppress(OSError):
            self._control.sendall(data)

    def ask_for_stack(self) -> None:
        if len(self._told) == 8 and os.path.exists(self._file("stack")):
            with contextlib.suppress(OSError):
                os.kill(struct.unpack("2i", self._told)[1], signal.SIGUSR2)

    def stack(self) -> str:
        """What it wrote when asked, or as it crashed."""
        text = "".join(self._tail.rpartition("Fatal Python error")[1:]) if self.ending else ""
        if not self.ending:
            with contextlib.suppress(OSError), open(self._file("stack"), errors="replace") as file:
                text = file.read()
        lines = [line for line in text.splitlines() if not any(p in line for p in _PLUMBING)]
        return "\n".join(lines).strip() if not self.ending or text.startswith("Fatal") else ""

    def flush(self) -> None:
        """Passes on all that it has written so far, unless a child of it never stops writing."""
        for _ in range(16):
            if self._output not in self.readers or not self._read_output():
                break
        if self._unfinished:
            self._pass_on(len(self._unfinished))

    def stop(self) -> None:
        # Closing would not do, if pytest's process has forked since.
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self.readers.clear()
        self._lifeline.close()
        self._control.close()
        os.close(self._output)

    def _file(self, kind: str) -> str:
        return os.path.join(self._folder, f"{kind}-{self.number}")

    def _read_output(self) -> bool:
        try:
            data = os.read(self._output, 1 << 16)
        except BlockingIOError:
            return False
        if not data:
            del self.readers[self._output]
        self._unfinished += self._decoder.decode(data)
        # Whole lines, since half a secret would not be masked.
        is_endless = len(self._unfinished) > _LONGEST_LINE
        self._pass_on(len(self._unfinished) if is_endless else self._unfinished.rfind("\n") + 1)
        return bool(data)

    def _pass_on(self, count: int) -> None:
        lines, self._unfinished = self._unfinished[:count], self._unfinished[count:]
        if lines:
            self._tail = (self._tail + lines)[-_TAIL:]
            self.on_lines(self.number, lines)

    def _read_report(self) -> bool:
        if not self._receive(self._control):
            return False
        with open(self._file("report"), "rb") as file:
            self.report = pickle.load(file)
        return True

    def _read_lifeline(self) -> bool:
        """The keeper tells its own id, the rank's, and then the rank's wait status."""
        data = self._receive(self._lifeline)
        self._told += data
        self.is_gone = not data
        if len(self._told) >= 12:
            status = struct.unpack("3i", self._told)[2]
            self.ending, self.has_left_cleanly = _ending(status), status == 0
        elif self.is_gone:
            self.ending = "was lost with its keeper" if self._told else "could not be started"
        return bool(data)

    def _receive(self, connection: socket.socket) -> bytes:
        data = b""
        with contextlib.suppress(OSError):
            data = connection.recv(16)
        if not data:
            del self.readers[connection.fileno()]
        return data


def _ending(status: int) -> str:
    if not os.WIFSIGNALED(status):
        return f"ended with exit code {os.WEXITSTATUS(status)}"
    number = os.WTERMSIG(status)
    if number == signal.SIGKILL:
        return "was killed by SIGKILL (perhaps for lack of memory)"
    names = {known.value: known.name for known in signal.Signals}
    return f"crashed with {names.get(number, f'signal {number}')}"
