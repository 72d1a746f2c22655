"""However a suite is divided, the tests that one pytest would run are run, and in working order."""

import json
import os

import pytest

from support.merging import assert_red, merge, shard


@pytest.mark.oldest_python
@pytest.mark.parametrize("isolation", ["file", "test"])
def test_isolation_keeps_a_file_that_another_file_yields(project, isolation):
    conftest = """
        import pathlib, py, pytest
        def pytest_pycollect_makeitem(collector, name, obj):
            if name != "cases": return None
            is_new = hasattr(collector, "path")
            path = {"path": pathlib.Path(obj.__file__)} if is_new else {"fspath": py.path.local(obj.__file__)}
            return pytest.Module.from_parent(collector, **path)
    """
    files = {"cases.py": "def test_bad(): 1 / 0", "test_it.py": "import cases\ndef test(): pass"}
    project.write({"conftest.py": conftest, **files})
    assert sorted(project.run("--isolate", isolation).outcomes.values()) == ["failed", "passed"]


def test_a_retry_keeps_a_conftest_of_another_folder_that_changes_its_test(project):
    hook = "def pytest_configure(config): config.addinivalue_line('filterwarnings', 'error')"
    test = "import warnings\ndef test(): warnings.warn('old')"
    project.write({"a/conftest.py": hook, "a/test_a.py": "", "b/test_b.py": test})
    assert project.run("--retries", "1").outcomes == {"b/test_b.py::test": "failed"}


@pytest.mark.oldest_python
def test_an_isolated_file_may_have_a_path_that_is_not_utf8(project):
    project.write({os.fsdecode(b"donn\xe9es/test_b.py"): "def test(): assert 0"})
    run = project.run("--isolate", "file", "--", "-p", "no:cacheprovider")
    assert run.outcomes == {"donn\\xe9es/test_b.py::test": "failed"}


def test_a_path_that_is_not_utf8_is_quarantined_by_the_id_that_reports_print(project):
    config = r"{suites: {it: {pytest: '', quarantine: ['donn\xe9es/test_b.py::test']}}}"
    project.write({os.fsdecode(b"donn\xe9es/test_b.py"): "def test(): assert 0"})
    project.write({"gpu-test.yml": config})
    assert project.run("--", "-p", "no:cacheprovider").code == 0


@pytest.mark.oldest_python
def test_isolation_follows_pyargs_and_not_a_folder_of_that_name(project):
    project.install({"core/__init__.py": "", "core/test_b.py": "def test_b(): assert 0"})
    project.write({"core/readme": "", "test_it.py": "def test(): pass"})
    run = project.run("--isolate", "file", "--", "--pyargs", "core", "test_it.py")
    assert sorted(run.outcomes.values()) == ["failed", "passed"]


@pytest.mark.oldest_python
def test_another_folders_conftest_deselects_for_an_isolated_file_too(project):
    hook = "def pytest_collection_modifyitems(items): items[:] = [i for i in items if i.name != 'test_no']"
    tests = "def test_yes(): pass\ndef test_no(): assert 0"
    project.write({"a/conftest.py": hook, "a/test_a.py": tests, "b/test_b.py": tests})
    assert project.pytest().returncode == 0
    project.run("--isolate", "file").assert_passed(2)


def test_another_folders_conftest_marks_an_isolated_file_for_a_selection(project):
    hook = "def pytest_collection_modifyitems(items): [it.add_marker('cuda') for it in items]"
    project.write({"a/conftest.py": hook, "a/test_a.py": "def test(): pass"})
    project.write({"b/test_b.py": "def test(): assert 0"})
    assert "1 failed, 1 passed" in project.pytest("-m", "cuda").stdout
    outcomes = project.run("--isolate", "file", "--", "-m", "cuda").outcomes
    assert outcomes == {"a/test_a.py::test": "passed", "b/test_b.py::test": "failed"}


@pytest.mark.parametrize("hook", ["items.sort(key=str)", "items[:] = items"])
@pytest.mark.thorough
def test_conftests_that_clash_stay_apart_although_they_are_shown_all_tests(project, hook):
    for name in "ab":
        conftest = f"""
            import os; os.environ["FOLDERS"] = os.getenv("FOLDERS", "") + "{name}"
            def pytest_addoption(parser): parser.addoption("--slow")
            def pytest_collection_modifyitems(items): {hook}
        """
        test = f"import os\ndef test(): assert os.environ['FOLDERS'] == '{name}'"
        project.write({f"{name}/conftest.py": conftest, f"{name}/test_{name}.py": test})
    project.run("--isolate", "file").assert_passed(2)


def test_isolation_takes_arguments_from_where_pytest_began_and_not_where_a_conftest_went(project):
    files = {"conftest.py": "import os; os.chdir('data')", "data/tests/input": ""}
    project.write({**files, "tests/test_a.py": "def test(): assert 0"})
    run = project.run("--isolate", "file", "--", "tests")
    assert run.outcomes == {"tests/test_a.py::test": "failed"}


@pytest.mark.oldest_python
def test_isolation_runs_everything_if_the_last_failures_are_gone(project):
    project.write({"test_a.py": "def test_old(): assert 0", "test_b.py": "def test(): pass"})
    project.run()
    project.write({"test_a.py": "def test_new(): pass", "test_b.py": "def test(): assert 0"})
    run = project.run("--isolate", "file", "--", "--lf")
    assert run.outcomes == {"test_a.py::test_new": "passed", "test_b.py::test": "failed"}


def test_a_listed_file_that_its_own_worker_does_not_find_is_an_error(project):
    hook = "def pytest_configure(config): config.addinivalue_line('python_files', 'check_*.py')"
    project.write({"tests/conftest.py": hook, "tests/test_a.py": "def test(): pass"})
    project.write({"lib/check_b.py": "def test(): assert 0"})
    assert project.pytest().returncode == 1
    run = project.run("--isolate", "file")
    assert run.outcomes == {"tests/test_a.py::test": "passed", "lib/check_b.py": "error"}


def test_isolation_keeps_the_tests_of_a_collector_that_is_no_file(project):
    conftest = """
        import pytest
        class Check(pytest.Item):
            def runtest(self): assert 0
        def pytest_collect_file(file_path, parent):
            if file_path.suffix == ".cu":
                return Check.from_parent(parent, name=file_path.name, path=file_path)
    """
    project.write({"conftest.py": conftest, "gemm.cu": "", "test_it.py": "def test(): pass"})
    assert project.run("--isolate", "file").outcomes == project.run().outcomes
    assert len(project.run("--isolate", "file").outcomes) == 2


@pytest.mark.oldest_python
@pytest.mark.parametrize("launcher", ["", "env"])
@pytest.mark.thorough
def test_each_variant_keeps_its_last_failures_until_it_passes_them(project, launcher):
    project.write("""
        import os, pytest
        def test_fused():
            if os.path.exists("no-gpu"): pytest.skip("no GPU")
            assert os.environ["BACKEND"] != "fused"
        def test_both(): assert os.path.exists("mended")
        def test_fine(): pass
    """)
    backends = {name: {"env": {"BACKEND": name}} for name in ("fused", "eager")}
    suite = {"pytest": "", "launcher": launcher, "variants": {"backend": backends}}
    project.write({"gpu-test.yml": json.dumps({"suites": {"unit": suite}})})

    def last_failed():
        suites = project.run("--", "--lf").results["suites"]
        return [[test["id"].partition("::")[2] for test in suite["tests"]] for suite in suites]

    project.run()
    project.write({"mended": "", "no-gpu": ""})
    assert last_failed() == [["test_fused", "test_both"], ["test_both"]]
    assert last_failed() == [["test_fused"], ["test_fused", "test_both", "test_fine"]]
    assert "1 skipped" in project.pytest("--lf").stdout


def test_tests_that_only_a_later_worker_collects_are_an_error(project):
    project.write("""
        import os, pathlib, time, pytest
        is_first = os.environ["PYTEST_XDIST_WORKER"] == "gw0"
        def wait_for(name):
            while not os.path.exists(name): time.sleep(0.01)
        if not is_first:
            wait_for("first began")
        @pytest.fixture(scope="session", autouse=True)
        def both_began():
            pathlib.Path("first began" if is_first else "second began").touch()
            wait_for("second began")
        @pytest.mark.parametrize("size", range(8) if is_first else range(1, 9))
        def test(size): assert size < 8
    """)
    run = project.run("-j", "2")
    assert "has collected test_it.py::test[8]" in run.tests["(workers)"]["message"]


def test_a_parallel_workers_tests_see_the_objects_that_collection_made(project):
    project.write("""
        import gc
        CACHE = [[]]
        def test(): assert any(found is CACHE for found in gc.get_objects())
    """)
    project.run("-j", "2").assert_passed(1)


def test_the_last_failure_of_a_test_with_a_repeated_id_is_kept(project):
    files = {"cpu/test_ops.py": "def test(): pass", "cuda/test_ops.py": "def test(): assert 0"}
    project.write({**files, "ci/pytest.ini": "[pytest]\naddopts = --import-mode=importlib"})
    project.run("--", "-c", "ci/pytest.ini", "cpu", "cuda")
    record = json.loads((project.root / "ci/.pytest_cache/v/cache/lastfailed").read_text())
    assert list(record) == ["test_ops.py::test"]


# Each process has these in another order, as it would have the members of a set of objects.
SHUFFLED = """
    import os, pytest
    class Op:
        def __init__(self, name): self.name = name
    os.makedirs("imports", exist_ok=True)
    turn = len(os.listdir("imports")) % 4
    open(f"imports/{os.getpid()}", "w")
    ops = [Op(name) for name in "abcd"]
    @pytest.mark.parametrize("op", ops[turn:] + ops[:turn])
    def test_op(op):
        print(op.name, file=open("ran", "a"))
        assert op.name != os.environ.get("BROKEN")
"""


@pytest.mark.parametrize(
    ("mode", "ran"),
    [
        pytest.param("--retries=1", "aabcd", marks=pytest.mark.oldest_python),
        ("--isolate=test", "abcd"),
    ],
)
@pytest.mark.thorough
def test_an_id_that_only_numbers_its_parameter_means_the_same_in_every_process(project, mode, ran):
    project.write(SHUFFLED)
    assert project.run(mode, env={"BROKEN": "a"}).code == 1
    assert sorted(project.lines("ran")) == list(ran)


@pytest.mark.parametrize(
    ("make", "read", "ids"),
    [
        ("(lambda: name)", "op()", None),
        ("functools.partial(str, name)", "op()", None),
        ("array.array('b', name.encode())", "chr(op[0])", None),
        ("name", "op", list("0123")),
    ],
)
@pytest.mark.thorough
def test_parameters_are_told_apart_by_what_they_hold(project, make, read, ids):
    source = SHUFFLED.replace("Op(name) for", "make(name) for").replace("op.name", read)
    source = source.replace("ops[:turn])", f"ops[:turn], ids={ids})")
    project.write(f"    import array, functools\n    def make(name): return {make}{source}")
    assert project.run("--retries=1", env={"BROKEN": "a"}).code == 1
    assert sorted(project.lines("ran")) == list("aabcd")


@pytest.mark.parametrize("broken", ["1", "2"])
@pytest.mark.thorough
def test_a_file_that_one_shard_skips_and_another_cannot_collect_fails_the_merge(project, broken):
    project.write({"test_a.py": "def test(): pass", "test_b.py": "def test(): pass"})
    for number in "12":
        ending = "raise OSError" if number == broken else "pytest.importorskip('absent')"
        project.write({"test_c.py": f"import pytest; {ending}"})
        shard(project, f"{number}/2", f"parts/{number}")
    assert_red(merge(project, "parts"), "collected different tests")


def test_shards_that_number_parameters_differently_fail_the_merge(project):
    project.write(SHUFFLED)
    assert shard(project, "1/2", "parts/1") == shard(project, "2/2", "parts/2") == 0
    assert len(set(project.lines("ran"))) < 4
    assert_red(merge(project, "parts"), "ran the same parameters")


def test_shards_agree_on_a_set_of_strings_and_allow_random_parameters(project):
    project.write("""
        import random, pytest
        @pytest.mark.parametrize("case", list({(name,) for name in "abcdefgh"}))
        def test_set(case): print(*case, file=open("ran", "a"))
        @pytest.mark.parametrize("case", [[random.random()] for _ in range(8)])
        def test_random(case): pass
    """)
    for number in (1, 2, 3):
        assert shard(project, f"{number}/3", f"parts/{number}") == 0
    merge(project, "parts").assert_passed(16)
    assert sorted(project.lines("ran")) == list("abcdefgh")


@pytest.mark.parametrize(
    ("drawn", "outcome"), [("os.getpid()", "failed"), ("os.getpid() / 2", "passed")]
)
def test_a_retry_with_other_sizes_redeems_nothing(project, drawn, outcome):
    project.write(f"""
        import os, pytest
        @pytest.mark.parametrize("shape", [({drawn}, 8)])
        def test(shape): assert os.path.exists("seen") or not open("seen", "w")
    """)
    run = project.run("--retries=1")
    assert run.outcomes == {"test[shape0]": outcome}
    assert ("has other parameters" in run.console) == (outcome == "failed")


def test_a_retry_has_the_parameters_that_other_files_add(project):
    project.write(
        {
            "registry.py": "OPS = []",
            "test_a.py": "import registry\nregistry.OPS.append([False])",
            "test_it.py": """
                import pytest, registry
                @pytest.mark.parametrize("op", [*registry.OPS, [True]])
                def test_op(op): assert op[0]
            """,
        }
    )
    assert project.run("--retries=1").outcomes == {
        "test_op[op0]": "failed",
        "test_op[op1]": "passed",
    }


@pytest.mark.parametrize(("allowed", "code"), [(1, 1), (2, 0)])
@pytest.mark.thorough
def test_max_warnings_spans_workers_and_shards(project, allowed, code):
    warns = "import warnings\ndef test(): warnings.warn(__name__)"
    project.write({"test_a.py": warns, "test_b.py": warns})
    project.write({"pytest.ini": f"[pytest]\nmax_warnings = {allowed}"})
    assert bool(project.pytest().returncode) == code
    assert project.run("-j2").code == code
    assert shard(project, "1/2", "parts/1") == shard(project, "2/2", "parts/2") == 0
    assert merge(project, "parts").code == code
    assert shard(project, "2/2", "parts/3", "--", "-pno:warnings") == 0
    assert merge(project, "parts").code == 1
