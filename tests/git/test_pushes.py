"""`when-changed` over a series of pushes, with the history's record of what passed on each."""

import json
import shutil
import signal
from urllib.parse import urlsplit

import pytest

from support.changes import Repository
from support.http_server import serving
from support.run import write_files

CONFIG = """
when-changed: [src/**]
history: ../history.json
suites:
  unit: {run: "test ! -e ../hang || { touch ../began; sleep 600; }; test ! -e src/broken"}
"""


class Pushes:
    """Each push is tested by a job of its own, in a clone of depth 1."""

    def __init__(self, project):
        self.project = project
        self.repo = Repository(project)
        (self.repo.server / "gpu-test.yml").write_text(CONFIG)
        self.tip = self.repo.commit()
        self.clones = 0

    def push(self, *paths):
        repo = self.repo
        before = self.tip
        self.tip = repo.commit(*paths)
        branch = repo.git("branch", "--show-current")
        self.clones += 1
        self.project.root = repo.scratch / f"job{self.clones}"
        repo.git("clone", "--quiet", "--depth=1", repo.server.as_uri(), self.project.root)
        repo.on_github("push", self.tip, f"refs/heads/{branch}", before=before)
        self.project.env.update(repo.env)
        return self

    def status(self, *args, **options):
        return self.project.run(*args, **options).results["status"]

    def is_planned(self):
        return json.loads(self.project.call("plan", "--json").stdout)["run"]

    def branch(self):
        self.repo.git("switch", "--create", "topic")


@pytest.fixture
def pushes(project):
    return Pushes(project)


@pytest.mark.parametrize("on_branch", [False, True])
@pytest.mark.thorough
def test_a_broken_branch_stays_red_until_it_passes_and_is_then_skipped(pushes, on_branch):
    if on_branch:
        pushes.branch()
    assert pushes.push("src/broken", "src/gemm.py").status() == "failed"
    assert pushes.push("README.md").is_planned()
    assert pushes.status() == "failed"
    (pushes.repo.server / "src/broken").unlink()
    assert pushes.push().status() == "passed"
    assert pushes.status() == "passed", "a job that is run again was skipped"
    for _ in range(2):
        assert not pushes.push("README.md").is_planned()
        assert pushes.status() == "skipped"


def test_a_failure_counts_although_a_later_push_was_skipped_before_it_was_known(pushes, project):
    pushes.push("src/broken")
    slow_job = (project.root, dict(project.env))
    event = (project.folder / "event.json").read_text()
    assert pushes.push("README.md").status() == "skipped"
    project.root, project.env = slow_job
    (project.folder / "event.json").write_text(event)
    assert pushes.status() == "failed"
    assert pushes.push("README.md").status() == "failed"


def test_a_run_that_fails_for_its_upload_vouches_for_nothing(pushes):
    required = "upload: {artifact: {required: true}}\n"
    (pushes.repo.server / "gpu-test.yml").write_text(CONFIG + required)
    assert pushes.push("src/gemm.py").status() == "error"
    assert pushes.push("README.md").is_planned()


def test_a_planned_job_that_never_reported_is_planned_again(pushes, project):
    project.write(
        {"../plan.json": pushes.push("src/gemm.py").project.call("plan", "--json").stdout}
    )
    assert project.call("merge", "--plan", "../plan.json").returncode == 1
    assert pushes.push("README.md").is_planned()


@pytest.mark.thorough
def test_a_rerun_that_skips_the_failed_test_does_not_vouch_for_the_commit(pushes):
    tests = "import os, pytest\ndef test_a(): pass\ndef test_b(): assert os.getenv('SKIP'); pytest.skip()"
    (pushes.repo.server / "test_it.py").write_text(tests)
    (pushes.repo.server / "gpu-test.yml").write_text(CONFIG.partition("suites:")[0])
    assert pushes.push("src/gemm.py").status() == "failed"
    assert pushes.status(env={"SKIP": "1"}) == "passed"
    assert pushes.push("README.md").is_planned()


def test_a_push_that_was_never_tested_is_made_up_for(pushes):
    assert pushes.push("src/gemm.py").status() == "passed"
    pushes.push("src/broken")
    assert pushes.push("README.md").status() == "failed"


def test_the_pass_of_another_config_does_not_replace_a_failure(pushes, project):
    project.write({"../smoke.yml": "history: history.json\nsuites: {unit: {run: 'true'}}"})
    smoke = project.root.parent / "smoke.yml"
    assert pushes.push("src/broken").status() == "failed"
    assert pushes.status("--config", str(smoke), "--history", "../history.json") == "passed"
    assert pushes.push("README").status() == "failed"


def test_the_pass_of_other_tests_does_not_replace_a_failure(pushes):
    (pushes.repo.server / "test_it.py").write_text("def test_a(): pass\ndef test_b(): assert 0")
    config = CONFIG.partition("suites:")[0] + "suites: {unit: {pytest: '-k ${ONLY:-test}'}}"
    (pushes.repo.server / "gpu-test.yml").write_text(config)
    assert pushes.push("src/gemm.py").status() == "failed"
    assert pushes.status(env={"ONLY": "test_a"}) == "passed"
    assert pushes.push("README").status() == "failed"


def test_the_pass_of_another_project_does_not_replace_a_failure(pushes, project):
    for name, command in [("good", "true"), ("bad", "false")]:
        (pushes.repo.server / name).mkdir()
        config = f"{{when-changed: src/**, suites: {{unit: {{run: '{command}'}}}}}}"
        (pushes.repo.server / name / "gpu-test.yml").write_text(config)

    def code_in(name):
        return project.in_shell(f"cd {name} && gpu-test run --history ../../history").returncode

    pushes.push("src/gemm.py")
    assert [code_in("bad"), code_in("good")] == [1, 0]
    pushes.push("README")
    assert code_in("bad") == 1


def test_a_nightly_job_on_circleci_runs_although_its_commit_has_passed(project):
    repo = Repository(project)
    (repo.server / "gpu-test.yml").write_text(CONFIG)
    tip = repo.commit("src/a")
    project.root = repo.scratch / "job"
    repo.git("clone", "--quiet", repo.server.as_uri(), project.root)
    project.env.update(CI="true", CIRCLECI="true", CIRCLE_BRANCH="main", CIRCLE_SHA1=tip)
    assert [project.run().results["status"] for _ in range(2)] == ["passed", "passed"]


def test_a_cancelled_run_did_not_pass(pushes, project):
    pushes.push("src/broken")
    (project.folder / "hang").touch()
    process = project.start()
    project.wait_for("../began")
    process.terminate()
    assert project.finish(process).code == 128 + signal.SIGTERM
    (project.folder / "hang").unlink()
    assert pushes.push("README.md").status() == "failed"


@pytest.mark.parametrize(
    "kind", ["selection", "env-json", "edited tree", "other device", "other job", "shard"]
)
@pytest.mark.thorough
def test_a_pass_vouches_only_for_the_whole_suite_as_committed_in_the_same_job(
    pushes, project, kind
):
    pushes.branch()
    if kind == "selection":
        config = CONFIG.partition("suites:")[0]
        write_files(pushes.repo.server, {"gpu-test.yml": config, "test_a.py": "def test(): pass"})
    pushes.push("src/gemm.py")
    if kind == "edited tree":
        project.write({"src/gemm.py": "edited"})
    args = {"selection": ["--", "-k", "a"], "other device": ["--device=a100"]}
    args["shard"] = ["--shard=1/1"]
    args["env-json"] = ["--env-json", '{"PYTEST_ADDOPTS": "-k a"}']
    env = {"GITHUB_JOB": "other"} if kind == "other job" else {}
    assert pushes.status(*args.get(kind, []), env=env) == "passed"
    assert pushes.push("README.md").status() == "passed"


@pytest.mark.thorough
def test_a_rerun_that_judges_no_threshold_does_not_redeem_it(pushes):
    config = """
        when-changed: [src/**]
        history: ../history.json
        coverage: {source: [lib], fail-under: 90}
        suites: {one: {pytest: test_it.py}, two: {pytest: test_it.py, when-changed: [other/**]}}
    """
    files = {"gpu-test.yml": config, "test_it.py": "def test(): pass", "lib/unused.py": "x = 1"}
    write_files(pushes.repo.server, files)
    assert pushes.push("src/gemm.py", "other/file").status() == "failed"
    assert pushes.status("-i", "one") == "passed"
    assert pushes.push("README.md").project.run().results["suites"][0]["status"] != "skipped"


def test_a_merge_records_the_verdict_of_its_shards(pushes, project):
    def run_in_shards(*shards):
        for shard in shards:
            project.run("--shard", f"{shard}/2", "--out", f"parts/{shard}")
        return project.call("merge", "parts").returncode

    pushes.push("src/gemm.py")
    assert run_in_shards(1) == 1
    assert pushes.push("README.md").is_planned()
    assert run_in_shards(1, 2) == 0
    assert not pushes.push("README.md").is_planned()


def test_a_plan_with_no_clone_finds_the_last_verdict_through_the_api(pushes, project):
    repo = pushes.repo

    def reply(request):
        route = urlsplit(request.path).path.removeprefix("/repos/acme/demo/")
        if route == "commits":
            lines = [line.split() for line in repo.git("rev-list", "--parents", "main").split("\n")]
            parents = {sha: [{"sha": parent} for parent in rest] for sha, *rest in lines}
            return 200, {}, [{"sha": sha, "parents": listed} for sha, listed in parents.items()]
        names = repo.git("diff", "--name-only", route.removeprefix("compare/")).split()
        files = [{"filename": name, "status": "modified"} for name in names]
        return 200, {}, {"status": "ahead", "files": files}

    def is_planned_after(*paths):
        pushes.push(*paths)
        shutil.rmtree(project.root / ".git")
        return pushes.is_planned()

    assert pushes.push("src/gemm.py").status() == "passed"
    with serving(reply) as server:
        repo.env.update(GITHUB_SERVER_URL=server.url, GITHUB_API_URL=server.url)
        paths = ["README.md", "README.md", "src/gemm.py", "README.md"]
        assert [is_planned_after(path) for path in paths] == [False, False, True, True]
