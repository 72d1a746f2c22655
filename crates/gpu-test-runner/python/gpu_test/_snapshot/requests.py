"""Reads the supervisor's requests to a process that forks. A request for a fork has descriptors."""

from __future__ import annotations

import array
import json
import os
import socket
from typing import Any


class Requests:
    def __init__(self, fd: int) -> None:
        self._socket = socket.socket(fileno=fd)
        # The program may have given all new sockets a timeout.
        self._socket.setblocking(True)
        self._unread = b""
        self._fds: list[int] = []

    def receive(self) -> dict[str, Any] | None:
        """Returns None once the supervisor has hung up."""
        while b"\n" not in self._unread:
            try:
                flags = socket.MSG_CMSG_CLOEXEC
                data, attached, _, _ = self._socket.recvmsg(1 << 16, socket.CMSG_SPACE(64), flags)
            except ConnectionError:
                return None
            if not data:
                return None
            self._unread += data
            for _, _, fds in attached:
                self._fds += array.array("i", fds)
        line, _, self._unread = self._unread.partition(b"\n")
        request: dict[str, Any] = json.loads(os.fsdecode(line))
        return request

    def take_descriptors(self) -> tuple[int, int]:
        """The socket of the new worker's keeper, and the pipe for the worker's output."""
        lifeline, output, *self._fds = self._fds
        return lifeline, output

    def close(self) -> None:
        self._socket.close()
        while self._fds:
            os.close(self._fds.pop())
