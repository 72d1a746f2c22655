"""Tests get the outcomes that plain pytest gives them, and pytest's options keep their meaning."""

import json
import re
from xml.etree import ElementTree

import pytest

pytestmark = pytest.mark.plugins

MODES = pytest.mark.parametrize(
    "mode", [[], ["-j", "2"], ["--isolate", "file"], ["--isolate", "test", "-j", "2"]], ids=" ".join
)
EVERY_KIND = {
    "pytest.ini": "[pytest]\naddopts = --doctest-modules --doctest-glob=*.txt",
    "conftest.py": """
        import pytest
        def pytest_addoption(parser): parser.addoption("--answer", type=int)
        @pytest.fixture
        def answer(request): return request.config.getoption("answer")
    """,
    "guide.txt": ">>> 1 + 1\n3\n",
    "library.py": '"""\n>>> 6 * 7\n42\n"""',
    "test_optional.py": "import pytest; pytest.importorskip('missing')",
    "suite/test_kinds.py": """
        import unittest, pytest
        @pytest.fixture
        def bad_setup(): raise OSError
        @pytest.fixture
        def bad_teardown(): yield; raise OSError
        def test_option(answer, record_property): record_property("k", 1); assert answer == 42
        def test_fails(): assert 1 == 2
        def test_setup(bad_setup): pass
        def test_teardown(bad_teardown): pass
        def test_skips(): pytest.skip("no GPU")
        @pytest.mark.xfail
        def test_xfails(): assert False
        @pytest.mark.xfail
        def test_xpasses(): pass
        @pytest.mark.xfail(strict=True)
        def test_strict(): pass
        @pytest.mark.parametrize("n", ["a::b", "c.d"])
        def test_parameters(n): pass
        def test_deselected(): pass
        class Case(unittest.TestCase):
            def test_passes(self): pass
            @unittest.expectedFailure
            def test_expected(self): self.fail()
    """,
}
TEN = """
    import os, pytest
    @pytest.mark.parametrize("n", range(10))
    def test(n): assert n not in (2, 4, 6)
"""


def cases(path):
    def marks(case):
        return {(mark.tag, mark.get("type")) for mark in case if mark.tag != "system-out"}

    found = ElementTree.parse(path).iter("testcase")
    return {(case.get("classname"), case.get("name")): marks(case) for case in found}


@pytest.mark.oldest_python
@MODES
@pytest.mark.thorough
def test_every_kind_of_test_gets_plain_pytests_outcome(project, mode):
    project.write(EVERY_KIND)
    project.env["PYTEST_ADDOPTS"] = "-k 'not deselected'"
    project.pytest("--answer=42", "--junitxml=plain.xml")
    run = project.run(*mode, "--", "--answer=42", "--junitxml=ours.xml")
    plain = cases(project.root / "plain.xml")
    ours = cases(project.root / "ours.xml")
    assert len(plain) == 15
    assert ours == plain
    # pytest gives a skipped module no type.
    plain["", "test_optional"] = {("skipped", "pytest.skip")}
    assert cases(run.out / "junit.xml") == plain
    assert run.outcomes["suite/test_kinds.py::test_xpasses"] == "xpassed"
    assert run.tests["suite/test_kinds.py::test_skips"]["message"] == "no GPU"


@pytest.mark.oldest_python
def test_a_failed_subtest_fails_its_test_and_a_skipped_one_does_not_skip_it(project):
    project.write("""
        import unittest
        class Case(unittest.TestCase):
            def test_fails(self):
                for n in range(3):
                    with self.subTest(n=n): self.assertNotEqual(n, 1)
            def test_passes(self):
                with self.subTest(): pass
    """)
    run = project.run()
    assert run.outcomes == {"Case::test_fails": "failed", "Case::test_passes": "passed"}
    assert "1 == 1" in run.tests["Case::test_fails"]["traceback"]


@pytest.mark.oldest_python
@MODES
@pytest.mark.thorough
def test_a_test_sees_the_process_that_python_m_pytest_gives_it(project, mode):
    project.write("""
        import json, os, signal, sys, threading
        def test():
            built_in = ("WORKSPACE", "SITE_PACKAGES", "CUDA_HOME", "GPU_COUNT", "TEMP_DIR", "FREE_PORT")
            ours = ("PYTEST_X", "PYTHONF", *built_in)
            env = sorted(name for name in os.environ if not name.startswith(ours))
            mask = list(signal.pthread_sigmask(signal.SIG_BLOCK, []))
            main = sys.modules["__main__"].__spec__.name
            view = [sys.path, sys.argv[0], main, env, mask, threading.active_count()]
            with open("view", "a") as file: print(json.dumps(view), file=file)
    """)
    project.env["PWD"] = str(project.root)
    # This plugin has a thread in every pytest but a worker of xdist.
    project.env["PYTEST_ADDOPTS"] = "-p no:rerunfailures"
    project.pytest()
    project.run(*mode).assert_passed(1)
    plain, ours = map(json.loads, project.lines("view"))
    assert ours == plain


def test_by_default_tests_share_one_process_and_its_fixtures(project):
    project.write("""
        import pytest
        uses = []
        @pytest.fixture(scope="module")
        def model(): uses.append(0)
        @pytest.mark.parametrize("n", range(600))
        def test(model, n): assert len(uses) == 1 and n != 7
    """)
    assert [name for name, outcome in project.run().outcomes.items() if outcome != "passed"] == [
        "test[7]"
    ]


@pytest.mark.oldest_python
def test_an_isolated_file_sees_nothing_of_the_others(project):
    check = "import os\ndef test(): assert not {'A', 'B'} & set(os.environ) - {'%s'}\n"
    project.write(
        {
            "test_a/conftest.py": "import os; os.environ['A'] = '1'\ndef pytest_addoption(): pass",
            "test_a/test_same.py": check % "A",
            "test_b/test_same.py": check % "B" + "os.environ['B'] = '1'",
            "test_c.py": check % "",
        }
    )
    project.run("--isolate", "file").assert_passed(3)


@pytest.mark.oldest_python
def test_isolation_keeps_to_the_tests_named(project):
    project.write({"test_it.py": TEN, "test_other.py": TEN})
    run = project.run("--isolate", "file", "--", "test_it.py::test[1]", "test_it.py::test[3]")
    assert run.outcomes == {"test[1]": "passed", "test[3]": "passed"}


@pytest.mark.oldest_python
@pytest.mark.parametrize(
    "args", [["-j", "2"], ["--", "-n", "2"], ["-j", "2", "--", "-p", "no:xdist"]], ids=" ".join
)
@pytest.mark.thorough
def test_workers_run_at_once_and_know_their_xdist_names(project, args):
    project.write(
        {
            "conftest.py": "import os; AT_IMPORT = os.environ.get('PYTEST_XDIST_WORKER')",
            "test_it.py": """
            import os, time, pytest, conftest
            @pytest.mark.parametrize("n", range(2))
            def test(n, worker_id, tmp_path_factory):
                assert worker_id == conftest.AT_IMPORT
                assert os.environ["PYTEST_XDIST_WORKER_COUNT"] == "2"
                shared = tmp_path_factory.getbasetemp().parent
                (shared / worker_id).touch()
                while not ((shared / "gw0").exists() and (shared / "gw1").exists()): time.sleep(0.01)
        """,
        }
    )
    project.run("--timeout", "60", *args).assert_passed(2)


@pytest.mark.parametrize(
    "dist", ["loadfile", "loadscope", pytest.param("loadgroup", marks=pytest.mark.oldest_python)]
)
@pytest.mark.thorough
def test_dist_modes_keep_their_tests_on_one_worker(project, dist):
    text = """
        import time, pytest
        @pytest.mark.xdist_group(__name__)
        @pytest.mark.parametrize("n", range(%d))
        def test(n, worker_id):
            time.sleep(0.1)
            with open(__name__, "a") as file: print(worker_id, file=file)
    """
    project.write({"test_a.py": text % 20, "test_b.py": text % 1})
    project.run("--", "-n2", "--dist", dist).assert_passed(21)
    assert len(set(project.lines("test_a"))) == 1


@pytest.mark.oldest_python
@pytest.mark.parametrize(
    ("args", "last"),
    [
        (["--fail-fast"], 2),
        (["--", "-x"], 2),
        (["--", "--maxfail=2"], 4),
        (["--isolate=test", "--", "--maxfail=2"], 4),
    ],
)
@pytest.mark.thorough
def test_maxfail_counts_across_workers(project, args, last):
    project.write(TEN)
    run = project.run(*args)
    unfinished = [name for name, outcome in run.outcomes.items() if outcome == "unfinished"]
    assert (run.code, unfinished) == (1, [f"test[{n}]" for n in range(last + 1, 10)])


def test_a_flaky_test_does_not_trip_fail_fast(project):
    project.write("""
        import os
        def test_flaky(): os.path.exists("tried") or open("tried", "w").fail()
        def test_next(): pass
    """)
    project.run("--fail-fast", "--retries", "1").assert_passed(2)


@pytest.mark.oldest_python
@pytest.mark.parametrize("mode", [["-j", "2"], ["--isolate", "file"]], ids=" ".join)
@pytest.mark.thorough
def test_last_failed_has_the_failures_of_every_worker(project, mode):
    crash = "import os\ndef test_crash(): os.abort()"
    project.write({"test_it.py": TEN, "test_crash.py": crash, "test_fine.py": "def test(): pass"})
    project.run(*mode)
    run = project.run(*mode, "--", "--lf")
    assert set(run.outcomes) == {"test[2]", "test[4]", "test[6]", "test_crash.py::test_crash"}


@MODES
@pytest.mark.parametrize(
    ("least", "code"), [(80, 0), pytest.param(90, 1, marks=pytest.mark.oldest_python)]
)
@pytest.mark.thorough
def test_pytest_cov_judges_the_lines_of_all_workers_once(project, mode, least, code):
    functions = "".join(f"def {name}():\n    return 1\n" for name in "abcd")
    tests = {f"test_{name}.py": f"import lib\ndef test(): lib.{name}()" for name in "abc"}
    project.write({"lib.py": functions, **tests})
    run = project.run(*mode, "--", "--cov=lib", f"--cov-fail-under={least}")
    assert run.code == code
    assert re.findall(r"TOTAL\s+(\d+)\s+(\d+)", run.console) == [("8", "1")]
    assert [path.name for path in project.root.glob(".coverage*")] == [".coverage"]


@pytest.mark.oldest_python
@pytest.mark.parametrize(
    ("given", "code", "status"), [(2, 2, "error"), (0, 1, "failed"), (7, 1, "failed")]
)
@pytest.mark.thorough
def test_pytest_exit_ends_the_suite_and_is_no_crash(project, given, code, status):
    project.write(f"""
        import pytest
        def test_a(): pass
        def test_b(): pytest.exit("wrong torch", {given})
        def test_c(): pass
    """)
    run = project.run()
    assert (run.code, run.results["status"]) == (code, status)
    assert [(test["outcome"], test["cause"]) for test in run.tests.values()] == [
        ("passed", None),
        *[("unfinished", None)] * 2,
    ]
    assert "wrong torch" in run.results["reason"]


@pytest.mark.oldest_python
def test_a_conftest_can_refuse_the_environment(project):
    project.write(
        {"conftest.py": "import pytest\ndef pytest_configure(): pytest.exit('wrong CUDA', 2)"}
    )
    run = project.run()
    assert (run.code, run.results["reason"]) == (2, "pytest.exit: wrong CUDA")


def test_pytest_exit_with_code_0_before_any_test_is_not_a_pass(project):
    project.write({"conftest.py": "import pytest\ndef pytest_configure(): pytest.exit('bye', 0)"})
    assert project.run().code == 1


@pytest.mark.oldest_python
def test_a_plugin_can_fail_the_session(project):
    hook = "def pytest_sessionfinish(session): session.exitstatus = 1"
    project.write({"conftest.py": hook, "test_it.py": "def test(): pass"})
    run = project.run()
    assert (run.code, run.outcomes) == (1, {"test": "passed", "(session)": "error"})


@pytest.mark.oldest_python
def test_an_internal_error_costs_one_test(project):
    hook = "def pytest_runtest_makereport(item): assert item.name != 'test[1]', 'bad plugin'"
    project.write({"conftest.py": hook, "test_it.py": TEN})
    run = project.run()
    assert "bad plugin" in run.tests["test[1]"]["traceback"]
    assert run.outcomes["test[9]"] == "passed"


@pytest.mark.oldest_python
def test_reruns_by_a_plugin_count_as_flaky(project):
    project.write("tries = []\ndef test(): tries.append(0); assert len(tries) == 2")
    test = project.run("--", "--reruns", "1").tests["test"]
    assert (test["outcome"], test["flaky"], test["attempts"]) == ("passed", True, 2)


@MODES
@pytest.mark.thorough
def test_no_tests_is_a_failure(project, mode):
    project.write("def check(): pass")
    run = project.run(*mode)
    assert (run.code, run.results["reason"]) == (1, "no tests were collected")
    assert run.junit.find("testsuite").get("errors") == "1"


@pytest.mark.oldest_python
def test_a_pytest_that_a_test_starts_is_not_reported(project):
    project.write(
        {
            "inner.py": "def test_inner(): assert False",
            "test_it.py": """
            import subprocess, sys, pytest
            def test_child(): assert subprocess.call([sys.executable, "-m", "pytest", "inner.py"]) == 1
            def test_nested(): assert pytest.main(["inner.py"]) == 1
        """,
        }
    )
    project.run().assert_passed(2)


@pytest.mark.oldest_python
def test_workers_do_not_empty_each_others_basetemp(project):
    project.write(
        "def test_a(tmp_path): (tmp_path / 'f').touch()\ndef test_b(tmp_path): test_a(tmp_path)"
    )
    project.run("--isolate", "test", "--", "--basetemp=base").assert_passed(2)
    assert len({path.resolve() for path in project.root.glob("base/*/*/f")}) == 2


@pytest.mark.oldest_python
def test_the_rerun_command_runs_just_that_test(project):
    project.write(
        {
            "gpu-test.yml": "suites: {unit: {pytest: . --answer 7, working-directory: a b, env: {X: it's}}}",
            "a b/conftest.py": EVERY_KIND["conftest.py"],
            "a b/test_it.py": """
            import os, pytest
            @pytest.mark.parametrize("n", ["$x y", "z"])
            def test(n, answer): assert n == "z", os.environ["X"] * answer
        """,
        }
    )
    command = re.search(r"rerun: (.*)", project.run().console)[1]
    again = project.in_shell(command)
    assert "it's" * 7 in again.stdout
    assert "FAILED: 1 failed in" in again.stdout


@MODES
@pytest.mark.thorough
def test_a_test_that_parses_the_command_line_finds_nothing_of_ours(project, mode):
    parser = "parser = argparse.ArgumentParser(); parser.add_argument('tests', nargs='?')"
    project.write(f"import argparse\n{parser}\ndef test(): parser.parse_args()")
    project.run(*mode).assert_passed(1)


@pytest.mark.oldest_python
def test_a_first_import_under_mocks_works(project):
    project.install({"late.py": ""})
    project.write("""
        import os
        from unittest import mock
        def test():
            with mock.patch("os.environ", {"A": object()}), mock.patch("os.path.realpath", None):
                import late
    """)
    project.run().assert_passed(1)


@pytest.mark.oldest_python
@MODES
@pytest.mark.thorough
def test_names_outside_ascii_work_in_an_ascii_locale(project, mode):
    project.write({"données/test_it.py": "def test(): pass"})
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    run = project.run(*mode, "--", "données", "-p", "no:cacheprovider", env=ascii_only)
    assert run.outcomes == {"données/test_it.py::test": "passed"}


def test_isolated_files_may_have_conftests_that_clash(project):
    if int(project.pytest("--version").stdout.partition(".")[0][7:] or 6) < 8:
        pytest.skip("pytest collects folders from version 8")
    conftest = "def pytest_addoption(parser): parser.addoption('--device', default=__file__)"
    test = "import os\ndef test(request): assert os.path.dirname(__file__) in request.config.option.device"
    for name in "ab":
        project.write({f"all/{name}/conftest.py": conftest, f"all/{name}/test_{name}.py": test})
    project.write({"all/c/conftest.py": "import missing", "all/c/test_c.py": test})
    assert project.run("--isolate", "file").outcomes == {
        "all/a/test_a.py::test": "passed",
        "all/b/test_b.py::test": "passed",
        "all/c": "error",
    }


@pytest.mark.oldest_python
def test_a_conftest_never_sees_the_empty_list_from_which_files_are_listed(project):
    hook = "def pytest_collection_modifyitems(items): assert items"
    project.write({"conftest.py": hook, "test_it.py": "def test(): pass"})
    project.run("--isolate", "file").assert_passed(1)


def test_a_flaky_test_does_not_hide_a_plugin_that_fails_the_session(project):
    project.write(
        {
            "conftest.py": "def pytest_sessionfinish(session): session.exitstatus |= len(session.items) > 1",
            "test_it.py": "import os\ndef test(): os.path.exists('tried') or open('tried', 'w').fail()",
            "test_other.py": "def test(): pass",
        }
    )
    run = project.run("--retries", "1")
    assert (run.code, run.outcomes["(session)"]) == (1, "error")


@pytest.mark.oldest_python
def test_a_teardown_that_fails_after_an_early_stop_is_no_crash(project):
    project.write("""
        import pytest
        @pytest.fixture(scope="module")
        def server(): yield; raise OSError("still busy")
        def test_a(server): assert False
        def test_b(server): pass
    """)
    run = project.run("--fail-fast")
    assert run.outcomes == {"test_a": "failed", "(teardown)": "error", "test_b": "unfinished"}
    assert "still busy" in run.tests["(teardown)"]["message"]
