"""However a run is stopped, no process is left and there is a full report."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support.clock import LIMIT, Clock
from support.run import wait_for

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


@pytest.mark.parametrize("suite", ["pytest: .", "run: python -m pytest", "script: test_it.py"])
@pytest.mark.thorough
def test_a_test_that_gets_sigterm_just_before_the_run_does_has_not_crashed(project, suite):
    test = """
        import os, time, unittest
        class Test(unittest.TestCase):
            def test_stuck(self):
                with open("pid.new", "w") as file: file.write(str(os.getpid()))
                os.rename("pid.new", "pid")
                time.sleep(600)
        if __name__ == "__main__": unittest.main()
    """
    project.write({"test_it.py": test, "gpu-test.yml": f"suites: {{a: {{{suite}}}}}"})
    process = project.start()
    project.wait_for("pid")
    [pid] = project.lines("pid")
    # Jenkins ends children before their parents.
    os.kill(int(pid), signal.SIGTERM)
    wait_for(lambda: not Path("/proc", pid).exists())
    time.sleep(0.2)
    process.terminate()
    assert set(project.finish(process).outcomes.values()) == {"unfinished"}


def start_step(project, script: str, *wrapper: str, ci: bool = True) -> subprocess.Popen[bytes]:
    """Starts `script` as GitHub's runner starts a `run:` step. `$RUN` is gpu-test's command."""
    project.write({"step.sh": f"{script}\n: the end\n", "inner.sh": "$RUN\n:\n"})
    env = {**project.env, "RUN": f"{project.binary} run --python {project.python}"}
    env |= {"GITHUB_ACTIONS": "true"} if ci else {}
    with (project.folder / "console").open("wb") as console:
        pipes = {"stdin": subprocess.PIPE, "stdout": console, "stderr": console}
        command = [*wrapper, "bash", "-e", "step.sh"]
        return subprocess.Popen(command, cwd=project.root, env=env, **pipes)


# A runner that a script has started in the background hands this on to its steps.
IGNORING_SIGNALS = ["sh", "-c", 'trap "" INT HUP; exec "$@"', "sh"]


@pytest.mark.parametrize(
    ("script", "wrapper", "sent"),
    [
        ("$RUN", [], signal.SIGTERM),
        ("$RUN", IGNORING_SIGNALS, signal.SIGKILL),
        ("$RUN < /dev/null | tee log", [], signal.SIGTERM),
        ("bash inner.sh", [], signal.SIGTERM),
        ("timeout 1h $RUN", [], signal.SIGTERM),
    ],
)
@pytest.mark.thorough
def test_in_ci_the_death_of_the_steps_shell_cancels_the_run(project, script, wrapper, sent):
    project.write(STUCK.replace('open("ready"', 'time.sleep(0.5); open("ready"'))
    shell = start_step(project, script, *wrapper)
    project.wait_for("ready")
    shell.send_signal(sent)
    run = project.finish(shell)
    assert (run.results["status"], run.outcomes) == ("cancelled", CUT_SHORT)
    assert (project.root / "released").exists()


UNTIL_READY = "until [ -e ready ]; do sleep 0.1; done"


@pytest.mark.parametrize(
    ("script", "wrapper", "ci", "is_killed"),
    [
        (f"$RUN & {UNTIL_READY}", [], True, False),
        (f"$RUN & {UNTIL_READY}", IGNORING_SIGNALS, True, False),
        (f"nohup timeout 1h $RUN & {UNTIL_READY}", [], True, False),
        (f"set -m; $RUN & {UNTIL_READY}", [], True, False),
        (f"timeout 1h $RUN & exec sh -c '{UNTIL_READY}'", [], True, False),
        (f"timeout 1h $RUN & echo '{UNTIL_READY}' | sh", [], True, False),
        ("nohup $RUN", [], True, True),
        ("setsid --wait $RUN", [], True, True),
        ("$RUN", [], False, True),
    ],
)
@pytest.mark.thorough
def test_a_run_in_the_background_or_on_a_laptop_outlives_its_shell(
    project, script, wrapper, ci, is_killed
):
    project.write("""
        import os, time
        def test_it():
            time.sleep(0.5)
            open("ready", "w")
            while not os.path.exists("alone"): time.sleep(0.05)
            time.sleep(1)
    """)
    with start_step(project, script, *wrapper, ci=ci) as shell:
        project.wait_for("ready")
        if is_killed:
            shell.terminate()
    project.write({"alone": ""})
    assert project.finish(shell).results["status"] == "passed"


def test_files_and_suites_that_were_not_reached_are_in_the_report(project):
    suites = "suites: {one: {pytest: ., isolate: file}, two: {pytest: .}}"
    project.write({"gpu-test.yml": suites, "test_it.py": STUCK, "test_later.py": ""})
    process = project.start()
    project.wait_for("ready")
    process.terminate()
    run = project.finish(process)
    assert run.outcomes == {**CUT_SHORT, "test_later.py": "unfinished"}
    assert [suite["status"] for suite in run.results["suites"]] == ["cancelled", "cancelled"]


@pytest.mark.thorough
def test_the_deadline_fails_the_run(project):
    project.write(STUCK)
    clock = Clock(project)
    process = project.start(f"--deadline={LIMIT}s")
    project.wait_for("ready")
    project.wait_for_test("test_stuck")
    clock.skip()
    run = project.finish(process)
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
        project.wait_for_test("test_stuck")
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
