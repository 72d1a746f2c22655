"""The rank snapshot: imports libraries, and forks the keepers of ranks. It never runs a test."""

from __future__ import annotations

import array
import contextlib
import gc
import importlib
import json
import os
import socket
import sys
from typing import Any

from gpu_test._origin import Origin, Origins, file_of
from gpu_test._snapshot import fast_exit, hazards, keeper
from gpu_test._snapshot.entropy import Entropy


def serve(fd: int) -> int:
    """Returns only in a forked rank, with its control socket."""
    keeper.die_with_parent()
    gc.disable()
    for needed in ("rank", "classes"):
        importlib.import_module(f"gpu_test._distributed.{needed}")
    connection = socket.socket(fileno=fd)
    entropy = Entropy()
    snapshot = os.getpid()
    while True:
        request, fds = _receive(connection)
        if fds:
            gc.freeze()
            if keeper.fork_keeper(connection.close):
                control = _keep_ranks(socket.socket(fileno=fds[0]), snapshot)
                os.set_inheritable(control, False)
                entropy.reseed()
                gc.enable()
                return control
            os.close(fds[0])
        else:
            sys.path[:] = request["path"]
            hazard = _preload(request["module"], Origins([request["project"]]), entropy)
            connection.sendall(json.dumps(hazard).encode() + b"\n")
            if hazard is not None:
                os._exit(0)


def _keep_ranks(connection: socket.socket, snapshot: int) -> int:
    """Serves as the keeper of one rank after another, since forking a new keeper is slow."""
    while True:
        # Die with the snapshot only while idle, since a running rank may outlive the snapshot.
        keeper.die_with_parent()
        if os.getppid() != snapshot:
            os._exit(0)
        try:
            lifeline, output, control = _receive(connection)[1]
        except BaseException:
            os._exit(0)
        keeper.die_with_parent(False)
        if keeper.keep_worker(lifeline, output, [control]):
            keeper.redirect_output(output)
            connection.close()
            return control
        with contextlib.suppress(OSError):
            connection.sendall(b".")
        os.close(lifeline)


def _receive(connection: socket.socket) -> tuple[Any, list[int]]:
    """A byte with descriptors asks for a fork. A line asks for an import, and awaits an answer."""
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
    """Imports a module. Returns a hazard if ranks may no longer be forked from this process."""
    if name in sys.modules:
        return None
    hazard = hazards.before_imports()
    if hazard is not None:
        return hazard
    before = set(sys.modules)
    files = hazards.open_files()
    keepers = set(keeper.children())
    try:
        with entropy.watching():
            importlib.import_module(name)
    except BaseException as error:
        return f"importing it raised {type(error).__name__}"
    new = {key: module for key, module in list(sys.modules.items()) if key not in before}
    for key, module in new.items():
        file = file_of(module)
        # Some of torch's modules have a `__file__` that is not a real path.
        if file and os.path.isabs(file) and origins.of(file) is Origin.PROJECT:
            return f"it imports {key}, which is part of the project"
    fast_exit.disown_finalizers()
    return hazards.after_import(files, keepers) or entropy.check(new)
