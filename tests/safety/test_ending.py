"""A process is asked to stop before it is killed, and nothing keeps gpu-test itself from stopping."""

import fcntl
import json
import os
import signal
import subprocess
import uuid
from pathlib import Path

import pytest

from support.clock import LIMIT, Clock, run_until_timeout
from support.run import exit_code_of, wait_for

# `hang` holds a lock as torch's build of an extension does, and needs a moment to give it back.
HANG = """
    import os, signal, sys, time
    if "--heed-sigterm" in sys.argv: signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    def hang(name):
        os.mkdir("lock-" + name)
        try:
            open("ready-" + name, "w").close()
            time.sleep(600)
        finally:
            time.sleep(0.1)
            os.rmdir("lock-" + name)
    if __name__ == "__main__": print("starting up", flush=True); hang("program")
"""
TESTS = """
    import subprocess, sys, pytest
    from hang import hang
    @pytest.fixture(scope="session")
    def server():
        yield
        open("torn-down", "w").close()
    def test_hang(server):
        print("printed before the hang")
        subprocess.Popen([sys.executable, "hang.py"])
        hang("test")
    def test_after(): print("ran", file=open("runs", "a"))
"""
DRIVER = """
    import subprocess, sys, os
    try: subprocess.run([sys.executable, "-m", "pytest"])
    finally: open("driver-ended", "w").close()
"""
SUITES = {
    "pytest": {"pytest": "."},
    "isolated": {"pytest": ".", "isolate": "test"},
    "shell": {"run": "timeout 500 python -m pytest"},
    "background": {"run": "python -m pytest & wait"},
    "driver": {"run": "python driver.py"},
}


def locks(project):
    return [path.name for path in project.root.glob("lock-*")]


def start_hanging(project, suite, *args):
    config = json.dumps({"suites": {"it": SUITES[suite]}})
    project.write(
        {"hang.py": HANG, "test_it.py": TESTS, "driver.py": DRIVER, "gpu-test.yml": config}
    )
    process = project.start(*args)
    project.wait_for("ready-test")
    project.wait_for("ready-program")
    return process


@pytest.mark.parametrize(
    "suite", [pytest.param("pytest", marks=pytest.mark.oldest_python), "isolated", "shell"]
)
@pytest.mark.thorough
def test_a_timeout_runs_finally_blocks_and_teardown_and_keeps_the_evidence(project, suite):
    clock = Clock(project)
    process = start_hanging(project, suite, f"--timeout={LIMIT}")
    project.wait_for_test("test_hang")
    clock.skip()
    run = project.finish(process)
    hung = run.tests["test_hang"]
    assert (hung["cause"], locks(project)) == ("timeout", [])
    assert "in hang" in hung["traceback"] and "printed before the hang" in hung["output"]
    assert (project.root / "torn-down").exists()
    assert run.outcomes["test_after"] == "passed"


@pytest.mark.parametrize(
    ("suite", "sent"),
    [*((suite, "SIGTERM") for suite in SUITES), ("pytest", "SIGKILL"), ("isolated", "SIGKILL")],
)
@pytest.mark.thorough
def test_so_does_the_end_of_gpu_test_itself(project, suite, sent):
    process = start_hanging(project, suite)
    process.send_signal(signal.Signals[sent])
    project.finish(process)
    assert locks(project) == []
    assert (project.root / "torn-down").exists()
    assert (project.root / "driver-ended").exists() == (suite == "driver")


@pytest.mark.parametrize("suite", ["pytest", "shell"])
@pytest.mark.thorough
def test_a_test_that_catches_the_interrupt_still_fails_and_no_test_runs_twice(project, suite):
    project.write({"gpu-test.yml": json.dumps({"suites": {"it": SUITES[suite]}})})
    project.write("""
        import time
        def test_stubborn():
            try: open("hanging", "w").close(); time.sleep(600)
            except BaseException: pass
        def test_after(): print("ran", file=open("runs", "a"))
    """)
    run = run_until_timeout(project, "test_stubborn")
    assert (run.code, run.tests["test_stubborn"]["cause"]) == (1, "timeout")
    assert (project.lines("runs"), run.outcomes["test_after"]) == (["ran"], "passed")


@pytest.mark.parametrize(
    ("config", "sent"),
    [
        (f"setup: [{{run: python hang.py, deadline: {LIMIT}s}}]", None),
        ("setup: [python hang.py]", signal.SIGTERM),
        ("setup: [timeout 500 python hang.py]", signal.SIGTERM),
        ("suites: {it: {run: timeout 500 python hang.py}}", signal.SIGTERM),
        ("suites: {it: {run: python hang.py --heed-sigterm & wait}}", signal.SIGTERM),
        (f"suites: {{it: {{script: hang.py, timeout: {LIMIT}s}}}}", None),
        ("suites: {it: {run: python hang.py; true}}", signal.SIGINT),
    ],
)
@pytest.mark.thorough
def test_a_step_or_a_script_is_interrupted_too(project, config, sent):
    project.write({"hang.py": HANG, "gpu-test.yml": config})
    clock = None if sent else Clock(project)
    process = project.start()
    project.wait_for("ready-program")
    if sent:
        process.send_signal(sent)
    else:
        # The limit is surely running once gpu-test has passed on some output.
        logs = project.root / "gpu-test-results/logs"
        wait_for(lambda: any(b"starting up" in log.read_bytes() for log in logs.glob("*.log")))
        clock.skip()
    assert project.finish(process).code == (128 + sent if sent else 1)
    assert locks(project) == []


@pytest.mark.parametrize("kind", ["pytest", "script"])
@pytest.mark.thorough
def test_a_unittest_case_is_torn_down_at_a_timeout(project, kind):
    project.write({"gpu-test.yml": f"suites: {{it: {{{kind}: test_it.py}}}}"})
    project.write("""
        import time, unittest
        def note(step): print(step, file=open("steps", "a"))
        class Case(unittest.TestCase):
            def setUp(self): self.addCleanup(note, "cleanup")
            def tearDown(self): note("test")
            @classmethod
            def tearDownClass(cls): note("class")
            def test_hang(self): open("hanging", "w").close(); time.sleep(600)
        if __name__ == "__main__": unittest.main()
    """)
    assert run_until_timeout(project, "Case::test_hang").code == 1
    assert project.lines("steps") == ["test", "cleanup", "class"]


def test_ranks_are_interrupted_when_one_of_them_fails(project):
    project.install({"torch/__init__.py": "", "torch/distributed.py": "is_available = bool"})
    project.write({"hang.py": HANG})
    project.write("""
        import os, time, pytest
        from hang import hang
        @pytest.mark.distributed(world_size=2, init_distributed=False, backend="gloo")
        def test_it():
            if os.environ["RANK"] == "0": hang("rank")
            while not os.path.exists("ready-rank"): time.sleep(0.02)
            assert 0
    """)
    assert project.run().outcomes == {"test_it": "failed"}
    assert locks(project) == []


@pytest.mark.parametrize("ending", ["timeout", "crash", "kill"])
@pytest.mark.parametrize("mode", ["--isolate=none", "--isolate=file"])
@pytest.mark.thorough
def test_shared_memory_is_freed_however_its_test_ends(project, ending, mode):
    block = Path("/dev/shm") / f"gpu-test-{uuid.uuid4().hex}"
    project.write(f"""
        import os, signal, time
        from multiprocessing.shared_memory import SharedMemory
        def test_it():
            block = SharedMemory({block.name!r}, create=True, size=4096)
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            open("ready", "w").close()
            os.abort() if {ending == "crash"} else time.sleep(600)
    """)
    clock = Clock(project) if ending == "timeout" else None
    process = project.start(mode, f"--timeout={LIMIT if clock else 0}")
    project.wait_for("ready")
    if clock:
        project.wait_for_test("test_it")
        clock.skip()
    elif ending == "kill":
        process.kill()
    run = project.finish(process)
    assert not block.exists()
    assert "left running" not in run.console


@pytest.mark.torch
@pytest.mark.slow
@pytest.mark.thorough
def test_torchs_shared_memory_manager_is_no_leak_and_frees_what_a_crash_left(project):
    project.write("""
        import os, torch, torch.multiprocessing
        def test_it():
            torch.multiprocessing.set_sharing_strategy("file_system")
            storage = torch.ones(4).share_memory_().untyped_storage()
            open("pid", "w").write(str(os.getpid()))
            open("block", "wb").write(storage._share_filename_cpu_()[1])
            os.abort()
    """)
    run = project.run()
    assert not Path("/dev/shm" + project.lines("block")[0]).exists()
    assert not list(Path("/dev/shm").glob(f"__KMP_*_{project.lines('pid')[0]}_*"))
    assert (run.code, "left running" in run.console) == (1, False)


FLOOD = "import time\nfor _ in range(3000): print('x' * 100)\nopen('ready', 'w')\ntime.sleep(600)"


@pytest.mark.parametrize(
    "config",
    ["setup: [python flood.py]", "suites: {it: {script: flood.py}}"],
    ids=["step", "suite"],
)
@pytest.mark.parametrize("ending", ["deadline", "signal"])
@pytest.mark.thorough
def test_a_reader_that_has_stopped_holds_nothing_up(project, config, ending):
    project.write({"flood.py": FLOOD, "gpu-test.yml": config})
    flags = ["--deadline=3"] if ending == "deadline" else []
    process = project.start(*flags, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if ending == "signal":
        project.wait_for("ready")
        process.terminate()
    run = project.finish(process)
    assert (run.code, run.results["status"]) == ((1, "failed") if flags else (143, "cancelled"))


def test_a_slow_reader_gets_every_line(project):
    project.write({"gpu-test.yml": "setup: [seq 100000]", "test_it.py": "def test_it(): pass"})
    process = project.start(stdout=subprocess.PIPE)
    project.wait_for("gpu-test-results/results.json")
    lines = process.stdout.read().decode().splitlines()
    assert (exit_code_of(process), lines[-1][:6], len(lines) > 100_000) == (0, "PASSED", True)


@pytest.mark.parametrize("flag", ["--history=pipe", "--junitxml=pipe"])
@pytest.mark.thorough
def test_a_pipe_that_nobody_opens_does_not_outlast_the_deadline(project, flag):
    project.write("def test_it(): pass")
    os.mkfifo(project.root / "pipe")
    run = project.run("--deadline=3", *["--"] * ("junit" in flag), flag)
    assert (run.code, run.results["status"]) in [(1, "failed"), (3, "error")]


def test_nor_does_one_that_the_settings_come_from(project):
    os.mkfifo(project.root / "pipe")
    run = project.run("--deadline=1", "--env-file=pipe")
    assert (run.code, "cannot read pipe" in run.console) == (2, True)


@pytest.mark.thorough
def test_a_coverage_report_that_hangs_does_not_outlast_the_deadline(project):
    plugin = """
        import sys, time
        def coverage_init(*_):
            if "request" in str(sys.argv): open("ready", "w").close(); time.sleep(600)
    """
    project.install({"slow_plugin.py": plugin})
    project.write({".coveragerc": "[run]\nplugins = slow_plugin", "test_it.py": "def test(): pass"})
    clock = Clock(project)
    process = project.start("-c", f"--deadline={LIMIT}")
    project.wait_for("ready")
    clock.skip()
    run = project.finish(process)
    assert (run.code, run.outcomes) == (1, {"test": "passed"})
    assert "the deadline passed during the coverage report" in run.results["reason"]


@pytest.mark.parametrize("locked", [".", "history.json"])
def test_a_lock_that_the_caller_holds_does_not_keep_the_history_from_being_saved(project, locked):
    project.write({"test_it.py": "def test_it(): pass", "history.json": ""})
    held = os.open(project.root / locked, os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_EX)
    project.run("--history=history.json").assert_passed(1)
    os.close(held)
    assert "test_it" in (project.root / "history.json").read_text()
