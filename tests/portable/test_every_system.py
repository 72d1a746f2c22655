"""What must hold on Linux, Windows and macOS alike. README.md has the command."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import time

import pytest

from support.portable import IS_WINDOWS, IS_WINE, Grandchild
from support.run import WAIT_LIMIT

SEGFAULT = "an access violation (0xC0000005)" if IS_WINDOWS else "SIGSEGV"
# The seconds in which a test must have started a second Python. Wine needs the most.
HANG_LIMIT = 6 if sys.platform == "linux" else 15
HANG = """
    import pathlib, time, grandchild, pytest

    @pytest.fixture
    def held():
        yield
        pathlib.Path("torn down").touch()

    @pytest.mark.timeout(SECONDS)
    def test_hang(held):
        grandchild.start()
        print("last words")
        pathlib.Path("hanging").touch()
        time.sleep(600)

    def test_next(): pass
    """


@pytest.fixture
def grandchild(project):
    with contextlib.closing(Grandchild(project)) as grandchild:
        yield grandchild


def start_hanging(project, **options):
    project.write(HANG.replace("SECONDS", "600"))
    process = project.start(**options)
    deadline = time.monotonic() + WAIT_LIMIT
    while not (project.root / "hanging").exists():
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return process


@pytest.mark.oldest_python
def test_verdicts_places_and_output_are_pytests(project):
    source = """
        import pytest
        def test_pass(): pass
        def test_fail():
            print("café 模型")
            assert 1 == 2
        def test_skip(): pytest.skip("no")
        @pytest.mark.xfail
        def test_xfail(): assert False
        def test_error(missing): pass
        """
    project.write({"sub földer/test_a.py": source})
    run = project.run()
    outcomes = ["passed", "failed", "skipped", "xfailed", "error"]
    assert (run.code, list(run.outcomes.values())) == (1, outcomes)
    failed = run.tests["sub földer/test_a.py::test_fail"]
    assert (failed["file"], failed["line"]) == ("sub földer/test_a.py", 6)
    assert "café 模型" in failed["output"]
    assert "\\\\?\\" not in run.console
    _seed, _program, _command, *words = shlex.split(failed["rerun"])
    assert list(project.run(*words).outcomes.values()) == ["failed"]


@pytest.mark.oldest_python
def test_a_crash_costs_one_test_and_keeps_its_output(project):
    project.write("""
        import faulthandler, os
        def test_crash():
            print("last words")
            faulthandler._read_null()
        def test_exit(): os._exit(7)
        def test_next(): pass
        """)
    run = project.run()
    assert run.outcomes == {"test_crash": "failed", "test_exit": "failed", "test_next": "passed"}
    crash = run.tests["test_crash"]
    assert crash["message"].startswith(f"crashed with {SEGFAULT}")
    assert "last words" in crash["output"]
    assert "in test_crash" in crash["output"]
    assert "pluggy" not in crash["output"]
    assert "exit code 7" in run.tests["test_exit"]["message"]


def assert_a_hang_is_ended(project, grandchild):
    project.write(HANG.replace("SECONDS", str(HANG_LIMIT)).replace("held):", "):"))
    run = project.run("--", "-p", "no:timeout")
    assert run.outcomes == {"test_hang": "failed", "test_next": "passed"}
    hang = run.tests["test_hang"]
    assert hang["cause"] == "timeout"
    assert "last words" in hang["output"]
    assert "in test_hang" in hang["traceback"] + hang["output"]
    grandchild.assert_gone()


@pytest.mark.oldest_python
def test_a_hang_is_ended_with_its_stack_and_all_that_it_started(project, grandchild):
    assert_a_hang_is_ended(project, grandchild)


@pytest.mark.skipif(not IS_WINDOWS, reason="elsewhere it is the interpreter itself")
def test_a_virtual_environments_python_may_only_start_the_real_one(project, grandchild, tmp_path):
    options = ["--without-pip", "--system-site-packages"]
    subprocess.run([project.python, "-m", "venv", *options, tmp_path / "venv"], check=True)
    project.python = str(tmp_path / "venv/Scripts/python.exe")
    assert_a_hang_is_ended(project, grandchild)


@pytest.mark.oldest_python
def test_what_a_passing_test_leaves_running_is_ended(project, grandchild):
    project.write("import grandchild\ndef test_leak(): grandchild.start()")
    run = project.run()
    assert (run.code, run.outcomes) == (0, {"test_leak": "passed"})
    assert "ended what the tests left running" in run.console
    grandchild.assert_gone()


def test_tests_die_with_a_killed_supervisor(project, grandchild):
    process = start_hanging(project)
    process.kill()
    project.finish(process)
    grandchild.assert_gone()


@pytest.mark.oldest_python
@pytest.mark.skipif(IS_WINE, reason="Wine cannot send an event to a process group")
def test_a_cancelled_run_tears_down_and_reports(project, grandchild):
    process = start_hanging(project, is_interruptible=True)
    process.stdin.close()
    run = project.finish(process)
    assert (run.code, run.results["status"]) == (143 if IS_WINDOWS else 130, "cancelled")
    assert run.tests["test_hang"]["cause"] == "cancelled"
    assert (project.root / "torn down").exists()
    assert (run.out / "junit.xml").exists()
    grandchild.assert_gone()


def test_two_workers_run_at_once(project):
    source = """
        import pathlib, time
        def test_meet():
            pathlib.Path(__name__ + ".here").touch()
            while len(list(pathlib.Path().glob("*.here"))) < 2:
                time.sleep(0.02)
        """
    project.write({"test_a.py": source, "test_b.py": source})
    run = project.run("-j", "2", "--timeout", "90")
    assert (run.code, list(run.outcomes.values())) == (0, ["passed"] * 2)


@pytest.mark.parametrize(("isolate", "processes"), [("file", 2), ("test", 3)])
def test_isolation_gives_new_processes(project, isolate, processes):
    one = "import os\ndef test_1(): os.environ.setdefault('MARK', os.urandom(8).hex())\n"
    record = "import os\ndef pytest_runtest_teardown(): open(os.environ['MARK'] + '.mark', 'w')"
    project.write({"conftest.py": record, "a/test_a.py": one + "test_2 = test_1", "test_b.py": one})
    run = project.run("--isolate", isolate)
    assert (run.code, list(run.outcomes.values())) == (0, ["passed"] * 3)
    assert len(list(project.root.glob("*.mark"))) == processes


def test_a_retry_makes_a_flaky_test(project):
    project.write("""
        import pathlib
        def test_flaky():
            was_tried = pathlib.Path("tried").exists()
            pathlib.Path("tried").touch()
            assert was_tried
        """)
    run = project.run("--retries", "1")
    test = run.tests["test_flaky"]
    assert (run.code, test["flaky"], test["attempts"]) == (0, True, 2)


@pytest.mark.oldest_python
def test_messages_and_output_larger_than_any_pipe_arrive(project):
    project.write("""
        import pytest
        @pytest.mark.parametrize("number", range(300), ids=lambda number: "x" * 5000)
        def test_long(number): print("y" * 10_000)
        """)
    run = project.run("--", "-s")
    assert (run.code, list(run.outcomes.values())) == (0, ["passed"] * 300)


def test_scripts_report_their_tests_crashes_and_hangs(project, grandchild):
    case = "import faulthandler, sys, time, unittest\nclass Case(unittest.TestCase):\n"
    main = "\nunittest.main()"
    project.write(
        {
            "gpu-test.yml": f"suites: {{files: {{script: qa/check_*.py, timeout: {HANG_LIMIT}}}}}",
            "qa/check_a.py": f"{case} def test_ok(_): pass\n def test_bad(_): assert 0{main}",
            "qa/check_b.py": f"{case} def test_crash(_): faulthandler._read_null(){main}",
            "qa/check_c.py": "import sys; sys.exit('café 模型')",
            "qa/check_d.py": f"{case} def test_hang(_):\n  sys.path.append('.')\n"
            f"  __import__('grandchild').start(); time.sleep(600){main}",
        }
    )
    run = project.run()
    assert run.code == 1
    assert run.outcomes["qa/check_a.py::Case::test_ok"] == "passed"
    assert run.tests["qa/check_a.py::Case::test_bad"]["file"] == "qa/check_a.py"
    assert SEGFAULT in run.tests["qa/check_b.py::Case::test_crash"]["message"]
    assert "café 模型" in run.tests["qa/check_c.py"]["output"]
    assert run.tests["qa/check_d.py::Case::test_hang"]["cause"] == "timeout"
    grandchild.assert_gone()


@pytest.mark.oldest_python
def test_pytests_that_a_launcher_starts_together_report(project):
    launch = """
        import subprocess, sys
        calls = [subprocess.Popen([*sys.argv[1:], "-k", name]) for name in ("first", "second")]
        sys.exit(max(call.wait() for call in calls))
        """
    suite = {"pytest": ".", "launcher": shlex.join([project.python, "launch.py"])}
    project.write({"launch.py": launch, "gpu-test.yml": json.dumps({"suites": {"all": suite}})})
    project.write("def test_first(): pass\ndef test_second(): assert False")
    run = project.run()
    assert (run.code, run.outcomes) == (1, {"test_first": "passed", "test_second": "failed"})


def test_a_shell_suite_runs_in_bash_or_is_refused(project):
    command = f"{shlex.quote(project.python)} -m pytest\necho 'two words' > after"
    project.write({"gpu-test.yml": json.dumps({"suites": {"shell": {"run": command}}})})
    project.write("def test_ok(): pass")
    run = project.run()
    if IS_WINDOWS and not shutil.which("git"):
        assert run.code != 0
        assert "bash.exe" in run.console
    else:
        assert (run.code, run.outcomes) == (0, {"test_ok": "passed"})
        assert (project.root / "after").read_text() == "two words\n"


@pytest.mark.skipif(not IS_WINDOWS, reason="elsewhere ranks can be started")
def test_a_distributed_test_fails_with_the_reason(project):
    project.write("import pytest\n@pytest.mark.distributed(world_size=2)\ndef test_ranks(): pass")
    run = project.run()
    assert run.code == 1
    assert "cannot start ranks on Windows" in run.tests["test_ranks"]["message"]


@pytest.mark.oldest_python
def test_shards_merge_into_one_verdict_with_their_coverage(project):
    child = "subprocess.run([sys.executable, '-c', 'import pkg.code as c; c.b()'], check=True)"
    project.write(
        {
            "gpu-test.yml": "coverage: {source: [pkg], reports: [json]}",
            "pkg/__init__.py": "",
            "pkg/code.py": "def a():\n    return 1\ndef b():\n    return 2\ndef c():\n    return 3",
            "test_a.py": "from pkg import code\ndef test_a(): code.a()",
            "test_b.py": f"import subprocess, sys\ndef test_b(): {child}",
        }
    )
    parts = [project.run("--shard", f"{k}/2", out=f"parts/{k}") for k in (1, 2)]
    assert [(part.code, len(part.tests)) for part in parts] == [(0, 1), (0, 1)]
    merged = project.run("parts", command="merge")
    assert (merged.code, list(merged.outcomes.values())) == (0, ["passed"] * 2)
    files = json.loads((merged.out / "coverage.json").read_bytes())["files"]
    assert files[os.path.join("pkg", "code.py")]["missing_lines"] == [6]
