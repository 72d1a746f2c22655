"""Runs an example's workflow under act, from a git server, with each service on loopback."""

import json
import os
import re
import subprocess
import zipfile
from dataclasses import dataclass
from pathlib import Path

from support import tools
from support.act import WorkflowRun
from support.paths import REPOSITORY

WORKFLOW = ".github/workflows/tests.yml"
REUSABLE = ".github/workflows/unit-tests.yml"
SECRETS = {"CODECOV_TOKEN": "token-for-codecov", "FLAGCICD_USER_ID": "4815162342"}


def files_of(example):
    """The example's files by name, without the ignored ones that a run in its folder left."""
    folder = REPOSITORY / "examples" / example
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, cwd=folder, text=True).splitlines()
    return {name: (folder / name).read_text() for name in names}


def for_act(workflow):
    """Removes from a workflow whatever needs Docker, another system or a download."""
    workflow = re.sub(r"(?m)^    container:.*\n(      .*\n)*", "", workflow)
    workflow = re.sub(r"(?m)^      - uses: actions/setup-python@.*\n(        .*\n)*", "", workflow)
    workflow = re.sub(r", (windows|macos)-latest", "", workflow)
    workflow = workflow.replace(f"org/gpu-test-action/{REUSABLE}@v1", f"./{REUSABLE}")
    assert set(re.findall(r"uses: (\S+)", workflow)) <= {"org/gpu-test-action@v1", f"./{REUSABLE}"}
    return workflow


def on_loopback(config, url):
    config = config.replace("http://metrics.example.invalid", url)
    config = config.replace("\n  codecov:\n", f"\n  codecov:\n    url: {url}\n")
    assert config.count(url) == len(re.findall("codecov:|flagcicd:", config)) == 1
    return config


def environment(prefix):
    """Creates a venv that also passes for a conda environment, and sees GPU_TEST_PYTHON's packages."""
    python = os.environ["GPU_TEST_PYTHON"]
    options = ["--system-site-packages", "--without-pip"]
    subprocess.run([python, "-m", "venv", *options, prefix], check=True)
    (prefix / "conda-meta").mkdir()
    (prefix / "conda-meta/history").touch()
    return prefix


@dataclass
class Outcome:
    run: WorkflowRun
    folder_of_artifacts: Path

    @property
    def jobs(self):
        return sorted(event["jobResult"] for event in self.run.events if "jobResult" in event)

    @property
    def log(self):
        return "".join(event["msg"] for event in self.run.events if event.get("raw_output"))

    @property
    def annotated(self):
        """The file and the title of each error that points at a line."""
        errors = [error["kvPairs"] for error in self.run.commands("error")]
        return [(error["file"], error["title"]) for error in errors if "file" in error]

    def outputs(self, name):
        commands = self.run.commands("set-output")
        return sorted(command["arg"] for command in commands if command["name"] == name)

    @property
    def artifacts(self):
        found = {}
        for file in self.folder_of_artifacts.glob("*/*.zip"):
            with zipfile.ZipFile(file) as archive:
                found[file.stem] = {name: archive.read(name) for name in archive.namelist()}
        return found

    @property
    def results_artifact(self):
        """The only artifact, apart from those in which `resume` saves a job's progress."""
        found = self.artifacts
        [name] = [name for name in found if not name.startswith("gpu-test.progress")]
        return found[name]


def failed_tests(artifact):
    suites = json.loads(artifact["results.json"])["suites"]
    return [
        test["id"] for suite in suites for test in suite["tests"] if test["outcome"] != "passed"
    ]


class Example:
    def __init__(self, name, act, server, recorder, folder):
        self._act = act
        self._server = server
        self.files = files_of(name)
        self.files["gpu-test.yml"] = on_loopback(self.files["gpu-test.yml"], recorder.url)
        self.workflows = {WORKFLOW: for_act(self.files[WORKFLOW])}
        if REUSABLE in self.workflows[WORKFLOW]:
            self.workflows[REUSABLE] = for_act((REPOSITORY / REUSABLE).read_text())
        self.repository = server.create("acme/demo", self.files, private=True)
        self.base = environment(folder / "conda")
        self.env = {
            "PATH": f"{self.base / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "MAMBA_EXE": Path(tools.from_variable("GPU_TEST_CONDA_CLIENTS")) / "micromamba",
            "MAMBA_ROOT_PREFIX": self.base,
            "PIP_NO_INDEX": "1",
            # pip reads this variable the wrong way round: 0 turns the isolation off.
            "PIP_NO_BUILD_ISOLATION": "0",
            "GLOO_SOCKET_IFNAME": "lo",
        }

    def edited(self, name, old, new):
        assert old in self.files[name]
        return {name: self.files[name].replace(old, new)}

    def push(self, changes, *options):
        before = self.repository.head
        self.repository.commit(changes)
        return self._start("push", {"ref": "refs/heads/main", "before": before}, options)

    def pull_request(self, changes, draft):
        base = {"ref": "main", "sha": self.repository.head}
        self.repository.git("switch", "--detach")
        head = {"ref": "topic", "sha": self.repository.commit(changes)}
        self.repository.git("update-ref", "refs/pull/7/merge", "HEAD")
        pull_request = {"number": 7, "draft": draft, "base": base, "head": head}
        return self._start("pull_request", {"number": 7, "pull_request": pull_request}, [])

    def run_again(self):
        """Starts the first run's second attempt, which finds the artifacts of the first attempt."""
        event, payload, options = self._last
        again = ["--env=GITHUB_RUN_ID=1", "--env=GITHUB_RUN_ATTEMPT=2"]
        return self._start(event, payload, [*options, *again])

    def _start(self, event, payload, options):
        self._last = event, payload, options
        options = [*options, *(f"--env={name}={value}" for name, value in self.env.items())]
        options += [f"--secret={name}={value}" for name, value in SECRETS.items()]
        commit = self.repository.head
        started = self._act.event(event, payload, self.workflows, self._server, commit, options)
        return Outcome(*started)
