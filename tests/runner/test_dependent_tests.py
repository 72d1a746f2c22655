"""A test that depends on another is neither parted from it, nor skipped without cause."""

import pytest

from support.merging import merge, shard

# What pytest-dependency does, for names in one file and for full ids.
DEPENDENCY = """
    import pytest
    passed = set()
    def pytest_configure(config): config.addinivalue_line("markers", "dependency")
    def pytest_runtest_logreport(report):
        if report.when == "call" and report.passed:
            passed.update([report.nodeid, report.nodeid.partition("::")[2]])
    def pytest_runtest_setup(item):
        for mark in item.iter_markers("dependency"):
            if set(mark.kwargs.get("depends", ())) - passed: pytest.skip("it depends")
"""
CHAIN = {
    "conftest.py": DEPENDENCY,
    "test_a.py": """
        import os, pytest
        @pytest.mark.dependency()
        def test_export(): print("ran", file=open("exports", "a"))
        def test_between(): "CRASH" in os.environ and os.abort()
        @pytest.mark.dependency(depends=["test_export"])
        def test_load(): assert 0
    """,
    "test_b.py": """
        import pytest
        @pytest.mark.dependency(depends=["test_a.py::test_export"], scope="session")
        def test_elsewhere(): assert 0
    """,
}
CHAIN_OUTCOMES = {
    "test_a.py::test_export": "passed",
    "test_a.py::test_between": "passed",
    "test_a.py::test_load": "failed",
    "test_b.py::test_elsewhere": "failed",
}


@pytest.mark.parametrize(
    ("mode", "exports"),
    [
        ("-j 3", 1),
        ("--order likely-failures", 1),
        # The isolated file that depends on another has to run that one's test for itself.
        pytest.param("--isolate test", 2, marks=pytest.mark.oldest_python),
    ],
)
@pytest.mark.thorough
def test_a_test_is_not_parted_from_one_that_it_depends_on(project, mode, exports):
    project.write(CHAIN)
    project.run("--history=history.json")
    (project.root / "exports").unlink()
    assert project.run("--history=history.json", *mode.split()).outcomes == CHAIN_OUTCOMES
    assert len(project.lines("exports")) == exports


def test_a_bracket_in_a_files_name_does_not_hide_a_dependency(project):
    tests = """
        import pytest
        ran = []
        def test_first(): ran.append(1)
        @pytest.mark.depends(on=["test_first"])
        def test_second(): assert ran
    """
    project.write({"test_[0].py": tests})
    project.run("--isolate", "test").assert_passed(2)


def test_dependent_tests_share_a_shard(project):
    project.write(CHAIN)
    for which in "123":
        shard(project, f"{which}/3", f"all/{which}")
    assert merge(project, "all").outcomes == CHAIN_OUTCOMES
    assert len(project.lines("exports")) == 1


def test_a_crash_between_dependent_tests_does_not_skip_the_later_one(project):
    project.write({**CHAIN, "gpu-test.yml": "quarantine: ['*::test_between']"})
    run = project.run(env={"CRASH": "1"})
    assert (run.code, run.outcomes) == (1, {**CHAIN_OUTCOMES, "test_a.py::test_between": "failed"})


def test_a_worker_that_is_running_already_does_not_repeat_a_crash_for_a_dependent_test(project):
    crash = "wait('other'); open('pid', 'w').write(str(os.getpid())); os.abort()"
    head = """import os, time, pytest
def wait(name):
    while not (os.path.exists(name) and open(name).read()): time.sleep(0.01)
"""
    chain = f"""
@pytest.mark.dependency()
def test_export(): {crash}
@pytest.mark.dependency(depends=["test_export"])
def test_load(): pass
"""
    # These keep asking for work, so this worker takes the test that the dead one has left.
    others = """
@pytest.mark.parametrize("n", range(3))
def test(n):
    open("other", "w").write("1"); wait("pid")
    while os.path.exists("/proc/" + open("pid").read()): time.sleep(0.01)
"""
    project.write(
        {"conftest.py": DEPENDENCY, "test_a.py": head + chain, "test_b.py": head + others}
    )
    assert project.run("-j", "2").outcomes["test_a.py::test_load"] == "skipped"


ONCE = "os.path.exists('tried') or open('tried', 'w').fail()"


@pytest.mark.oldest_python
@pytest.mark.parametrize(
    ("export", "outcome"), [(ONCE, "failed"), ("assert 0", "skipped")], ids=["flaky", "broken"]
)
@pytest.mark.thorough
def test_a_test_is_skipped_only_for_one_that_fails_in_the_end(project, export, outcome):
    text = CHAIN["test_a.py"].replace('print("ran", file=open("exports", "a"))', export)
    project.write({**CHAIN, "test_a.py": text})
    run = project.run("--retries", "1")
    assert (run.code, run.outcomes["test_a.py::test_load"]) == (1, outcome)


@pytest.mark.parametrize("mark", ["skip", "xfail(run=False)"])
def test_a_namesake_that_never_runs_does_not_make_a_skip_final(project, mark):
    conftest = DEPENDENCY.replace('partition("::")', 'rpartition("::")')
    tests = f"""
        import os, pytest
        class TestOther:
            @pytest.mark.{mark}
            def test_a(self): pass
        class TestIt:
            def test_a(self): {ONCE}
            @pytest.mark.dependency(depends=["test_a"], scope="class")
            def test_b(self): assert 0
    """
    project.write({"conftest.py": conftest, "test_it.py": tests})
    assert project.run("--retries", "1").outcomes["TestIt::test_b"] == "failed"


@pytest.mark.parametrize(
    ("first", "mark", "outcome"),
    [
        ("", "skipif('not done')", "failed"),
        ("os.mkdir('x')", "order(after='test_skips')", "error"),
        ("open('built', 'w')", "skipif(False, reason='')", "error"),
    ],
)
def test_a_dependent_test_is_not_lost_after_a_retry(project, first, mark, outcome):
    project.write({"conftest.py": DEPENDENCY})
    project.write(f"""
        import os, pytest
        done = []
        def test_skips(): pytest.skip()
        @pytest.mark.skipif(os.path.exists("built"), reason="")
        def test_a(): {ONCE}; done.append(1); {first}
        @pytest.mark.{mark}
        @pytest.mark.dependency(depends=["test_a"])
        def test_b(): assert 0
    """)
    assert project.run("--retries", "1").outcomes["test_b"] == outcome


def test_a_test_whose_prerequisite_cannot_be_run_twice_is_an_error_and_no_skip(project):
    text = CHAIN["test_a.py"].replace('print("ran", file=open("exports", "a"))', "os.mkdir('x')")
    project.write({**CHAIN, "test_a.py": text})
    test = project.run("--isolate", "file").tests["test_b.py::test_elsewhere"]
    assert (test["outcome"], "never ran" in test["message"]) == ("error", True)


def test_a_test_that_depends_on_a_skipped_one_of_another_shard_is_skipped(project):
    text = CHAIN["test_a.py"].replace("mark.dependency()", "mark.skip")
    project.write({**CHAIN, "test_a.py": text})
    assert [shard(project, f"{n}/2", n, "--isolate=file") for n in "12"] == [0, 0]


def test_a_dependency_that_is_named_only_at_run_time_is_followed(project):
    text = """
        import conftest, pytest
        def test_load():
            if "test_a.py::test_export" not in conftest.passed:
                pytest.skip("test_load depends on test_a.py::test_export")
            assert 0
    """
    project.write({**CHAIN, "test_b.py": text})
    assert project.run("--isolate", "file").outcomes["test_b.py::test_load"] == "failed"


def test_a_retry_gets_what_its_test_depends_on(project):
    flaky = "import os; os.path.exists(__name__) or open(__name__, 'w').fail()"
    project.write({name: text.replace("assert 0", flaky) for name, text in CHAIN.items()})
    project.run("--retries", "1").assert_passed(4)
