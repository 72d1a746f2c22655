"""A script's pytest gets restarts, retries and workers, and the script cannot tell."""

import json
import re
import subprocess
from xml.etree import ElementTree

import pytest

from support.shell import calls

MIXED = """
    import os, pytest
    def test_a(): pass
    def test_b(): assert 1 == 2
    def test_c(): pytest.skip()
    def test_d(): pass
"""
DISTURBED = """
    import os, lib
    def test_before(): lib.before()
    def test_flaky():
        if not os.path.exists("tried"): os.mkdir("tried"); assert False
    def test_crash(): os.abort()
    def test_after(): lib.after()
"""
LIB = "def before():\n    return 1\ndef after():\n    return 2\ndef earlier():\n    return 3"
KEYS = [{}, {"workers": 2}, {"isolate": "file"}, {"isolate": "test"}]


def printed(project, name="printed"):
    return re.sub(r" in [\d.]+s|^=+| =+$", "", (project.root / name).read_text(), flags=re.M)


@pytest.mark.oldest_python
@pytest.mark.parametrize(
    "words", ["", "-v -ra", "-qx", "--co", "--cache-show", "--setup-plan", "--nonsense", "-k none"]
)
@pytest.mark.thorough
def test_the_output_and_the_status_are_plain_pytests(shell, words):
    project = shell(f"rm -rf .pytest_cache; pytest {words} > printed 2>&1; echo $? >> printed")
    project.write(MIXED)
    subprocess.run(["bash", "test.sh"], cwd=project.root, env=project.env, check=True)
    plain = printed(project)
    project.run()
    assert printed(project) == plain


@pytest.mark.oldest_python
@pytest.mark.parametrize("keys", KEYS, ids=str)
@pytest.mark.thorough
def test_after_a_crash_and_a_retry_the_script_sees_one_session(shell, keys):
    script = "pytest -v --junitxml=own.xml > printed 2>&1; echo $? > status"
    project = shell(script, retries=1, **keys)
    project.write({"test_it.py": DISTURBED, "lib.py": LIB})
    run = project.run()
    assert run.outcomes == {
        "test_before": "passed",
        "test_flaky": "passed",
        "test_crash": "failed",
        "test_after": "passed",
    }
    assert (run.tests["test_crash"]["attempts"], project.lines("status")) == (2, ["1"])
    text = printed(project)
    assert (text.count("test session starts"), text.count("PASSED")) == (1, 3)
    assert re.findall(r"\d+ (?:failed|passed).*", text) == ["1 failed, 3 passed"]
    suite = ElementTree.parse(project.root / "own.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("4", "1")


def test_a_file_that_cannot_be_collected_gives_pytests_status_and_stops_no_other(shell):
    project = shell("pytest; echo $? > status")
    project.write({"test_it.py": "def test(): pass", "test_broken.py": "import absent"})
    assert project.run().outcomes == {"test_broken.py": "error", "test": "passed"}
    assert project.lines("status") == ["2"]


@pytest.mark.oldest_python
def test_a_program_goes_on_once_with_its_plugin_and_its_patches(shell):
    program = """
        import atexit, os, sys, tempfile, pytest, lib
        class Plugin:
            seen = []
            def pytest_runtest_logreport(self, report):
                self.seen += [report.outcome] * (report.when == "call")
        lib.after = lambda: None
        log = open("log", "w")
        print("began", file=log)
        atexit.register(log.close)
        with tempfile.TemporaryDirectory() as folder:
            first = pytest.main([], plugins=[Plugin()])
            second = pytest.main(["-k", "after"])
            print(first.name, second.name, os.path.isdir(folder), *sorted(Plugin.seen), file=log)
        sys.exit(9)
    """
    project = shell("python program.py; echo $? > status", retries=1, workers=2)
    project.write({"program.py": program, "test_it.py": DISTURBED, "lib.py": "before = dict"})
    run = project.run()
    assert project.lines("log") == ["began", "TESTS_FAILED OK True failed passed passed passed"]
    assert (project.lines("status"), len(calls(run))) == (["9"], 5)
    assert "runs whole: its program gives pytest a plugin object" in run.console


@pytest.mark.oldest_python
def test_coverage_run_keeps_the_lines_of_every_worker_and_of_an_earlier_run(shell):
    script = """
        coverage run --include=lib.py earlier.py
        coverage run --include=lib.py --append -m pytest
        coverage json
    """
    project = shell(script, retries=1)
    project.write(
        {"test_it.py": DISTURBED, "lib.py": LIB, "earlier.py": "import lib; lib.earlier()"}
    )
    assert project.run().outcomes["test_after"] == "passed"
    totals = json.loads((project.root / "coverage.json").read_text())["totals"]
    assert (totals["covered_lines"], totals["missing_lines"]) == (6, 0)


def test_workers_have_the_interpreters_flags_its_path_and_its_input(shell):
    project = shell("echo typed | python -X dev $(command -v pytest) -s --import-mode=importlib")
    project.write("""
        import os, sys
        def test_crash(): os.abort()
        def test(): assert sys.flags.dev_mode and os.getcwd() not in sys.path and input() == "typed"
    """)
    assert project.run().outcomes["test"] == "passed"


@pytest.mark.parametrize(
    ("name", "status"), [("TERM", 143), ("KILL", 137), ("INT", 2), ("ALRM", 142)]
)
@pytest.mark.thorough
def test_a_signal_from_the_script_ends_pytest_for_good(shell, name, status):
    script = f"""
        set -m
        pytest &
        until test -e began; do sleep 0.02; done
        kill -{name} $!; wait $!; echo $? > status
    """
    project = shell(script, retries=1)
    project.write(
        "import os, time\ndef test_a(): os.mkdir('began'); time.sleep(600)\ndef test_b(): 1"
    )
    run = project.run()
    assert (run.code, project.lines("status")) == (1, [str(status)])
    assert (run.outcomes["test_b"], run.tests["test_a"]["attempts"]) == ("unfinished", 1)


def test_a_signal_after_pytest_has_returned_is_the_programs_own_business(shell):
    program = "import os, pytest, time; pytest.main([]); os.mkdir('returned'); time.sleep(600)"
    # With no pause in this loop, the script ends as soon after pytest as it can.
    project = shell(f'python -c "{program}" & until test -e returned; do :; done; kill $!')
    project.write("def test(): pass")
    project.run().assert_passed(1)


@pytest.mark.oldest_python
@pytest.mark.parametrize(
    "statement",
    [
        "class Handle:\n  def __del__(self, abort=os.abort): abort()\nhandle = Handle()",
        "libc = ctypes.CDLL(None); libc.on_exit(libc.abort, None)",
    ],
    ids=["finalizer", "native"],
)
def test_an_earlier_worker_of_a_program_destroys_its_own_objects_only(shell, statement):
    program = """
        import os, pytest, tempfile
        kept = tempfile.NamedTemporaryFile(dir=".")
        log = open("log", "a")
        log.write("once")
        pytest.main([])
        log.write(f" {os.path.exists(kept.name)}")
        log.close()
    """
    project = shell("python program.py", isolate="file")
    test = "def test(): pass"
    project.write({"program.py": program, "test_a.py": test, "test_c.py": test})
    project.write({"test_b.py": f"import ctypes, os\n{statement}\n{test}"})
    run = project.run()
    assert (run.code, run.tests["test_b.py (exit)"]["cause"]) == (1, "crash")
    assert project.lines("log") == ["once True"]


def test_a_tests_own_handler_gets_the_scripts_signal(shell):
    project = shell("pytest & until test -e began; do sleep 0.02; done; kill -USR1 $!; wait $!")
    project.write("""
        import os, signal
        def test():
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
            os.mkdir("began")
            assert signal.sigtimedwait([signal.SIGUSR1], 60)
    """)
    project.run().assert_passed(1)


@pytest.mark.parametrize(("ending", "after"), [("pass", "alive"), ("os.abort()", "gone")])
@pytest.mark.thorough
def test_what_a_pytest_started_outlives_it_only_if_it_did_not_die(shell, ending, after):
    project = shell("pytest; kill -0 $(cat pid) && echo alive > after || echo gone > after")
    project.write(f"""
        import os, subprocess
        def test():
            server = subprocess.Popen(["sleep", "600"], start_new_session=True)
            print(server.pid, file=open("pid", "w"), flush=True)
            {ending}
    """)
    project.run()
    assert project.lines("after") == [after]


@pytest.mark.parametrize(
    ("start", "conftest", "why"),
    [
        ("threading.Timer(600, int).start()", "", "it leaves threads running"),
        ("child = subprocess.Popen('true')", "", "it has a child process"),
        ("pass", "def pytest_runtestloop(session): session.items.reverse()", "pytest_runtestloop"),
    ],
)
@pytest.mark.thorough
def test_a_pytest_that_cannot_be_forked_runs_whole_and_says_why(shell, start, conftest, why):
    program = f"import os, pytest, subprocess, threading; {start}; os._exit(pytest.main([]))"
    project = shell(f'python -c "{program}"', retries=1)
    project.write({"test_it.py": "def test_a(): pass\ndef test_b(): pass", "conftest.py": conftest})
    run = project.run()
    run.assert_passed(2)
    assert why in run.results["suites"][0]["warnings"][0]


def test_only_the_suites_own_keys_divide_a_call(shell):
    project = shell("pytest")
    project.write("import os\ndef test(): assert 'PYTEST_XDIST_WORKER' not in os.environ")
    run = project.run("-j", "2")
    run.assert_passed(1)
    assert "set `workers` in the suite `qa`" in run.console


def test_leases_come_from_the_gpus_that_each_call_sees(shell, gpus):
    gpus.plug(4)
    project = shell("N=4 pytest; N=2 CUDA_VISIBLE_DEVICES=3,1,9 pytest", gpus_per_worker=1)
    project.write("""
        import os, time, fake_gpu, pytest
        count = os.environ["N"]
        @pytest.mark.parametrize("n", range(int(count)))
        def test(n):
            [card] = fake_gpu.cards()
            os.makedirs(f"{count}/{card}")
            while len(os.listdir(count)) < int(count): time.sleep(0.01)
    """)
    assert project.run("--timeout", "60").code == 0
    assert sorted(folder.name for folder in (project.root / "2").iterdir()) == ["1", "3"]


def test_a_gpu_that_falls_sick_in_one_call_is_kept_from_the_next(shell, gpus):
    gpus.plug(2)
    project = shell("pytest -k first; pytest -k second", gpus_per_worker=1, workers=1)
    project.write("""
        import os, fake_gpu
        def test_first():
            if fake_gpu.cards() == [0]: fake_gpu.fail("ecc"); os.abort()
        def test_second(): assert fake_gpu.cards() == [1]
    """)
    run = project.run()
    run.assert_passed(2)
    assert "GPU 0 is sick" in run.console


def test_tests_have_the_seed_that_their_program_has_chosen(shell):
    project = shell("python -c 'import random, pytest; random.seed(1); exit(pytest.main([]))'")
    project.write("import random\ndef test(): assert random.random() == random.Random(1).random()")
    project.run().assert_passed(1)
