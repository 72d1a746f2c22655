"""What GitHub's runner does around a container job: its folders, variables and file commands."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from devtools import paths
from devtools.commands import Failure, run
from devtools.container.namespaces import WAIT_SECONDS, Container, Volume

WORKSPACE = "/__w/demo/demo"
_USER = 1001
_NODE = "/__e/node/bin/node"
_ACTION = "_actions/org/gpu-test-action/v1"
_FILE_COMMANDS = ("ENV", "OUTPUT", "PATH", "STATE", "STEP_SUMMARY")
_RECORD = re.compile(r"^([^=\n]+?)(?:=([^\n]*)|<<([^\n]+)\n(.*?)\n?^\3)$", re.M | re.S)
# Unlike GPU_TEST_BINARY, a bundled binary is unpacked into RUNNER_TEMP, as it is in users' jobs.
_BUNDLE = """
const [binary, dist] = process.argv.slice(1), contents = fs.readFileSync(binary);
const platform = `${process.platform}-${process.arch}`;
const params = {[zlib.constants.BROTLI_PARAM_QUALITY]: 0};
fs.writeFileSync(`${dist}/gpu-test-${platform}.br`, zlib.brotliCompressSync(contents, {params}));
const sha256 = require("node:crypto").createHash("sha256").update(contents).digest("hex");
fs.writeFileSync(`${dist}/manifest.json`, JSON.stringify({binaries: {[platform]: {sha256}}}));
"""


class WorkFolder:
    """The runner's `_work`. It belongs to the runner's user, and lasts from job to job."""

    def __init__(self, path: Path, binary: Path) -> None:
        self.path = path
        self.temp = path / "_temp"
        self.workspace = self.on_host(WORKSPACE)
        self.workspace.mkdir(parents=True)
        dist = path / _ACTION / "dist"
        shutil.copytree(paths.REPOSITORY / "dist", dist, ignore=shutil.ignore_patterns("*.br"))
        run(["node", "--eval", _BUNDLE, binary, dist])
        _hand_over(path)

    def on_host(self, path: str) -> Path:
        return self.path / Path(path).relative_to("/__w")

    def prepare_job(self, event: str) -> list[Volume]:
        # What one job has left there is not to be held against the next.
        if self.temp.exists():
            shutil.rmtree(self.temp)
        for name in ("_github_home", "_github_workflow", "_runner_file_commands"):
            (self.temp / name).mkdir(parents=True)
        (self.temp / "_github_workflow/event.json").write_text(event)
        _hand_over(self.temp)
        return [
            Volume(self.path, "/__w", is_writable=True),
            Volume(self.temp / "_github_home", "/github/home", is_writable=True),
            Volume(self.temp / "_github_workflow", "/github/workflow", is_writable=True),
            Volume(Path(str(shutil.which("node"))).resolve(), _NODE),
        ]

    def unreadable(self) -> list[str]:
        """What the runner cannot read, as it has to for file commands and `hashFiles`."""
        return self._as_runner("find . ! -type l ! -readable -print -prune")

    def empty_temp(self) -> list[str]:
        """Empties RUNNER_TEMP as the runner does after a job, and returns what stays."""
        return self._as_runner("rm -rf _temp/* _temp/.[!.]* 2>/dev/null; find _temp -mindepth 1")

    def _as_runner(self, script: str) -> list[str]:
        done = subprocess.run(
            ["sh", "-c", script],
            cwd=self.path,
            user=_USER,
            group=_USER,
            extra_groups=[],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return done.stdout.splitlines()


def _hand_over(folder: Path) -> None:
    for path in [folder, *folder.rglob("*")]:
        os.chown(path, _USER, _USER, follow_symlinks=False)


class Step:
    """A step that has started. Its file commands are read once, as the runner leaves it."""

    def __init__(self, job: Job, command: Sequence[str], env: Mapping[str, str]) -> None:
        self._job = job
        self._started = time.monotonic()
        self._files = {
            name: f"/__w/_temp/_runner_file_commands/{name.lower()}_{uuid.uuid4()}"
            for name in _FILE_COMMANDS
        }
        for file in map(job.work.on_host, self._files.values()):
            file.touch(mode=0o644)
            os.chown(file, _USER, _USER)
        files = {f"GITHUB_{name}": file for name, file in self._files.items()}
        self.process = job.container.start(command, WORKSPACE, {**job.env, **env, **files})
        assert self.process.stdout
        self._pipe = self.process.stdout
        os.set_blocking(self._pipe.fileno(), False)
        self._output = b""
        self.seconds = 0.0
        self.summary = ""
        self.outputs: dict[str, str] = {}
        self.state: dict[str, str] = {}

    @property
    def log(self) -> str:
        return self._output.decode(errors="replace")

    def run_until(self, what: str, condition: Callable[[], bool]) -> None:
        while True:
            has_ended = self.process.poll() is not None
            is_met = condition()
            self._output += self._pipe.read() or b""
            if is_met:
                return
            if has_ended or time.monotonic() - self._started > WAIT_SECONDS:
                raise Failure(f"gave up waiting until {what}; the step said:\n{self.log[-4000:]}")
            time.sleep(0.02)

    def finish(self) -> Step:
        self.run_until("the step has ended", lambda: self.process.poll() is not None)
        self.leave()
        return self

    def leave(self) -> None:
        """Also all that a cancel does: it kills the `docker` client, which passes no signal on."""
        self._pipe.close()
        self.seconds = time.monotonic() - self._started
        self._job.log.write_text(self._job.log.read_text() + self.log)
        self.summary = self._read("STEP_SUMMARY")
        self.outputs = self._records("OUTPUT")
        self.state = self._records("STATE")
        self._job.env.update(self._records("ENV"))

    def _read(self, name: str) -> str:
        return self._job.work.on_host(self._files[name]).read_text()

    def _records(self, name: str) -> dict[str, str]:
        text = self._read(name)
        if _RECORD.sub("", text).strip():
            raise Failure(f"the runner would refuse this GITHUB_{name}:\n{text}")
        return {key: line or lines for key, line, _, lines in _RECORD.findall(text)}


class Job:
    """`env` is for every step, and `action_env` for the Action's only."""

    def __init__(
        self,
        work: WorkFolder,
        container: Container,
        log: Path,
        env: Mapping[str, str],
        action_env: Mapping[str, str],
    ) -> None:
        self.work = work
        self.container = container
        self.log = log
        log.touch()
        self._action_env = action_env
        self.env = {
            "CI": "true",
            "GITHUB_ACTIONS": "true",
            "GITHUB_EVENT_PATH": "/github/workflow/event.json",
            "GITHUB_WORKSPACE": WORKSPACE,
            "HOME": "/github/home",
            "RUNNER_OS": "Linux",
            "RUNNER_TEMP": "/__w/_temp",
            **env,
        }

    def shell(self, script: str) -> Step:
        return Step(self, ["sh", "-ec", script], {}).finish()

    def main(self) -> Step:
        return Step(self, [_NODE, f"/__w/{_ACTION}/dist/index.js"], self._action_env)

    def post(self, main: Step) -> Step:
        state = {f"STATE_{name}": value for name, value in main.state.items()}
        command = [_NODE, f"/__w/{_ACTION}/dist/post.js"]
        return Step(self, command, {**self._action_env, **state}).finish()


def input_variables(inputs: Mapping[str, str]) -> dict[str, str]:
    """The runner sets a variable for each declared input, an empty one if it has no value."""
    declared = (paths.REPOSITORY / "action.yml").read_text().partition("\noutputs:")[0]
    names = re.findall(r"(?m)^  ([\w-]+):$", declared)
    if unknown := sorted(set(inputs) - set(names)):
        raise Failure(f"action.yml has no input {', '.join(unknown)}")
    return {f"INPUT_{name.upper()}": inputs.get(name, "") for name in names}
