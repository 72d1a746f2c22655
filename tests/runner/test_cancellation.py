"""However a run is stopped, no process is left and there is a full report."""

import json
import signal

import pytest

STUCK = """
    import os, subprocess, sys, time, pytest
    @pytest.fixture
    def resource():
        yield
        open("released", "w")
    def test_before(): pass
    def test_stuck(resource):
        subprocess.Popen(["sleep", "600"], start_new_session=True)
        open("ready", "w")
        time.sleep(600)
    def test_after(): time.sleep(600)
"""
CUT_SHORT = {"test_before": "passed", "test_stuck": "unfinished", "test_after": "unfinished"}


@pytest.mark.parametrize("mode", [[], ["--isolate", "file"]], ids=" ".join)
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM], ids=lambda sent: sent.name)
@pytest.mark.thorough
def test_a_signal_cancels_the_run(project, mode, sent):
    project.write(STUCK)
    process = project.start(*mode)
    project.wait_for("ready")
    process.send_signal(sent)
    run = project.finish(process)
    assert (run.code, run.results["status"], run.outcomes) == (128 + sent, "cancelled", CUT_SHORT)
    assert run.tests["test_stuck"]["cause"] == "cancelled"
    assert "in test_stuck" in run.tests["test_stuck"]["traceback"]
    assert sent.name in run.console.splitlines()[-1]
    assert (project.root / "released").exists()


def test_a_worker_that_ignores_the_interrupt_is_killed(project):
    project.write(STUCK + "    import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)")
    process = project.start()
    project.wait_for("ready")
    process.terminate()
    assert project.finish(process).outcomes == CUT_SHORT


def test_files_and_suites_that_were_not_reached_are_in_the_report(project):
    suites = "suites: {one: {pytest: ., isolate: file}, two: {pytest: .}}"
    project.write({"gpu-test.yml": suites, "test_it.py": STUCK, "test_later.py": ""})
    process = project.start()
    project.wait_for("ready")
    process.terminate()
    run = project.finish(process)
    assert run.outcomes == {**CUT_SHORT, "test_later.py": "unfinished"}
    assert [suite["status"] for suite in run.results["suites"]] == ["cancelled", "cancelled"]


def test_the_deadline_fails_the_run(project):
    project.write(STUCK)
    run = project.run("--deadline", "5s")
    assert (run.code, run.results["status"], run.outcomes) == (1, "failed", CUT_SHORT)
    assert "the deadline passed" in run.console.splitlines()[-1]


def test_a_suite_that_passes_its_own_deadline_stops_no_other(project):
    suites = "suites: {one: {pytest: -k stuck, deadline: 2s}, two: {pytest: -k before}}"
    project.write({"gpu-test.yml": suites, "test_it.py": STUCK})
    run = project.run()
    assert [suite["status"] for suite in run.results["suites"]] == ["failed", "passed"]


@pytest.mark.parametrize("killed", [True, False], ids=["killed", "never signalled"])
@pytest.mark.parametrize("args", ["", "--isolate file"])
@pytest.mark.thorough
def test_the_post_step_ends_the_run_and_finishes_its_report(project, killed, args):
    project.write(STUCK)
    state = project.folder / "state"
    summary = project.folder / "summary"
    github = {"GITHUB_ACTIONS": "true", "GITHUB_STATE": str(state)}
    main = project.spawn(
        ["action", "main"], {**github, "INPUT_PYTHON": project.python, "INPUT_ARGS": args}
    )
    project.wait_for("ready")
    if killed:
        main.kill()
        assert not (project.finish(main).out / "results.json").exists()

    name, value = state.read_text().strip().split("=", 1)
    post = {**github, f"STATE_{name}": value, "GITHUB_STEP_SUMMARY": str(summary)}
    assert project.spawn(["action", "post"], post).wait() == 0
    main.communicate()
    results = json.loads((project.root / "gpu-test-results/results.json").read_text())
    assert results["status"] == "cancelled"
    assert [test["outcome"] for test in results["suites"][0]["tests"]] == [*CUT_SHORT.values()]
    assert "test_stuck" in summary.read_text()
    assert not project.processes()
