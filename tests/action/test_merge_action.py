"""Parts that upload themselves, and `command: merge`, against the strict stand-in."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from support.actions_service import DEFAULT_BRANCH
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

    def run(name, attempt=1, env=None, ref=DEFAULT_BRANCH, cache="v2", **inputs):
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
                **service.env(f"{name}-{attempt}", cache, ref, attempt),
                **{key: str(file) for key, file in files.items()},
                **{f"INPUT_{key.upper()}": value for key, value in inputs.items()},
                "GITHUB_JOB": name,
                "GITHUB_RUN_ATTEMPT": str(attempt),
                **(env or {}),
            },
        )
        return Run(done.returncode, done.stdout + done.stderr, out)

    return run


@pytest.mark.thorough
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


@pytest.mark.thorough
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


@pytest.mark.parametrize(
    ("cache", "has_other_key"), [("v2", False), ("v1", False), ("v2", True)], ids=str
)
@pytest.mark.thorough
def test_a_pull_requests_failed_shard_runs_again_with_the_default_branchs_history(
    project, service, job, cache, has_other_key
):
    project.write({"gpu-test.yml": "suites: {unit: {pytest: ., shards: 2}}"})
    job("main", cache=cache).assert_passed(4)
    if has_other_key:
        # Another release may have had another digest for the same history.
        service.caches[0].name += "0"
    pull = {"ref": "refs/pull/7/merge", "cache": cache}
    assert job("plan", command="plan", **pull).code == 0
    outputs = dict(line.split("=", 1) for line in project.lines("../OUTPUT"))
    pull["plan"] = outputs["plan"]
    job("test", suites="unit", shard="1/2", **pull)
    job("test", suites="unit", shard="2/2", env={"BREAK": "1"}, **pull)
    assert job("merge", command="merge", **pull).code == 1
    assert [blob.ref for blob in service.caches] == [DEFAULT_BRANCH, pull["ref"]]

    assert job("test", 2, suites="unit", shard="2/2", **pull).code == 0

    job("merge", 2, command="merge", **pull).assert_passed(4)


@pytest.mark.parametrize("broken", [1, 2])
@pytest.mark.thorough
def test_the_later_attempt_of_an_unsharded_job_counts_although_its_id_is_lower(
    project, service, job, broken
):
    project.write({"gpu-test.yml": "upload: {artifact: {}}"})
    for attempt in (1, 2):
        job("test", attempt, env={"BREAK": "1" if attempt == broken else ""})
    first, second = (blob for blob in service.blobs.values() if blob.job)
    assert first.name == second.name and first.id > second.id
    assert job("merge", 2, command="merge").code == (1 if broken == 2 else 0)


@pytest.mark.parametrize(
    "kind", ["GetCacheEntryDownloadURL", "CreateArtifact", "block", "ListArtifacts", "download"]
)
@pytest.mark.slow
@pytest.mark.thorough
def test_shards_and_their_merge_outlast_an_outage_of_more_than_a_few_attempts(
    project, service, job, kind
):
    if kind in ("block", "download"):
        project.write({"gpu-test.yml": "history: false"})
    service.faults[kind] = [503] * 4
    shard = job("test", shard="1/2")
    job("test", shard="2/2")
    run = job("merge", command="merge")
    assert (shard.code, run.code, service.faults[kind]) == (0, 0, [])
    assert "warning" not in shard.console


def test_a_part_is_kept_for_as_long_as_the_file_says(project, service, job):
    project.write({"gpu-test.yml": "upload: {artifact: {retention: 3d}}"})
    job("test", shard="1/2")
    [blob] = service.artifacts.values()
    left = datetime.fromisoformat(blob.expires_at) - datetime.now(UTC)
    assert round(left / timedelta(days=1)) == 3
