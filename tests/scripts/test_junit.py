"""`junit`: the files that a command has written become its results."""

import subprocess
from pathlib import Path

import pytest

from support.run import write_files
from support.shell import calls
from support.tools import from_variable, on_path

PASSES = '<testsuite><testcase classname="a" name="é &amp; b" time="1.5"/></testsuite>'
GOOGLETEST = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.21)
        project(kernels CXX)
        find_package(GTest REQUIRED)
        enable_testing()
        add_executable(kernels kernels.cpp)
        target_link_libraries(kernels GTest::gtest_main -Wl,--allow-shlib-undefined)
        include(GoogleTest)
        gtest_discover_tests(kernels)
        add_test(NAME missing COMMAND absent)
        add_test(NAME slow COMMAND sleep 60)
        set_tests_properties(slow PROPERTIES TIMEOUT 0.1)
    """,
    "kernels.cpp": """
        #include <csignal>
        #include <gtest/gtest.h>
        TEST(Sum, Passes) {}
        TEST(Sum, Fails) { EXPECT_EQ(1, 2); }
        TEST(Sum, Skips) { GTEST_SKIP() << "no card"; }
        TEST(Sum, DISABLED_Off) {}
        struct Context : testing::Test { static void SetUpTestSuite() { FAIL() << "no context"; } };
        TEST_F(Context, Never) {}
        TEST(Last, Crashes) { raise(SIGSEGV); }
    """,
}
# What cargo-nextest 0.9 writes for a flaky test and for one that aborts.
NEXTEST = """<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="nextest-run" tests="2" failures="1" errors="0">
    <testsuite name="sums" tests="2" disabled="0" errors="0" failures="1">
        <testcase name="flaky" classname="sums" time="0.003">
            <flakyFailure time="0.003" message="thread &apos;flaky&apos; panicked at src/lib.rs:1:92" type="test failure with exit code 101">panicked<system-out>running 1 test</system-out></flakyFailure>
        </testcase>
        <testcase name="aborts" classname="sums" time="0.003">
            <failure message="process aborted with signal 6 (SIGABRT)" type="test abort">process aborted with signal 6 (SIGABRT)</failure>
        </testcase>
    </testsuite>
</testsuites>
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    on_path("c++")
    tools = Path(from_variable("GPU_TEST_SCRIPT_TOOLS"))
    folder = tmp_path_factory.mktemp("kernels")
    write_files(folder, GOOGLETEST)
    for words in (["-B.", f"-DCMAKE_PREFIX_PATH={tools.parent}"], ["--build", "."]):
        subprocess.run([tools / "cmake", *words], cwd=folder, check=True)
    return folder


def verdicts(run):
    return {id: test["cause"] or test["outcome"] for id, test in run.tests.items()}


@pytest.mark.xdist_group("googletest")
def test_ctest(shell, built):
    ctest = f"{from_variable('GPU_TEST_SCRIPT_TOOLS')}/ctest"
    run = shell(f"{ctest} --test-dir {built} --output-junit $PWD/c.xml", junit="*.xml").run()
    assert verdicts(run) == {
        "Sum.Passes": "passed",
        "Sum.Fails": "failed",
        "Sum.Skips": "skipped",
        "Sum.Off": "skipped",
        "Context.Never": "error",
        "Last.Crashes": "crash",
        "missing": "error",
        "slow": "timeout",
    }
    assert "Expected equality" in run.tests["Sum.Fails"]["output"]


@pytest.mark.xdist_group("googletest")
def test_googletest(shell, built):
    command = f"{built}/kernels --gtest_output=xml:g.xml"
    run = shell(f"{command} --gtest_filter=-Last.* || true", junit="g.xml").run()
    assert (run.code, run.tests["Sum.Fails"]["line"]) == (1, 5)
    assert verdicts(run) == {
        "Sum.Passes": "passed",
        "Sum.Fails": "failed",
        "Sum.Skips": "skipped",
        "Sum.DISABLED_Off": "skipped",
        "Context.Never": "error",
    }
    assert "no context" in run.tests["Context.Never"]["message"]

    # A crash leaves no new file, and only the output names the test.
    error = shell(f"{command} || true", junit="g.xml").run().tests["(junit)"]
    assert "g.xml is older than the command" in error["message"]
    assert "[ RUN      ] Last.Crashes" in error["output"]


def test_nextest(shell):
    project = shell("cp nextest.txt n.xml", junit="n.xml")
    project.write({"nextest.txt": NEXTEST})
    run = project.run()
    assert verdicts(run) == {"sums::flaky": "passed", "sums::aborts": "crash"}
    assert run.tests["sums::flaky"]["flaky"]


def test_a_pytests_file_counts_only_if_that_pytest_has_not_reported(shell):
    script = "pytest --junitxml=a.xml; python -I -m pytest --junitxml=b.xml; true"
    project = shell(script, junit="*.xml")
    project.write("import pytest\ndef test_a(): 1 / 0\ndef test_b(): pytest.xfail()")
    assert calls(project.run()) == [
        (1, "test_a", "failed"),
        (1, "test_b", "xfailed"),
        (2, "test_it::test_a", "failed"),
        (2, "test_it::test_b", "xfailed"),
    ]


def test_a_pytests_file_that_another_program_replaces_counts(shell):
    failure = "<testsuite><testcase name='b'><failure/></testcase></testsuite>"
    project = shell(f'pytest --junitxml=a.xml; echo "{failure}" > a.xml', junit="a.xml")
    project.write("def test_a(): pass")
    assert project.run().outcomes == {"test_a": "passed", "b": "failed"}


@pytest.mark.parametrize(
    "suite", ["<testsuite><error/>", "<testsuite errors='1'>", "<testsuite><testcase/>"]
)
def test_a_failure_outside_the_named_cases_counts(shell, suite):
    run = shell(f"echo \"{suite}<testcase name='a'/></testsuite>\" > a.xml", junit="a.xml").run()
    assert (run.code, sorted(run.outcomes.values())) == (1, ["error", "passed"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_any_encoding_reads_alike(shell, encoding):
    project = shell("cp saved a.xml", junit="a.xml")
    project.write({"saved": f'<?xml version="1.0"?>\r\n{PASSES}\r\n'.encode(encoding)})
    run = project.run()
    assert (run.code, run.tests["a::é & b"]["duration"]) == (0, 1.5)


def test_passing_cases_do_not_explain_a_failed_command(shell):
    run = shell(f"echo '{PASSES}' > a.xml; exit 8", junit="a.xml").run()
    assert (run.code, run.outcomes["bash test.sh"]) == (1, "failed")


@pytest.mark.parametrize(
    ("script", "problem"),
    [
        ("true", "the command has written no `*.xml`"),
        (f"echo '{PASSES}' > a.xml; touch -d '-1 min' a.xml", "a.xml is older than the command"),
        (f"echo '{PASSES[:-12]}' > a.xml", "a.xml is damaged: it ends too early"),
        ("touch a.xml", "a.xml is damaged: it ends too early"),
        ("echo '<coverage/>' > a.xml", "a.xml is damaged: it begins with <coverage>"),
        ("echo '<testsuites/>' > a.xml", "a.xml has no tests"),
        ("truncate -s 1G a.xml", "a.xml is larger than 256 MB"),
    ],
)
def test_a_file_that_proves_nothing_is_an_error_that_names_it(shell, script, problem):
    run = shell(script, junit="*.xml").run()
    assert run.code == 1 and problem in run.tests["(junit)"]["message"]


def test_a_pytests_file_that_the_script_has_moved_is_not_read_again(shell):
    project = shell("pytest --junitxml=a.xml; mv a.xml b.xml", junit="b.xml")
    project.write("def test_a(): pass")
    project.run().assert_passed(1)


def test_one_suites_failure_does_not_explain_anothers_count(shell):
    first = "<testsuite><testcase name='a'><failure/></testcase></testsuite>"
    second = "<testsuite errors='1'><testcase name='b'/></testsuite>"
    project = shell(f'echo "<testsuites>{first}{second}</testsuites>" > a.xml', junit="a.xml")
    assert list(project.run().outcomes.values()) == ["failed", "passed", "error"]


@pytest.mark.parametrize("fork", [True, False])
def test_a_failure_that_a_program_adds_to_pytests_file_counts(shell, fork):
    driver = """
        import pathlib, pytest
        pytest.main(["--junitxml", "all.xml"])
        file = pathlib.Path("all.xml")
        case = '<testcase name="kernel" status="FAILED"/>'
        file.write_text(file.read_text().replace("</testsuite>", case + "</testsuite>"))
    """
    project = shell("python driver.py", junit="all.xml", fork=fork, quarantine=["test_it.py"])
    project.write({"driver.py": driver, "test_it.py": "def test(): assert False"})
    run = project.run()
    assert (run.code, run.outcomes) == (1, {"test": "failed", "kernel": "failed"})
