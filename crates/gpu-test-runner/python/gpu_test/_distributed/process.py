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

from gpu_test._distributed.job import Report, Setup
from gpu_test._distributed.starter import Cold, Snapshot, socket_pair

# The most characters kept of a rank's output, where a crash prints its stack.
_TAIL_LIMIT = 32_000
_LONGEST_LINE = 1 << 20
_HIDDEN_FRAMES = ("/gpu_test/_", "<frozen importlib.", "Extension modules: ")


class RankProcess:
    """A rank runs below a keeper, which ends it and its children once the lifeline is closed."""

    def __init__(self, setup: Setup, starter: Snapshot | Cold) -> None:
        self.number = setup.number
        self.report: Report | None = None
        # How the process ended, such as "crashed with SIGSEGV".
        self.ending: str | None = None
        self.exited_cleanly = False
        self.has_run = False
        self.is_gone = False
        self.on_lines: Callable[[int, str], None] = lambda number, lines: None
        self._file = setup.file
        self._received = b""
        self._tail = ""
        self._partial_line = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._lifeline, lifeline = socket_pair()
        self._control, control = socket_pair()
        # A pipe, since a socket cannot be opened as /dev/stdout.
        self._output, output = os.pipe()
        os.set_blocking(self._output, False)
        self.readers: dict[int, Callable[[], object]] = {
            self._output: self._read_output,
            self._control.fileno(): self._read_report,
            self._lifeline.fileno(): self._read_lifeline,
        }
        with lifeline, control, open(output, "wb"):
            starter.start([lifeline.fileno(), output, control.fileno()])
        self.send(pickle.dumps(setup))

    def send(self, data: bytes) -> None:
        # If the rank has died, its keeper reports that.
        with contextlib.suppress(OSError):
            self._control.sendall(data)

    def ask_for_stack(self) -> None:
        if len(self._received) == 8 and os.path.exists(self._file("stack")):
            with contextlib.suppress(OSError):
                os.kill(struct.unpack("2i", self._received)[1], signal.SIGUSR2)

    def stack(self) -> str:
        """The stack that the rank printed as it crashed, or wrote after `ask_for_stack`."""
        text = ""
        if self.ending and "Fatal Python error" in self._tail:
            text = self._tail[self._tail.rindex("Fatal Python error") :]
        elif not self.ending:
            with contextlib.suppress(OSError), open(self._file("stack"), errors="replace") as file:
                text = file.read()
        lines = [line for line in text.splitlines() if not any(p in line for p in _HIDDEN_FRAMES)]
        return "\n".join(lines).strip()

    def flush(self) -> None:
        """Emits the rank's output so far. The reads are limited, as a child may write forever."""
        for _ in range(16):
            if self._output not in self.readers or not self._read_output():
                break
        if self._partial_line:
            self._emit(len(self._partial_line))

    def stop(self) -> None:
        """Has the keeper interrupt the rank, or kill it at once if it was given no test."""
        # `close` would not reach the keeper if a fork of pytest's process still holds the socket.
        with contextlib.suppress(OSError):
            if not self.has_run:
                self._lifeline.send(b"k")
            self._lifeline.shutdown(socket.SHUT_WR)
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self.readers.clear()
        self._lifeline.close()
        self._control.close()
        os.close(self._output)

    def _read_output(self) -> bool:
        try:
            data = os.read(self._output, 1 << 16)
        except BlockingIOError:
            return False
        if not data:
            del self.readers[self._output]
        self._partial_line += self._decoder.decode(data)
        # Whole lines, since half a secret is masked only next to the mark of a cut.
        self._emit(self._partial_line.rfind("\n") + 1)
        if len(self._partial_line) > _LONGEST_LINE:
            self._partial_line += "......"
            self._emit(len(self._partial_line) - len("..."))
        return bool(data)

    def _emit(self, count: int) -> None:
        lines = self._partial_line[:count]
        self._partial_line = self._partial_line[count:]
        if lines:
            self._tail = (self._tail + lines)[-_TAIL_LIMIT:]
            self.on_lines(self.number, lines)

    def _read_report(self) -> None:
        if self._receive(self._control):
            with open(self._file("report"), "rb") as file:
                self.report = pickle.load(file)

    def _read_lifeline(self) -> None:
        """The keeper sends its own pid, the rank's pid, and later the rank's wait status."""
        data = self._receive(self._lifeline)
        self._received += data
        self.is_gone = not data
        if len(self._received) >= 12:
            status = struct.unpack("3i", self._received)[2]
            self.ending = _ending(status)
            self.exited_cleanly = status == 0
        elif self.is_gone:
            self.ending = "was lost with its keeper" if self._received else "could not be started"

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
