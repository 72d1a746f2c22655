"""`--only-failed`."""

import shutil

import pytest

from support.rerunning import noting

VARIANTS = "suites: {unit: {pytest: , variants: {v: {x: {env: {V: x}}, y: {env: {V: y}}}}}}"


def again(project, *args, folder="gpu-test-results"):
    return project.run("--only-failed", str(folder), *args)


@pytest.mark.oldest_python
def test_it_runs_what_failed_in_its_variant_and_with_its_seed_on_another_machine(project, noted):
    test = "def test_v(): ran(str(hash('a'))); ran(os.environ['V'])"
    project.write({"gpu-test.yml": VARIANTS, "test_it.py": noting("ab", test)})
    project.install({"tiny-1.0.dist-info/METADATA": "Name: tiny\nVersion: 1.0"})
    noted.set("fail y")
    project.run()
    seen = noted.take()
    shutil.move(project.root / "gpu-test-results", project.folder / "downloaded")
    project.root = project.root.rename(project.folder / "laptop")
    project.install({"tiny-1.0.dist-info/METADATA": "Name: tiny\nVersion: 2.0"})
    noted.set()

    run = again(project, folder=project.folder / "downloaded")

    assert (run.code, noted.take()) == (0, seen.rpartition("ab")[2])
    assert "tiny (1.0 then, 2.0 now)" in run.console


def test_it_takes_merged_results_and_their_arguments(project, noted):
    project.write({"checks/one.py": noting("abcdef")})
    noted.set("fail a", "fail f")
    for number in "12":
        project.run("--shard", f"{number}/2", "--out", f"../{number}", "--", "checks/one.py")
    project.call("merge", "../1", "../2")
    noted.take()

    assert (again(project).code, noted.take()) == (1, "af")
    noted.set("fail f")
    assert (again(project).code, noted.take()) == (1, "af")
    assert (again(project).code, noted.take()) == (1, "f")


def test_a_lost_shard_means_the_whole_suite(project, noted):
    project.write(noting("abcd"))
    noted.first("--shard", "1/2", "--out", "../1", switches=["fail a"])
    project.call("merge", "../1")

    assert (again(project).code, noted.take()) == (0, "abcd")


@pytest.mark.parametrize("args", [[], ["--isolate", "file"]])
@pytest.mark.thorough
def test_it_runs_what_a_killed_run_never_came_to(project, noted, args):
    project.write({"test_1.py": noting("abc"), "test_2.py": noting("d")})
    noted.kill(*args, at="b")

    assert (again(project).code, noted.take()) == (0, "bcd")


@pytest.mark.thorough
def test_it_runs_the_suites_that_an_early_stop_left_out(project, noted):
    config = "suites: {one: {pytest: test_1.py}, two: {pytest: test_2.py}}"
    project.write({"gpu-test.yml": config, "test_1.py": noting("abc"), "test_2.py": noting("d")})
    noted.first("--fail-fast")

    assert (again(project).code, noted.take()) == (0, "bcd")


def test_a_script_goes_on_to_the_calls_that_it_never_made(project, noted):
    config = "suites: {qa: {run: 'python -m pytest test_1.py; python -m pytest test_2.py'}}"
    project.write({"gpu-test.yml": config, "test_1.py": noting("abc"), "test_2.py": noting("d")})
    noted.first()

    assert (again(project).code, noted.take()) == (0, "bd")


@pytest.mark.thorough
def test_a_failed_session_and_a_broken_file_run_whole(project, noted):
    conftest = "import os\ndef pytest_sessionfinish(session):\n  if 'RED' in os.environ: session.exitstatus = 1"
    project.write({"conftest.py": conftest, "test_it.py": noting("ab")})
    noted.first(switches=[], env={"RED": "1"})
    assert (again(project).code, noted.take()) == (0, "ab")

    project.write({"test_new.py": "import nothing"})
    noted.first(switches=[])
    project.write({"test_new.py": noting("c")})
    assert (again(project).code, noted.take()) == (0, "c")


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (noting("a", "def test_b(): pytest.skip('no GPU')"), "was skipped: no GPU"),
        (noting("a", "pytest.importorskip('nothing')"), "was skipped"),
        (noting("a"), "is not in its suite any more"),
    ],
    ids=["test", "file", "gone"],
)
@pytest.mark.thorough
def test_only_a_pass_redeems_a_failure(project, noted, text, why):
    project.write(noting("ab"))
    noted.first()
    project.write(text)

    run = again(project)

    assert run.code == 1
    assert f"test_it.py::test_b {why}" in run.results["reason"]


def test_a_laptop_needs_no_gpu_but_ci_does(project, noted, gpus):
    gpus.plug(1)
    project.write(
        {"test_it.py": noting("ab"), "gpu-test.yml": "require: {gpus: 1, torch-sees-gpus: false}"}
    )
    noted.first("--out", "../red")
    gpus.plug(0)

    run = again(project, folder="../red")

    assert (run.code, noted.take()) == (0, "b")
    assert "then, none now)" in run.console
    assert project.run("--only-failed", "../red", env={"CI": "true"}).code == 2


def test_after_a_green_run_nothing_runs_and_without_results_it_is_an_error(project, noted):
    project.write(noting("a"))
    project.run()
    noted.take()

    run = again(project)

    assert (run.code, run.results["status"], noted.take()) == (0, "skipped", "")
    assert again(project, folder="nowhere").code == 2


def test_no_failure_is_lost_when_the_folder_is_replaced(project, noted):
    config = "suites: {a: {pytest: test_a.py}, b: {pytest: test_b.py}}"
    project.write({"test_a.py": noting("ax"), "test_b.py": noting("by"), "gpu-test.yml": config})
    noted.first(switches=["fail a", "fail b"])
    noted.set("fail b")
    assert again(project, "-i", "typo").code == 2
    assert (again(project, "-i", "a").code, noted.take()) == (0, "a")
    assert (again(project).code, noted.take()) == (1, "b")
    noted.set()
    assert (again(project).code, noted.take()) == (0, "b")
    assert (again(project).code, noted.take()) == (0, "")


def test_arguments_are_added_to_that_runs_unless_those_held_a_secret(project):
    option = "def pytest_addoption(parser): parser.addoption('--key')"
    test = "def test_a(request): assert not request.config.getoption('key')"
    project.write({"conftest.py": option, "test_it.py": test})
    project.run("--", "--key=1")
    assert again(project, "--", "-k", "test_a").code == 1

    rerun = project.run("--", "--key=hunter22", env={"A_TOKEN": "hunter22"}).tests["test_a"][
        "rerun"
    ]
    assert rerun.endswith(' -- --key="${SECRET?}"')
    assert "give them all again" in again(project).console
    assert again(project, "--", "--key=").code == 0


def test_files_outside_testpaths_are_collected_again(project, noted):
    files = {"t/test_a.py": noting("b"), "x/test_x.py": "import missing"}
    project.write({**files, "pytest.ini": "[pytest]\ntestpaths = t"})
    noted.first("t", "x")
    assert again(project).outcomes == {"t/test_a.py::test_b": "passed", "x/test_x.py": "error"}
    (project.root / "x/test_x.py").rename(project.root / "x/test_y.py")
    assert "x/test_x.py is not in its suite any more" in again(project).console


def test_a_call_that_a_script_never_made_runs_whole(project, noted):
    script = "set -e\npython -m pytest\nLATER=1 python -m pytest"
    tests = noting("b", "def test_c(): ran('c'); assert 'LATER' not in os.environ")
    config = "suites: {qa: {run: bash qa.sh}}"
    project.write({"test_a.py": tests, "qa.sh": script, "gpu-test.yml": config})
    noted.first()
    assert (again(project).code, noted.take()) == (1, "bbc")


@pytest.mark.parametrize(
    ("call", "fork", "ran"),
    [
        ("pytest.main([file])", "true", "bc"),
        ("pytest.main([file])", "false", "bc"),
        ("subprocess.call([sys.executable, '-m', 'pytest', file])", "true", "abc"),
    ],
    ids=["forked", "watched", "child"],
)
def test_a_script_file_goes_on_to_the_calls_that_it_never_made(project, noted, call, fork, ran):
    program = f"""
        import pytest, subprocess, sys
        for file in ("test_1.py", "test_2.py"):
            if {call}: sys.exit(1)
    """
    config = f"suites: {{all: {{script: all.py, fork: {fork}}}}}"
    project.write({"gpu-test.yml": config, "all.py": program})
    project.write({"test_1.py": noting("ab"), "test_2.py": noting("c")})
    noted.first()
    noted.set("fail c")
    assert (again(project).code, noted.take()) == (1, ran)


def test_an_xfail_redeems_nothing_and_other_settings_are_named(project, noted):
    project.write(noting("b"))
    noted.first("--timeout", "9", '--env-json={"MODE": "slow"}')
    project.write("import pytest\ndef test_b(): pytest.xfail('no GPU')")
    run = again(project)
    assert (run.code, "test_b was xfailed: no GPU" in run.console) == (1, True)
    assert "  `timeout`\n" in run.console and "  the variable MODE\n" in run.console


def test_a_failed_test_does_not_hide_too_many_warnings(project, noted):
    project.write({"pytest.ini": "[pytest]\nmax_warnings = 0"})
    project.write(noting("b", "def test_w(): import warnings; warnings.warn('old')"))
    noted.first()
    assert again(project).code == 1
