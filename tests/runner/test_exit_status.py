"""A session's own exit status counts, both ways, and no excuse for a test covers it."""

import json

import pytest

PYTEST = "$GPU_TEST_PYTHON -m pytest"
WAYS = {
    "default": {"pytest": ""},
    "workers": {"pytest": "", "workers": 2},
    "isolated": {"pytest": "", "isolate": "file"},
    "launcher": {"pytest": "", "launcher": "env"},
    "script": {"run": f"{PYTEST} || true"},
}
EVERY_WAY = pytest.mark.parametrize("way", WAYS)
FINISH = "import os\ndef pytest_sessionfinish(session, exitstatus):\n    "


def run_as(project, way, **keys):
    project.write({"gpu-test.yml": json.dumps({"suites": {"it": {**WAYS[way], **keys}}})})
    return project.run()


@EVERY_WAY
@pytest.mark.parametrize(
    ("hook", "tests", "is_green"),
    [
        ("if exitstatus == 5: session.exitstatus = 0", "", True),
        ("if exitstatus == 5: session.exitstatus = 1", "def test(): pass", True),
        ("session.exitstatus = 5", "def test(): pass", False),
        pytest.param(
            "os._exit(exitstatus)", "def test(): pass", True, marks=pytest.mark.oldest_python
        ),
        ("os._exit(1)", "def test(): pass", False),
    ],
)
@pytest.mark.thorough
def test_the_status_that_a_conftest_leaves_decides(project, way, hook, tests, is_green):
    project.write({"conftest.py": FINISH + hook, "test_it.py": tests, "test_empty.py": ""})
    assert (project.pytest().returncode == 0) == is_green
    run = run_as(project, way)
    assert run.code == (0 if is_green else 1)
    assert (run.junit.find(".//error") is None) == is_green


@pytest.mark.parametrize("attribute", ["shouldfail", "shouldstop"])
@pytest.mark.thorough
def test_a_plugin_that_stops_the_session_at_its_last_test_fails_it(project, attribute):
    hook = f"def pytest_runtest_teardown(item): item.session.{attribute} = 'over budget'"
    project.write({"conftest.py": hook, "test_it.py": "def test(): pass"})
    assert project.pytest().returncode != 0
    run = project.run()
    assert (run.code, run.results["reason"]) == (1, "over budget")


@pytest.mark.parametrize("way", ["default", "isolated", "script"])
@pytest.mark.parametrize("fault", ["assert 0", "os.abort()"])
@pytest.mark.thorough
def test_a_quarantined_last_test_does_not_hide_a_failed_session(project, way, fault):
    project.write(
        {
            "sub/conftest.py": FINISH + "session.exitstatus = 1",
            "sub/test_it.py": f"import os\ndef test_known(): {fault}",
        }
    )
    run = run_as(project, way, quarantine=["*"])
    assert run.code == 1
    assert any(name.endswith("(session)") for name in run.tests)


SHARED = """
    import os, pytest
    @pytest.fixture(scope="module", autouse=True, params={params})
    def handles(request):
        held = []
        {register}
        yield held
        {teardown}
    def check(held):
        if held: {fault}
    def test_leaks(handles, request):
        if request.node.name.endswith("[1]"): handles.append(1)
    def test_innocent(): pass
"""


@pytest.mark.parametrize("excuse", [{"retries": 1}, {"quarantine": ["*"]}], ids=json.dumps)
@pytest.mark.parametrize(
    "parts",
    [
        pytest.param({}, id="error", marks=pytest.mark.oldest_python),
        pytest.param({"fault": "os.abort()"}, id="crash"),
        pytest.param({"params": [1, 2]}, id="in the next set-up"),
        pytest.param(
            {"register": "request.node.addfinalizer(lambda: check(held))", "teardown": ""},
            id="a module's finalizer",
        ),
    ],
)
@pytest.mark.thorough
def test_nothing_excuses_the_teardown_of_a_shared_fixture(project, excuse, parts):
    usual = {"params": [1], "register": "", "teardown": "check(held)", "fault": "raise OSError"}
    project.write(SHARED.format(**usual | parts))
    run = run_as(project, "default", **excuse)
    assert run.code == 1
    assert any(
        "other tests may be behind" in test.get("traceback", "") for test in run.tests.values()
    )


@pytest.mark.parametrize(
    "source",
    [
        """
        import pytest
        @pytest.fixture
        def engine(request):
            yield
            assert request.param != "fp8" or not hasattr(pytest, "was_used")
        pytestmark = pytest.mark.parametrize("engine", ["fp8", "bf16"], indirect=True, scope="module")
        def test_uses(engine): pytest.was_used = True
        def test_innocent(engine): pass
        """,
        """
        import pytest, threading
        @pytest.fixture(scope="module")
        def server():
            yield
            thread = threading.Thread(target=lambda: 1 / 0)
            thread.start()
            thread.join()
        def test_uses(server): pass
        def test_innocent(): pass
        """,
    ],
    ids=["shared by parametrize", "fails without raising"],
)
@pytest.mark.thorough
def test_a_retry_does_not_excuse_a_shared_teardown_that_is_hard_to_see(project, source):
    project.write({"test_it.py": source, "pytest.ini": "[pytest]\nfilterwarnings = error"})
    assert project.pytest().returncode == 1
    assert project.run("--retries", "1").code == 1


LEAKS = """
    import gc, threading, warnings
    go = threading.Event()
    thread = threading.Thread(target=lambda: go.wait() / 0)
    held = []
    class Handle:
        def __del__(self): warnings.warn("unclosed", ResourceWarning)
    def test_first(): {first}
    def test_second(): {second}
"""


@pytest.mark.parametrize("excuse", [{"retries": 1}, {"quarantine": ["*second"]}], ids=json.dumps)
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("held.append(Handle())", "held.clear()"),
        ("held.extend([Handle(), Handle()])", "held.clear()"),
        (
            "held.append(threading.Thread(target=lambda: go.wait() and thread.start())); held[0].start()",
            "go.set(); held and (held[0].join(), thread.join())",
        ),
        ("thread.start()", "go.set(); thread.ident and thread.join()"),
    ],
)
def test_nothing_excuses_what_an_earlier_test_has_leaked(project, excuse, first, second):
    del project.env["PYTEST_ADDOPTS"]
    project.write(LEAKS.format(first=first, second=second))
    project.write({"pytest.ini": "[pytest]\nfilterwarnings = error"})
    assert project.pytest().returncode == 1
    assert run_as(project, "default", **excuse).code == 1


@pytest.mark.parametrize("excuse", [{"retries": 1}, {"quarantine": ["test_a.py"]}], ids=str)
def test_nothing_excuses_what_an_import_has_leaked(project, excuse):
    del project.env["PYTEST_ADDOPTS"]
    files = {"test_a.py": "def test(): pass", "test_b.py": "open(__file__).read()"}
    project.write({**files, "pytest.ini": "[pytest]\nfilterwarnings = error"})
    assert project.pytest().returncode == 1
    assert run_as(project, "default", **excuse).code == 1


def test_a_retry_does_not_excuse_a_leak_that_pytest_warns_has_caught(project):
    del project.env["PYTEST_ADDOPTS"]
    second = "\n        with pytest.warns(UserWarning): held.clear(); warnings.warn('expected')"
    project.write("    import pytest" + LEAKS.format(first="held.append(Handle())", second=second))
    project.write({"pytest.ini": "[pytest]\nfilterwarnings = error"})
    assert project.pytest().returncode == project.run("--retries", "1").code == 1


@pytest.mark.parametrize("excuse", ["retries: 1", "quarantine: [test_it.py]"])
def test_nothing_excuses_a_crash_after_a_files_own_pytest(project, excuse):
    source = """
        import atexit, os, sys, pytest
        def test():
            if not os.path.exists("tried"):
                open("tried", "w").close(); atexit.register(os.abort)
        if __name__ == "__main__": sys.exit(pytest.main([__file__]))
    """
    config = f"{excuse}\nsuites: {{it: {{script: test_it.py}}}}"
    project.write({"gpu-test.yml": config, "test_it.py": source})
    assert project.run().code == 1


def test_the_quarantine_does_not_cover_a_hook_at_the_end_of_a_watched_call(project):
    conftest = """
        import pytest
        @pytest.hookimpl(trylast=True)
        def pytest_runtest_teardown(nextitem): assert nextitem
    """
    config = "{fork: false, quarantine: ['*last'], suites: {it: {pytest: ., launcher: env}}}"
    project.write({"gpu-test.yml": config, "conftest.py": conftest})
    project.write("def test_first(): pass\ndef test_last(): pass")
    assert project.run().code == 1


def test_the_quarantine_covers_an_error_in_the_tests_own_thread(project):
    project.write(LEAKS.format(first="pass", second="thread.start(); go.set(); thread.join()"))
    project.write({"pytest.ini": "[pytest]\nfilterwarnings = error"})
    run = run_as(project, "default", quarantine=["*second"])
    assert (run.code, run.outcomes["test_second"]) == (0, "failed")


def test_a_retry_does_not_excuse_a_failure_that_is_reported_outside_all_tests(project):
    conftest = """
        import pytest
        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtestloop(session):
            yield
            item = session.items[0]
            report = pytest.TestReport(item.nodeid, item.location, {}, "failed", "leak", "teardown")
            item.ihook.pytest_runtest_logreport(report=report)
    """
    project.write({"conftest.py": conftest, "test_it.py": "def test(): pass"})
    assert project.pytest().returncode == 1
    assert project.run("--retries", "1").outcomes["(session)"] == "error"


@pytest.mark.parametrize("mode", [[], ["--isolate", "file"], ["--shard", "1/1"]], ids=str)
@pytest.mark.thorough
def test_a_skip_does_not_hide_a_collection_error_with_the_same_id(project, mode):
    project.write({"test_a.py": "import no_such_module", "test_b.py": "def test(): pass"})
    doctests = ["--doctest-modules", "--doctest-ignore-import-errors"]
    assert project.pytest(*doctests).returncode == 2
    run = project.run(*mode, "--", *doctests)
    assert (run.code, list(run.outcomes.values()).count("error")) == (1, 1)


def test_a_test_that_is_added_while_tests_run_is_not_lost(project):
    project.write("""
        import pytest
        def test_export(request):
            late = pytest.Function.from_parent(request.node.parent, name="late", callobj=lambda: 1 / 0)
            request.session.items.append(late)
    """)
    assert project.pytest().returncode == 1
    assert "added to session.items" in project.run().tests["late"]["message"]


def test_a_test_that_is_added_a_second_time_is_not_lost(project):
    project.write("""
        runs = []
        def test(request):
            runs.append(1)
            assert len(runs) == 1
            request.session.items.append(request.node)
    """)
    assert (project.pytest().returncode, project.run().code) == (1, 1)


@pytest.mark.parametrize(
    ("teardown", "code"),
    [("assert 0, 'leaked'", 1), ("raise RuntimeError('CUDA error: misaligned address')", 0)],
)
@pytest.mark.parametrize("later", ["", "def test_later(): pass"])
@pytest.mark.thorough
def test_a_quarantined_cuda_error_excuses_only_the_teardown_that_it_spoils(
    project, teardown, code, later
):
    project.write(f"""
        import os, pytest
        @pytest.fixture(scope="module", autouse=True)
        def pool():
            yield
            if os.getenv("IS_POISONED"): {teardown}
        def test_known():
            os.environ["IS_POISONED"] = "1"
            raise RuntimeError("CUDA error: misaligned address")
        {later}
    """)
    assert run_as(project, "default", quarantine=["*::test_known"]).code == code


def test_a_quarantined_cuda_error_does_not_excuse_a_last_hook_that_raises(project):
    test = "def test(): raise RuntimeError('CUDA error: misaligned address')"
    hook = "if not os.path.exists('seen'): open('seen', 'w'); raise OSError('no report')"
    project.write({"test_it.py": test, "conftest.py": FINISH + hook})
    assert run_as(project, "default", quarantine=["*"]).outcomes["(teardown)"] == "error"


@pytest.mark.parametrize(
    "script",
    [
        "class T(unittest.TestCase):\n    def test(self): pass\ndef tearDownModule(): once()",
        "once()\nclass T(unittest.TestCase):\n    def test(self): self.skipTest('no GPU')",
    ],
    ids=["a shared teardown", "a skip"],
)
def test_a_scripts_retry_redeems_neither_a_teardown_nor_by_a_skip(project, script):
    once = "import os, unittest\ndef once(): os.path.exists('tried') or open('tried', 'w').fail()"
    project.write(f"{once}\n{script}\nunittest.main()")
    project.write({"gpu-test.yml": "suites: {it: {script: test_it.py, retries: 1}}"})
    assert project.run().code == 1


@pytest.mark.oldest_python
def test_a_script_cannot_swallow_a_unittest_that_could_not_load_its_tests(project):
    project.write("raise RuntimeError('no driver')")
    run = run_as(project, "script", run="$GPU_TEST_PYTHON -m unittest test_it || true")
    assert (run.code, run.outcomes) == (1, {"(start-up)": "error"})


def test_a_script_may_go_on_after_a_pytest_whose_file_is_skipped(project):
    project.write("import pytest; pytest.importorskip('missing')")
    run = run_as(project, "script", run=f"{PYTEST} || [ $? = 5 ]")
    assert (run.code, run.outcomes) == (0, {"test_it.py": "skipped"})


def test_a_retry_covers_the_teardown_of_a_tests_own_fixture(project):
    project.write("""
        import os, pytest
        @pytest.fixture
        def own(): yield; os.path.exists("tried") or open("tried", "w").fail()
        def test(own): pass
    """)
    project.run("--retries", "1").assert_passed(1)


@pytest.mark.parametrize(
    ("conftest", "words"),
    [
        ("", "-p missing_plugin"),
        ("", "-k nothing"),
        pytest.param("import sys; sys.exit(0)", "", marks=pytest.mark.oldest_python),
        ("import pytest\ndef pytest_configure(): pytest.exit('no GPU', 0)", ""),
        ("def pytest_collect_file(): raise KeyboardInterrupt", ""),
        ("def pytest_unconfigure(): raise OSError", ""),
        pytest.param(FINISH + "session.exitstatus = 1", "-n 2", marks=pytest.mark.plugins),
    ],
)
@pytest.mark.thorough
def test_a_script_cannot_swallow_a_pytest_that_did_not_succeed(project, conftest, words):
    project.write({"test_it.py": "def test(): pass", "sub/test_b.py": "def test(): pass"})
    project.write({"sub/conftest.py": conftest})
    run = run_as(project, "script", run=f"{PYTEST} test_it.py; {PYTEST} sub {words} || true")
    assert (run.code, run.outcomes["test"]) == (1, "passed")
    assert {"(start-up)", "(session)"} & set(run.tests)


@pytest.mark.oldest_python
def test_options_that_run_no_test_pass_none(project):
    project.write("def test(): assert 0")
    assert project.run(env={"PYTEST_ADDOPTS": "--setup-plan"}).code == 2
    listings = ["--setup-only", "--collect-only -k nothing", "--fixtures", "--markers"]
    run = run_as(project, "script", run="; ".join(f"{PYTEST} {w} || true" for w in listings))
    assert (run.code, len(run.tests), "test" in run.tests) == (0, 1, False)


@pytest.mark.oldest_python
@pytest.mark.parametrize(
    "main", ["pytest.main([__file__, '-k', 'typo'])", "unittest.main(exit=False)"]
)
def test_a_script_file_whose_session_has_no_test_fails(project, main):
    text = f"import pytest, unittest\ndef test(): assert 0\nif __name__ == '__main__': {main}"
    project.write({"test_it.py": text, "gpu-test.yml": "suites: {it: {script: test_it.py}}"})
    run = project.run()
    assert (run.code, run.outcomes) == (1, {"(session)": "error"})


def test_a_test_named_in_a_module_that_is_skipped_is_a_usage_error(project):
    skipped = "import pytest; pytest.importorskip('missing')\ndef test(): pass"
    project.write({"test_it.py": skipped, "test_b.py": "def test(): pass"})
    assert project.pytest("test_it.py::test", "test_b.py").returncode == 4
    assert project.run("--", "test_it.py::test", "test_b.py").code == 2


def test_the_reason_of_a_mark_may_be_any_object(project):
    project.write("import pytest\n@pytest.mark.xfail(reason=('slow',))\ndef test(): assert 0")
    run = project.run()
    assert (run.code, run.tests["test"]["message"]) == (0, "('slow',)")


def test_an_xfail_mark_hides_no_shared_teardown_that_one_pytest_would_report(project):
    project.write("""
        import pytest
        @pytest.fixture(scope="module")
        def checked():
            yield
            raise OSError("leaked")
        @pytest.mark.xfail
        def test_known(checked): assert False
        def test_last(): pass
    """)
    assert project.pytest().returncode == 1
    run = project.run("--isolate", "test")
    assert (run.code, run.outcomes["(teardown)"]) == (1, "error")
