"""`run` suites: a shell command whose pytests report to us, with no edit to the script."""

import json
import signal
import subprocess
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.run import wait_for
from support.shell import calls
from support.tools import from_variable

TWO = "def test_a(): pass\ndef test_b(): assert 1 == 2"
HANGS = """
    import pathlib, time, pytest
    @pytest.fixture
    def held():
        yield
        pathlib.Path("torn-down").touch()
    def test_first(): pass
    def test_hang(held):
        pathlib.Path("started").touch()
        time.sleep(600)
    def test_never(): pass
"""


forked_or_watched = pytest.mark.parametrize("fork", [True, False], ids=["forked", "watched"])


@pytest.mark.oldest_python
@pytest.mark.plugins
def test_a_swallowed_failure_fails_and_one_id_run_twice_stays_two(shell):
    project = shell("""
        X=1 pytest --junitxml=own.xml test_it.py || true
        cd sub; X=2 python -m pytest ../test_it.py || true
        echo all is well
    """)
    project.write(
        {"test_it.py": "import os\ndef test_x(): assert os.environ['X'] == '2'", "sub/x": ""}
    )
    run = project.run()
    assert (run.code, calls(run)) == (1, [(1, "test_x", "failed"), (2, "test_x", "passed")])
    assert len({case.get("classname") for case in run.junit.iter("testcase")}) == 2
    assert len(list(ElementTree.parse(project.root / "own.xml").iter("failure"))) == 1
    assert "all is well" in run.console


@pytest.mark.oldest_python
@pytest.mark.plugins
@pytest.mark.parametrize("shell_name", ["bash", "sh"])
@pytest.mark.thorough
def test_pytest_reports_whatever_the_script_does_to_its_variables(shell, shell_name):
    script = """
        PYTHONPATH=$PWD/lib:$PYTHONPATH pytest
        PYTHONPATH=lib $PY -m pytest
        export PYTHONPATH=lib PYTEST_ADDOPTS=-q PYTEST_PLUGINS=mine PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
        python -m pytest --strict-markers
    """
    project = shell(script, f"{shell_name} -e test.sh")
    test = """
        import gpu_test, mine, pytest
        @pytest.mark.serial
        @pytest.mark.timeout(60)
        @pytest.mark.gpus(0)
        def test_a(): pass
    """
    project.write({"test_it.py": test, "lib/mine.py": ""})
    run = project.run()
    assert (run.code, calls(run)) == (0, [(call, "test_a", "passed") for call in (1, 2, 3)])


@pytest.mark.oldest_python
@pytest.mark.thorough
def test_a_virtual_environment_reports_too_and_the_shell_is_undisturbed(shell):
    project = shell("""
        set -eu
        . venv/bin/activate
        PYTHONPATH=$PACKAGES python -m pytest | cat
        own=$PWD/venv/bin
        A="b c" PYTHONPATH="$(echo "$PACKAGES")" "${own}/python" -m pytest
        timeout 60 env PYTHONPATH=$PACKAGES ${UNSET:-python} -m pytest
        (PYTHONPATH=$PACKAGES exec venv/bin/python -m pytest)
        PYTHONPATH=$PACKAGES "$TOOLS/uv" run --offline --no-project --no-cache python -m pytest
        python driver.py
        words="$own/python -m pytest"; PYTHONPATH=$PACKAGES $words -o "cache_dir=a>b" 2>&1
        through() { env "PYTHONPATH=$PACKAGES" "$@"; }; through python -m pytest
        PYTHONPATH=a python -c 'import os; print(os.getpid())' > pid & wait; test $! = "$(cat pid)"
        (set -E; trap 'echo $? >> errors' ERR; set +e; PYTHONPATH=a python -c 'exit(7)'; true)
        test "$(cat errors)" = 7
        PYTHONPATH=$(echo once >> count) python -c pass; test "$(cat count)" = once
        test "$(echo PYTHONPATH=a python)" = "PYTHONPATH=a python"
        (declare -rx PYTHONPATH=a; true)
        export PYTHONPATH=$PACKAGES
        venv/bin/python -m pytest
        false | true; test "${PIPESTATUS[0]}" = 1
        : last; test "$_" = last
        test "$(command -v python)" = "$PWD/venv/bin/python"
        test "$FROM_BASH_ENV" = 1
    """)
    driver = """
        import os, subprocess, sys
        subprocess.run([sys.executable, "-m", "pytest"], env={"PYTHONPATH": os.environ["PACKAGES"]})
        os.environ["PYTHONPATH"] = os.environ["PACKAGES"]
        os.system("python -m pytest")
        os.execve(sys.executable, [sys.executable, "-m", "pytest"], os.environ)
    """
    files = {"test_it.py": "def test_a(): pass", "own.sh": "FROM_BASH_ENV=1", "driver.py": driver}
    project.write(files)
    project.env["TOOLS"] = from_variable("GPU_TEST_SCRIPT_TOOLS")
    subprocess.run(
        [project.python, "-m", "venv", "--without-pip", project.root / "venv"], check=True
    )
    where = [project.python, "-c", "import pytest; print(pytest.__path__[0])"]
    packages = Path(subprocess.check_output(where, text=True).strip()).parent
    run = project.run(env={"PACKAGES": str(packages), "BASH_ENV": str(project.root / "own.sh")})
    assert (run.code, calls(run)) == (0, [(call, "test_a", "passed") for call in range(1, 12)])


@pytest.mark.oldest_python
@pytest.mark.parametrize("prefix", ["", "PYTHONPATH=$LIBRARIES"])
def test_the_users_own_start_up_code_and_site_folder_still_work(shell, prefix):
    check = "import builtins, os, site; mine; print(builtins.runs, site.USER_BASE, os.environ['PYTHONUSERBASE'])"
    project = shell(
        f'{prefix} python -W error -c "{check}" > seen 2>&1; python -I -m pytest --version',
        "sh test.sh",
    )
    project.env["LIBRARIES"] = str(project.libraries)
    project.install(
        {"sitecustomize.py": "import builtins\nbuiltins.runs = getattr(builtins, 'runs', 0) + 1"}
    )
    base = {"PYTHONUSERBASE": str(project.folder / "base")}
    site = subprocess.check_output(
        [project.python, "-m", "site", "--user-site"], env=base, text=True
    )
    project.write({Path(site.strip()) / "usercustomize.py": "import builtins; builtins.mine = 1"})
    run = project.run(env=base)
    assert project.lines("seen") == ["1 {0} {0}".format(base["PYTHONUSERBASE"])]
    assert (run.code, run.outcomes) == (0, {"sh test.sh": "passed"})


@pytest.mark.plugins
@forked_or_watched
@pytest.mark.thorough
def test_a_timeout_ends_one_test_and_the_script_goes_on(shell, fork):
    project = shell("pytest test_it.py; pytest test_next.py", timeout=3, fork=fork)
    leak = "import subprocess; subprocess.Popen('setsid sleep 600 &', shell=True)\n"
    project.write(
        {"test_it.py": leak + textwrap.dedent(HANGS), "test_next.py": "def test_n(): pass"}
    )
    run = project.run()
    assert run.outcomes == {
        "test_first": "passed",
        "test_hang": "failed",
        "test_never": "passed" if fork else "unfinished",
        "test_next.py::test_n": "passed",
    }
    hang = run.tests["test_hang"]
    assert (run.code, hang["cause"], hang["file"], hang["line"]) == (1, "timeout", "test_it.py", 11)


@pytest.mark.oldest_python
@forked_or_watched
@pytest.mark.thorough
def test_a_crash_is_blamed_on_its_test_or_file(shell, fork):
    script = "pytest test_it.py; pytest test_exit.py; pytest test_import.py; true"
    project = shell(script, fork=fork)
    project.write(
        {
            "test_it.py": "import ctypes\ndef test_a():\n print('last words')\n ctypes.string_at(0)\ndef test_b(): pass",
            "test_exit.py": "import os\ndef test_a(): os._exit(0)",
            "test_import.py": "import os; os.abort()",
        }
    )
    tests = project.run().tests
    assert tests["test_a"]["message"] == "crashed with SIGSEGV in test_a"
    assert "last words" in tests["test_a"]["output"]
    assert tests["test_b"]["outcome"] == ("passed" if fork else "unfinished")
    assert tests["test_exit.py::test_a"]["cause"] == "crash"
    assert tests["test_import.py"]["message"] == "crashed with SIGABRT while being collected"


@pytest.mark.thorough
def test_swallowed_faults_outside_tests_fail_the_suite(shell):
    project = shell("pytest broken; pytest test_bad.py; pytest test_it.py; true", timeout=3)
    project.write(
        {
            "broken/conftest.py": "import missing_module",
            "test_bad.py": "def (",
            "test_it.py": "import threading, time\ndef test_a(): threading.Thread(target=time.sleep, args=[600]).start()",
        }
    )
    run = project.run()
    expected = {
        "(start-up)": "error",
        "test_bad.py": "error",
        "test_a": "passed",
        "(exit)": "error",
    }
    assert (run.code, run.outcomes) == (1, expected)


@pytest.mark.plugins
@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("missing.py", "not found: missing.py"),
        ("-n 2 missing.py", "not found: missing.py"),
        ("--nope", "unrecognized arguments: --nope"),
    ],
)
@pytest.mark.thorough
def test_a_swallowed_usage_error_fails_the_suite(shell, words, problem):
    project = shell(f"pytest {words}; pytest --version; pytest --help; pytest test_it.py")
    project.write("def test_a(): pass")
    run = project.run()
    assert (run.code, run.outcomes) == (1, {"(start-up)": "error", "test_a": "passed"})
    assert problem in run.tests["(start-up)"]["message"]


@pytest.mark.oldest_python
@pytest.mark.parametrize(
    ("suite", "code", "reason"),
    [
        ({"pytest": "test_it.py", "launcher": "env"}, 2, "pytest.exit: wrong torch"),
        ({"pytest": "missing.py", "launcher": "env"}, 2, "pytest could not start"),
        ({"pytest": "--nope", "launcher": "env"}, 2, "pytest could not start"),
        ({"run": "pytest"}, 2, "pytest.exit: wrong torch"),
        ({"run": "pytest || true"}, 1, None),
    ],
)
@pytest.mark.thorough
def test_a_pytest_that_refuses_to_run_exits_2_as_in_a_pytest_suite(shell, suite, code, reason):
    project = shell("")
    project.write("import pytest\ndef test_a(): pytest.exit('wrong torch', returncode=2)")
    project.write({"gpu-test.yml": json.dumps({"suites": {"qa": suite}})})
    run = project.run()
    assert (run.code, run.results["suites"][0]["reason"]) == (code, reason)
    assert "failed" not in run.outcomes.values()


@pytest.mark.parametrize(
    "script",
    [
        "set -e; cleanup() { rm -f scratch; exit; }; trap cleanup EXIT; false",
        "set -eu; trap 'say $?; exit' INT TERM EXIT; (exit 4)",
        "trap 'false; exit' EXIT; true",
        "trap 'say no DEBUG or RETURN here; exit' EXIT; false",
        "(trap 'say inner; exit' EXIT; exit 8); say $?",
        "set -e; trap 'say $? ${PIPESTATUS[*]} $BASH_COMMAND' ERR; (exit 2) | false",
        "set -E; trap 'say x; return' ERR; f() { (exit 5); say no; }; f",
        "trap 'say e' ERR; false; trap - ERR; false; say end",
        "trap 'say a; exit # why' 0; exit 2",
        "trap '# why\nsay a; exit' EXIT; trap '# nothing' ERR; (exit 2)",
        "trap 'say a' EXIT; old=$(trap -p EXIT | cut -d\\' -f2); trap \"$old; exit\" EXIT; exit 9",
        "f() { trap : RETURN; }; f; g() { trap 'true; exit' EXIT; }; g; exit 3",
        "set -o posix; trap 'true; exit' EXIT; exit 3",
        "builtin trap 'true; exit' EXIT; exit 3",
    ],
)
def test_a_scripts_own_traps_work_as_under_bash(shell, script):
    project = shell("bash inner.sh; echo $? >> said")
    project.write({"inner.sh": f'say() {{ echo "$@" >> said; }}\n{script}'})
    subprocess.run(["bash", "test.sh"], cwd=project.root, check=True)
    expected = project.lines("said")
    (project.root / "said").unlink()
    assert (project.run().code, project.lines("said")) == (0, expected)


def test_a_command_with_its_own_pythonpath_sees_the_scripts_variables(shell):
    project = shell("export word=mine; PYTHONPATH=src printenv word > seen")
    assert (project.run().code, project.lines("seen")) == (0, ["mine"])


def test_a_pytest_is_still_reached_after_a_handler_has_run(shell):
    project = shell("trap : ERR EXIT; false; export PYTHONPATH=src; printenv PYTHON''PATH > path")
    project.run()
    assert project.lines("path")[0].endswith("/site:src")


def test_a_return_trap_waits_for_its_own_function(shell):
    project = shell(
        """
        note() { echo "$1" >> order; }
        work() { trap 'echo cleaned >> order' RETURN; note first; pytest; note second; }
        work
        """
    )
    project.write("def test_a(): pass")
    project.run().assert_passed(1)
    assert project.lines("order") == ["first", "second", "cleaned"]


@pytest.mark.oldest_python
@pytest.mark.plugins
@forked_or_watched
@pytest.mark.thorough
def test_calls_in_the_background_and_xdist_workers(shell, fork):
    script = "pytest test_it.py & pytest test_it.py & wait; pytest -n 2 test_many.py; true"
    project = shell(script, fork=fork)
    many = "import os, pytest\n@pytest.mark.parametrize('n', range(6))\ndef test_n(n):\n if n == 1: os.abort()"
    project.write({"test_it.py": TWO, "test_many.py": many})
    pair = [
        (call, *test) for call in (1, 2) for test in [("test_a", "passed"), ("test_b", "failed")]
    ]
    shared = [(3, f"test_many.py::test_n[{n}]", "failed" if n == 1 else "passed") for n in range(6)]
    assert calls(project.run()) == pair + shared


@pytest.mark.parametrize(
    "command, summary",
    [
        ("python -I -m pytest bad.py", "1 failed, 1 passed in "),
        ("python -I -m pytest -q --color=yes broken.py", "1 error in "),
        ("python -I -m unittest discover -p case.py", "FAILED (failures=1)"),
    ],
)
@pytest.mark.parametrize(
    "script", ["{} || true\npytest test_it.py", "pytest test_it.py\n{} || true"]
)
@pytest.mark.thorough
def test_a_swallowed_failure_fails_also_if_it_could_not_report(shell, script, command, summary):
    project = shell(script.format(command))
    case = "import unittest\nclass T(unittest.TestCase):\n def test(self): self.fail()"
    files = {"bad.py": TWO, "broken.py": "def (", "case.py": case}
    project.write({"test_it.py": "def test_a(): pass", **files})
    run = project.run()
    assert run.code == 1
    assert f"tests that could not report ended with `{summary}" in run.console


@pytest.mark.oldest_python
@forked_or_watched
@pytest.mark.thorough
def test_a_pytest_that_a_test_starts_is_not_reported(shell, fork):
    project = shell("pytest -rP test_it.py", fork=fork)
    outer = """
        import subprocess, sys, pytest
        def test_child(): assert subprocess.call([sys.executable, "-m", "pytest", "inner.py"]) == 1
        def test_within(): assert pytest.main(["inner.py"]) == 1
    """
    project.write({"test_it.py": outer, "inner.py": TWO})
    project.run().assert_passed(2)


def test_an_exit_code_that_no_test_explains_is_one_entry_without_secrets(shell):
    project = shell("pytest; yes flood | head -c 9000000; echo; echo no $API_TOKEN; exit 3")
    project.write("def test_a(): pass")
    run = project.run(env={"API_TOKEN": "hunter2hunter2"})
    assert (run.code, run.outcomes) == (1, {"test_a": "passed", "bash test.sh": "failed"})
    assert run.tests["bash test.sh"]["message"] == "ended with exit code 3: no ***"
    assert "hunter2" not in run.console and len(run.console) < 5_000_000


@pytest.mark.oldest_python
def test_fail_fast_ends_the_script(shell):
    project = shell("pytest; touch went-on")
    project.write(TWO + "\ndef test_c(): open('went-on', 'w')")
    run = project.run("--fail-fast")
    assert run.outcomes == {"test_a": "passed", "test_b": "failed", "test_c": "unfinished"}
    assert run.code == 1 and not (project.root / "went-on").exists()


def test_cancellation_tears_down_fixtures_and_runs_the_scripts_trap(shell):
    project = shell("trap 'touch trapped' EXIT; pytest; touch went-on")
    project.write(HANGS)
    process = project.start()
    project.wait_for("started")
    process.send_signal(signal.SIGTERM)
    run = project.finish(process)
    assert run.outcomes == {
        "test_first": "passed",
        "test_hang": "unfinished",
        "test_never": "unfinished",
    }
    assert (run.code, run.tests["test_hang"]["cause"]) == (143, "cancelled")
    assert "in test_hang" in run.tests["test_hang"]["traceback"]
    made = [(project.root / name).exists() for name in ("torn-down", "trapped", "went-on")]
    assert made == [True, True, False]


def test_a_deadline_ends_a_script_that_ignores_signals(shell):
    run = shell("trap '' TERM INT; sleep 600", deadline=1).run()
    assert (run.code, run.outcomes) == (1, {"bash test.sh": "unfinished"})


def test_a_pytest_that_the_script_does_not_wait_for_fails_the_suite(shell):
    project = shell("pytest & until [ -e started ]; do sleep 0.1; done")
    project.write(HANGS)
    run = project.run()
    assert (run.code, run.outcomes["test_hang"]) == (1, "unfinished")


@pytest.mark.thorough
def test_a_failed_ranks_traceback_does_not_wait_for_the_others(shell):
    project = shell("export WORLD_SIZE=2; RANK=0 pytest --tb=no & RANK=1 pytest --tb=no; wait")
    project.write(
        "import os, time\ndef test_a():\n assert os.environ['RANK'] == '0'\n time.sleep(600)"
    )
    process = project.start()
    wait_for(lambda: "others are still in it" in (project.folder / "console").read_text())
    process.terminate()
    assert project.finish(process).tests["test_a"]["message"].startswith("rank 1: AssertionError")


@pytest.mark.oldest_python
def test_a_rank_that_the_whole_job_inherits_merges_nothing(shell):
    project = shell("pytest; pytest")
    project.write(TWO)
    run = project.run(env={"RANK": "0", "WORLD_SIZE": "2"})
    assert [test["message"] for test in run.results["suites"][0]["tests"]] == [
        None,
        "assert 1 == 2",
    ] * 2


@pytest.mark.torch
def test_distributed_tests_run_in_a_scripts_pytest(shell):
    project = shell("pytest")
    project.write("""
        import gpu_test, torch.distributed as dist
        class TestIt(gpu_test.DistributedTest):
            world_size, backend, requires_cuda_env = 2, "gloo", False
            def test_size(self): assert dist.get_world_size() == 2
    """)
    project.run().assert_passed(1)


@pytest.mark.oldest_python
def test_a_pytest_that_is_too_old_to_report_still_runs(shell):
    old = "import _pytest, pytest; _pytest.__version__ = '5.4.3'; exit(pytest.main([]))"
    project = shell(f'python -c "{old}"')
    project.write("def test_a(): pass")
    run = project.run()
    assert (run.code, run.outcomes) == (0, {"bash test.sh": "passed"})
    assert "1 passed" in run.console and "it is older than 6.2" in run.console


@pytest.mark.parametrize(
    "script",
    [
        "f() { trap : RETURN; }; f; PYTHONPATH=a python -V; (python -V; mkdir ran)",
        "set -a; PYTHONPATH=a python -c \"import os; os.system('bash other.sh')\"",
        "set -o posix; ln -s $PY python3.x; PYTHONPATH=a ./python3.x -V; mkdir ran",
    ],
    ids=["RETURN trap", "allexport", "posix"],
)
def test_no_command_is_lost_after_one_that_sets_pythonpath(shell, script):
    project = shell(script)
    project.write({"other.sh": "python -V && mkdir ran"})
    assert (project.run().code, (project.root / "ran").exists()) == (0, True)


@pytest.mark.parametrize(
    "script, code",
    [
        ("pytest test_it.py; python -I -m pytest other.py; true", 1),
        ("pytest test_it.py >log; cat log", 0),
    ],
)
@pytest.mark.thorough
def test_the_quarantine_covers_only_the_summary_of_its_own_call(shell, script, code):
    project = shell(script, quarantine=["test_it.py::test_b"])
    project.write({"test_it.py": TWO, "other.py": TWO})
    assert project.run().code == code
