"""The coverage total of `gpu-test merge`, and its threshold."""

import json
import re
import shutil

import pytest

from support.merging import FILES, assert_red, merge, shard

COVERAGE = "coverage: {source: [lib], fail-under: %d}"


def measure_elsewhere(project, config):
    """Runs each shard in a workspace of its own, deletes that, and returns the folder of results."""
    project.write({**FILES, "gpu-test.yml": config})
    home = project.root
    for which in "12":
        project.root = shutil.copytree(home, project.folder / f"runner-{which}")
        assert shard(project, f"{which}/2", project.folder / "all" / which) == 0
        shutil.rmtree(project.root)
    project.root = home
    return project.folder / "all"


@pytest.mark.thorough
def test_coverage_is_the_unsharded_runs_wherever_the_shards_ran(project):
    run = merge(project, measure_elsewhere(project, COVERAGE % 100), "-p", project.python)
    assert (run.code, run.results["coverage"]["total"]) == (0, 100)
    ours, whole = (
        json.loads((finished.out / "coverage.json").read_text())
        for finished in (run, project.run())
    )
    assert (ours["files"], ours["totals"]) == (whole["files"], whole["totals"])


@pytest.mark.thorough
def test_an_older_python_leaves_out_no_file_that_it_cannot_parse(project):
    ignoring = {".coveragerc": "[report]\nignore_errors = true", "lib/new.py": "def f(:"}
    project.write(ignoring)
    parts = measure_elsewhere(project, COVERAGE % 100)
    assert merge(project, parts, "-p", project.python).code == 0
    for path in parts.glob("*/results.json"):
        path.write_text(re.sub(r'"3\.\d+\.\d+"', '"3.99.0"', path.read_text()))
    assert_red(merge(project, parts, "-p", project.python), "Couldn't parse", "new.py")


def test_two_projects_with_thresholds_of_their_own_get_no_common_total(project):
    for name, least in {"a": 1, "b": 100}.items():
        project.write({f"{name}/.coveragerc": f"[report]\nfail_under = {least}"})
        project.write({f"{name}/test_it.py": "def test(): pass\ndef other():\n    pass"})
    config = "platforms: {a: {working-directory: a}, b: {working-directory: b}}"
    project.write({"gpu-test.yml": config})
    for name in "ab":
        for which in "12":
            assert shard(project, f"{which}/2", f"all/{name}{which}", "-c", "--platform", name) == 0
    assert_red(merge(project, "all", "-p", project.python), "different folders", code=2)


@pytest.mark.parametrize(
    ("other", "message", "code"),
    [("omit = other.py", "differ in what", 2), ("", "less than the required 100%", 1)],
)
def test_no_suites_coverage_settings_take_the_place_of_anothers(project, other, message, code):
    suites = ", ".join(f"{it}: {{pytest: ., env: {{COVERAGE_RCFILE: {it}.rc}}}}" for it in "ab")
    project.write({"gpu-test.yml": f"coverage: true\nsuites: {{{suites}}}"})
    project.write({"other.py": "def f():\n    pass", "test_it.py": "def test(): import other"})
    project.write(
        {"a.rc": f"[report]\nfail_under = 1\n{other}", "b.rc": "[report]\nfail_under = 100"}
    )
    for name in "ab":
        assert project.run("-i", name, "--out", f"all/{name}").code == 0
    assert_red(merge(project, "all", "-p", project.python), message, code=code)


def test_a_threshold_is_judged_on_the_latest_attempts(project):
    parts = measure_elsewhere(project, COVERAGE % 100)
    project.write({"conftest.py": "import pytest\ndef pytest_runtest_setup(): pytest.skip('no')"})
    assert shard(project, "2/2", parts / "again") == 0
    assert_red(merge(project, parts, "-p", project.python), "less than the required 100%")


@pytest.mark.parametrize("least", [0, 50])
@pytest.mark.thorough
def test_without_python_or_sources_the_data_is_kept_and_no_threshold_passes(project, least):
    parts = measure_elsewhere(project, COVERAGE % least)
    without_python = merge(project, parts, env={"PATH": "/nonexistent"}, out="first")
    shutil.rmtree(project.root / "lib")
    (project.root / "gpu-test.yml").unlink()
    without_sources = merge(project, parts, "-p", project.python)
    for run, message in [(without_python, "no `python`"), (without_sources, "lib/__init__.py")]:
        if least:
            assert_red(run, "`fail-under` cannot be judged", message, code=2)
        else:
            assert (run.code, message in run.results["suites"][0]["warnings"][0]) == (0, True)
        assert (run.out / ".coverage").exists()
        assert not (run.out / "coverage.json").exists()
