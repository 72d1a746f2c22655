"""The rank snapshot: imports libraries, and forks ranks. It never runs a test."""

from __future__ import annotations

import array
import gc
import importlib
import json
import os
import socket
import sys
from typing import Any

from gpu_test._origin import Origin, Origins, file_of
from gpu_test._snapshot import hazards, keeper, leaving
from gpu_test._snapshot.entropy import Entropy


def serve(fd: int) -> int:
    """Returns only in a forked rank, with its control socket."""
    keeper.die_with_parent()
    gc.disable()
    importlib.import_module("gpu_test._distributed.rank")
    connection, entropy = socket.socket(fileno=fd), Entropy()
    while True:
        request, fds = _receive(connection)
        if fds:
            lifeline, output, control = fds
            gc.freeze()
            if keeper.fork_worker(lifeline, output, [fd]):
                connection.detach()
                os.set_inheritable(control, False)
                entropy.renew()
                gc.enable()
                return control
            os.close(control)
        else:
            sys.path[:] = request["path"]
            hazard = _preload(request["module"], Origins([request["project"]]), entropy)
            connection.sendall(json.dumps(hazard).encode() + b"\n")
            if hazard is not None:
                os._exit(0)


def _receive(connection: socket.socket) -> tuple[Any, list[int]]:
    """A byte with descriptors asks for a rank. A line asks for an import, and awaits an answer."""
    start, attached, _, _ = connection.recvmsg(1, socket.CMSG_SPACE(64))
    if attached:
        return None, list(array.array("i", attached[0][2]))
    line = start
    while not line.endswith(b"\n"):
        more = connection.recv(1 << 16)
        if not more:
            os._exit(0)
        line += more
    return json.loads(line), []


def _preload(name: str, origins: Origins, entropy: Entropy) -> str | None:
    """Returns why this process is no longer fit to fork from."""
    if name in sys.modules:
        return None
    hazard = hazards.of_interpreter()
    if hazard is not None:
        return hazard
    before, files = set(sys.modules), hazards.open_files()
    try:
        with entropy.watching():
            importlib.import_module(name)
    except BaseException as error:
        return f"importing it raised {type(error).__name__}"
    new = {key: module for key, module in list(sys.modules.items()) if key not in before}
    for key, module in new.items():
        file = file_of(module)
        # Some of torch's modules have a made-up name for a file.
        if file and os.path.isabs(file) and origins.of(file) is Origin.PROJECT:
            return f"it imports {key}, which is part of the project"
    leaving.disown_finalizers()
    return hazards.after_import(files) or entropy.review(new)
