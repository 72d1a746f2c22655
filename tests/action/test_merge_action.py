"""Parts that upload themselves, and `command: merge`, against the strict stand-in."""

import json
import shutil

import pytest

from support.github_job import enter_push
from support.merging import FILES, assert_red, plan
from support.run import Run

PLAN = plan(("default", "1/2"), ("default", "2/2"))


@pytest.fixture
def job(project, service, recorder):
    """Runs one job of the workflow, in a workspace that has no earlier results."""
    project.write(FILES)
    enter_push(project, recorder)
    project.env["GITHUB_API_URL"] = recorder.url

    def run(name, attempt=1, env=None, **inputs):
        out = project.root / "gpu-test-results"
        shutil.rmtree(out, ignore_errors=True)
        files = {
            f"GITHUB_{kind}": project.folder / kind for kind in ("OUTPUT", "STEP_SUMMARY", "STATE")
        }
        for file in files.values():
            file.write_text("")
        inputs = {"python": project.python, **inputs}
        done = project.call(
            "action",
            "main",
            env={
                **service.env(f"{name}-{attempt}"),
                **{key: str(file) for key, file in files.items()},
                **{f"INPUT_{key.upper()}": value for key, value in inputs.items()},
                "GITHUB_JOB": name,
                "GITHUB_RUN_ATTEMPT": str(attempt),
                **(env or {}),
            },
        )
        return Run(done.returncode, done.stdout + done.stderr, out)

    return run


def test_parts_upload_themselves_and_merge_sends_the_whole_on(project, service, recorder, job):
    upload = f"upload: {{artifact: {{}}, codecov: {{url: '{recorder.url}'}}}}"
    project.write({"gpu-test.yml": f"coverage: {{source: [lib], fail-under: 100}}\n{upload}"})
    assert [job("test", shard=which, plan=PLAN).code for which in ("1/2", "2/2")] == [0, 0]
    assert (len(service.artifacts), service.caches, recorder.requests) == (2, [], [])

    run = job("merge", command="merge", plan=PLAN)
    run.assert_passed(4)
    assert run.results["coverage"]["total"] == 100
    assert "4 passed" in (project.folder / "STEP_SUMMARY").read_text()
    assert "\npassed\n" in (project.folder / "OUTPUT").read_text().replace("=", "\n")
    assert sorted(request.kind for request in recorder.requests) == [
        "coverage",
        "put",
        "put",
        "tests",
    ]
    assert (len(service.artifacts), len(service.caches)) == (3, 1)
    job("merge", 2, command="merge", plan=PLAN).assert_passed(4)


def test_a_lost_or_failed_shard_fails_the_merge_until_it_is_run_again(project, job):
    # If the re-run saw the duration that the failed merge records here, it would split differently.
    slow = (project.root / "test_0.py").read_text() + "\ndef setup_module(): time.sleep(0.2)"
    project.write({"gpu-test.yml": "upload: {artifact: {}}", "test_0.py": f"import time\n{slow}"})
    job("test", shard="1/2")
    assert_red(job("merge", command="merge"), "shard 2/2 is missing")
    assert job("test", 2, shard="2/2", config="absent.yml").code == 2
    assert_red(job("merge", 2, command="merge"), "absent.yml")
    assert job("test", 3, shard="2/2", env={"BREAK": "1"}).code == 1
    assert_red(job("merge", 3, command="merge"), "default 2/2 in gpu-test.attempt3-test-2of2")
    job("test", 4, shard="2/2")
    job("merge", 4, command="merge").assert_passed(4)


def test_only_the_latest_attempt_of_a_job_has_to_be_readable(service, job):
    def damage(attempt):
        [blob] = [blob for name, blob in service.artifacts.items() if f"attempt{attempt}" in name]
        blob.content = b"damaged"

    for attempt in (1, 2, 3):
        job("test", attempt, shard="1/1")
    damage(1)
    job("merge", 3, command="merge").assert_passed(4)
    damage(3)
    assert_red(job("merge", 3, command="merge"), "cannot download artifact", code=3)


def test_unsharded_jobs_are_merged_from_their_own_artifacts(project, job):
    project.write({"gpu-test.yml": "upload: {artifact: {}}"})
    for version in ("3.11", "3.12"):
        job("test", matrix=json.dumps({"python": version}))
    run = job("merge", command="merge")
    assert (run.code, [suite["job"] for suite in run.results["suites"]]) == (0, ["3.11", "3.12"])


def test_a_job_cannot_hide_the_failure_of_another_with_its_labels(job):
    job("linux", shard="1/1", env={"BREAK": "1"})
    job("windows", shard="1/1")
    assert_red(job("merge", command="merge"), "ran more than once")


def test_parts_do_not_clash_over_the_name_of_their_files(project, service, job):
    project.write({"gpu-test.yml": "upload: {artifact: {name: ini, paths: [pytest.ini]}}"})
    for which in ("1/2", "2/2"):
        job("test", shard=which)
    job("merge", command="merge").assert_passed(4)
    assert sum(name.startswith("ini-test-") for name in service.artifacts) == 2
    assert "ini" in service.artifacts


def test_a_failed_upload_or_download_is_the_infrastructures_fault(service, job):
    service.faults["CreateArtifact"] = [403]
    run = job("test", shard="1/1")
    assert (run.code, run.results["status"]) == (3, "error")
    job("test", 2, shard="1/1")
    service.faults["GetSignedArtifactURL"] = [403]
    assert_red(job("merge", command="merge"), "cannot download artifact", code=3)


def test_a_merge_of_no_artifacts_passes_only_if_the_plan_skipped_everything(job):
    assert_red(job("merge", command="merge"), "there are no results")
    run = job("merge", command="merge", plan=plan())
    assert (run.code, run.results["status"]) == (0, "skipped")
