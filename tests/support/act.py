"""Runs workflows that use the Action with act, on this host, without Docker or a network.

The launcher runs GPU_TEST_BINARY, or with GPU_TEST_BUNDLED=1 the binary that is committed in dist/.
"""

import json
import os
import shutil
import socket
import subprocess
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import tools
from support.paths import REPOSITORY
from support.run import WAIT_LIMIT

WORKFLOW = """\
on: push
jobs:
  test:
    runs-on: ubuntu-latest
    {strategy}
    steps:
      {before}
      - id: tests
        uses: org/gpu-test-action@v1
        with: {inputs}
      - if: always()
        env:
          OUTPUTS: ${{{{ toJSON(steps.tests.outputs) }}}}
          RESULTS_DIR: ${{{{ steps.tests.outputs.results-dir }}}}
        run: |
          kept=$(mktemp -d "$KEPT/XXXXXX")
          printf '%s' "$OUTPUTS" > "$kept/outputs.json"
          cp "$RESULTS_DIR/results.json" "$kept" || echo null > "$kept/results.json"
          {after}
"""


@dataclass
class Job:
    """The outputs and the results that the step after the Action could read."""

    outputs: dict[str, str]
    results: dict

    @property
    def outcomes(self) -> dict[str, str]:
        return {t["id"]: t["outcome"] for suite in self.results["suites"] for t in suite["tests"]}


@dataclass
class WorkflowRun:
    exit_code: int
    events: list[dict]
    jobs: list[Job]

    def step_results(self, stage: str) -> list[str]:
        events = [event for event in self.events if event.get("stepID") == ["tests"]]
        return [e["stepResult"] for e in events if "stepResult" in e and e["stage"] == stage]

    def commands(self, name: str) -> list[dict]:
        return [event for event in self.events if event.get("command") == name]


class Act:
    """`isolation` is a command prefix for act, and `closed_url` stands in for GitHub's address.

    act serves artifacts on `port`.
    A workflow's steps can copy files to `$KEPT`, which is the folder `kept`.
    """

    def __init__(self, root: Path, isolation: list[str], closed_url: str, port: int) -> None:
        self._root = root
        self._isolation = isolation
        self._closed_url = closed_url
        self._port = port
        self._project = root / "project"
        self.kept = root / "kept"
        self._runs = 0
        # act copies the whole folder of an action, and the repository's holds cargo's output.
        self._action = root / "action"
        shutil.copytree(REPOSITORY / "dist", self._action / "dist")
        shutil.copy(REPOSITORY / "action.yml", self._action)
        for name in ("home", "kept", "project"):
            (root / name).mkdir()
        # Nothing is inherited, so that act can find no token and no config of the user's.
        self._env = {
            "PATH": os.environ["PATH"],
            "HOME": str(root / "home"),
            "GIT_TERMINAL_PROMPT": "0",
            "ACT_DISABLE_VERSION_CHECK": "1",
            # The jobs of a matrix share a map in act's `--local-repository`, with no lock around it.
            "GOMAXPROCS": "1",
            "DOCKER_HOST": f"unix://{root}/none.sock",
        }

    def run(self, files, inputs=None, matrix=""):
        """The workspace gets `files` from act's stand-in for actions/checkout."""
        workflow = self._workflow(inputs, matrix, before="- uses: actions/checkout@v4")
        commit = self._commit({**files, ".github/workflows/test.yml": workflow})
        return self._act(self._isolation, self._options(self._closed_url, commit))

    def steps(self, files, steps):
        """Runs `steps` after the checkout. A second call is a later run, with the same cache."""
        job = {"runs-on": "ubuntu-latest", "steps": [{"uses": "actions/checkout@v4"}, *steps]}
        workflow = json.dumps({"on": "push", "jobs": {"test": job}})
        commit = self._commit({**files, ".github/workflows/test.yml": workflow})
        return self._act(self._isolation, self._options(self._closed_url, commit))

    def push(self, server, repository, before, inputs, after=""):
        """A push to a repository on a `GitServer`, with a workspace that starts empty."""
        self._commit({".github/workflows/test.yml": self._workflow(inputs, after=after)})
        event = self._root / "event.json"
        event.write_text(json.dumps({"ref": "refs/heads/main", "before": before}))
        options = self._options(server.url, repository.head, server.token)
        # The server is on this process's loopback, which another network namespace would hide.
        return self._act([], [*options, f"--eventpath={event}"])

    def workflow(self, files, server, env, attempt=1):
        """A push that starts the workflows among `files`, with GitHub's API at the URL `server`.

        A later attempt runs the last push again, with the artifacts that it has so far.
        """
        commit = self._commit(files) if attempt == 1 else self._git("rev-parse", "HEAD")
        event = self._root / "event.json"
        event.write_text(json.dumps({"ref": "refs/heads/main", "before": "1" * 40}))
        # Artifacts belong to a run, and act would give every run the same id.
        self._runs += attempt == 1
        # Without the folder, act hangs up on a request to list a run's artifacts.
        (self._root / "artifacts" / str(self._runs)).mkdir(parents=True, exist_ok=True)
        env = {**env, "GITHUB_RUN_ID": self._runs, "GITHUB_RUN_ATTEMPT": attempt}
        options = [*self._options(server, commit), "--platform=self-hosted=-self-hosted"]
        options += [f"--env={name}={value}" for name, value in env.items()]
        return self._act([], [*options, f"--eventpath={event}"])

    def event(self, name, payload, workflows, server, commit, more_options):
        """Any event, for a commit on a `GitServer`. Returns the run and the folder of its artifacts."""
        self._commit(workflows)
        event = self._root / "event.json"
        event.write_text(json.dumps(payload))
        self._runs += 1
        options = [*self._options(server.url, commit, server.token), f"--eventpath={event}"]
        options += ["--platform=self-hosted=-self-hosted", f"--env=GITHUB_RUN_ID={self._runs}"]
        run = self._act([], [*options, *more_options], name)
        return run, self._root / "artifacts" / str(self._runs)

    def isolated_workflow(self, files, env, programs):
        """Runs the workflows among `files` with no server, and with `programs` first on PATH."""
        self._env["PATH"] = f"{programs}{os.pathsep}{self._env['PATH']}"
        options = self._options(self._closed_url, self._commit(files))
        return self._act(self._isolation, [*options, *(f"--env={n}={v}" for n, v in env.items())])

    def _workflow(self, inputs, matrix="", before="", after=""):
        return WORKFLOW.format(
            strategy=f"strategy: {{matrix: {matrix}}}" if matrix else "",
            inputs=json.dumps({"python": os.environ["GPU_TEST_PYTHON"], **(inputs or {})}),
            before=before,
            after=after,
        )

    def _act(self, isolation, options, event="push"):
        done = subprocess.run(
            [*isolation, tools.on_path("act"), event, "--json", *options],
            cwd=self._project,
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            # A workflow may have several jobs, each of which imports torch.
            timeout=2 * WAIT_LIMIT,
        )
        lines = done.stdout.rstrip("\n").split("\n")
        events = [json.loads(line) if line.startswith("{") else {"msg": line} for line in lines]
        # pytest shows this log if the test fails.
        print(*(event["msg"].rstrip() for event in events), sep="\n")
        jobs = [
            Job(*(json.loads((kept / f"{n}.json").read_bytes()) for n in ("outputs", "results")))
            for kept in self.kept.iterdir()
            if (kept / "outputs.json").exists()
        ]
        return WorkflowRun(done.returncode, events, jobs)

    def _commit(self, files: dict[str, str]) -> str:
        for name, text in files.items():
            file = self._project / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(textwrap.dedent(text))
        self._git("init", "--initial-branch=main")
        self._git("add", ".")
        author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        self._git(*author, "commit", "--allow-empty", "-m.")
        return self._git("rev-parse", "HEAD")

    def _git(self, *arguments: str) -> str:
        command = ["git", *arguments]
        return subprocess.check_output(command, cwd=self._project, env=self._env, text=True).strip()

    def _options(self, server: str, commit: str, token: str = "dummy-token") -> list[str]:
        job_env = {
            # By default these variables would name the real GitHub.
            "GITHUB_SERVER_URL": server,
            "GITHUB_API_URL": f"{server}/api/v3",
            "GITHUB_GRAPHQL_URL": f"{server}/api/graphql",
            "GITHUB_REPOSITORY": "acme/demo",
            "SHA_REF": commit,
            "KEPT": str(self.kept),
        }
        if os.environ.get("GPU_TEST_BUNDLED") != "1":
            job_env["GPU_TEST_BINARY"] = os.path.abspath(os.environ["GPU_TEST_BINARY"])
        return [
            "--platform=ubuntu-latest=-self-hosted",
            "--container-daemon-socket=-",
            "--action-offline-mode",
            # Without this secret, act asks the gh CLI for the user's real token.
            f"--secret=GITHUB_TOKEN={token}",
            # By default both servers listen on the machine's outward address.
            "--artifact-server-addr=127.0.0.1",
            f"--artifact-server-port={self._port}",
            f"--artifact-server-path={self._root / 'artifacts'}",
            "--cache-server-addr=127.0.0.1",
            f"--cache-server-path={self._root / 'cache'}",
            f"--action-cache-path={self._root / 'action-cache'}",
            f"--local-repository=org/gpu-test-action@v1={self._action}",
            *(f"--env={name}={value}" for name, value in job_env.items()),
        ]


@pytest.fixture(scope="session")
def loopback_only() -> list[str]:
    """A command prefix that hides every network but loopback, where the system allows that."""
    unshare = ["unshare", "--net"] + ([] if os.geteuid() == 0 else ["--map-root-user"])
    prefix = [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("unshare"):
        return []
    return prefix if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0 else []


@pytest.fixture
def act(tmp_path: Path, loopback_only: list[str]) -> Iterator[Act]:
    # A port that is bound but not listening refuses connections, and nobody else can take it.
    with socket.socket() as closed, socket.socket() as for_act:
        closed.bind(("127.0.0.1", 0))
        # With this option act can listen on the port, yet the system gives it to nobody else.
        for_act.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        for_act.bind(("127.0.0.1", 0))
        closed_url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        yield Act(tmp_path, loopback_only, closed_url, for_act.getsockname()[1])
