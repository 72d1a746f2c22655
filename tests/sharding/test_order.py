"""What runs first: the longest files under `-j`, and with `order` the likeliest failures."""

import subprocess

import pytest

from support.history import HISTORY, write_history

FILE = """
    import os
    import pytest

    @pytest.fixture(scope="module", autouse=True)
    def state():
        state = {"open": True}
        yield state
        state["open"] = False

    def test_1(state): assert state["open"]
    def test_2(state): assert state["open"] and os.environ.get("FAIL") != __name__
"""
COLLECTED = ["a1", "a2", "b1", "b2", "c1", "c2"]


def order_of(run):
    return [name[5] + name[-1] for name in run.tests]


def git(project, *words):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    subprocess.run(["git", *identity, *words], cwd=project.root, env=project.env, check=True)


@pytest.fixture
def failed_before(project):
    project.write({f"test_{name}.py": FILE for name in "abc"})
    assert project.run(*HISTORY, env={"FAIL": "test_c"}).code == 1
    return project


@pytest.mark.oldest_python
@pytest.mark.parametrize(
    ("mode", "expected"),
    [("none", "c2 b1 b2 a1 a2 c1"), ("file", "c2 c1 b1 b2 a1 a2")],
)
@pytest.mark.thorough
def test_last_failures_run_first_and_then_changed_files(failed_before, mode, expected):
    project = failed_before
    project.write({"gpu-test.yml": "order: likely-failures"})
    for words in (["init", "-q"], ["add", "test_*.py"], ["commit", "-qm", "base"]):
        git(project, *words)
    project.write({"test_b.py": FILE + "    # changed\n"})
    run = project.run(*HISTORY, "--base", "HEAD", "--isolate", mode)
    run.assert_passed(6)
    assert order_of(run) == expected.split()


def test_with_no_base_no_file_counts_as_changed(failed_before):
    run = failed_before.run(*HISTORY, "--order", "likely-failures")
    assert order_of(run) == ["c2", *COLLECTED[:-1]]
    assert "No file counts as changed for `order`" in run.console


def test_the_history_alone_does_not_reorder_one_worker(failed_before):
    assert order_of(failed_before.run(*HISTORY)) == COLLECTED


def test_scripts_that_failed_run_first(project):
    config = "order: likely-failures\nsuites: {scripts: {script: '*.py'}}"
    project.write({"gpu-test.yml": config, "a.py": "", "b.py": "raise SystemExit(1)"})
    assert list(project.run(*HISTORY).tests) == ["a.py", "b.py"]
    assert list(project.run(*HISTORY).tests) == ["b.py", "a.py"]


@pytest.mark.parametrize("mode", ["none", "file"])
@pytest.mark.thorough
def test_several_workers_start_with_the_longest_files(project, mode):
    # No test ends until two have begun, so the first two are those that were assigned first.
    waits = """
        import time
        def test_it():
            with open("begun", "a") as log:
                log.write(__name__ + "\\n")
            while len(open("begun").readlines()) < 2:
                time.sleep(0.01)
        def test_more(): pass
    """
    project.write({f"test_{name}.py": waits for name in "abcd"})
    times = {"a": 1, "b": 2, "c": 30, "d": 20}
    write_history(
        project, default={f"test_{name}.py::test_it": time for name, time in times.items()}
    )
    project.run(*HISTORY, "-j", "2", "--isolate", mode).assert_passed(8)
    assert sorted(project.lines("begun")[:2]) == ["test_c", "test_d"]


def test_an_unknown_order_is_refused(project):
    project.write({"gpu-test.yml": "order: random"})
    run = project.run()
    assert run.code == 2
    assert "gpu-test.yml:1" in run.console
    assert "expected collected or likely-failures" in run.console
