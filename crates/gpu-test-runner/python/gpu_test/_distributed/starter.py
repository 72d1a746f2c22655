"""Starts ranks: from a snapshot where that is safe, and otherwise cold.

pytest's own process is never forked, since it may have started CUDA or threads.
"""

from __future__ import annotations

import array
import contextlib
import json
import os
import select
import socket
import subprocess
import sys
from importlib.machinery import PathFinder
from typing import Any, Sequence

from gpu_test import _coverage, _environment

_BOOT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot.py")
_IMPORT_SECONDS = 120
_KEEPER_EXIT_SECONDS = 5
# One snapshot for the usual environment, and one for the latest test that changed a variable.
_SNAPSHOTS_KEPT = 2


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """The project may have given all new sockets a timeout, which makes them non-blocking."""
    ours, theirs = socket.socketpair()
    ours.setblocking(True)
    theirs.setblocking(True)
    return ours, theirs


class _Keeper:
    """A fork of the snapshot that starts one rank at a time, and sends a byte when it is free."""

    def __init__(self, snapshot: socket.socket) -> None:
        self._socket, theirs = socket_pair()
        with theirs:
            _ask_for_fork(snapshot, [theirs.fileno()])
        self._socket.setblocking(False)
        self._is_free = True

    def start(self, fds: Sequence[int]) -> bool:
        """Starts a rank. Returns false if this keeper is busy or dead."""
        with contextlib.suppress(OSError):
            if self._claim():
                _ask_for_fork(self._socket, fds)
                return True
        return False

    def close(self) -> None:
        """Waits for a free keeper to exit. A busy one exits later, after its rank."""
        with self._socket, contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
            if self._claim():
                self._socket.settimeout(_KEEPER_EXIT_SECONDS)
                self._socket.recv(1)

    def _claim(self) -> bool:
        """Returns whether the keeper was free. Raises `BlockingIOError` while its rank runs."""
        was_free = self._is_free
        self._is_free = False
        return was_free or bool(self._socket.recv(1))


class Snapshot:
    def __init__(self) -> None:
        self._socket, theirs = socket_pair()
        with theirs:
            self._process = _boot("snapshot", [theirs.fileno()])
        self._socket.settimeout(_IMPORT_SECONDS)
        self._loaded: set[str] = set()
        self._loading: str | None = None
        self._keepers: list[_Keeper] = []
        self._owner_pid = os.getpid()

    def is_alive(self) -> bool:
        """This process may be a fork of the snapshot's parent, so only the socket can tell."""
        hang_ups = select.poll()
        hang_ups.register(self._socket, select.POLLHUP)
        return not hang_ups.poll(0)

    def state(self) -> object:
        """A key that changes with each preload, so that outdated spare ranks are not used."""
        return self, len(self._loaded)

    def begin_preload(self, module: str, project: str) -> None:
        """The next `preload` must be of the same module."""
        self._loading = module
        request = {"module": module, "project": project, "path": list(map(str, sys.path))}
        # If the snapshot has died, `preload` finds that out as it reads the answer.
        with contextlib.suppress(OSError):
            self._socket.sendall(json.dumps(request).encode() + b"\n")

    def preload(self, module: str, project: str) -> str | None:
        """Returns a hazard if the module cannot be preloaded. The snapshot is then unusable."""
        if module in self._loaded:
            return None
        if self._loading != module:
            self.begin_preload(module, project)
        # A keeper was forked before this import, so its ranks would lack the module.
        self._close_keepers()
        try:
            with self._socket.makefile("rb") as answers:
                hazard: str | None = json.loads(answers.readline())
        except socket.timeout:
            return f"importing it took over {_IMPORT_SECONDS}s"
        except (OSError, ValueError):
            return "importing it crashed"
        self._loaded.add(module)
        return hazard

    def start(self, fds: Sequence[int]) -> None:
        if not any(keeper.start(fds) for keeper in self._keepers):
            self._keepers.append(_Keeper(self._socket))
            self._keepers[-1].start(fds)

    def close(self) -> None:
        if os.getpid() == self._owner_pid:
            self._process.kill()
            self._process.wait()
        self._close_keepers()
        self._socket.close()

    def _close_keepers(self) -> None:
        while self._keepers:
            self._keepers.pop().close()


class Cold:
    def start(self, fds: Sequence[int]) -> None:
        # The new interpreter forks the keeper, and exits at once.
        _boot("cold", fds).wait()


class Snapshots:
    """One snapshot for each environment, since native code may read any variable as it loads."""

    def __init__(self) -> None:
        self._by_env: dict[object, Snapshot] = {}
        self._unsafe: set[str] = set()
        # The environment and torch's path at `warm_up`, until a test first needs the snapshot.
        self._warmed_up: tuple[object, str | None] | None = None

    def warm_up(self, project: str) -> None:
        """Has a snapshot import torch while this process does."""
        torch = _find_torch()
        if sys.platform == "linux" and torch is not None and not self._by_env:
            self._warmed_up = _current_env(), torch
            self._snapshot_for(self._warmed_up[0]).begin_preload("torch", project)

    def ready_for(self, libraries: Sequence[str], project: str) -> Snapshot | Cold:
        env = _current_env()
        if self._warmed_up is not None and self._warmed_up != (env, _find_torch()):
            self.close()
        self._warmed_up = None
        while sys.platform == "linux" and "torch" not in self._unsafe:
            snapshot = self._snapshot_for(env)
            try:
                if self._preload(snapshot, ["torch", "torch.distributed", *libraries], project):
                    return snapshot
            except BaseException:
                self._by_env.pop(env).close()
                raise
            self._by_env.pop(env).close()
        return Cold()

    def close(self) -> None:
        while self._by_env:
            self._by_env.popitem()[1].close()

    def _snapshot_for(self, env: object) -> Snapshot:
        snapshot = self._by_env.pop(env, None)
        if snapshot is not None and not snapshot.is_alive():
            snapshot.close()
            snapshot = None
        if len(self._by_env) == _SNAPSHOTS_KEPT:
            self._by_env.pop(next(iter(self._by_env))).close()
        self._by_env[env] = snapshot or Snapshot()
        return self._by_env[env]

    def _preload(self, snapshot: Snapshot, modules: Sequence[str], project: str) -> bool:
        for module in modules:
            if any(f"{module}.".startswith(f"{unsafe}.") for unsafe in self._unsafe):
                continue
            hazard = snapshot.preload(module, project)
            if hazard is not None:
                print(f"note: {module} is imported cold in each rank: {hazard}")
                self._unsafe.add(module)
                return False
        return True


def _current_env() -> object:
    names = [name for name in os.environ if not _environment.is_per_process(name)]
    return frozenset((name, os.environ[name]) for name in names)


def _find_torch() -> str | None:
    spec = PathFinder.find_spec("torch")
    return spec.origin if spec else None


def _ask_for_fork(connection: socket.socket, fds: Sequence[int]) -> None:
    connection.sendmsg([b"f"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", fds))])


def _boot(role: str, fds: Sequence[int]) -> subprocess.Popen[bytes]:
    module: Any = subprocess
    flags = module._args_from_interpreter_flags()
    return subprocess.Popen(
        [sys.executable, *flags, _BOOT, role, *map(str, fds)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        pass_fds=fds,
        env=_coverage.unmeasured_environment(),
        # Ctrl-C is for pytest, which then stops the ranks.
        start_new_session=True,
    )
