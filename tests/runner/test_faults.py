"""A crash, a hang or a GPU fault costs one test, and is named."""

import ctypes
import re

import pytest

from support.clock import LIMIT, Clock, run_until_timeout

AROUND = """
import ctypes, os, signal, subprocess, sys, threading, time
def test_before(): pass
{}
def test_after(): pass
"""
ONE_LOST = {"test_before": "passed", "test_fault": "failed", "test_after": "passed"}
MODES = pytest.mark.parametrize("mode", [[], ["-j", "2"], ["--isolate", "file"]], ids=" ".join)


@MODES
@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("ctypes.string_at(0)", "crashed with SIGSEGV in test_fault"),
        ("os.kill(os.getpid(), 9)", "killed by SIGKILL"),
        ("os.killpg(0, 9)", "killed by SIGKILL"),
        ("os._exit(0)", "ended with exit code 0"),
    ],
)
@pytest.mark.thorough
def test_a_crash_costs_one_test(project, mode, statement, named):
    project.write(AROUND.format(f"def test_fault(): {statement}"))
    run = project.run(*mode)
    assert (run.code, run.outcomes) == (1, ONE_LOST)
    fault = run.tests["test_fault"]
    assert (fault["cause"], fault["file"], fault["line"]) == ("crash", "test_it.py", 4)
    assert named in fault["message"]


@pytest.mark.oldest_python
def test_the_output_before_an_abort_survives_capture(project):
    project.write(AROUND.format("def test_fault(): os.write(2, b'code %d' % 719); os.abort()"))
    assert "code 719" in project.run().tests["test_fault"]["output"]


@pytest.mark.oldest_python
def test_a_crash_in_teardown_keeps_the_failure_before_it(project):
    project.write("""
        import os, pytest
        @pytest.fixture
        def device(): yield; os.abort()
        def test_fault(device): assert 6 * 7 == 41
    """)
    fault = project.run().tests["test_fault"]
    assert "SIGABRT" in fault["message"]
    assert "assert (6 * 7) == 41" in fault["traceback"]


@MODES
@pytest.mark.parametrize(
    "statement",
    [
        "time.sleep(600)",
        "signal.pthread_sigmask(signal.SIG_BLOCK, range(1, 32)); ctypes.PyDLL(None).sleep(600)",
    ],
    ids=["python", "native"],
)
@pytest.mark.thorough
def test_a_hang_costs_one_test_and_shows_its_stack(project, mode, statement):
    project.write(
        AROUND.format(f"def wait_for_gpu(): {statement}\ndef test_fault(): wait_for_gpu()")
    )
    run = project.run("--timeout", "3", *mode)
    assert (run.code, run.outcomes) == (1, ONE_LOST)
    assert run.tests["test_fault"]["cause"] == "timeout"
    assert "line 4 in wait_for_gpu" in run.tests["test_fault"]["traceback"]


@pytest.mark.thorough
def test_a_hang_shows_the_stack_of_every_descendant(project):
    project.write(
        {
            "rank.py": """
            import sys, time
            def reduce(): open("reducing", "w"); time.sleep(600)
            def broadcast(): open("broadcasting", "w"); time.sleep(600)
            [reduce, broadcast][int(sys.argv[1])]()
        """,
            "test_it.py": AROUND.format(
                "def test_fault():\n"
                "    ranks = [subprocess.Popen([sys.executable, 'rank.py', r], env={}) for r in '01']\n"
                "    ranks[0].wait()"
            ),
        }
    )
    clock = Clock(project)
    process = project.start(f"--timeout={LIMIT}")
    project.wait_for("reducing")
    project.wait_for("broadcasting")
    project.wait_for_test("test_fault")
    clock.skip()
    run = project.finish(process)
    assert run.outcomes == ONE_LOST
    stacks = run.tests["test_fault"]["traceback"]
    assert re.search(r"(?s)python rank\.py\n.*in reduce", stacks)
    assert re.search(r"(?s)python rank\.py\n.*in broadcast", stacks)


def test_a_hang_shows_its_stack_where_reading_a_childs_memory_is_forbidden(project):
    def give_up_the_right_to_trace():
        ctypes.CDLL(None).prctl(24, 19, 0, 0, 0)  # PR_CAPBSET_DROP, CAP_SYS_PTRACE

    not_dumpable = "ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)"
    project.write(AROUND.format(f"def test_fault(): {not_dumpable}; time.sleep(600)"))
    fault = project.run("--timeout", "3", preexec_fn=give_up_the_right_to_trace).tests["test_fault"]
    assert "cannot be read from outside" in fault["traceback"]
    assert (fault["cause"], fault["line"]) == ("timeout", 4)
    assert "line 4 in test_fault" in fault["traceback"]


@pytest.mark.oldest_python
def test_a_child_that_crashes_leaves_its_stack(project):
    child = "import ctypes\\ndef kernel(): ctypes.string_at(0)\\nkernel()"
    project.write(
        AROUND.format(f"def test_fault(): subprocess.check_call([sys.executable, '-c', '{child}'])")
    )
    assert "line 2 in kernel" in project.run().tests["test_fault"]["output"]


@pytest.mark.plugins
@pytest.mark.parametrize("plugin", [[], ["-p", "no:timeout"]], ids=["pytest-timeout", "alone"])
@pytest.mark.thorough
def test_a_timeout_mark_overrides_the_flag(project, plugin):
    project.write("""
        import time, pytest
        @pytest.mark.timeout(60)
        def test_longer(): time.sleep(3.5)
        @pytest.mark.timeout(0.2)
        def test_shorter(): time.sleep(2.5)
    """)
    run = project.run("--timeout", "3", "--", "--strict-markers", *plugin)
    assert run.outcomes == {"test_longer": "passed", "test_shorter": "failed"}
    assert run.tests["test_shorter"]["cause"] == "timeout"


@MODES
@pytest.mark.thorough
def test_a_file_that_cannot_be_imported_stops_no_other(project, mode):
    broken = {
        "test_b.py": ("import os; os.abort()", "crash"),
        "test_c.py": ("import time; time.sleep(600)", "timeout"),
        "test_d.py": ("import missing", None),
    }
    project.write({name: text for name, (text, _) in broken.items()})
    project.write(dict.fromkeys(["test_a.py", "test_e.py"], "def test_it(): pass"))
    run = project.run("--timeout", "3", *mode)
    assert run.outcomes == {
        "test_a.py::test_it": "passed",
        **dict.fromkeys(broken, "error"),
        "test_e.py::test_it": "passed",
    }
    for name, (_, cause) in broken.items():
        assert (run.code, run.tests[name]["cause"]) == (1, cause)


@pytest.mark.oldest_python
@MODES
@pytest.mark.thorough
def test_a_file_that_exits_on_import_stops_no_other(project, mode):
    project.write({"test_a.py": "raise SystemExit", "test_b.py": "def test_it(): pass"})
    run = project.run(*mode)
    assert (run.code, run.outcomes) == (1, {"test_a.py": "error", "test_b.py::test_it": "passed"})


@pytest.mark.oldest_python
def test_naming_a_test_in_a_broken_file_stops_no_other(project):
    project.write({"test_a.py": "import missing", "test_b.py": "def test_it(): pass"})
    run = project.run("--", "test_a.py::test_it", "test_b.py")
    assert (run.code, run.outcomes) == (1, {"test_a.py": "error", "test_b.py::test_it": "passed"})


@pytest.mark.oldest_python
@MODES
@pytest.mark.thorough
def test_a_conftest_that_crashes_is_reported_once(project, mode):
    project.write({"conftest.py": "import os; os.abort()", "test_it.py": "def test_it(): pass"})
    run = project.run(*mode)
    assert (run.code, run.outcomes) == (1, {"(start-up)": "error"})
    assert run.tests["(start-up)"]["file"] == "conftest.py"


@MODES
@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("import atexit; atexit.register(os.abort)", "crash"),
        pytest.param(
            "class Handle:\n    def __del__(self, abort=os.abort): abort()\nhandle = Handle()",
            "crash",
            marks=pytest.mark.oldest_python,
        ),
        ("libc = ctypes.CDLL(None); libc.on_exit(libc.abort, None)", "crash"),
        ("threading.Thread(target=time.sleep, args=[600]).start()", "timeout"),
    ],
    ids=["atexit", "finalizer", "native", "thread"],
)
@pytest.mark.thorough
def test_a_fault_at_exit_fails_the_run_and_keeps_the_results(project, mode, statement, cause):
    project.write(AROUND.format(statement))
    run = project.run("--timeout", "3", *mode)
    faults = {test["cause"] for name, test in run.tests.items() if "(exit)" in name}
    assert (run.code, faults) == (1, {cause})
    assert run.outcomes["test_before"] == run.outcomes["test_after"] == "passed"


@pytest.mark.oldest_python
def test_a_sticky_device_error_costs_one_test(project):
    project.write("""
        broken = []
        def launch(index=0):
            broken.extend([index] * (index > 9))
            if broken: raise RuntimeError("CUDA error: an illegal memory access was encountered")
        def test_before(): launch()
        def test_fault(): launch(99)
        def test_after(): launch()
    """)
    run = project.run()
    assert (run.outcomes, run.tests["test_fault"]["cause"]) == (ONE_LOST, "device")


def test_running_out_of_gpu_memory_needs_no_new_process(project):
    project.write("""
        seen = []
        def test_fault(): seen.append(1); raise RuntimeError("CUDA error: out of memory")
        def test_after(): assert seen
    """)
    assert project.run().outcomes == {"test_fault": "failed", "test_after": "passed"}


def test_restarts_are_bounded(project):
    project.write(
        {
            "gpu-test.yml": "max-restarts: 2",
            "test_it.py": "import os, pytest\n@pytest.mark.parametrize('n', range(5))\ndef test(n): os.abort()",
        }
    )
    run = project.run()
    assert (run.code, list(run.outcomes.values())) == (1, ["failed"] * 3 + ["unfinished"] * 2)
    assert "gave up after 2 restarts" in run.console


@MODES
@pytest.mark.thorough
def test_a_leaked_daemon_is_named_and_ended(project, mode):
    project.write(
        {
            "server.py": "import os, time\nif not os.fork(): os.setsid(); time.sleep(600)",
            "test_it.py": AROUND.format(
                "def test_leak(): subprocess.run([sys.executable, 'server.py'])"
            ),
        }
    )
    run = project.run(*mode, "--", "-s")
    run.assert_passed(3)
    (warning,) = run.results["suites"][0]["warnings"]
    assert "server.py" in warning
    assert "test_it.py::test_leak" in warning


@pytest.mark.oldest_python
def test_a_retry_runs_in_a_new_process_and_a_pass_is_flaky(project):
    project.write("""
        import os, pathlib, pytest
        def attempt(name):
            with open(name, "a") as file: print(os.getpid(), file=file)
            return len(pathlib.Path(name).read_text().split())
        def test_flaky(): assert attempt("flaky") == 2, "first try"
        def test_crashes_once(): attempt("crash") == 2 or os.abort()
        def test_broken(): assert not attempt("broken")
        def test_skips_later(): assert attempt("skips") > 1; pytest.skip()
    """)
    run = project.run("--retries", "2")
    assert {name: (t["outcome"], t["flaky"], t["attempts"]) for name, t in run.tests.items()} == {
        "test_flaky": ("passed", True, 2),
        "test_crashes_once": ("passed", True, 2),
        "test_broken": ("failed", False, 3),
        "test_skips_later": ("failed", False, 2),
    }
    assert len(set(project.lines("broken"))) == 3
    assert "first try" in run.tests["test_flaky"]["earlier"][0]["message"]
    assert "2 failed, 2 flaky" in run.console.splitlines()[-1]


def test_ids_made_from_a_set_mean_the_same_after_a_restart(project):
    project.write("""
        import os, pytest
        @pytest.mark.parametrize("pair", [(name,) for name in set("abcdefghij")])
        def test(pair):
            open(pair[0], "x")
            if len([name for name in os.listdir() if len(name) == 1]) == 5: os.abort()
    """)
    assert sorted(project.run().outcomes.values()) == ["failed"] + ["passed"] * 9


def test_an_id_that_changes_between_processes_is_an_error(project):
    project.write("""
        import os, pytest
        def test_fault(): os.abort()
        @pytest.mark.parametrize("pid", [os.getpid()])
        def test_moving(pid): pass
    """)
    moving = list(project.run().tests.values())[1]
    assert moving["outcome"] == "error"
    assert "did not collect this test" in moving["message"]


@pytest.mark.oldest_python
def test_odd_ids_survive_a_restart(project):
    project.write(
        {
            "pytest.ini": "[pytest]\ndisable_test_id_escaping_and_forfeit_all_rights_to_community_support=1",
            "test_it.py": r"""
            import os, pytest
            def test_fault(): os.abort()
            @pytest.mark.parametrize("text", ["a\nb", "\x1b[31m", "\uffff<&", "x::y", "w" * 20000])
            def test_odd(text): pass
        """,
        }
    )
    run = project.run()
    assert list(run.outcomes.values()) == ["failed"] + ["passed"] * 5
    assert "test_odd[a\nb]" in run.tests
    assert len(run.junit.findall("testsuite/testcase")) == 6


def test_a_prompt_reads_end_of_file(project):
    project.write("import os\ndef test_prompt(): assert os.read(0, 1) == b''")
    project.run("--", "-s").assert_passed(1)


@pytest.mark.plugins
@pytest.mark.torch
@pytest.mark.slow
@pytest.mark.thorough
def test_deadlocked_ranks_each_show_their_collective(project):
    project.write("""
        import pytest, torch, torch.distributed as dist
        def reduce(): dist.all_reduce(torch.ones(1))
        def broadcast(): dist.broadcast(torch.ones(1), 0)
        def rank(number, store):
            dist.init_process_group("gloo", f"file://{store}", rank=number, world_size=2)
            [reduce, broadcast][number]()
        @pytest.mark.timeout(8)
        def test_fault(tmp_path):
            torch.multiprocessing.start_processes(rank, [tmp_path / "s"], 2, start_method="fork")
    """)
    run = project.run("--", "-p", "no:timeout", env={"GLOO_SOCKET_IFNAME": "lo"})
    assert " in reduce" in run.tests["test_fault"]["traceback"]
    assert " in broadcast" in run.tests["test_fault"]["traceback"]


@pytest.mark.oldest_python
def test_a_retry_can_use_what_other_files_do_on_import(project):
    project.write(
        {
            "extra/shared.py": "",
            "test_a.py": "import sys; sys.path.append('extra')",
            "test_it.py": "import os, shared\ndef test(): os.path.exists('tried') or open('tried', 'w').fail()",
        }
    )
    project.run("--retries", "1").assert_passed(1)


@pytest.mark.oldest_python
@pytest.mark.plugins
def test_pytest_timeouts_thread_method_gives_a_timeout_with_stacks(project):
    project.write(AROUND.format("def test_fault(): time.sleep(600)"))
    run = project.run("--", "--timeout=2", "--timeout-method=thread")
    assert (run.outcomes, run.tests["test_fault"]["cause"]) == (ONE_LOST, "timeout")
    assert "line 4 in test_fault" in run.tests["test_fault"]["traceback"]


@pytest.mark.plugins
def test_pytest_timeouts_longer_default_does_not_lift_the_suites_limit(project):
    project.write(AROUND.format("def test_fault(): open('hanging', 'w'); time.sleep(600)"))
    run = run_until_timeout(project, "test_fault", "--", "--timeout=500", "--timeout-method=thread")
    assert (run.outcomes, run.tests["test_fault"]["cause"]) == (ONE_LOST, "timeout")


@pytest.mark.plugins
@pytest.mark.thorough
def test_a_timer_for_the_function_alone_does_not_restart_the_suites_limit(project):
    tests = """
        import time, pytest
        @pytest.fixture
        def slow():
            time.sleep(2)
            yield
            time.sleep(2)
        def test(slow): pass
    """
    project.write({"test_it.py": tests})
    options = ["--timeout=500", "--timeout-method=thread", "-o", "timeout_func_only=true"]
    assert project.run("--timeout", "3", "--", *options).tests["test"]["cause"] == "timeout"


def test_a_default_timeout_for_sockets_does_not_reach_our_own(project):
    cases = "".join(f" def test_{number}(self): pass\n" for number in range(3000))
    head = "import socket, unittest\nsocket.setdefaulttimeout(60)\nclass T(unittest.TestCase):\n"
    project.write({"many.py": f"{head}{cases}unittest.main()"})
    project.write({"gpu-test.yml": "suites: {unit: {script: many.py}}"})
    project.run().assert_passed(3000)


def test_a_plugin_may_be_a_namespace_package(project):
    files = {"conftest.py": "pytest_plugins = ['folder']", "folder/unused.txt": ""}
    project.write({**files, "test_it.py": "def test(): pass"})
    project.run("--isolate", "file").assert_passed(1)
