"""When steps, suites and attempts began, as results.json tells it."""

from itertools import pairwise

import pytest

from support.project import Project

pytestmark = pytest.mark.xdist_group("timing")

CONFIG = """
    setup:
      - echo $TOKEN
    suites:
      unit: {pytest: test_it.py}
      shell: {run: $PYCMD -m pytest test_it.py}
      files: {script: check.py}
"""
TESTS = """
    import os, time
    def test_first():
        # A test's start is noted when gpu-test hears of it. Each suite runs this test once.
        print(file=open("runs", "a"), flush=True)
        journal, started = "gpu-test-results/journal.jsonl", b'"started":"test_it.py::test_first"'
        while open(journal, "rb").read().count(started) < os.path.getsize("runs"): time.sleep(0.01)
        time.sleep(0.1)
    def test_second(): time.sleep(0.1)
    def test_crash(): os.abort()
"""
# Seconds of tolerance, since the times come from the clocks of two processes and are rounded.
SLACK = 0.05


def end(span):
    return span["start"] + span["duration"]


@pytest.fixture(scope="session")
def results(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("timing"))
    config = CONFIG.replace("$TOKEN", "hunter2hunter2").replace("$PYCMD", project.python)
    project.write({"gpu-test.yml": config, "test_it.py": TESTS, "check.py": "print('fine')"})
    return project.run("--retries", "1", env={"HF_TOKEN": "hunter2hunter2"}).results


def test_steps_follow_each_other_and_suites_start_with_theirs(results):
    steps = {step["name"]: step for step in results["steps"]}
    names = ["Hardware", "Set-up: echo ***", "Packages", "Suite unit", "Suite shell"]
    spans = [steps[name] for name in names]
    assert all(end(a) <= b["start"] + 1e-5 for a, b in pairwise(spans))
    assert max(map(end, steps.values())) <= results["duration"]
    for suite in results["suites"]:
        step = steps[f"Suite {suite['name']}"]
        assert step["start"] <= suite["start"] <= end(step)


def test_each_attempt_lies_within_its_worker(results):
    assert [len(suite["tests"]) for suite in results["suites"]] == [3, 3, 1]
    for suite in results["suites"]:
        workers = {worker["number"]: worker for worker in suite["workers"]}
        for test in suite["tests"]:
            worker = workers[test["worker"]]
            assert worker["start"] <= test["start"] + SLACK
            assert test["start"] <= end(worker)
            assert test["start"] == round(test["start"], 6)
    for suite in results["suites"][:2]:
        tests = {test["id"].split("::")[1]: test for test in suite["tests"]}
        assert tests["test_first"]["start"] + SLACK < tests["test_second"]["start"]
    retried = results["suites"][0]["tests"][-1]
    assert end(retried["earlier"][0]) < retried["start"]
