"""The command that a red test's result offers."""

import shutil

import pytest

from support.github_job import commit_all
from support.rerunning import noting


def paste_twice(project, command):
    done = project.in_shell(f"{command}; echo $?; {command}; echo $?")
    return [line for line in done.stdout.splitlines() if line.isdigit()]


def test_it_works_twice_from_the_root_of_another_clone(project, noted):
    config = """
        prepend: {PYTHONPATH: $WORKSPACE/src}
        platforms: {cuda: {env: {P: p}}}
        suites:
          unit:
            pytest: tests
            working-directory: py
            variants: {a: {x: {env: {V: x}}, y: {env: {V: y}}}, b: {z: }}
    """
    test = """
        import lib
        @pytest.mark.parametrize("name", ["it's $HOME; `id`", "other"])
        def test_it(name, request):
            order = "-".join({f"k{n}" for n in range(20)})
            ran(os.environ["V"] + os.environ["P"] + request.config.getoption("data")[-1] + order + ",")
            assert name == "other" or os.environ["V"] == "x"
    """
    option = "def pytest_addoption(parser): parser.addoption('--data')"
    files = {"src/lib.py": "", "py/tests/test_a.py": noting("", test), "py/conftest.py": option}
    top = project.root
    project.write({f"my app/{name}": text for name, text in {**files, "ci.yml": config}.items()})
    commit_all(project)
    project.root = top / "my app"
    flags = [
        "--config",
        project.root / "ci.yml",
        "--platform=cuda",
        "--",
        f"--data={project.root}/d",
    ]
    run = project.run(*map(str, flags))
    [failed] = [
        test for suite in run.results["suites"] for test in suite["tests"] if "rerun" in test
    ]
    first = noted.take().split(",")[2]
    project.root = top.rename(project.folder / "clone")

    assert str(project.folder) not in failed["rerun"]
    assert paste_twice(project, failed["rerun"]) == ["1", "1"]
    assert noted.take().split(",") == [first, first, ""]


@pytest.mark.thorough
def test_it_has_the_lease(project, noted, gpus):
    gpus.plug(4)
    project.write(noting("", "def test_a(): ran(os.environ['CUDA_VISIBLE_DEVICES']); assert 0"))
    command = project.run("--gpus-per-worker", "1").tests["test_a"]["rerun"]
    noted.take()

    assert (paste_twice(project, command), len(noted.take())) == (["1", "1"], 2)


def test_a_scripts_test_runs_alone_with_what_the_script_sets(project, noted):
    script = "python -m pytest test_a.py\ncd sub\nMODE=fp8 python -m pytest"
    test = noting("b", "def test_c(): ran(os.environ['MODE']); assert False")
    files = {"test_a.py": noting("a"), "sub/test_b.py": test, "qa.sh": script}
    project.write({**files, "gpu-test.yml": "suites: {unit: {pytest: .}, qa: {run: bash qa.sh}}"})
    command = project.run("-i", "qa").tests["sub/test_b.py::test_c"]["rerun"]
    noted.take()

    assert (paste_twice(project, command), noted.take()) == (["1", "1"], "fp8fp8")


@pytest.mark.parametrize("signal", [9, 15])
@pytest.mark.thorough
def test_every_unfinished_test_has_one(project, noted, signal):
    project.write(noting("abc"))
    noted.kill(at="b", signal=signal)
    shutil.move(project.root / "gpu-test-results", project.folder / "part")
    project.call("merge", project.folder / "part")

    results = (project.root / "gpu-test-results/results.json").read_text()
    assert [f"gpu-test run test_it.py::test_{name}" in results for name in "abc"] == [0, 1, 1]


def test_a_failure_outside_all_tests_has_its_suites(project):
    conftest = "def pytest_sessionfinish(session): session.exitstatus = 1"
    project.write({"conftest.py": conftest, "test_it.py": "def test(): pass"})

    assert project.run().tests["(session)"]["rerun"].endswith(" gpu-test run")


def test_a_variable_from_a_flag_still_outranks_the_file(project):
    test = "import os\ndef test_a(): assert os.environ['MODE'] == 'fast'"
    project.write({"test_it.py": test, "gpu-test.yml": "env: {MODE: fast}"})
    command = project.run('--env-json={"MODE": "slow"}').tests["test_a"]["rerun"]
    assert "'slow' == 'fast'" in project.in_shell(command, MODE="slow").stdout
