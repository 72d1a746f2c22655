"""Runs the binary on a small project, with nothing that only one system has."""

import contextlib
import ctypes
import os
import socket
import subprocess
import sys

from support.run import WAIT_LIMIT, Run, exit_code_of, inherited_variables, write_files

IS_WINDOWS = sys.platform == "win32"
IS_WINE = IS_WINDOWS and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")
# This script starts a command, and interrupts it when its own stdin closes. Windows sends a console
# event only within one console. The script gets a console of its own, so that a stray event cannot
# reach the process that runs these tests.
INTERRUPTER = """
import signal, subprocess, sys
is_windows = sys.platform == "win32"
flags = subprocess.CREATE_NEW_PROCESS_GROUP if is_windows else 0
child = subprocess.Popen(sys.argv[1:], stdout=1, stderr=2, creationflags=flags)
sys.stdin.read()
child.send_signal(signal.CTRL_BREAK_EVENT if is_windows else signal.SIGINT)
sys.exit(child.wait())
"""


class Project:
    """A project folder whose path has a space and letters outside ASCII, so that every test meets them."""

    def __init__(self, folder):
        self.console = folder / "console"
        self.root = folder / "my projé 模型"
        self.binary = os.path.abspath(os.environ["GPU_TEST_BINARY"])
        self.python = os.environ.get("GPU_TEST_PYTHON", sys.executable)
        self.env = inherited_variables()
        self.env["GIT_CEILING_DIRECTORIES"] = str(folder)
        self.write({"pytest.ini": "[pytest]"})

    def write(self, files):
        write_files(self.root, files)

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
        code = exit_code_of(process)
        console = self.console.read_text("utf-8")
        print(console[-20_000:])
        return Run(code, console, self.root / out)

    def run(self, *args, out="gpu-test-results", command="run"):
        return self.finish(self.start("--out", out, *args, command=command), out)


class Grandchild:
    """Watches the process that `grandchild.start()` leaves behind, by a socket that it keeps open."""

    def __init__(self, project):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(WAIT_LIMIT)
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
            self._connection.settimeout(WAIT_LIMIT)

    def assert_gone(self):
        self.wait_for_start()
        with contextlib.suppress(ConnectionResetError):
            assert self._connection.recv(1) == b""

    def close(self):
        self._listener.close()
        if self._connection is not None:
            self._connection.close()
