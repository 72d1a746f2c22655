"""`gpu-test run TEST`, variants by name, and pytest's options that run no test."""

import json

import pytest

from support.rerunning import noting

SUITES = """
    suites:
      unit:
        pytest: tests --ignore tests/slow
        variants: {backend: {eager: {env: {B: e}}, fused: {env: {B: f}}}, size: {s: , l: }}
      slow: {pytest: tests/slow, setup: touch built}
      sub: {pytest: , working-directory: sub, env: {B: sub}}
      qa: {run: touch scripted}
"""
SHOWS_VARIABLE = "def test_v(): ran(os.environ['B'] + os.path.basename(os.getcwd()))"


@pytest.fixture
def suites(project, noted):
    project.write(
        {
            "gpu-test.yml": SUITES,
            "tests/test_unit.py": noting("ab", SHOWS_VARIABLE),
            "tests/test_broken.py": "import no_such_module",
            "tests/slow/test_slow.py": noting("cd"),
            "sub/pytest.ini": "[pytest]",
            "sub/test_sub.py": noting("", SHOWS_VARIABLE),
        }
    )
    return project


@pytest.mark.oldest_python
@pytest.mark.parametrize(
    ("words", "ran"),
    [
        (["tests/slow/test_slow.py::test_d"], "d"),
        (["./tests/slow/"], "cd"),
        (["sub/test_sub.py::test_v"], "subsub"),
        (["test_sub.py::test_v", "-i", "sub"], "subsub"),
        (["-i", "unit (backend=fused,size=s)", "tests/test_unit.py::test_v"], "fproject"),
        (["tests/test_unit.py::test_a", "-x", "unit (backend=eager)"], "aa"),
        (["tests/slow/test_slow.py::test_c", "sub", "-j", "2"], "csubsub"),
        (["tests/slow/test_slow.py::test_c", "--isolate", "test"], "c"),
    ],
)
@pytest.mark.thorough
def test_only_the_named_tests_run_in_the_suites_that_hold_them(suites, noted, words, ran):
    run = suites.run(*words)

    assert (run.code, noted.take()) == (0, ran)
    assert not (suites.root / "scripted").exists()
    assert not any(suite.get("as_committed") for suite in run.results["suites"])


@pytest.mark.parametrize(
    ("words", "error", "is_set_up"),
    [
        (["tests/slow/test_slow.py::test_c", "tests/slow/test_slow.py::test"], "has `tests/", True),
        (["tests/slow/test_sloww.py"], "there is no file", False),
        (["-i", "slow", "unit (backend=fuzed)"], "did you mean `unit (backend=fused", False),
        (["-i", "unit (backend=fused,plain)"], "there is no variant", False),
        (["-i", "slow", "--", "--looponfail"], "never ends", False),
    ],
)
@pytest.mark.thorough
def test_a_name_that_selects_nothing_is_an_error(suites, words, error, is_set_up):
    run = suites.run(*words)

    assert (run.code, (suites.root / "built").exists()) == (2, is_set_up)
    assert error in run.console


@pytest.mark.parametrize(("name", "code"), [("test_it.py", 1), ("test_it.py::test_a", 2)])
@pytest.mark.thorough
def test_a_file_that_skips_itself_gives_no_test_as_under_pytest(project, name, code):
    project.write("import pytest\npytest.importorskip('nothing')\ndef test_a(): pass")

    assert (project.pytest(name).returncode != 0, project.run(name).code) == (True, code)


def test_with_one_suite_a_path_counts_as_it_does_for_pytest(project, noted):
    files = {"pytest.ini": "[pytest]\ntestpaths = tests", "tests/test_a.py": noting("a")}
    project.write({**files, "checks/extra.py": noting("bc")})

    assert (project.run("checks/extra.py::test_c").code, noted.take()) == (0, "c")


def test_a_suite_whose_arguments_set_up_writes_may_hold_a_named_test(project, noted):
    (project.root / "other").mkdir()
    config = """
        suites:
          a: {pytest: tests}
          b: {pytest: '@list', working-directory: other, setup: echo ../tests > other/list}
    """
    project.write({"gpu-test.yml": config, "tests/test_a.py": noting("ab")})

    assert (project.run("tests/test_a.py::test_b").code, noted.take()) == (0, "bb")


def test_a_named_test_gets_what_it_depends_on(project, noted):
    marked = "@pytest.mark.incremental\nclass TestIt:\n  def test_a(self): ran('a')\n"
    project.write(noting("", marked + "  def test_b(self): ran('b')"))

    project.run("test_it.py::TestIt::test_b").assert_passed(1)
    assert noted.take() == "ab"


@pytest.mark.plugins
def test_no_threshold_is_judged_on_some_tests(project, noted):
    config = "coverage: {source: [.], fail-under: 100}"
    project.write({"test_it.py": noting("ab"), "gpu-test.yml": config})

    project.run("test_it.py::test_a", "--", "--cov=.", "--cov-fail-under=100").assert_passed(1)


@pytest.mark.parametrize(("keyword", "code", "ran"), [("test_c", 0, "c"), ("nothing", 1, "")])
@pytest.mark.thorough
def test_a_keyword_has_to_match_in_one_suite(suites, noted, keyword, code, ran):
    (suites.root / "tests/test_broken.py").unlink()

    assert (suites.run("--", "-k", keyword).code, noted.take()) == (code, ran)


@pytest.mark.oldest_python
@pytest.mark.parametrize("keys", ["", ", fork: false", ", workers: 2"])
@pytest.mark.thorough
def test_a_script_runs_only_the_named_test_of_its_calls(project, noted, keys):
    script = "python -m pytest test_a.py; cd sub; python -m pytest; python -m unittest case"
    case = noting("", "import unittest\nclass T(unittest.TestCase):\n  def test(self): ran('u')")
    files = {"test_a.py": noting("a"), "sub/test_b.py": noting("bc"), "sub/case.py": case}
    project.write({**files, "gpu-test.yml": f"suites: {{qa: {{run: '{script}'{keys}}}}}"})

    assert (project.run("sub/test_b.py::test_c").code, noted.take()) == (0, "c")
    assert (project.run("sub/case.py::T::test").code, noted.take()) == (0, "u")
    assert (project.run("sub/test_b.py::test_x").code, noted.take()) == (2, "")


def test_a_script_suite_runs_only_the_named_file_or_test(project, noted):
    main = "if __name__ == '__main__': raise SystemExit(pytest.main([__file__]))"
    files = {"one.py": noting("ab", main), "two.py": noting("", "ran('p')")}
    project.write({**files, "gpu-test.yml": "suites: {files: {script: '*.py'}}"})

    assert (project.run("one.py::test_b").code, noted.take()) == (0, "b")
    assert (project.run("two.py").code, noted.take()) == (0, "p")


def test_env_and_check_take_a_variant(suites):
    assert suites.variables("--suite", "unit (backend=fused,size=l)")["B"] == "f"
    assert suites.call("check", "--suite", "unit (size=l, backend=eager, cuda)").returncode == 0
    assert "several variants" in suites.call("env", "--suite", "unit (size=l)").stderr
    assert "leaves out what the variants" in suites.call("env", "--suite", "unit").stderr


def test_no_setup_skips_every_step(project):
    config = "setup: exit 1\nenv: {A: b}\nsuites: {unit: {pytest: , setup: exit 1}}"
    test = "import os\ndef test(): assert os.environ['A'] == 'b'"
    project.write({"gpu-test.yml": config, "test_it.py": test})

    project.run("--no-setup", "--setup-script", "exit 1").assert_passed(1)


@pytest.mark.oldest_python
def test_collect_only_lists_what_would_run_and_leaves_the_results_alone(suites, noted):
    before = suites.run("sub").results
    noted.take()

    done = suites.call(
        "run", "tests/slow/test_slow.py::test_d", "-p", suites.python, "--", "--co", "-q"
    )

    assert (done.returncode, noted.take()) == (0, "")
    assert [line for line in done.stdout.splitlines() if "::" in line] == [
        "tests/slow/test_slow.py::test_d"
    ]
    assert suites.call("run", "-p", suites.python, "--", "--co").returncode == 1
    assert json.loads((suites.root / "gpu-test-results/results.json").read_text()) == before


def test_help_is_pytests_own_with_the_projects_options(project):
    project.write({"conftest.py": "def pytest_addoption(parser): parser.addoption('--fp8')"})

    done = project.call("run", "-p", project.python, "--", "--help")

    assert done.returncode == 0
    assert "--fp8" in done.stdout and "--maxfail" in done.stdout


def test_a_suite_that_is_configured_to_run_no_test_is_refused_before_set_up(project):
    project.write({"gpu-test.yml": "setup: touch built\nsuites: {a: {pytest: --collect-only}}"})

    assert (project.run().code, (project.root / "built").exists()) == (2, False)


@pytest.mark.parametrize(
    "config",
    [
        "timeout:\u00a05m\nretries: 1",
        "timeout: 5m\u200b",
        "time\u00adout: 5m",
        "retries: 1\n\u2003env: {}",
    ],
)
def test_an_error_names_a_character_that_cannot_be_seen(project, config):
    project.write({"gpu-test.yml": config})
    [character] = (character for character in config if not character.isascii())

    assert f"U+{ord(character):04X}" in project.run().console


@pytest.mark.parametrize("words", ["--pyargs pkg", "--pyargs pkg.test_it::test", "other @list"])
def test_a_file_also_runs_in_a_suite_that_finds_it_in_another_way(project, words):
    config = f"suites: {{a: {{pytest: pkg}}, b: {{pytest: '{words}', env: {{BROKEN: 1}}}}}}"
    project.write({"other/README": "", "list": "pkg"})
    test = "import os\ndef test(): assert 'BROKEN' not in os.environ"
    project.write({"gpu-test.yml": config, "pkg/__init__.py": "", "pkg/test_it.py": test})
    suites = project.run("pkg/test_it.py").results["suites"]
    assert [suite["status"] for suite in suites] == ["passed", "failed"]


def test_a_folder_goes_to_a_script_too(project, noted):
    config = "suites: {unit: {pytest: tests/unit}, qa: {run: python -m pytest tests/qa}}"
    files = {"tests/unit/test_a.py": noting("a"), "tests/qa/test_b.py": noting("b")}
    project.write({**files, "gpu-test.yml": config})
    noted.set("fail b")
    assert (project.run("tests").code, noted.take()) == (1, "ab")
    assert (project.run("tests/unit").code, noted.take()) == (0, "a")


def test_a_whole_script_leaves_the_selection_in_another_alone(project, noted):
    main = "if __name__ == '__main__': raise SystemExit(pytest.main([__file__]))"
    files = {"a.py": noting("ab", main), "c.py": noting("cd", main)}
    project.write({**files, "gpu-test.yml": "suites: {all: {script: [a.py, c.py]}}"})
    assert (project.run("a.py", "c.py::test_d").code, noted.take()) == (0, "abd")


@pytest.mark.parametrize(("name", "code"), [("test_b", 0), ("test_typo", 1)])
@pytest.mark.thorough
def test_some_shard_has_to_have_each_name(project, noted, name, code):
    project.write({"test_1.py": noting("a"), "test_2.py": noting("b")})
    names = ["test_1.py", f"test_2.py::{name}"]
    for number in "12":
        assert project.run(*names, "--shard", f"{number}/2", "--out", f"../{number}").code == 0
    assert project.call("merge", "../1", "../2").returncode == code
    assert project.run(*names, "--shard", "1/1").code == 2 * code


def test_a_file_runs_in_a_suite_that_comes_to_it_through_a_link(project, noted):
    suites = "suites: {a: {pytest: tests -k test_a}, b: {pytest: link -k test_b}}"
    project.write({"gpu-test.yml": suites, "tests/test_1.py": noting("ab")})
    project.write({"tests/test_2.py": noting("b")})
    (project.root / "link").symlink_to("tests")
    assert (project.run("tests/test_1.py").code, noted.take()) == (0, "ab")


@pytest.mark.parametrize("part", [["tests/test_unit.py"], ["-i", "unit (backend=fused, size=s)"]])
def test_a_job_of_a_plan_cannot_run_a_part_of_a_suite(suites, noted, part):
    suites.write({"../plan.json": suites.call("plan", "--json").stdout})
    run = suites.run(*part, "--shard", "1/1", "--plan", "../plan.json")
    assert (run.code, noted.take()) == (2, "")
    assert "has to run its suites whole" in run.console

    suites.run(*part)
    merge = suites.call("merge", run.out, "--plan", "../plan.json", "--out", "../merged")
    assert (merge.returncode, "left out tests of unit" in merge.stderr) == (1, True)


def test_isolated_shards_have_to_select_the_same_tests(project, noted):
    project.write({"test_1.py": noting("ab"), "test_2.py": noting("ab")})
    for number, args in ("1", []), ("2", ["--", "-k", "test_a"]):
        project.run("--isolate", "file", "--shard", f"{number}/2", "--out", f"../{number}", *args)
    merge = project.call("merge", "../1", "../2")
    assert (merge.returncode, "collected different tests" in merge.stdout + merge.stderr) == (
        1,
        True,
    )


def test_a_namesake_in_a_parent_folder_does_not_stand_for_a_missing_test(project, noted):
    project.write({"test_it.py": noting("a"), "sub/test_it.py": noting("b"), "sub/__init__.py": ""})
    assert project.run("test_it.py::test_a", "sub/test_it.py::test_a").code == 2


@pytest.mark.plugins
@pytest.mark.parametrize(("name", "code"), [("tests", 1), (".", 1), ("tests/test_a.py", 0)])
@pytest.mark.thorough
def test_a_folder_may_hold_all_tests_and_so_keeps_pytest_covs_threshold(project, name, code):
    project.write({"pytest.ini": "[pytest]\naddopts = --cov=lib --cov-fail-under=90"})
    project.write(
        {"lib/a.py": "def f():\n    return 1", "tests/test_a.py": "def test(): import lib.a"}
    )
    run = project.run(name)
    assert (run.code, "threshold is not checked" in run.console) == (code, code == 0)
