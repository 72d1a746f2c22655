"""Starts ranks: from a snapshot where that is safe, and otherwise cold.

pytest's own process is never forked, since it may have started CUDA or threads.
"""

from __future__ import annotations

import array
import json
import os
import socket
import subprocess
import sys
from typing import Any, Sequence

from gpu_test import _environment

_BOOT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot.py")
_IMPORT_SECONDS = 120
# The usual environment's, and that of the latest test which changed it.
_SNAPSHOTS_KEPT = 2


class Snapshot:
    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = _boot("snapshot", [theirs.fileno()])
        self._socket.settimeout(_IMPORT_SECONDS)
        self._loaded: set[str] = set()

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def preload(self, module: str, project: str) -> str | None:
        """Returns why not. In that case this snapshot is spent."""
        if module in self._loaded:
            return None
        request = {"module": module, "project": project, "path": list(map(str, sys.path))}
        try:
            self._socket.sendall(json.dumps(request).encode() + b"\n")
            with self._socket.makefile("rb") as answers:
                hazard: str | None = json.loads(answers.readline())
        except socket.timeout:
            return f"importing it took over {_IMPORT_SECONDS}s"
        except (OSError, ValueError):
            return "importing it crashed"
        self._loaded.add(module)
        return hazard

    def start(self, fds: Sequence[int]) -> None:
        attached = socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", fds)
        self._socket.sendmsg([b"f"], [attached])

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._socket.close()


class Cold:
    def start(self, fds: Sequence[int]) -> None:
        # It leaves a keeper behind, and ends.
        _boot("cold", fds).wait()


class Snapshots:
    """One for each environment, since native code may have read any variable as it loaded."""

    def __init__(self) -> None:
        self._by_env: dict[object, Snapshot] = {}
        self._unsafe: set[str] = set()

    def ready_for(self, libraries: Sequence[str], project: str) -> Snapshot | Cold:
        env = frozenset(x for x in os.environ.items() if not _environment.is_per_process(x[0]))
        while sys.platform == "linux" and "torch" not in self._unsafe:
            snapshot = self._of(env)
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

    def _of(self, env: object) -> Snapshot:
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


def _boot(role: str, fds: Sequence[int]) -> subprocess.Popen[bytes]:
    module: Any = subprocess
    flags = module._args_from_interpreter_flags()
    return subprocess.Popen(
        [sys.executable, *flags, _BOOT, role, *map(str, fds)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        pass_fds=fds,
        # Ctrl-C is for pytest, which then stops the ranks.
        start_new_session=True,
    )
