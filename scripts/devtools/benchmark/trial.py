"""Runs and times commands in a clean folder, with a clean environment."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from devtools import paths
from devtools.commands import Command, Failure

_MEMORY_POLL_SECONDS = 0.01


@dataclass(frozen=True)
class Timing:
    seconds: float
    exit_code: int
    peak_bytes: int | None


class Trial:
    """An emptied folder, with a working directory, a home and a temporary folder of its own."""

    def __init__(self, folder: Path) -> None:
        if folder.exists():
            shutil.rmtree(folder)
        self.folder = folder
        self.log = folder / "output.log"
        self.cwd = folder / "project"
        for name in ("project", "home", "tmp"):
            (folder / name).mkdir(parents=True)
        # Inherit only PATH: many variables, including CI's, change what the timed programs do.
        self._env = {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "HOME": str(folder / "home"),
            "TMPDIR": str(folder / "tmp"),
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            "GIT_CONFIG_NOSYSTEM": "1",
        }

    def run(
        self,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        stdout: IO[bytes] | None = None,
        watch_memory: bool = False,
    ) -> Timing:
        """Times `command`, and adds its output to the log."""
        with self.log.open("ab") as log:
            started = time.perf_counter()
            with subprocess.Popen(
                command,
                cwd=self.cwd,
                env={**self._env, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=stdout or log,
                stderr=log,
            ) as process:
                watch = _MemoryWatch(process.pid) if watch_memory else None
                exit_code = process.wait()
            seconds = time.perf_counter() - started
        return Timing(seconds, exit_code, watch.stop() if watch else None)

    def capture(self, command: Command) -> tuple[Timing, str]:
        """Times a command that has to succeed, and returns its stdout too."""
        # Use a file, because a full pipe would make the command wait for this process.
        file = self.folder / "stdout"
        with file.open("wb") as stdout:
            timing = self.run(command, stdout=stdout)
        self._require_success(command, timing.exit_code)
        return timing, file.read_text()

    def output_of(self, command: Command, *, stdin: str = "") -> str:
        """Runs a command that prepares or checks, and is not timed."""
        with self.log.open("ab") as log:
            done = subprocess.run(
                command,
                cwd=self.cwd,
                env=self._env,
                input=stdin,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self._require_success(command, done.returncode)
        return done.stdout

    def failure(self, message: str) -> Failure:
        """Moves the trial's folder to where it is kept, and returns an error that names the log."""
        kept = paths.cache() / "bench-failure"
        if kept.exists():
            shutil.rmtree(kept)
        shutil.move(self.folder, kept)
        return Failure(message, f"the run's output is in {kept / self.log.name}")

    def _require_success(self, command: Command, exit_code: int) -> None:
        if exit_code != 0:
            raise self.failure(f"`{shlex.join(map(str, command))}` exited with {exit_code}")


class _MemoryWatch:
    """Tracks the peak resident memory (VmHWM) of one process.

    The peak that `wait4` reports would include the process's children, and the figure in /proc is
    gone once the process exits. So this class polls /proc.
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
