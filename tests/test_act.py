"""The Action in whole workflows, run by act on this host, without Docker or a network."""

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

pytestmark = pytest.mark.action

REPOSITORY = Path(__file__).resolve().parents[1]

WORKFLOW = """\
on: push
jobs:
  test:
    runs-on: ubuntu-latest
    {strategy}
    steps:
      - uses: actions/checkout@v4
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
          cp "$RESULTS_DIR/results.json" "$kept"
"""

GREEN = """
    def test_one():
        assert 1 + 1 == 2

    def test_two():
        assert 2 * 2 == 4
"""

CRASHING = """\
    import ctypes

    def test_before():
        assert 1 + 1 == 2

    def test_crash():
        ctypes.string_at(0)

    def test_after():
        assert 2 * 2 == 4
"""


@dataclass
class Job:
    """What the step after the Action could see."""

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
    def __init__(self, root: Path, isolation: list[str], dead_end: str) -> None:
        self._root = root
        self._isolation = isolation
        self._dead_end = dead_end
        self._project = root / "project"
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
            "DOCKER_HOST": f"unix://{root}/none.sock",
        }

    def run(
        self, files: dict[str, str], inputs: dict[str, str] | None = None, matrix: str = ""
    ) -> WorkflowRun:
        workflow = WORKFLOW.format(
            strategy=f"strategy: {{matrix: {matrix}}}" if matrix else "",
            inputs=json.dumps({"python": os.environ["GPU_TEST_PYTHON"], **(inputs or {})}),
        )
        commit = self._commit({**files, ".github/workflows/test.yml": workflow})
        done = subprocess.run(
            [*self._isolation, "act", "push", "--json", *self._options(commit)],
            cwd=self._project,
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=180,
        )
        lines = done.stdout.rstrip("\n").split("\n")
        events = [json.loads(line) if line.startswith("{") else {"msg": line} for line in lines]
        # pytest shows this log if the test fails.
        print(*(event["msg"].rstrip() for event in events), sep="\n")
        jobs = [
            Job(*(json.loads((kept / f"{n}.json").read_bytes()) for n in ("outputs", "results")))
            for kept in (self._root / "kept").iterdir()
        ]
        return WorkflowRun(done.returncode, events, jobs)

    def _commit(self, files: dict[str, str]) -> str:
        for name, text in files.items():
            file = self._project / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(textwrap.dedent(text))
        self._git("init", "--initial-branch=main")
        self._git("add", ".")
        self._git("-c", "user.name=Test", "-c", "user.email=test@example.invalid", "commit", "-m.")
        return self._git("rev-parse", "HEAD")

    def _git(self, *arguments: str) -> str:
        command = ["git", *arguments]
        return subprocess.check_output(command, cwd=self._project, env=self._env, text=True).strip()

    def _options(self, commit: str) -> list[str]:
        job_env = {
            # Left alone, these would name the real GitHub.
            "GITHUB_SERVER_URL": self._dead_end,
            "GITHUB_API_URL": f"{self._dead_end}/api/v3",
            "GITHUB_GRAPHQL_URL": f"{self._dead_end}/api/graphql",
            "GITHUB_REPOSITORY": "acme/demo",
            "SHA_REF": commit,
            "GPU_TEST_BINARY": os.path.abspath(os.environ["GPU_TEST_BINARY"]),
            "KEPT": str(self._root / "kept"),
        }
        return [
            "--platform=ubuntu-latest=-self-hosted",
            "--container-daemon-socket=-",
            "--action-offline-mode",
            # Without one, act asks the gh CLI for the user's real token.
            "--secret=GITHUB_TOKEN=dummy-token",
            # By default both servers listen on the machine's outward address.
            "--artifact-server-addr=127.0.0.1",
            f"--artifact-server-port={free_port()}",
            f"--artifact-server-path={self._root / 'artifacts'}",
            "--cache-server-addr=127.0.0.1",
            f"--cache-server-path={self._root / 'cache'}",
            f"--action-cache-path={self._root / 'action-cache'}",
            f"--local-repository=org/gpu-test-action@v1={self._action}",
            *(f"--env={name}={value}" for name, value in job_env.items()),
        ]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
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
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield Act(tmp_path, loopback_only, f"http://127.0.0.1:{reserved.getsockname()[1]}")


def counts(job: Job) -> list[str]:
    return [job.outputs[name] for name in ("status", "passed", "failed", "flaky")]


def test_a_green_project_passes(act):
    run = act.run({"test_green.py": GREEN})

    assert run.exit_code == 0
    assert run.step_results("Main") == run.step_results("Post") == ["success"]
    assert run.commands("error") == []
    [job] = run.jobs
    assert counts(job) == ["passed", "2", "0", "0"]
    assert job.results["suites"][0]["job"] is None


def test_a_crash_fails_the_job_with_an_annotation_a_summary_and_outputs(act):
    run = act.run({"tests/test_native.py": CRASHING})

    assert run.exit_code != 0
    assert run.step_results("Main") == ["failure"]
    assert run.step_results("Post") == ["success"]
    [job] = run.jobs
    assert counts(job) == ["failed", "2", "1", "0"]

    [annotation] = [each for each in run.commands("error") if "file" in each["kvPairs"]]
    assert annotation["kvPairs"]["file"] == "tests/test_native.py"
    assert annotation["kvPairs"]["line"] == "7"
    assert "SIGSEGV" in annotation["arg"]

    [summary] = run.commands("summary")
    # Markdown may escape the underscore.
    assert "test_crash" in summary["content"].replace("\\", "")
    assert "SIGSEGV" in summary["content"]


def test_the_matrix_values_are_the_default_job_label(act):
    run = act.run({"test_green.py": GREEN}, matrix="{gpu: [a100, h100]}")

    assert run.exit_code == 0
    first, second = sorted(job.results["suites"][0]["job"] for job in run.jobs)
    assert "a100" in first and "h100" not in first
    assert "h100" in second and "a100" not in second


def test_every_input_reaches_the_run(act):
    config = """
        suites:
          unit: {pytest: test_unit.py}
          kernels: {pytest: test_kernels.py}
          native: {pytest: test_native.py}
    """
    files = {
        "library/ci.yml": config,
        "library/test_unit.py": GREEN,
        "library/test_kernels.py": GREEN,
        "library/test_native.py": CRASHING,
    }
    inputs = {
        "working-directory": "library",
        "config": "ci.yml",
        "suites": "unit, kernels",
        "device": "cpu",
        "job": "nightly",
        "args": "--timeout 60s -- -k 'not two'",
    }
    run = act.run(files, inputs, matrix="{gpu: [a100]}")

    assert run.exit_code == 0
    [job] = run.jobs
    labels = [(suite["name"], suite["job"], suite["device"]) for suite in job.results["suites"]]
    assert labels == [("unit", "nightly", "cpu"), ("kernels", "nightly", "cpu")]
    assert job.outcomes == {
        "test_unit.py::test_one": "passed",
        "test_kernels.py::test_one": "passed",
    }
