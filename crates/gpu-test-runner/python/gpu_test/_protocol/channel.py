"""Lines of JSON to and from the supervisor. `messages.py` lists the messages."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import re
import socket
import sys
import threading
from typing import Any

# Tests mock `json` and `os`, and their mocks are still in place when a failure is reported.
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_decode = json.JSONDecoder().decode
_getpid = os.getpid
_read = os.read
_write = os.write


def read_settings(path: str) -> dict[str, Any]:
    # The file holds arguments and paths, so it is decoded as the command line is.
    with open(path, "rb") as file:
        settings: dict[str, Any] = json.loads(os.fsdecode(file.read()))
    return settings


def flush_output() -> None:
    """Call before a test's result is sent, since its output is read as the result arrives."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def encodable(text: str) -> str:
    """Replaces the lone surrogates that stand for undecodable bytes, keeping them distinct."""
    try:
        return text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    except UnicodeEncodeError:
        return text.encode("utf-8", "backslashreplace").decode("utf-8")


def encode_path(path: str) -> str:
    """A path as text that the supervisor can hold. Bytes that are not UTF-8 become `\\xe9`."""
    return os.fsencode(path).decode("utf-8", "backslashreplace")


def decode_path(text: str) -> str:
    """The path that `encode_path` gave, once it has come back in the settings."""
    if os.path.lexists(text):
        return text
    escape = rb"\\x([89a-f][0-9a-f])"
    return os.fsdecode(re.sub(escape, lambda found: bytes([int(found[1], 16)]), os.fsencode(text)))


def encode(kind: str, body: object) -> bytes:
    line = _encode({kind: body}) + "\n"
    if line.isascii():
        return line.encode()
    try:
        # In an ASCII locale, `surrogateescape` restores the bytes of paths.
        return line.encode("utf-8", "surrogateescape").decode("utf-8", "replace").encode()
    except UnicodeEncodeError:
        return line.encode("utf-8", "replace")


def _connect(address: str) -> int:
    if sys.platform == "win32":
        from gpu_test import _windows

        _windows.emulate_signals()
        return _windows.connect(address)
    with socket.socket(socket.AF_UNIX) as connection:
        # The program may have given all new sockets a timeout, which makes them non-blocking.
        connection.setblocking(True)
        connection.connect(address)
        return connection.detach()


class Channel:
    """A session's connection to the supervisor."""

    def __init__(self, address: str) -> None:
        self._fd = _connect(address)
        self._owner_pid = _getpid()
        self._unsent = b""
        self._unread = bytearray()
        # Whether the supervisor has hung up, as it does at a timeout, or has died.
        self.is_cut_off = False
        # An import sends a preload hint, and any thread may import.
        self._lock = threading.RLock()

    def queue(self, kind: str, body: object = None) -> None:
        """Holds a message back until the next `send`, to save a system call."""
        with self._lock:
            self._unsent += encode(kind, body)

    def send(self, kind: str, body: object = None, *, from_any_process: bool = False) -> None:
        # A process that a test forked may return into pytest, and must not report as the session.
        if _getpid() == self._owner_pid:
            self.queue(kind, body)
            self.flush()
        elif from_any_process:
            self._write(encode(kind, body))

    def flush(self) -> None:
        if _getpid() == self._owner_pid:
            with self._lock:
                data = self._unsent
                self._unsent = b""
                self._write(data)

    def receive(self) -> Any:
        """Waits for the supervisor's next message. Returns None if none will come."""
        while b"\n" not in self._unread:
            try:
                more = _read(self._fd, 1 << 16) if _getpid() == self._owner_pid else b""
            except OSError:
                more = b""
            if not more:
                return None
            self._unread += more
        line, _, self._unread = self._unread.partition(b"\n")
        return _decode(line.decode("utf-8"))

    def fileno(self) -> int:
        return self._fd

    def close(self) -> None:
        os.close(self._fd)

    def _write(self, data: bytes) -> None:
        try:
            while data:
                data = data[_write(self._fd, data) :]
        except OSError as error:
            # A test may also have closed the descriptor. Either way, `receive` now returns None.
            self.is_cut_off = error.errno != errno.EBADF
