"""The machine's limits are not taken for a test's or a GPU's fault, and odd names break nothing."""

import os
import resource

import pytest

SLEEPERS = {f"test_{n}.py": "import time\ndef test(): time.sleep(0.3)" for n in range(6)}


def limit_open_files(soft, hard):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_tests_get_the_limit_on_open_files_that_gpu_test_was_given(project):
    check = (
        "import resource\ndef test(): assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] == 32"
    )
    project.write(
        {**SLEEPERS, "test_it.py": check, "gpu-test.yml": "setup: [test $(ulimit -n) = 32]"}
    )
    project.run("-j7", preexec_fn=limit_open_files(32, 1024)).assert_passed(7)


@pytest.mark.parametrize("limit", [13, 16, 20, 26, 34])
@pytest.mark.parametrize(
    "suite", ["{pytest: .}", "{script: 'test_*.py'}"], ids=["pytest", "script"]
)
@pytest.mark.thorough
def test_running_out_of_open_files_is_the_machines_fault(project, suite, limit):
    files = {
        name: f"{text}\nif __name__ == '__main__': time.sleep(60)"
        for name, text in SLEEPERS.items()
    }
    project.write({**files, "gpu-test.yml": f"suites: {{it: {suite}}}"})
    run = project.run("-j6", preexec_fn=limit_open_files(limit, limit))
    assert (run.code, "this machine has run out of open files" in run.console) == (3, True)
    assert "sick" not in run.console
    assert set(run.outcomes.values()) <= {"passed", "unfinished"}


def test_a_script_pattern_matches_a_name_that_is_not_utf8_and_a_dangling_link(project):
    files = {
        b"t/\xe9/a\xe9.py": "raise SystemExit(1)",
        b"t/b.py": "",
        b"t/.c.py": "",
        b"t/\xe9.csv": "",
    }
    project.write({os.fsdecode(name): text for name, text in files.items()})
    project.write({"gpu-test.yml": "suites: {it: {script: 't/**/*.py'}}"})
    (project.root / "t/gone.py").symlink_to("../submodule/test.py")
    expected = {"t/b.py": "passed", "t/gone.py": "failed", "t/\ufffd/a\ufffd.py": "failed"}
    assert project.run().outcomes == expected
