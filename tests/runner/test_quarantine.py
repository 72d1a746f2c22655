"""`quarantine`: tests that run and are shown, but do not fail the job."""

import pytest

TESTS = """
    import pytest

    @pytest.mark.parametrize("kind", ["fp8", "bf16"])
    def test_shaky(kind): assert kind == "bf16"
    def test_shaky_too(): pass
    def test_last(): pass
"""
PYTEST = "$GPU_TEST_PYTHON -m pytest"


def configure(project, suite, pattern="test_it.py::test_shaky"):
    project.write({"gpu-test.yml": f"quarantine: ['{pattern}']\nsuites:\n  unit:\n    {suite}"})


@pytest.mark.parametrize(
    ("suite", "flags"),
    [
        ("pytest:", []),
        pytest.param("pytest: -x", [], marks=pytest.mark.oldest_python),
        ("pytest:", ["--fail-fast", "--retries", "1"]),
        ("pytest:", ["-j", "2", "--isolate", "test"]),
        pytest.param(f"run: {PYTEST} -x", ["--fail-fast"], marks=pytest.mark.oldest_python),
        pytest.param(f"run: {PYTEST} -n 2", [], marks=pytest.mark.plugins),
    ],
)
@pytest.mark.thorough
def test_a_quarantined_failure_is_shown_and_stops_nothing(project, suite, flags):
    project.write(TESTS)
    configure(project, suite)
    run = project.run(*flags)
    assert (run.code, run.results["status"]) == (0, "passed")
    found = {name: (test["outcome"], test.get("quarantined")) for name, test in run.tests.items()}
    assert found == {
        "test_shaky[fp8]": ("failed", True),
        "test_shaky[bf16]": ("passed", True),
        "test_shaky_too": ("passed", None),
        "test_last": ("passed", None),
    }
    assert "QUARANTINED test_it.py::test_shaky[fp8]" in run.console
    assert "1 failed in quarantine, 3 passed" in run.console
    summary = (run.out / "summary.md").read_text()
    assert "### Failed in quarantine" in summary
    assert "### Failures" not in summary
    assert run.junit.find(".//failure") is None
    assert run.junit.find(".//skipped").get("type") == "quarantine"


@pytest.mark.parametrize("suite", ["pytest:", f"run: {PYTEST}"])
@pytest.mark.thorough
def test_a_failure_outside_the_quarantine_still_fails(project, suite):
    project.write(TESTS.replace("too(): pass", "too(): assert 0"))
    configure(project, suite)
    assert project.run().code == 1


def test_a_crash_in_quarantine_does_not_fail_the_run(project):
    project.write("import os\ndef test_shaky(): os.abort()\ndef test_next(): pass")
    configure(project, "pytest:")
    run = project.run()
    assert (run.code, run.outcomes) == (0, {"test_shaky": "failed", "test_next": "passed"})


def test_a_file_that_cannot_be_imported_is_not_quarantined_with_one_of_its_tests(project):
    project.write("import missing\ndef test_shaky(): pass")
    configure(project, "pytest:")
    assert project.run().code == 1


def test_a_strict_script_goes_on_and_its_own_failure_counts(project):
    project.write(TESTS)
    configure(project, f"run: {PYTEST} && touch reached && exit 1", pattern="*::test_shaky[fp*]")
    run = project.run()
    assert (project.root / "reached").exists()
    assert run.code == 1


@pytest.mark.parametrize(("fork", "code"), [("true", 0), ("false", 1)])
def test_a_quarantined_crash_passes_only_if_the_script_goes_on(project, fork, code):
    project.write("import os\ndef test_shaky(): os.abort()")
    configure(project, f"run: {PYTEST} && touch reached\n    fork: {fork}")
    assert (project.run().code, (project.root / "reached").exists()) == (code, not code)


def test_a_pattern_does_not_match_the_text_of_a_command(project):
    configure(project, "run: echo building fp8; exit 1", pattern="*fp8*")
    assert project.run().code == 1


@pytest.mark.parametrize("suite", ["pytest:", f"run: {PYTEST}"])
def test_a_file_that_cannot_be_imported_may_be_quarantined(project, suite):
    project.write({"test_it.py": "import missing", "test_b.py": "def test(): pass"})
    configure(project, suite, pattern="test_it.py")
    run = project.run()
    assert (run.code, run.outcomes) == (0, {"test_it.py": "error", "test_b.py::test": "passed"})


@pytest.mark.oldest_python
@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("unittest.main()", 0),
        ("unittest.main(exit=False); raise OSError('the export failed')", 1),
        ("def tearDownModule(): raise OSError('leaked')\nunittest.main()", 1),
    ],
)
def test_the_quarantine_covers_a_unittest_scripts_test_and_nothing_else(project, ending, code):
    tests = "    def test_shaky(self): self.fail()\n    def test_sound(self): pass"
    project.write(f"import unittest\nclass Gemm(unittest.TestCase):\n{tests}\n{ending}")
    configure(project, "script: test_it.py", pattern="*::test_shaky', '*Module*")
    run = project.run()
    assert (run.code, run.tests["Gemm::test_shaky"]["quarantined"]) == (code, True)


def test_an_empty_entry_excuses_nothing(project):
    config = "suites: {a: {pytest: -c ci/pytest.ini test_it.py, quarantine: ['']}}"
    project.write({"gpu-test.yml": config, "ci/pytest.ini": "[pytest]"})
    project.write("def test(): assert 0")
    run = project.run()
    assert (run.code, run.outcomes) == (1, {"::test": "failed"})


@pytest.mark.oldest_python
@pytest.mark.parametrize("hook", ["pytest_sessionfinish", "pytest_unconfigure"])
def test_an_excused_cuda_error_does_not_hide_a_last_check(project, hook):
    tests = """
        import conftest
        def test_leak(): conftest.leaks.append(1)
        def test_shaky(): raise RuntimeError("CUDA error: device-side assert triggered")
    """
    project.write(
        {"conftest.py": f"leaks = []\ndef {hook}(): assert not leaks", "test_it.py": tests}
    )
    configure(project, "pytest:")
    assert project.run().code == 1


@pytest.mark.parametrize("ending", ["os.abort()", "time.sleep(600)"])
def test_an_excused_cuda_error_does_not_hide_a_shared_teardown_that_dies(project, ending):
    project.write(f"""
        import os, time, pytest
        @pytest.fixture(scope="session")
        def server(): yield; {ending}
        def test_first(server): pass
        def test_shaky(): raise RuntimeError("CUDA error: device-side assert triggered")
        def test_last(): pass
    """)
    configure(project, "pytest:")
    run = project.run("--timeout", "3s")
    assert (run.code, run.outcomes["(teardown)"], run.outcomes["test_last"]) == (
        1,
        "error",
        "passed",
    )


@pytest.mark.oldest_python
def test_retries_do_not_excuse_a_hooks_check_after_the_last_test(project):
    conftest = """
        leaks = []
        def pytest_runtest_teardown(nextitem): assert nextitem or not leaks
    """
    tests = "import conftest\ndef test(): conftest.leaks.append(1)\ndef test_last(): pass"
    project.write({"conftest.py": conftest, "test_it.py": tests})
    assert project.run("--retries", "1").code == 1


@pytest.mark.parametrize(
    ("check", "own", "code"),
    [("os.abort()", "pass", 1), ("1 / 0", "assert 0", 1), ("pass", "os.abort()", 0)],
)
def test_the_quarantine_tells_a_last_tests_teardown_from_a_hooks_check(project, check, own, code):
    conftest = f"""
        import os, pytest
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_teardown(nextitem):
            try: return (yield)
            finally:
                if nextitem is None: {check}
        @pytest.fixture
        def own():
            yield
            {own}
    """
    project.write({"conftest.py": conftest, "gpu-test.yml": "quarantine: ['*::test_last']"})
    project.write("def test(): pass\ndef test_last(own): pass")
    assert project.run().code == code


def test_the_quarantine_does_not_undo_a_failure_that_a_hook_counts_itself(project):
    conftest = """
        def pytest_sessionstart(session): globals()["SESSION"] = session
        def pytest_runtest_logreport(report): SESSION.testsfailed += report.failed
    """
    project.write({"conftest.py": conftest, "gpu-test.yml": "quarantine: ['*']"})
    project.write("def test(): assert 0")
    assert project.run().code == 1


def test_a_folder_whose_name_is_in_brackets_can_be_quarantined(project):
    project.write({"(old)/conftest.py": "import absent", "(old)/test_a.py": ""})
    project.write({"test_it.py": "def test(): pass", "gpu-test.yml": "quarantine: ['(old)']"})
    assert project.run().code == 0


def test_retries_do_not_excuse_a_test_that_a_hook_runs_by_itself(project):
    conftest = """
        import pytest
        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtestloop(session):
            last = session.items.pop()
            yield
            last.ihook.pytest_runtest_protocol(item=last, nextitem=None)
    """
    project.write({"conftest.py": conftest, "test_it.py": "def test(): 1\ndef test_last(): 1 / 0"})
    assert project.run("--retries", "1").code == 1
