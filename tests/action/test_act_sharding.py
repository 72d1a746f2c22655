"""The workflow of examples/sharded under act: a plan, its matrix, and their merge."""

import base64
import json
import os
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from support.http_server import serving
from support.paths import REPOSITORY

pytestmark = [pytest.mark.action, pytest.mark.slow]

EXAMPLE = REPOSITORY / "examples" / "sharded"
WORKFLOW = ".github/workflows/gpu-tests.yml"
FILES = {
    path.relative_to(EXAMPLE).as_posix(): path.read_text()
    for path in EXAMPLE.rglob("*")
    if path.suffix in (".py", ".yml")
}
BROKEN = {
    "tests/test_broken.py": """
        import pytest

        @pytest.fixture
        def device(): raise OSError("no device")
        def test_set_up(device): pass
        @pytest.mark.parametrize("number", [1, 2, 3])
        def test_is_odd(number): assert number % 2
    """
}
# The example's last job is the merge.
KEEP = """      - if: always()
        run: cp -r gpu-test-results "$KEPT/merged"
"""


class Pushes:
    def __init__(self, act):
        self.act = act
        self.merged = act.kept / "merged"

    def push(self, files, changed, attempt=1):
        """Commits `files` to the example, and has GitHub's API say that `changed` did."""
        files = {**FILES, **files}
        files[WORKFLOW] += KEEP

        def reply(request):
            route = urlsplit(request.path).path.removeprefix("/api/v3/repos/acme/demo/")
            if route.startswith("compare/"):
                listed = [{"filename": name, "status": "modified"} for name in changed]
                return 200, {}, {"status": "ahead", "files": listed}
            if route == "contents/gpu-test.yml":
                content = base64.b64encode(files["gpu-test.yml"].encode()).decode()
                return 200, {}, {"type": "file", "encoding": "base64", "content": content}
            return 404, {}, {"message": "Not Found"}

        shutil.rmtree(self.merged, ignore_errors=True)
        python = Path(os.environ["GPU_TEST_PYTHON"]).parent
        env = {"PATH": f"{python}{os.pathsep}{os.environ['PATH']}", "PIP_NO_INDEX": "1"}
        with serving(reply) as server:
            self.run = self.act.workflow(files, server.url, env, attempt)
        self.results = json.loads((self.merged / "results.json").read_text())

    def job_results(self, job):
        events = [event for event in self.run.events if event.get("jobID") == job]
        return sorted(event["jobResult"] for event in events if "jobResult" in event)

    def log_of(self, job):
        events = [event for event in self.run.events if event.get("jobID") == job]
        return "".join(event["msg"] for event in events if event.get("raw_output"))


@pytest.fixture
def pushes(act):
    return Pushes(act)


def verdicts(results):
    return sorted((t["id"], t["outcome"]) for suite in results["suites"] for t in suite["tests"])


def covered(folder):
    files = json.loads((folder / "coverage.json").read_text())["files"]
    return {name: (file["executed_lines"], file["missing_lines"]) for name, file in files.items()}


@pytest.mark.thorough
def test_the_merge_has_the_verdicts_and_the_coverage_of_one_run(pushes, project):
    project.write({**FILES, **BROKEN})
    whole = project.run()
    assert set(whole.outcomes.values()) == {"passed", "failed", "error", "skipped", "xfailed"}

    pushes.push(BROKEN, ["src/tiles/__init__.py"])

    assert len(pushes.job_results("test")) == 3
    assert (pushes.job_results("merge"), pushes.results["status"]) == (["failure"], "failed")
    assert verdicts(pushes.results) == verdicts(whole.results)
    assert covered(pushes.merged) == covered(whole.out)
    assert [(suite["name"], suite["job"]) for suite in pushes.results["suites"]] == [("unit", None)]


@pytest.mark.thorough
def test_the_second_run_is_sized_by_the_history_of_the_first(pushes):
    pushes.push({}, ["tests/test_types.py"])
    assert (pushes.run.exit_code, pushes.job_results("test")) == (0, ["success"] * 3)
    assert "no history" in pushes.log_of("plan")
    first = verdicts(pushes.results)

    pushes.push({"src/tiles/new.py": ""}, ["src/tiles/new.py"])
    assert (pushes.run.exit_code, pushes.job_results("test")) == (0, ["success"])
    assert "1 job, which should take" in pushes.log_of("plan")
    assert verdicts(pushes.results) == first


@pytest.mark.thorough
def test_a_second_attempt_runs_only_what_has_not_passed(pushes, act):
    tests = """
        import os, pytest
        @pytest.mark.parametrize("number", range(60))
        def test_it(number):
            with open(os.environ["KEPT"] + "/ran", "a") as file: print(number, file=file)
            assert number % 4 or os.environ["GITHUB_RUN_ATTEMPT"] == "2"
    """
    config = FILES["gpu-test.yml"] + "resume: true\nhistory: false\n"
    files = {"gpu-test.yml": config, "tests/test_broken.py": tests}
    pushes.push(files, ["src/tiles/__init__.py"])
    first, lines = pushes.results, covered(pushes.merged)
    assert (first["status"], len(pushes.job_results("test"))) == ("failed", 3)
    # act runs all jobs again, and a job that has passed then runs whole.
    assert pushes.job_results("test") == ["failure"] * 3
    (act.kept / "ran").unlink()

    pushes.push(files, ["src/tiles/__init__.py"], attempt=2)

    assert sorted(map(int, (act.kept / "ran").read_text().split())) == list(range(0, 60, 4))
    assert (pushes.run.exit_code, pushes.results["status"]) == (0, "passed")
    healed = [(id, "passed" if outcome == "failed" else outcome) for id, outcome in verdicts(first)]
    assert (verdicts(pushes.results), covered(pushes.merged)) == (healed, lines)


def test_a_change_to_the_docs_starts_no_test_job_and_is_green(pushes):
    pushes.push({"docs/guide.md": "Words."}, ["docs/guide.md"])

    assert set(pushes.job_results("test")) <= {"skipped"}
    assert (pushes.run.exit_code, pushes.job_results("merge")) == (0, ["success"])
    assert pushes.results["status"] == "skipped"


@pytest.mark.thorough
def test_a_lost_shard_turns_the_merge_red(pushes):
    inputs = "        with:\n          plan:"
    workflow = FILES[WORKFLOW].replace(inputs, f"        if: matrix.shard != '2/3'\n{inputs}")
    pushes.push({WORKFLOW: workflow}, ["src/tiles/__init__.py"])

    assert pushes.job_results("test") == ["success"] * 3
    assert pushes.job_results("merge") == ["failure"]
    assert "2/3" in pushes.results["reason"]


def test_a_plan_that_failed_turns_the_merge_red(pushes):
    pushes.push({"gpu-test.yml": "shards: 0"}, ["gpu-test.yml"])

    assert (pushes.job_results("plan"), pushes.job_results("merge")) == (["failure"], ["failure"])
    assert pushes.results["reason"] == "there are no results to merge"
