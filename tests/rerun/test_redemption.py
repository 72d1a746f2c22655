"""Only a pass redeems a failure: in `--only-failed`, `--resume` and `merge` alike."""

import pytest

from support.rerunning import noting

CPU = '<testcase classname="Gemm" name="Cpu" result="completed"/>'
CUDA = '<testcase classname="Gemm" name="Cuda" result="completed">{}</testcase>'
BROKEN_FILE = '<testcase name="test_a"><error message="collection failure"/></testcase>'

each_way = pytest.mark.parametrize("way", ["--only-failed", "--resume", "merge"])


def second_code(project, way):
    """The exit code of what follows the red run in `../first`."""
    if way != "merge":
        return project.run(way, "../first").code
    assert project.run("--out", "../second").code == 0
    return project.call("merge", "../first", "../second").returncode


@each_way
@pytest.mark.parametrize(
    ("first", "second", "code"),
    [
        (CUDA.format("<failure/>"), "", 1),
        ('<testcase name="cuda" status="error"/>', "", 1),
        (CUDA.format("<failure/>"), CUDA.format(""), 0),
        (BROKEN_FILE, CUDA.format(""), 0),
    ],
    ids=["gone", "gone after an error", "passed", "file mended"],
)
@pytest.mark.thorough
def test_a_failed_case_of_a_junit_file_has_to_come_again(project, way, first, second, code):
    config = "suites: {cpp: {run: cp ../cases.xml r.xml, junit: r.xml}}"
    project.write({"gpu-test.yml": config, "../cases.xml": f"<testsuite>{CPU}{first}</testsuite>"})
    assert project.run("--out", "../first").code == 1
    (project.root / "r.xml").unlink()
    project.write({"../cases.xml": f"<testsuite>{CPU}{second}</testsuite>"})
    assert second_code(project, way) == code


@each_way
@pytest.mark.thorough
def test_a_pass_in_another_call_redeems_nothing(project, noted, way):
    command = f"for B in x y; do B=$B {project.python} -m pytest; done"
    project.write({"gpu-test.yml": f"suites: {{qa: {{run: '{command}'}}}}"})
    project.write(noting("", "def test_b(): ran(os.environ['B'])"))
    noted.first("--out", "../first", switches=["fail y"])
    noted.set("skip y")
    assert second_code(project, way) == 1


@pytest.mark.parametrize("way", ["--only-failed", "merge"])
@pytest.mark.parametrize(("switch", "code"), [("skip a", 1), ("nothing", 0)])
@pytest.mark.thorough
def test_a_file_that_was_broken_needs_a_pass(project, noted, way, switch, code):
    project.write({"test_a.py": "import no_such_module", "test_b.py": noting("b")})
    assert project.run("--out", "../first").code == 1
    project.write({"test_a.py": noting("a")})
    noted.set(switch)
    assert second_code(project, way) == code


@pytest.mark.parametrize("is_marked", [False, True])
@pytest.mark.parametrize("way", ["skip", "xfail"])
def test_a_shared_teardown_is_not_redeemed_while_its_users_skip(project, noted, is_marked, way):
    tests = f"""
        @pytest.fixture(scope="module")
        def device():
            if (OUTSIDE / "skip device").exists(): pytest.{way}()
            yield
            assert 0
        @pytest.mark.xfail({is_marked}, reason="")
        def test_user(device): pass
        def test_last(): pass
    """
    project.write(noting("", tests))
    assert project.run("--out", "../first").code == 1
    noted.set("skip device")
    assert second_code(project, "merge") == 1


def test_a_skip_does_not_redeem_a_test_that_was_cut_off(project, noted):
    project.write(noting("ab"))
    noted.kill(at="b", signal=15)
    noted.set("skip b")
    assert project.run("--only-failed", "gpu-test-results").code == 1


def test_a_call_that_had_passed_does_not_redeem_one_that_is_gone(project, noted):
    command = f"for B in $BACKENDS; do B=$B {project.python} -m pytest; done"
    project.write({"gpu-test.yml": f"suites: {{qa: {{run: '{command}'}}}}"})
    project.write(noting("", "def test_b(): ran(os.environ['B'])"))
    noted.first(switches=["fail y"], env={"BACKENDS": "x y"})
    assert project.run("--only-failed", "gpu-test-results", env={"BACKENDS": "x"}).code == 1


SUBTESTS = """
    import unittest
    class T(unittest.TestCase):
        def test(self):
            with self.subTest("never"): self.skipTest("on no machine")
            with self.subTest(device="cuda"):
                if (OUTSIDE / "no gpu").exists(): self.skipTest("no GPU")
                try: ran("b")
                finally: (OUTSIDE / os.environ.get("THEN", "ran")).touch()
    if __name__ == "__main__": unittest.main()
"""


@each_way
@pytest.mark.parametrize(("switch", "code"), [("no gpu", 1), ("nothing", 0)])
def test_a_failed_subtest_needs_a_pass_of_its_own(project, noted, way, switch, code):
    project.write(noting("", SUBTESTS))
    noted.first("--out", "../first")
    noted.set(switch)
    assert second_code(project, way) == code


@pytest.mark.parametrize("suite", ["pytest: test_it.py", "script: test_it.py"])
def test_a_retry_that_skips_the_failed_subtest_redeems_nothing(project, noted, suite):
    config = f"suites: {{unit: {{{suite}, retries: 1}}}}"
    project.write({"gpu-test.yml": config, "test_it.py": noting("", SUBTESTS)})
    noted.set("fail b")
    run = project.run(env={"THEN": "no gpu"})
    test = run.tests["T::test"]
    assert (run.code, test["outcome"], test["attempts"]) == (1, "failed", 2)


def test_a_pass_that_has_skipped_a_subtest_is_not_reused(project, noted):
    project.write(noting("", SUBTESTS))
    noted.set("no gpu")
    assert project.run().code == 0
    noted.set("fail b")
    assert noted.resume().code == 1


def test_a_namesakes_pass_is_not_reused_for_an_isolated_failure(project):
    config = "suites: {a: {pytest: -c ci/pytest.ini gpu/test_a.py cpu/test_b.py, isolate: file}}"
    project.write({"gpu-test.yml": config, "ci/pytest.ini": "[pytest]"})
    project.write({"gpu/test_a.py": "def test(): assert 0", "cpu/test_b.py": "def test(): pass"})
    [suite] = project.run().results["suites"]
    assert [test["id"] for test in suite["tests"]] == ["::test", "::test"]
    assert project.run("--resume", "gpu-test-results").code == 1
