"""One run of a workload, in a place where no earlier run has left anything."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from devtools.benchmark.workloads import Workload
from devtools.commands import Command

_MEMORY_POLL_SECONDS = 0.01


@dataclass(frozen=True)
class Timing:
    seconds: float
    exit_code: int
    peak_bytes: int | None


class Trial:
    """A new copy of the project, with a home and a temporary folder of its own.

    As in a fresh checkout on CI, bytecode may be written, but test files start without any.
    """

    def __init__(self, workload: Workload, folder: Path) -> None:
        if folder.exists():
            shutil.rmtree(folder)
        self.folder = folder
        self.log = folder / "output.log"
        self._project = shutil.copytree(workload.folder, folder / "project")
        for name in ("home", "tmp"):
            (folder / name).mkdir()
        # Built from nothing, because many variables change what pytest or gpu-test does.
        self._env = {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "HOME": str(folder / "home"),
            "TMPDIR": str(folder / "tmp"),
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
        }

    def run(
        self, command: Command, *, env: Mapping[str, str] | None = None, watch_memory: bool = False
    ) -> Timing:
        """Runs `command` in the project, and adds its output to the log."""
        with self.log.open("ab") as log:
            started = time.perf_counter()
            with subprocess.Popen(
                command,
                cwd=self._project,
                env={**self._env, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            ) as process:
                watch = _MemoryWatch(process.pid) if watch_memory else None
                exit_code = process.wait()
            seconds = time.perf_counter() - started
        return Timing(seconds, exit_code, watch.stop() if watch else None)


class _MemoryWatch:
    """Follows one process's VmHWM.

    The peak that `wait4` reports would include the children, and /proc forgets it at exit, so it
    has to be polled.
    """

    def __init__(self, pid: int) -> None:
        self._status = Path(f"/proc/{pid}/status")
        self._peak_bytes: int | None = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._poll, daemon=True)
        self._thread.start()

    def stop(self) -> int | None:
        self._stopped.set()
        self._thread.join()
        return self._peak_bytes

    def _poll(self) -> None:
        while not self._stopped.wait(_MEMORY_POLL_SECONDS):
            try:
                found = re.search(r"VmHWM:\s*(\d+) kB", self._status.read_text())
            except OSError:
                return
            if found:
                self._peak_bytes = int(found[1]) * 1024
