"""`resume: true`, against the strict stand-in for the artifact service."""

import shutil

import pytest

from support.github_job import enter_push
from support.rerunning import noting, reused
from support.run import wait_for


@pytest.fixture
def attempt(project, noted, service, recorder):
    """Starts one attempt of a job, on a machine that has no earlier results."""
    project.write({"test_it.py": noting("abc"), "gpu-test.yml": "resume: true\nhistory: false"})
    enter_push(project, recorder)
    project.env.update(GITHUB_API_URL=recorder.url, INPUT_PYTHON=project.python)

    def start(number, job="test", **inputs):
        shutil.rmtree(project.root / "gpu-test-results", ignore_errors=True)
        env = {f"INPUT_{key.upper()}": value for key, value in inputs.items()}
        env |= {"GITHUB_JOB": job, "GITHUB_RUN_ATTEMPT": str(number)}
        for name in ("OUTPUT", "STEP_SUMMARY", "STATE"):
            env[f"GITHUB_{name}"] = str(project.folder / name)
            (project.folder / name).touch()
        return project.spawn(
            ["action", "main"], env | service.env(f"{job}-{number}", attempt=number)
        )

    return start


@pytest.mark.parametrize("inputs", [{}, {"shard": "1/1"}], ids=["whole", "shard"])
@pytest.mark.thorough
def test_a_later_attempt_finds_its_own_job_and_touches_no_cache(
    project, noted, service, attempt, inputs
):
    noted.set("fail b")
    project.finish(attempt(1, **inputs))
    noted.set("fail a")
    project.finish(attempt(2, job="other", **inputs))
    noted.set()
    noted.take()

    run = project.finish(attempt(3, **inputs))

    assert (run.code, noted.take(), run.tests["test_a"]["reused"]["attempt"]) == (0, "b", 1)
    # An artifact belongs to its workflow run, so a pull request leaves nothing for another branch.
    assert not any("Cache" in request for request in service.requests)


@pytest.mark.slow
@pytest.mark.thorough
def test_a_lost_machine_loses_only_what_came_after_its_last_save(project, noted, service, attempt):
    noted.set("block c")
    process = attempt(1)
    wait_for(lambda: service.artifacts)
    process.kill()
    project.finish(process)
    noted.set()
    noted.take()

    run = project.finish(attempt(2))

    assert (run.code, noted.take(), reused(run)) == (0, "c", "ab")


def test_a_green_job_leaves_nothing_and_runs_whole_again(project, noted, service, attempt):
    project.finish(attempt(1))
    run = project.finish(attempt(2))

    assert (service.artifacts, noted.take()) == ({}, "abcabc")
    assert "no earlier attempt of this job has left any" in run.console


def test_two_jobs_with_the_same_labels_do_not_resume_each_other(project, noted, attempt):
    noted.set("fail b")
    for _ in range(2):
        project.finish(attempt(1))
    noted.take()

    assert "several jobs" in project.finish(attempt(2)).console
    assert noted.take() == "abc"


def test_a_service_that_refuses_costs_only_the_reuse(project, noted, service, attempt):
    noted.set("fail b")
    service.faults["CreateArtifact"] = [403]
    assert "cannot save the results" in project.finish(attempt(1)).console
    noted.set()
    service.faults["ListArtifacts"] = [403]

    assert (project.finish(attempt(2)).code, noted.take()) == (0, "abcabc")
