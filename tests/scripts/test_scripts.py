"""`script` suites, and launchers."""

import json
import os
from pathlib import Path

import pytest

from support import tools
from support.clock import LIMIT, Clock, run_until_timeout

CASES = """
    import unittest

    class Plain(unittest.TestCase):
        def test_pass(self): pass
        def test_fail(self):
            print("said before")
            self.assertEqual(1, 2)
        @unittest.skip("no reason")
        def test_skip(self): pass
        @unittest.expectedFailure
        def test_expected(self): self.fail()
        @unittest.expectedFailure
        def test_unexpected(self): pass
        def test_subtests(self):
            for n in range(3):
                with self.subTest(n=n): self.assertNotEqual(n, 1)

    class Broken(unittest.TestCase):
        @classmethod
        def setUpClass(cls): raise OSError("no data")
        def test_a(self): pass

    class Absent(unittest.TestCase):
        @classmethod
        def setUpClass(cls): raise unittest.SkipTest("no GPU")
        def test_a(self): pass

    if __name__ == "__main__":
        unittest.main(exit=False)
"""


def configure(project, **suite):
    project.env["PATH"] = f"{Path(project.python).parent}:{project.env['PATH']}"
    project.write({"gpu-test.yml": json.dumps({"suites": {"it": suite}})})
    return project


@pytest.mark.oldest_python
def test_unittest_gets_pytests_ids_and_outcomes_without_pytest(project):
    project.write(CASES)
    project.install({"pytest.py": "raise ImportError", "_pytest.py": "raise ImportError"})
    run = configure(project, script="test_it.py").run()
    assert run.outcomes == {
        "Plain::test_pass": "passed",
        "Plain::test_fail": "failed",
        "Plain::test_skip": "skipped",
        "Plain::test_expected": "xfailed",
        "Plain::test_unexpected": "failed",
        "Plain::test_subtests": "failed",
        "Broken::test_a": "error",
        "Absent::test_a": "skipped",
    }
    failed = run.tests["Plain::test_fail"]
    assert (run.code, failed["file"], failed["line"]) == (1, "test_it.py", 8)
    assert "said before" in failed["output"] and " test_it.py::Plain::test_fail " in failed["rerun"]
    assert "(n=1)" in run.tests["Plain::test_subtests"]["traceback"]


@pytest.mark.oldest_python
def test_each_file_has_its_own_process_and_verdict(project):
    project.write(
        {
            "t/a.py": "import sys; assert sys.argv[1:] == ['--size', '2 3']",
            "t/b.py": "import os, signal; os.kill(os.getpid(), signal.SIGUSR1)",
            "t/c.py": "raise ValueError('wrong')",
            "t/d.py": "import time\ndef wait(): open('waiting', 'w'); time.sleep(600)\nwait()",
            "t/e.py": "import pytest\ndef test_e(): assert 0\nif __name__ == '__main__': pytest.main([__file__])",
            "t/f.py": "import os, unittest\nclass T(unittest.TestCase):\n def test_f(self): os.kill(os.getpid(), 9)\nunittest.main(argv=['f'])",
        }
    )
    clock = Clock(project)
    process = configure(project, script="t/*.py", args="--size '2 3'", timeout=LIMIT).start("-v")
    project.wait_for("waiting")
    clock.skip()
    run = project.finish(process)
    assert [(name, test["message"]) for name, test in run.tests.items()] == [
        ("t/a.py", None),
        ("t/b.py", "crashed with SIGUSR1"),
        ("t/c.py", "ended with exit code 1: ValueError: wrong"),
        ("t/d.py", f"timed out after {LIMIT}.0s in wait"),
        ("t/e.py::test_e", "assert 0"),
        ("t/f.py::T::test_f", "killed by SIGKILL (perhaps for lack of memory)"),
    ]
    assert "t/e.py::test_e FAILED" in run.console and "test_f (__main__.T" in run.console


def test_the_timeout_bounds_each_test_of_a_file_that_has_tests(project):
    project.write("""
        import os, time, unittest
        def wait_for(name):
            while not os.path.exists(name): time.sleep(0.01)
            time.sleep(0.2)  # A limit that has expired would end the test meanwhile.
        class T(unittest.TestCase):
            def test_a(self): wait_for("a")
            def test_b(self): wait_for("b")
            def test_c(self): time.sleep(600)
        unittest.main()
    """)
    clock = Clock(project)
    process = configure(project, script="test_it.py", timeout=LIMIT).start()
    for name in "ab":
        project.wait_for_test(f"T::test_{name}")
        clock.skip(LIMIT // 2 + 1)
        project.write({name: ""})
    project.wait_for_test("T::test_c")
    clock.skip()
    run = project.finish(process)
    assert run.outcomes == {"T::test_a": "passed", "T::test_b": "passed", "T::test_c": "failed"}
    assert run.tests["T::test_c"]["message"].startswith(f"timed out after {LIMIT}.0s in")


@pytest.mark.oldest_python
def test_a_failed_file_is_retried_in_a_new_process(project):
    once = (
        "import os\ndef once(name):\n if not os.path.exists(name):\n  open(name, 'w'); os.abort()\n"
    )
    project.write(
        {
            "a.py": once + "once('a')",
            "b.py": once
            + "import unittest\nclass T(unittest.TestCase):\n def test_1(self): once('b')\n def test_2(self): pass\nunittest.main()",
        }
    )
    run = configure(project, script="*.py", retries=2).run()
    run.assert_passed(3)
    assert [(t["flaky"], t["attempts"]) for t in run.tests.values()] == [
        (True, 2),
        (True, 2),
        (False, 2),
    ]


def test_fail_fast_leaves_later_files_unfinished(project):
    project.write({"a.py": "exit(1)", "b.py": ""})
    run = configure(project, script="*.py").run("--fail-fast")
    assert (run.code, run.outcomes) == (1, {"a.py": "failed", "b.py": "unfinished"})


def test_files_run_side_by_side_each_on_its_own_gpu(project, gpus):
    gpus.plug(2)
    meet = "import os, time\nprint(os.environ['CUDA_VISIBLE_DEVICES'], file=open('{}', 'w'))\nwhile not os.path.exists('{}'): time.sleep(0.02)"
    project.write({"a.py": meet.format("a", "b"), "b.py": meet.format("b", "a")})
    configure(project, script="*.py", timeout=60).run("--gpus-per-worker", "1").assert_passed(2)
    assert (project.lines("a"), project.lines("b")) == (["0"], ["1"])


@pytest.mark.oldest_python
def test_processes_that_a_test_starts_report_nothing(project):
    project.write("""
        import multiprocessing, unittest
        class T(unittest.TestCase):
            def test_inner(self): pass
            def test_outer(self):
                for method in ("fork", "spawn"):
                    child = multiprocessing.get_context(method).Process(target=again)
                    child.start(); child.join()
                    self.assertEqual(child.exitcode, 0)
        def again(): assert T("test_inner").run().wasSuccessful() and unittest.TestSuite([T("test_inner")]).run(unittest.TestResult())
        if __name__ == "__main__": unittest.main()
    """)
    configure(project, script="test_it.py").run().assert_passed(2)


def test_a_missing_launcher_is_an_error(project):
    project.write({"a.py": ""})
    run = configure(project, script="a.py", launcher="no-such-launcher -n 2").run()
    assert run.code == 2 and "cannot start no-such-launcher" in run.console


RANKS = """
    import ctypes, datetime, os, time, unittest
    import torch, torch.distributed as dist

    RANK = int(os.environ.get("RANK") or os.environ["OMPI_COMM_WORLD_RANK"])
    SIZE = int(os.environ.get("WORLD_SIZE") or os.environ["OMPI_COMM_WORLD_SIZE"])
    dist.init_process_group("gloo", os.environ["INIT"], rank=RANK, world_size=SIZE)

    class T(unittest.TestCase):
        def test_1_sum(self):
            total = torch.ones(1)
            dist.all_reduce(total)
            self.assertEqual(total.item(), SIZE)
        def test_2_skip(self):
            if RANK == 1: self.skipTest("not here")
        def test_3_fail(self):
            self.assertNotEqual(RANK, 1)
        def test_4_fault(self):
            dist.barrier()
            if RANK == 1: {fault}
            dist.barrier()
        def test_5_after(self):
            dist.barrier()

    if __name__ == "__main__":
        unittest.main()
"""
FAULTS = {
    "none": "pass",
    "crash": "time.sleep(0.2); ctypes.string_at(0)",
    "deadlock": "time.sleep(600)",
}
TORCHRUN = "torchrun --master-addr 127.0.0.1 --master-port $FREE_PORT --nproc-per-node"
MPIEXEC = "mpiexec --allow-run-as-root --oversubscribe --bind-to none -n"


@pytest.mark.plugins
@pytest.mark.torch
@pytest.mark.slow
@pytest.mark.parametrize(
    ("suite", "init", "fault"),
    [
        ({"script": "test_it.py", "launcher": f"{TORCHRUN} 3"}, "env", "crash"),
        ({"pytest": "test_it.py", "launcher": f"{TORCHRUN} 2"}, "file", "deadlock"),
        ({"run": f"{TORCHRUN} 2 -m pytest || true"}, "env", "none"),
        ({"script": "test_it.py", "launcher": f"{MPIEXEC} 3"}, "file", "none"),
        ({"pytest": "test_it.py", "launcher": f"{MPIEXEC} 2"}, "env", "crash"),
    ],
    ids=["torchrun-script", "torchrun-pytest", "torchrun-shell", "mpi-script", "mpi-pytest"],
)
@pytest.mark.thorough
def test_the_ranks_reports_become_one_result(project, suite, init, fault):
    if "mpiexec" in suite.get("launcher", ""):
        project.env["PATH"] += os.pathsep + tools.from_variable("GPU_TEST_MPI")
    conftest = f"""
        import pytest
        def pytest_itemcollected(item):
            hangs = {fault == "deadlock"} and item.name == "test_4_fault"
            item.add_marker(pytest.mark.timeout(4 if hangs else 120, method="thread"))
    """
    project.write({"test_it.py": RANKS.format(fault=FAULTS[fault]), "conftest.py": conftest})
    env = {
        "INIT": {"env": "env://", "file": "file://$TEMP_DIR/init"}[init],
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "$FREE_PORT",
        "GLOO_SOCKET_IFNAME": "lo",
        "PRTE_MCA_if_include": "lo",
    }
    run = configure(project, **suite, env=env, timeout=240).run()
    last = ["passed", "passed"] if fault == "none" else ["failed", "unfinished"]
    assert (run.code, list(run.outcomes.values())) == (1, ["passed", "skipped", "failed", *last])
    assert run.tests["T::test_2_skip"]["message"] == "rank 1: not here"
    assert run.tests["T::test_3_fail"]["message"] == "rank 1: AssertionError: 1 == 1"
    faulty = run.tests["T::test_4_fault"]
    if fault == "crash":
        assert faulty["message"] == "rank 1: crashed with SIGSEGV in test_4_fault"
    if fault == "deadlock":
        assert faulty["message"].startswith(
            "ranks 0, 1: timed out after 4.00s in T.test_4_fault; rank 1 never arrived at barrier"
        )
        assert all(f'test_it.py", line {line} ' in faulty["traceback"] for line in (20, 21))


@pytest.mark.oldest_python
def test_a_unittest_file_goes_on_after_each_death_with_the_tests_that_have_not_run(project):
    project.write("""
        import os, time, unittest
        class A(unittest.TestCase):
            def setUp(self): print(self.id()[9:], file=open("ran", "a"), flush=True)
            def test_1(self): pass
            def test_2(self): os.abort()
            def test_3(self): open("hanging", "w").close(); time.sleep(600)
            def test_4(self): pass
        class B(unittest.TestCase):
            @classmethod
            def setUpClass(cls): os.abort()
            def test_1(self): pass
        class C(unittest.TestCase):
            def test_1(self): pass
        unittest.main()
    """)
    run = run_until_timeout(configure(project, script="test_it.py"), "A::test_3")
    tests = [test for test in run.results["suites"][0]["tests"] if "::" in test["id"]]
    assert [(test["id"][12:], test["outcome"], test["cause"]) for test in tests] == [
        ("A::test_1", "passed", None),
        ("A::test_2", "failed", "crash"),
        ("A::test_3", "failed", "timeout"),
        ("A::test_4", "passed", None),
        ("B::test_1", "unfinished", None),
        ("C::test_1", "passed", None),
    ]
    assert (run.code, project.lines("ran")) == (1, [f"A.test_{number}" for number in "1234"])


@pytest.mark.oldest_python
def test_a_file_that_defines_tests_has_to_run_them(project):
    case = "import unittest\nclass T(unittest.TestCase):\n def test_a(self): pass\n"
    function = "def test_a(): pass\n"
    files = {
        "case.py": case + " test_shapes = [1, 2]",
        "function.py": function
        + "def helper(model): model.eval(), print(model.modules(), type(model).__name__)",
        "probing.py": function + "import sys\nHAS_APEX = 'apex' in sys.modules",
        "by_module.py": function + "import sys\ngetattr(sys.modules[__name__], 'test_' + 'a')()",
        "mixin.py": "import unittest\nclass M:\n def test_a(self): self.test_a\nclass T(M, unittest.TestCase): pass",
        "starred.py": "from case import *",
        "misspelt.py": function + "if __name__ == 'main': test_a()",
        "uncalled.py": function + "def main(): test_a()\nif __name__ == '__main__': main",
        "guarded.py": function + "def main(): test_a()\nif __name__ == '__main__': main()",
        "helped.py": case + "def test_device(): pass\ntest_device()",
        "timed.py": function + "def main(): test_a()\n__import__('cProfile').run('main()')",
        "borrowing.py": "from case import T",
        "by_name.py": function + "test_a()",
        "by_loop.py": function + "[f() for n, f in dict(globals()).items() if 'test_' in n]",
        "model.py": "class Model:\n def test_step(self): pass",
    }
    project.write(files)
    outcomes = configure(project, script="*.py").run().outcomes
    assert [name for name in files if outcomes[name] == "error"] == [
        "case.py",
        "function.py",
        "probing.py",
        "mixin.py",
        "starred.py",
        "misspelt.py",
        "uncalled.py",
        "helped.py",
    ]


def test_arguments_after_the_dashes_are_refused_if_no_suite_takes_them(project):
    project.write("def test(): pass")
    run = configure(project, script="test_it.py").run("--", "-k", "wanted")
    assert run.code == 2 and "no chosen suite can use `-k`" in run.console
    project.write({"gpu-test.yml": "suites: {a: {pytest: }, b: {run: 'true'}}"})
    run = project.run("--", "-q")
    assert run.code == 0 and "suite `b` runs whole: the arguments after `--`" in run.console


def test_a_method_named_test_case_does_not_make_subtests_of_the_others(project):
    text = """
        import unittest
        class T(unittest.TestCase):
            def test_case(self): self.fail()
            def test_skip(self): self.skipTest("")
        unittest.main()
    """
    project.write({"it.py": text})
    assert list(configure(project, script="it.py").run().outcomes.values()) == ["failed", "skipped"]


def test_no_retry_excuses_a_crash_in_a_classs_teardown(project):
    text = """
        import os, unittest
        class T(unittest.TestCase):
            def test(self): pass
            @classmethod
            def tearDownClass(cls): os.path.exists("once") or os.mkdir("once") or os.abort()
        unittest.main()
    """
    project.write({"it.py": text})
    assert configure(project, script="it.py", retries=1).run().code == 1


def test_a_restarted_file_keeps_its_hash_seed_and_its_numbers_for_repeated_ids(project):
    text = """
        import os, unittest
        class T(unittest.TestCase):
            def test_a(self): print(hash("a"), file=open("hashes", "a"), flush=True)
            def test_dies(self): os.abort()
        unittest.TextTestRunner().run(unittest.TestSuite(map(T, ["test_a", "test_dies", "test_a"])))
    """
    project.write({"it.py": text})
    run = configure(project, script="it.py").run()
    assert list(run.outcomes.values()) == ["passed", "failed", "passed"]
    assert len(set(project.lines("hashes"))) == 1


@pytest.mark.parametrize(
    ("suite", "flags"),
    [
        ({"script": "it.py"}, []),
        ({"run": "$PYCMD -m pytest it.py", "shard-by": "test"}, ["--shard=1/1"]),
    ],
)
def test_the_programs_that_a_test_starts_have_hash_seeds_of_their_own(project, suite, flags):
    text = """
        import subprocess, sys
        def test():
            words = [sys.executable, "-c", "print(hash('a'))"]
            assert subprocess.check_output(words) != subprocess.check_output(words)
        if __name__ == "__main__": test()
    """
    project.write({"it.py": text})
    project.env["PYCMD"] = project.python
    configure(project, **suite).run(*flags).assert_passed(1)


def test_a_scripts_own_hash_seed_stays(project):
    project.write("import os\ndef test(): assert os.environ['PYTHONHASHSEED'] == '1'")
    suite = {"run": f"PYTHONHASHSEED=1 {project.python} -m pytest", "shard-by": "test"}
    configure(project, **suite).run("--shard=1/1").assert_passed(1)


@pytest.mark.oldest_python
@pytest.mark.parametrize(
    "command",
    [
        "-m unittest test_it gpu_test",
        "-m pytest --import-mode=importlib",
        "-c 'import unittest\ntry: from gpu_test import It\nexcept ImportError: pass'",
        "-c 'import unittest; from test_it import *; from gpu_test import *; unittest.main()'",
    ],
)
def test_a_file_with_the_name_of_our_package_is_not_taken_for_one_without_tests(project, command):
    case = "import unittest\nclass It(unittest.TestCase):\n def test(self): assert {}"
    project.write({"test_it.py": case.format(True), "gpu_test.py": case.format(False)})
    assert configure(project, run=f"{project.python} {command}").run().code == 1


def test_a_quarantined_failure_leaves_the_files_own_judgement_alone(project):
    text = """
        import sys, unittest
        class T(unittest.TestCase):
            def test_known(self): self.fail()
            def test_skip(self): self.skipTest("")
        class Strict(unittest.TextTestResult):
            def wasSuccessful(self): return super().wasSuccessful() and not self.skipped
        result = unittest.main(testRunner=unittest.TextTestRunner(resultclass=Strict), exit=False).result
        sys.exit(0 if result.failures or result.wasSuccessful() else 7)
    """
    project.write({"it.py": text})
    run = configure(project, script="it.py", quarantine=["*::test_known"]).run()
    assert (run.code, run.outcomes["(session)"]) == (1, "error")


@pytest.mark.parametrize("suite", ["{run: $PY -m pytest}", "{script: test_it.py}"])
@pytest.mark.parametrize("given", [{}, {"PYTHONUNBUFFERED": "1"}])
def test_the_child_of_a_test_buffers_its_output_as_it_would_otherwise(shell, suite, given):
    project = shell("")
    project.env.pop("PYTHONUNBUFFERED", None)
    project.write(f"""
        import subprocess, sys
        def test():
            child = [sys.executable, "-c", "import os; print(1); os._exit(0)"]
            assert bool(subprocess.check_output(child)) == {bool(given)}
        if __name__ == "__main__": test()
    """)
    project.write({"gpu-test.yml": f"suites: {{qa: {suite}}}"})
    project.run(env=given).assert_passed(1)


@pytest.mark.torch
@pytest.mark.slow
@pytest.mark.parametrize("fails_session", [False, True])
@pytest.mark.thorough
def test_a_retry_excuses_a_ranks_test_and_not_another_ranks_session(project, fails_session):
    conftest = f"""
        import os, time
        is_first_try = not os.path.exists("tried")
        def pytest_sessionfinish(session):
            if os.environ["RANK"] == "1" and is_first_try and {fails_session}:
                session.exitstatus = 1
        def pytest_unconfigure():
            open("done" + os.environ["RANK"], "w").close()
            while not (os.path.exists("done0") and os.path.exists("done1")): time.sleep(0.01)
            open("tried", "w").close()
    """
    test = "import os, conftest\ndef test(): assert int(os.environ['RANK']) or not conftest.is_first_try"
    project.write({"conftest.py": conftest, "test_it.py": test})
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "$FREE_PORT"}
    run = configure(project, pytest="", launcher=f"{TORCHRUN} 2", retries=1, env=env).run()
    assert run.code == fails_session


def test_another_calls_pass_on_a_retry_redeems_nothing(project):
    program = """
        import os, unittest
        devices = ["cpu"] if os.path.exists("once") else ["cuda", "cpu"]
        os.makedirs("once", exist_ok=True)
        class TestIt(unittest.TestCase):
            def test(self): assert device == "cpu"
        for device in devices: unittest.main(exit=False)
    """
    project.write({"it.py": program, "gpu-test.yml": "retries: 1\nsuites: {a: {script: it.py}}"})
    assert project.run().code == 1
