"""A coverage total is whole or absent, and a threshold passes only on a whole one."""

import json
import shutil

import pytest

from support.coverage_data import coverage
from support.github_job import commit_all
from support.merging import FILES, assert_red, merge, shard

UNTESTED = "def f():\n" + "    y = 1\n" * 20
COVERED = {"pkg/__init__.py": "x = 1", "test_it.py": "import pkg\ndef test_it(): pass"}
REQUIRED = "coverage: {source: [pkg], fail-under: 90}\n"
TWO_SUITES = {
    "pkg/__init__.py": "",
    **{f"pkg/{name}.py": "def f():\n    return 1" for name in "ab"},
    **{
        f"{name}/test_{name}.py": f"from pkg import {name}\ndef test(): {name}.f()" for name in "ab"
    },
}


def assert_no_total(run, phrase, code=1):
    notes = run.results["coverage_notes"]
    assert (run.code, "coverage" in run.results) == (code, False)
    assert phrase in "\n".join(notes["missing"])
    for text in [run.console, *((run.out / n).read_text() for n in ("summary.md", "report.html"))]:
        assert phrase in text
    assert not (run.out / "coverage.xml").exists()


def test_a_checkout_of_another_commit_gives_no_total(project):
    project.write({**COVERED, "pkg/untested.py": UNTESTED, "gpu-test.yml": REQUIRED})
    commit_all(project)
    shard(project, "1/2", "all/1")
    shard(project, "2/2", "all/2")
    project.write({"pkg/untested.py": ""})
    commit_all(project)
    assert_no_total(merge(project, "all", "-p", project.python), "is checked out", code=2)


def test_a_merge_that_would_omit_other_files_than_its_parts_gives_no_total(project):
    project.write({**COVERED, "pkg/cuda.py": UNTESTED, "gpu-test.yml": REQUIRED})
    project.write({".coveragerc": "[report]\nomit = pkg/${ABSENT_DEVICE-cuda}.py"})
    on_gpu = {"ABSENT_DEVICE": "rocm"}
    for n in "12":
        shard(project, f"{n}/2", f"all/{n}", env=on_gpu)
    assert_no_total(merge(project, "all", "-p", project.python), "leave out other code", code=2)
    assert_red(merge(project, "all", "-p", project.python, env=on_gpu), "less than the required")


def test_a_job_that_selects_tests_does_not_turn_off_the_threshold_of_whole_shards(project):
    project.write({**COVERED, "pkg/untested.py": UNTESTED, "gpu-test.yml": REQUIRED})
    shard(project, "1/2", "all/1")
    shard(project, "2/2", "all/2")
    shard(project, "1/1", "all/smoke", "--job=smoke", "--", "-k", "it")
    assert_red(merge(project, "all", "-p", project.python), "less than the required 90%")


@pytest.mark.parametrize(
    "suite",
    [
        pytest.param("pytest: ''", marks=pytest.mark.oldest_python),
        "pytest: '', workers: 2",
        "run: $GPU_TEST_PYTHON -m pytest",
    ],
)
@pytest.mark.thorough
def test_pytest_cov_with_no_source_measures_what_it_does_under_pytest(project, suite):
    project.load_plugins()
    project.write({**COVERED, "pytest.ini": "[pytest]\naddopts = --cov --cov-report=json"})
    report = project.root / "coverage.json"
    project.pytest()
    expected = json.loads(report.read_text())["files"].keys()
    report.unlink()
    project.write({"gpu-test.yml": f"suites: {{it: {{{suite}}}}}"})
    project.run().assert_passed(1)
    assert json.loads(report.read_text())["files"].keys() == expected


def test_a_crash_does_not_lift_pytest_covs_total_by_losing_files(project):
    project.load_plugins()
    project.write({"untested.py": UNTESTED, "pytest.ini": "[pytest]\naddopts = --cov"})
    project.write("""
        import os
        def test_imports(): import untested
        def test_crashes_once(): os.path.exists("seen") or (open("seen", "w"), os.abort())
    """)
    run = project.run("--retries=1", "--", "--cov-fail-under=60")
    assert (run.code, run.outcomes["(coverage)"]) == (1, "error")


def test_a_source_file_that_cannot_be_parsed_rules_out_a_total(project):
    project.write({**COVERED, "pkg/broken.py": "def f(:", "gpu-test.yml": REQUIRED})
    assert_no_total(project.run(), "broken.py")
    project.write({"gpu-test.yml": "coverage: {source: [pkg]}"})
    assert_no_total(project.run(), "broken.py", code=0)
    project.write({".coveragerc": "[report]\nignore_errors = true"})
    assert project.run().results["coverage"]["total"] == 100


@pytest.mark.oldest_python
@pytest.mark.thorough
def test_only_a_file_that_the_tests_made_may_be_gone(project):
    project.write({**COVERED, "pkg/untested.py": UNTESTED, "gpu-test.yml": REQUIRED})
    project.write("import os, pkg\ndef test_it(): os.remove('pkg/untested.py')")
    assert_no_total(project.run(), "untested.py")
    project.write("""
        import os, pkg, runpy
        def test_it():
            with open("pkg/made.py", "w") as file: file.write("y = 1")
            runpy.run_path("pkg/made.py")
            os.remove("pkg/made.py")
    """)
    run = project.run()
    assert (run.code, run.results["coverage"]["total"]) == (0, 100)


@pytest.mark.parametrize(
    ("sabotage", "phrase"),
    [
        ("import sqlite3; sqlite3.connect = None", "could not save its data"),
        ("open(f'{FRAGMENTS}/.coverage.torn', 'w').write('torn')", ".coverage.torn: it is damaged"),
    ],
)
@pytest.mark.thorough
def test_data_that_was_not_saved_rules_out_a_total(project, sabotage, phrase):
    setup = "import os, pkg\nFRAGMENTS = os.environ['FRAGMENTS']\nos.makedirs(FRAGMENTS)"
    test = f"{setup}\ndef test_it(): {sabotage}"
    project.write({**COVERED, "test_it.py": test, "gpu-test.yml": REQUIRED})
    fragments = project.root / "out/coverage-fragments"
    run = project.run("--out", "out", env={"FRAGMENTS": str(fragments)})
    run.out = fragments.parent
    assert_no_total(run, phrase)
    report = ["coverage", "report", "-p", project.python, "--data-file", "out/.coverage"]
    done = project.call(*report)
    assert (done.returncode, phrase in done.stderr) == (1, True)


@pytest.mark.oldest_python
def test_a_later_save_makes_up_for_one_that_failed(project):
    project.write({**COVERED, "pkg/late.py": "y = 1", "gpu-test.yml": REQUIRED})
    project.write("""
        import pkg, sqlite3
        CONNECT = sqlite3.connect
        def test_breaks(): import pkg.late; sqlite3.connect = None
        def test_mends(): sqlite3.connect = CONNECT
    """)
    run = project.run()
    assert (run.code, run.results["coverage"]["total"]) == (0, 100)


@pytest.mark.oldest_python
@pytest.mark.parametrize(
    ("source", "imported"), [("", "hidden.untested"), ("source: [pkg, hidden], ", "hidden")]
)
@pytest.mark.thorough
def test_the_files_of_a_killed_process_still_count(project, source, imported):
    child = f"import sys; sys.path.append('src'); import os, {imported}; os.kill(os.getpid(), 9)"
    project.write(
        {
            **COVERED,
            "src/hidden/__init__.py": "",
            "src/hidden/untested.py": UNTESTED,
            "test_child.py": f"""
                import subprocess, sys
                def test_it(): subprocess.run([sys.executable, "-c", {child!r}])
            """,
            "gpu-test.yml": f"coverage: {{{source}fail-under: 90}}",
        }
    )
    run = project.run()
    assert (run.code, run.results["coverage"]["too_low"]) == (1, True)
    assert "src/hidden/untested.py" in run.console


@pytest.mark.parametrize(
    ("source", "second", "phrase"),
    [
        ("", "{run: $PY -I -c pass}", "no Python was measured"),
        ("source: [pkg], ", "{run: rm -r $FRAGMENTS}", "was deleted"),
        ("source: [pkg], ", "{pytest: , setup: 'false'}", "it did not run"),
    ],
)
@pytest.mark.thorough
def test_a_suite_without_data_rules_out_a_total(project, source, second, phrase):
    suites = f"suites: {{a: {{pytest: }}, b: {second}}}"
    project.write({**COVERED, "gpu-test.yml": f"coverage: {{{source}fail-under: 90}}\n{suites}"})
    fragments = project.root / "gpu-test-results/coverage-fragments"
    assert_no_total(project.run(env={"PY": project.python, "FRAGMENTS": str(fragments)}), phrase)


def test_a_command_that_runs_no_python_takes_nothing_from_a_source(project):
    suites = "suites: {a: {pytest: }, b: {run: 'true'}}"
    project.write({**COVERED, "gpu-test.yml": REQUIRED + suites})
    run = project.run()
    assert (run.code, run.results["coverage"]["total"]) == (0, 100)


def test_a_broken_configuration_does_not_turn_its_threshold_off(project):
    project.write({**COVERED, ".coveragerc": "[report]\nfail_under = 90\nnonsense"})
    assert_no_total(project.run("-c"), "cannot start")


@pytest.mark.parametrize("left_out", ["a (mode=off)", "lint"])
def test_leaving_out_an_unmeasured_variant_keeps_the_threshold(project, left_out):
    suites = """suites:
      a: {pytest: a, variants: {mode: {measured: {}, "off": {coverage: false}}}}
      lint: {run: 'true', variants: {tool: {ruff: {coverage: false}}}}
    """
    project.write({**TWO_SUITES, "gpu-test.yml": REQUIRED + suites})
    run = project.run("-x", left_out)
    assert (run.code, "is not judged" in run.console) == (1, False)


def test_a_threshold_is_not_judged_on_a_part_that_the_user_asked_for(project):
    suites = "suites: {a: {pytest: a}, b: {pytest: b%s}, lint: {run: 'true', coverage: false}}"
    project.write({**TWO_SUITES, "gpu-test.yml": REQUIRED + suites % ""})
    assert "coverage_notes" not in project.run("-x", "lint").results
    for name in "ab":
        run = project.run("-i", name, "--out", f"parts/{name}")
        assert (run.code, "The required 90% is not judged" in run.console) == (0, True)
    merged = merge(project, "parts", "-p", project.python).results
    assert (merged["coverage"]["total"], "coverage_notes" in merged) == (100, False)

    unmet = ", require: {commands: [no-such-tool], unmet: skip}"
    project.write({"gpu-test.yml": REQUIRED + suites % unmet})
    whole = project.run()
    assert [shard(project, f"{n}/2", f"shards/{n}") for n in "12"] == [0, 0]
    for run in whole, merge(project, "shards", "-p", project.python):
        assert (run.code, run.results["coverage_notes"]["partial"]) == (0, "suite `b` did not run")
        assert "is not judged" in (run.out / "summary.md").read_text()


@pytest.mark.parametrize(
    ("paths", "named", "code"),
    [("a b", ".", 1), ("a", "a", 1), ("''", "a", 1), ("a b", "a", 0), ("''", "a/test_a.py", 0)],
)
def test_a_named_folder_that_may_hold_all_tests_keeps_the_threshold(project, paths, named, code):
    config = REQUIRED + f"suites: {{unit: {{pytest: {paths}}}}}"
    project.write({**TWO_SUITES, "pkg/untested.py": UNTESTED, "gpu-test.yml": config})
    run = project.run(named)
    assert (run.code, run.results["coverage"]["too_low"]) == (code, bool(code))


@pytest.mark.parametrize(("coverage", "code"), [("true", 2), ("{fail-under: 0}", 0)])
@pytest.mark.parametrize("own", ["[report]\nfail_under = 90", "[run]\nplugins = strict"])
def test_a_threshold_in_a_suites_own_folder_is_not_dropped_in_silence(project, own, coverage, code):
    config = f"coverage: {coverage}\nsuites: {{a: {{pytest: ., working-directory: a}}}}"
    project.write({"gpu-test.yml": config, "a/.coveragerc": own})
    project.write({"a/strict.py": "def coverage_init(registry, options): pass"})
    project.write({"a/test_a.py": "def test(): pass\n" + UNTESTED})
    run = project.run()
    message = "`fail_under`, or one that its `plugins` may set, in a suite's folder, a,"
    assert (run.code, message in run.console) == (code, bool(code))


def test_arguments_that_no_measured_suite_gets_keep_the_threshold(project):
    config = """
        coverage: {fail-under: 100}
        suites: {a: {run: python lib.py}, b: {pytest: ., coverage: false}}
    """
    project.write({"gpu-test.yml": config, "lib.py": UNTESTED, "test_it.py": "def test(): pass"})
    run = project.run("--", "-k", "test")
    assert (run.code, run.results["coverage"]["too_low"]) == (1, True)


def test_a_suite_that_is_not_measured_does_not_make_a_run_a_selection(project):
    config = (
        "coverage: {fail-under: 100}\nsuites: {a: {pytest: a}, b: {pytest: b, coverage: false}}"
    )
    test = "def test(): pass\n" + UNTESTED
    project.write({"gpu-test.yml": config, "a/test_a.py": test, "b/test_b.py": test})
    assert project.run("a").code == 1

    project.run("-i", "a", "--shard", "1/2", "--out", "parts/1")
    project.run("-i", "a", "--shard", "2/2", "--out", "parts/2")
    project.run("b/test_b.py", "--job", "smoke", "--out", "parts/3")
    merged = project.call("merge", "parts", "--python", project.python)
    assert (merged.returncode, "less than the required" in merged.stderr) == (1, True)


def test_a_file_that_a_later_suite_deletes_does_not_raise_the_total(project):
    config = """
        coverage: {fail-under: 100}
        suites: {a: {pytest: .}, b: {run: rm lib.py, coverage: false}}
    """
    project.write({"gpu-test.yml": config, "lib.py": UNTESTED})
    project.write("def test(): import lib")
    run = project.run()
    assert (run.code, "lib.py" in run.results["reason"]) == (1, True)


def test_a_source_that_nothing_imports_is_named(project):
    project.write({**COVERED, "gpu-test.yml": "coverage: {source: [pkg, kernles, json]}"})
    run = project.run()
    [warning] = run.results["coverage_notes"]["warnings"]
    assert "`kernles`" in warning and warning in run.console


def test_a_changed_file_that_was_never_measured_is_in_every_report(project):
    project.write({**COVERED, ".coveragerc": "[run]\nomit = left_out.py"})
    commit_all(project)
    project.write({"fused.py": UNTESTED, "left_out.py": UNTESTED, "comment.py": "# nothing"})
    run = project.run("-c", "--base", "HEAD")
    assert run.results["coverage"]["changed"]["unmeasured"] == ["fused.py"]
    assert "not measured: fused.py" in run.console
    assert all("fused.py" in (run.out / name).read_text() for name in ("summary.md", "report.html"))


def test_patch_subprocess_reaches_a_child_with_a_path_of_its_own(project):
    project.write(
        {
            ".coveragerc": "[run]\nsource = .\nbranch = true\npatch = subprocess",
            "own.py": "x = 1",
            "plain.py": "x = 1",
            "test_it.py": """
                import os, subprocess, sys
                def test_it():
                    subprocess.run([sys.executable, "own.py"], env={**os.environ, "PYTHONPATH": "."})
                    subprocess.run([sys.executable, "plain.py"])
            """,
        }
    )
    coverage(project, "run", "-m", "pytest", "-q")
    coverage(project, "json", "-o", project.folder / "peer.json")
    theirs = json.loads((project.folder / "peer.json").read_text())
    ours = json.loads((project.run("-c").out / "coverage.json").read_text())
    assert (ours["files"], ours["totals"]["percent_covered"]) == (theirs["files"], 100)
    assert not list(project.root.glob(".coverage.*"))


def test_a_merge_has_no_total_unless_every_shard_has_its_data(project):
    project.write({**FILES, ".coveragerc": "[run]\nsource = lib\n[report]\nfail_under = 10"})
    assert [shard(project, f"{n}/2", n, "-c") for n in "12"] == [0, 0]
    assert shard(project, "2/2", "unmeasured") == 0
    python = ["-p", project.python]
    assert merge(project, "1", "2", *python).results["coverage"]["total"] == 100
    assert_no_total(merge(project, "1", *python), "not those of one finished run")
    assert_no_total(merge(project, "1", "unmeasured", *python), "without being measured")
    (project.root / "2/.coverage").unlink()
    assert_no_total(merge(project, "1", "2", *python), "it was measured, but has no .coverage")

    (project.root / ".coveragerc").unlink()
    for name in ["1/.coverage", "1/measured.json", "2/measured.json"]:
        (project.root / name).unlink()
    assert_red(merge(project, "1", "2", *python), "`fail-under` cannot be judged")


@pytest.mark.plugins
@pytest.mark.parametrize("words", ["-c", "-- --cov=pkg"])
@pytest.mark.thorough
def test_a_merge_reads_coverage_pys_settings_with_the_suites_variables(project, words):
    settings = "[run]\nsource = pkg\n[report]\nfail_under = 90\nomit = ${OMIT-pkg/untested.py}"
    project.write({**COVERED, "pkg/untested.py": UNTESTED, ".coveragerc": settings})
    project.write({"gpu-test.yml": "suites: {unit: {pytest: ., env: {OMIT: nothing.py}}}"})
    assert [shard(project, f"{n}/2", n, *words.split()) for n in "12"] == [0, 0]
    assert_red(merge(project, "1", "2", "-p", project.python), "less than the required 90%")


def test_a_rerun_that_is_not_measured_does_not_redeem_a_threshold(project):
    project.write({**COVERED, "pkg/untested.py": UNTESTED, "strict.yml": REQUIRED})
    assert project.run("--config=strict.yml", "--out=1").code == 1
    assert project.run("--out=2").code == 0
    assert_red(merge(project, "1", "2"), "the coverage threshold failed in 1")


def test_a_report_that_cannot_be_written_is_an_error_even_without_a_threshold(project):
    project.write("import os\ndef test(): os.makedirs('gpu-test-results/coverage.xml/in-the-way')")
    assert_red(project.run("-c"), "cannot report coverage", code=3)


def test_a_merge_fails_a_threshold_that_its_parts_never_heard_of(project):
    project.write(COVERED)
    project.run("--out", "unaware")
    project.write({"gpu-test.yml": REQUIRED + "suites: {a: {pytest: , coverage: false}}"})
    project.run("--out", "aware")
    assert_no_total(merge(project, "unaware"), "no part was measured")
    run = merge(project, "aware")
    assert (run.code, "is not judged" in run.console) == (0, True)


@pytest.mark.plugins
@pytest.mark.parametrize(
    ("least", "mode"),
    [
        pytest.param(80, [], marks=pytest.mark.oldest_python),
        (95, ["-j2"]),
        (80, ["--isolate=file"]),
    ],
)
@pytest.mark.thorough
def test_pytest_covs_threshold_is_judged_on_all_shards(project, least, mode):
    project.write(
        {
            **FILES,
            "lib/unused.py": "x = 1",
            "lib/omitted.py": UNTESTED,
            "own.ini": f"[report]\nomit = */omitted.py\nfail_under = {least}",
            "pytest.ini": "[pytest]\naddopts = --cov=lib --cov-config=own.ini",
        }
    )
    expected = project.pytest().returncode
    assert expected == (least > 89)
    home = project.root
    for n in "12":
        project.root = shutil.copytree(home, project.folder / f"runner-{n}")
        assert shard(project, f"{n}/2", project.folder / "all" / n, *mode) == 0
        shutil.rmtree(project.root)
    project.root = home
    run = merge(project, project.folder / "all", "-p", project.python)
    assert (run.code, "by pytest-cov: 88.88% covered" in run.console) == (expected, bool(expected))

    (project.folder / "all/2/measured.json").unlink()
    run = merge(project, project.folder / "all", "-p", project.python)
    assert_red(run, "threshold cannot be judged")


@pytest.mark.parametrize("order", [("strict", "plain"), ("plain", "strict")])
def test_the_highest_threshold_among_the_suites_rcfiles_counts(project, order):
    suites = {"strict": "{pytest: ., env: {COVERAGE_RCFILE: gpu.rc}}", "plain": "{pytest: .}"}
    config = "coverage: true\nsuites:\n" + "".join(f"  {it}: {suites[it]}\n" for it in order)
    project.write({"gpu-test.yml": config, "gpu.rc": "[report]\nfail_under = 90"})
    project.write("def test(): pass\ndef unused():\n    return 1")
    run = project.run()
    assert (run.code, run.results["coverage"]["fail_under"]) == (1, 90)


def test_suites_that_leave_different_files_out_of_the_report_have_no_total(project):
    variants = "{kind: {a: {env: {OTHER: none}}, b: {env: {OTHER: unused}}}}"
    files = {
        "gpu-test.yml": f"coverage: true\nsuites: {{it: {{pytest: ., variants: {variants}}}}}",
        ".coveragerc": "[run]\nsource = .\n[report]\nomit = ${OTHER}.py\nfail_under = 90",
    }
    project.write({**files, "test_it.py": "def test(): pass", "unused.py": "x = 1"})
    run = project.run()
    assert (run.code, "differ in what coverage.py's `[report]`" in run.console) == (2, True)


def test_relative_files_does_not_take_a_nested_file_for_its_namesake(project):
    files = {".coveragerc": "[run]\nrelative_files = true", "models/net.py": "x = 1"}
    files["vision/models/net.py"] = "def unused():\n    return 1"
    project.write({**files, "test_it.py": "import models.net, vision.models.net\ndef test(): pass"})
    run = project.run("-c")
    assert "vision/models/net.py" in json.loads((run.out / "coverage.json").read_text())["files"]
