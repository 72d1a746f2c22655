"""What is known of a test that hangs."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support.clock import LIMIT, Clock
from support.history import HISTORY, write_history

HANGS = """
    import threading, time
    def wait_for_data(): threading.Event().wait()
    def test_it():
        print("step", 40 + 2, flush=True)
        open("printed", "w").close()
        wait_for_data()
"""
COLLECTIVE = """
    import time, pytest, torch, torch.distributed as dist
    def load(): time.sleep(600)
    def step():
        if dist.get_rank() == 1: load()
        dist.all_reduce(torch.ones(1))
"""
ON_RANKS = {
    "timeout": "@pytest.mark.timeout(25)\n@pytest.mark.distributed(world_size=2)\ndef test_it(): step()",
    "exec_timeout": "from gpu_test import DistributedTest\nclass Test(DistributedTest):\n"
    "    exec_timeout = 20\n    def test_it(self): step()",
    "launcher": "@pytest.mark.timeout(10)\ndef test_it(): dist.init_process_group('gloo'); step()",
}


@pytest.mark.slow
@pytest.mark.thorough
def test_the_first_notice_of_a_slow_test_has_its_usual_time_and_its_stacks(project):
    project.write(HANGS)
    write_history(project, default={"test_it.py::test_it": 2})
    process = project.start(*HISTORY, "--timeout=63")
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(45)
    notice = project.finish(process).console.partition("TIMEOUT")[0]
    assert "SLOW test_it.py::test_it (1m00s so far, usually 2.00s)" in notice
    assert "in wait_for_data" in notice and "_pytest" not in notice


def is_timeout(pid):
    try:
        return Path(f"/proc/{pid}/comm").read_text() == "timeout\n"
    except OSError:
        return False


@pytest.mark.parametrize(
    "config",
    [
        f"deadline: {LIMIT}s",
        "",
        "suites: {a: {run: timeout 500 python -m pytest}}",
        "suites: {a: {run: timeout -s KILL 500 python -m pytest}}",
        "suites: {a: {run: timeout 500 python -m pytest, fork: false}}",
        f"deadline: {LIMIT}s\nsuites: {{a: {{run: python -m pytest}}}}",
    ],
)
@pytest.mark.thorough
def test_a_test_that_is_cut_off_keeps_its_time_and_its_output(project, config):
    project.write({"test_it.py": HANGS, "gpu-test.yml": config})
    clock = Clock(project) if "deadline" in config else None
    process = project.start()
    project.wait_for("printed")
    project.wait_for_test("test_it")
    time.sleep(1)
    if clock:
        clock.skip()
    elif config:
        # `timeout` learns by this signal that its time is up.
        [timeout] = filter(is_timeout, project.processes())
        os.kill(timeout, signal.SIGALRM)
    else:
        process.terminate()
    test = project.finish(process).tests["test_it"]
    assert test["duration"] > 0.9 and "step 42" in test["output"]


@pytest.mark.torch
@pytest.mark.slow
@pytest.mark.thorough
@pytest.mark.parametrize("way", ON_RANKS)
def test_the_rank_that_never_arrived_is_named(project, way):
    text = COLLECTIVE.replace("\n    ", "\n") + ON_RANKS[way]
    launcher = f"{project.python} -m torch.distributed.run --standalone --nproc-per-node 2"
    config = {"suites": {"a": {"pytest": ".", "launcher": launcher}}} if way == "launcher" else {}
    project.write({"test_it.py": text, "gpu-test.yml": json.dumps(config)})
    [message] = [it["message"] for id, it in project.run().tests.items() if "test_it" in id]
    assert "rank 1 never arrived at all_reduce, and is at test_it.py:3 in load" in message
    assert "rank 0 is waiting in all_reduce at test_it.py:6 in step" in message


def test_auto_learns_its_limits_from_passes_alone(project):
    project.write({"test_it.py": "def test_a(): pass", "gpu-test.yml": "timeout: auto"})
    assert "no time limit yet" in project.run(*HISTORY).console
    assert "time limit 10m, from the history" in project.run(*HISTORY).console

    results = project.run().results
    for outcome, seconds, started in [("passed", 300, 1), ("passed", 1, 2), ("failed", 3000, 3)]:
        results["suites"][0]["tests"][0].update(outcome=outcome, duration=seconds)
        project.write({"../part/results.json": json.dumps({**results, "started": started})})
        project.call("merge", "../part", *HISTORY)
    assert "time limit 50m, from the history" in project.run(*HISTORY, "--timeout=auto").console
