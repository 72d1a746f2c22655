"""Runs the binary in GPU_TEST_BINARY on small projects, with the Python in GPU_TEST_PYTHON."""

import json
import os
import resource
import subprocess
from pathlib import Path

import pytest

from support.run import WAIT_LIMIT, Run, exit_code_of, inherited_variables, wait_for, write_files

# Unless a test asks for them, its pytest skips the installed plugins and the garbage collections
# that pytest's `unraisableexception` makes at exit. That saves a quarter of a short run's time.
WITHOUT_PLUGINS = {
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "PYTEST_ADDOPTS": "-p no:unraisableexception",
}


class Project:
    """A project folder, and beside it a folder of libraries that are not part of the project."""

    def __init__(self, folder):
        self.folder = folder
        self.root = folder / "project"
        self.libraries = folder / "libraries"
        self.binary = os.path.abspath(os.environ["GPU_TEST_BINARY"])
        self.python = os.environ["GPU_TEST_PYTHON"]
        self.env = inherited_variables()
        self.env.update(PYTHONPATH=str(self.libraries), GIT_CEILING_DIRECTORIES=str(folder))
        self.env.update(WITHOUT_PLUGINS)
        # As it exits, a pytest deletes the folders of earlier ones, which may outlast a time limit.
        self.env["PYTEST_DEBUG_TEMPROOT"] = str(folder)
        self.write({"pytest.ini": "[pytest]"})
        self.libraries.mkdir()

    def load_plugins(self):
        """Lets pytest find xdist, pytest-cov, pytest-timeout and pytest-rerunfailures."""
        for name in WITHOUT_PLUGINS:
            del self.env[name]

    def write(self, files):
        write_files(self.root, files)

    def install(self, files):
        self.write({self.libraries / name: text for name, text in files.items()})

    def compile(self, name, source, *flags):
        """Builds a shared library among the libraries."""
        command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-xc", "-", *flags]
        subprocess.run([*command, "-o", self.libraries / name], input=source.encode(), check=True)
        self.env["LD_LIBRARY_PATH"] = str(self.libraries)

    def lines(self, name):
        return (self.root / name).read_text().splitlines()

    def spawn(self, words, env=None, **options):
        with (self.folder / "console").open("wb") as console:
            options = {"stdin": subprocess.PIPE, "stdout": console, "stderr": console, **options}
            env = {**self.env, **(env or {})}
            return subprocess.Popen([self.binary, *words], cwd=self.root, env=env, **options)

    def start(self, *args, python=True, **options):
        chosen = ["--python", self.python] if python else []
        return self.spawn(["run", *chosen, *args], **options)

    def finish(self, process):
        code = exit_code_of(process)
        console = (self.folder / "console").read_text()
        print(console[-20_000:])
        wait_for(lambda: not self.processes())
        return Run(code, console, self.root / "gpu-test-results")

    def run(self, *args, **options):
        return self.finish(self.start(*args, **options))

    def call(self, *words, env=None, input=b""):
        """Runs any subcommand. Keeps stdout and stderr apart, with their line ends as written."""
        options = {"cwd": self.root, "env": {**self.env, **(env or {})}, "timeout": WAIT_LIMIT}
        done = subprocess.run([self.binary, *words], input=input, capture_output=True, **options)
        done.stdout = done.stdout.decode()
        done.stderr = done.stderr.decode()
        print(done.stderr[-20_000:])
        return done

    def in_shell(self, line, **variables):
        """Runs a pasted line, with `gpu-test` and `python` on the `PATH`. `stdout` has its log."""
        path = [Path(self.binary).parent, Path(self.python).parent, os.environ["PATH"]]
        env = {**self.env, "PATH": os.pathsep.join(map(str, path)), **variables}
        options = {"cwd": self.root, "env": env, "timeout": WAIT_LIMIT, "text": True}
        done = subprocess.run(["sh", "-c", f"exec 2>&1; {line}"], stdout=subprocess.PIPE, **options)
        print(done.stdout)
        return done

    def variables(self, *args, **options):
        return json.loads(self.call("env", "--json", *args, **options).stdout)

    def pytest(self, *args):
        """Runs plain pytest, whose results are what gpu-test's are compared with."""
        command = [self.python, "-m", "pytest", *args]
        return subprocess.run(command, cwd=self.root, env=self.env, capture_output=True, text=True)

    def processes(self):
        """The ids of the processes whose current folder is in the project."""
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            try:
                if (entry / "cwd").readlink().is_relative_to(self.root):
                    found.append(int(entry.name))
            except OSError:
                continue
        return found

    def wait_for(self, name):
        wait_for((self.root / name).exists)

    def wait_for_journal(self, text):
        journal = self.root / "gpu-test-results/journal.jsonl"
        wait_for(lambda: journal.exists() and text.encode() in journal.read_bytes())

    def wait_for_test(self, name):
        """Waits until gpu-test knows that a test of `test_it.py` has begun, which may be later."""
        self.wait_for_journal(f'"started":"test_it.py::{name}"')


@pytest.fixture
def project(tmp_path, request):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    project = Project(tmp_path)
    if request.node.get_closest_marker("plugins"):
        project.load_plugins()
    return project
