"""Runs the binary on a small project, with nothing that only one system has."""

import contextlib
import ctypes
import json
import os
import re
import socket
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

IS_WINDOWS = sys.platform == "win32"
IS_WINE = IS_WINDOWS and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")
PATIENCE = 180
# What would change a run, or let it write to the job that runs these tests.
WITHHELD = re.compile(
    r"GITHUB_|ACTIONS_|RUNNER_|INPUT_|PYTEST_|COV|CONDA_|GITLAB_|BUILDKITE|JENKINS_|TF_BUILD"
    r"|SLURM_|CI_NODE_|SYSTEM_JOB|CODECOV_|FLAGCICD_"
    r"|(CI|PYCMD|VIRTUAL_ENV|PYTHON(PATH|HASHSEED|FAULTHANDLER|UNBUFFERED))$"
)
# Interrupts its command when its stdin closes. A console event can only be sent within a console,
# and this one is private, so that no mistake reaches whatever runs the tests.
INTERRUPTER = """
import signal, subprocess, sys
is_windows = sys.platform == "win32"
flags = subprocess.CREATE_NEW_PROCESS_GROUP if is_windows else 0
child = subprocess.Popen(sys.argv[1:], stdout=1, stderr=2, creationflags=flags)
sys.stdin.read()
child.send_signal(signal.CTRL_BREAK_EVENT if is_windows else signal.SIGINT)
sys.exit(child.wait())
"""


@dataclass
class Run:
    code: int
    console: str
    out: Path

    @property
    def results(self):
        return json.loads((self.out / "results.json").read_bytes())

    @property
    def tests(self):
        """By id, less the name of the file where there is only one."""
        tests = [test for suite in self.results["suites"] for test in suite["tests"]]
        return {test["id"].removeprefix("test_it.py::"): test for test in tests}

    @property
    def outcomes(self):
        return {name: test["outcome"] for name, test in self.tests.items()}


class Project:
    """Its path has a space and letters outside ASCII, so that every test has them."""

    def __init__(self, folder):
        self.console = folder / "console"
        self.root = folder / "my projé 模型"
        self.binary = os.path.abspath(os.environ["GPU_TEST_BINARY"])
        self.python = os.environ.get("GPU_TEST_PYTHON", sys.executable)
        self.env = {key: value for key, value in os.environ.items() if not WITHHELD.match(key)}
        self.env["GIT_CEILING_DIRECTORIES"] = str(folder)
        self.write({"pytest.ini": "[pytest]"})

    def write(self, files):
        """Takes names and texts, or just the text of test_it.py."""
        for name, text in ({"test_it.py": files} if isinstance(files, str) else files).items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(textwrap.dedent(text).encode())

    def start(self, *args, command="run", is_interruptible=False):
        words = [self.binary, command, "--python", self.python, *args]
        if is_interruptible:
            words = [sys.executable, "-c", INTERRUPTER, *words]
        flags = subprocess.CREATE_NO_WINDOW if IS_WINDOWS else 0
        with self.console.open("wb") as console:
            streams = {"stdin": subprocess.PIPE, "stdout": console, "stderr": console}
            return subprocess.Popen(
                words, cwd=self.root, env=self.env, creationflags=flags, **streams
            )

    def finish(self, process, out="gpu-test-results"):
        with process:
            try:
                code = process.wait(PATIENCE)
            finally:
                process.kill()
        console = self.console.read_text("utf-8")
        print(console[-20_000:])
        return Run(code, console, self.root / out)

    def run(self, *args, out="gpu-test-results", command="run"):
        return self.finish(self.start("--out", out, *args, command=command), out)


class Grandchild:
    """A process that `grandchild.start()` leaves behind. It is connected for as long as it lives."""

    def __init__(self, project):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(PATIENCE)
        self._connection = None
        source = f"""
            import socket, subprocess, sys

            def start():
                subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE).stdout.read(1)

            if __name__ == "__main__":
                connection = socket.create_connection({self._listener.getsockname()})
                print(flush=True)
                connection.recv(1)
            """
        project.write({"grandchild.py": source})

    def wait_for_start(self):
        if self._connection is None:
            self._connection = self._listener.accept()[0]
            self._connection.settimeout(PATIENCE)

    def assert_gone(self):
        self.wait_for_start()
        with contextlib.suppress(ConnectionResetError):
            assert self._connection.recv(1) == b""

    def close(self):
        self._listener.close()
        if self._connection is not None:
            self._connection.close()
