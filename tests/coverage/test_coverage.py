"""`run -c` covers the lines that coverage.py itself would, however the tests are run or end."""

import json
import signal
import subprocess

import pytest

FUNCTIONS = ["first", "second", "crash", "child", "spawned", "forked", "pooled", "ranked", "unused"]
PROJECT = {
    ".coveragerc": "[run]\nsource = app",
    "app/__init__.py": "SIZE = 2",
    "app/never.py": "UNSEEN = 1",
    "app/core.py": "".join(
        f"def {name}(x=1):\n    if x:\n        x += 1\n    return x\n" for name in FUNCTIONS
    ),
    "app/plugin.py": "def pytest_configure():\n    pass\ndef pytest_unconfigure():\n    pass",
    "pytest.ini": "[pytest]\naddopts = -p app.plugin",
    "conftest.py": "import app",
    "test_a.py": "import library\nfrom app import core\ndef test_a(): core.first()",
    "test_b.py": "import library\nfrom app import core\ndef test_b(): core.second(0)",
}
CHILDREN = """
    import multiprocessing, os, subprocess, sys
    from app import core
    def test_subprocess(tmp_path):
        code = f"import sys; sys.path.append({os.getcwd()!r}); import app.core; app.core.child()"
        done = subprocess.run([sys.executable, "-c", code], cwd=str(tmp_path), capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
    def test_processes():
        for method, target in [("spawn", core.spawned), ("fork", core.forked)]:
            process = multiprocessing.get_context(method).Process(target=target)
            process.start(); process.join()
    def test_pool():
        with multiprocessing.get_context("fork").Pool(1) as pool: pool.map(core.pooled, [1])
"""


@pytest.fixture
def app(project):
    project.write(PROJECT)
    project.install({"library.py": "VALUE = 1"})
    return project


def coverage(project, *args):
    command = [project.python, "-m", "coverage", *args]
    subprocess.run(command, cwd=project.root, env=project.env, check=True)


def figures(report):
    """For each file, the lines that ran and the branches that did not."""
    files = json.loads(report.read_text())["files"]
    return {
        name: (set(file["executed_lines"]), file.get("missing_branches"))
        for name, file in files.items()
    }


def our_figures(run):
    return figures(run.out / "coverage.json")


def figures_of_coverage_run(project, *options):
    coverage(project, "run", *options, "-m", "pytest", "-q")
    return take_figures(project)


def take_figures(project):
    """Reports on the project's `.coverage` with coverage.py, and deletes the file."""
    coverage(project, "json", "-o", project.folder / "peer.json")
    (project.root / ".coverage").unlink()
    return figures(project.folder / "peer.json")


def called(run):
    """The names of the functions in `app/core.py` that ran to their last line."""
    lines = our_figures(run)["app/core.py"][0]
    return {name for index, name in enumerate(FUNCTIONS) if 4 * index + 4 in lines}


@pytest.mark.plugins
@pytest.mark.parametrize(
    "options",
    [[], pytest.param(["--branch"], marks=pytest.mark.oldest_python), ["--source=."]],
    ids=" ".join,
)
@pytest.mark.thorough
def test_every_way_to_run_covers_what_coverage_run_does(app, options):
    expected = figures_of_coverage_run(app, *options)
    assert expected["app/never.py"][0] == set()
    keys = {"--branch": "{branch: true}", "--source=.": "{source: .}"}
    app.write({"gpu-test.yml": f"coverage: {keys[options[0]] if options else ''}"})
    for mode in [[], ["-j", "2"], ["--isolate", "file"]]:
        run = app.run("-v", *mode)
        run.assert_passed(2)
        assert our_figures(run) == expected
    assert "forked from the snapshot" in run.console
    written = {path.name for path in run.out.glob("*coverage*")}
    assert written == {".coverage", "coverage.json", "coverage.xml"}
    assert "TOTAL" in run.console
    assert not list(app.root.glob(".coverage.*"))


@pytest.mark.oldest_python
def test_with_no_source_all_but_gpu_test_itself_is_measured(app):
    (app.root / ".coveragerc").unlink()
    assert our_figures(app.run("-c", "--isolate", "file")) == figures_of_coverage_run(app)


@pytest.mark.parametrize("source", ["big", "big.part"])
@pytest.mark.thorough
def test_a_measured_library_keeps_its_import_time_lines(app, source):
    app.install(
        {
            "library.py": "import big",
            "big/__init__.py": "from big import part",
            "big/part/__init__.py": "import os\nif 'LATE' in os.environ:\n    LATE = 1",
        }
    )
    late = "import os; os.environ['LATE'] = '1'\nimport library\ndef test_c(): pass"
    app.write({".coveragerc": f"[run]\nsource = {source}", "test_c.py": late})
    run = app.run("-c", "--isolate", "file")
    assert our_figures(run)[str(app.libraries / "big/part/__init__.py")][0] == {1, 2, 3}


@pytest.mark.oldest_python
@pytest.mark.parametrize("suite", ["pytest: test_it.py", "run: python -m pytest test_it.py"])
@pytest.mark.thorough
def test_a_killed_process_loses_only_its_last_test(app, suite):
    app.write("""
        import os
        from app import core
        def test_before(): core.first()
        def test_crash(): core.crash(); os.kill(os.getpid(), 9)
    """)
    app.write({"gpu-test.yml": f"suites: {{it: {{{suite}}}}}"})
    run = app.run("-c")
    assert (run.code, called(run)) == (1, {"first"})
    assert "app/never.py" in our_figures(run)


def test_restarts_and_retries_are_measured(app):
    app.write("""
        import ctypes, os, time
        from app import core
        def test_before(): core.first()
        def test_crashes_once():
            if not os.path.exists("tried"): open("tried", "w"); ctypes.string_at(0)
            core.crash()
        def test_after(): core.second()
    """)
    run = app.run("-c", "--retries", "1", "--", "test_it.py")
    assert (run.code, called(run)) == (0, {"first", "crash", "second"})


@pytest.mark.oldest_python
@pytest.mark.parametrize("settings", ["", "branch = true\nconcurrency = multiprocessing"])
@pytest.mark.thorough
def test_children_are_measured_in_any_folder(app, settings):
    app.write({"test_it.py": CHILDREN, ".coveragerc": f"[run]\nsource = app\n{settings}"})
    run = app.run("-c", "--", "test_it.py")
    run.assert_passed(3)
    assert called(run) == {"child", "spawned", "forked", "pooled"}
    assert "warning:" not in run.console
    assert not list(app.root.glob(".coverage.*"))


def test_a_childs_stderr_gets_no_warning_of_ours(app):
    app.write({"test_it.py": CHILDREN, ".coveragerc": "[run]\nunheard_of = 1"})
    run = app.run("-c", "--", "test_it.py", "-k", "subprocess")
    run.assert_passed(1)
    assert run.console.count("unheard_of") == 1


@pytest.mark.torch
@pytest.mark.slow
def test_ranks_are_measured_and_still_forked(app):
    app.write("""
        import os, pytest
        from app import core
        @pytest.mark.distributed(world_size=2)
        def test_ranks():
            if os.environ["RANK"] == "1": core.ranked()
            assert b"snapshot" in open("/proc/self/cmdline", "rb").read()
    """)
    run = app.run("-c", "--", "test_it.py")
    run.assert_passed(1)
    assert called(run) == {"ranked"}


@pytest.mark.oldest_python
@pytest.mark.thorough
def test_suites_of_each_kind_and_folder_add_up(app):
    app.write(
        {
            ".coveragerc": "[run]\nsource = app\nrelative_files = true",
            "sub/script.py": "from app import core; core.child()",
            "sub/other.py": "from app import core; core.unused()",
            "gpu-test.yml": """
                coverage: true
                prepend: {PYTHONPATH: $WORKSPACE}
                suites:
                  unit: {pytest: test_a.py}
                  script: {script: script.py, working-directory: sub}
                  left-out: {script: other.py, working-directory: sub, coverage: false}
                  shell:
                    run: |
                      python -m pytest test_b.py
                      cd sub; PYTHONPATH=.. python -c 'import app.core; app.core.forked()'
            """,
        }
    )
    run = app.run()
    assert (run.code, called(run)) == (0, {"first", "child", "second", "forked"})
    assert all(name.startswith("app/") for name in our_figures(run))


@pytest.mark.slow
@pytest.mark.plugins
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("", ""),
        ("", "--cov-branch"),
        pytest.param("--branch", "", marks=pytest.mark.oldest_python),
        ("--branch", "--cov-branch"),
    ],
)
@pytest.mark.thorough
def test_a_narrower_cov_of_the_users_gets_its_figures_and_we_get_ours(app, ours, theirs):
    expected = figures_of_coverage_run(app, "--source=.", *ours.split())
    options = f"--cov=app --cov-report= {theirs}"
    assert app.pytest(*options.split()).returncode == 0
    expected_by_them = take_figures(app)

    calls = "python -m pytest test_a.py; python -m pytest test_b.py"
    shell = f"run: {calls}, env: {{PYTEST_ADDOPTS: {options} --cov-append}}"
    for suite in [f"pytest: {options}, workers: 2", shell]:
        keys = f"coverage: {{source: ., branch: {str(bool(ours)).lower()}}}"
        app.write({"gpu-test.yml": f"{keys}\nsuites: {{it: {{{suite}}}}}"})
        run = app.run()
        run.assert_passed(2)
        assert (our_figures(run), take_figures(app)) == (expected, expected_by_them)


@pytest.mark.oldest_python
@pytest.mark.plugins
def test_children_that_the_users_cov_follows_too_count_for_both(app):
    # Before coverage.py had `patch`, pytest-cov measured subprocesses by itself.
    has_patch = subprocess.run([app.python, "-c", "import coverage.patch"]).returncode == 0
    app.write({"test_it.py": CHILDREN, ".coveragerc": "[run]\npatch = subprocess" * has_patch})
    app.write({"gpu-test.yml": "coverage: {source: app, branch: true}"})
    run = app.run("--", "test_it.py", f"--cov={app.root}/app", "-k", "subprocess")
    assert (run.code, called(run)) == (0, {"child"})
    assert 4 * FUNCTIONS.index("child") + 4 in take_figures(app)["app/core.py"][0]


def test_a_threshold_is_judged_on_this_runs_data_alone(app):
    app.write({"gpu-test.yml": "coverage: {fail-under: 35, omit: app/plugin.py, reports: lcov}"})
    enough = app.run()
    assert (enough.code, enough.results["coverage"]["too_low"]) == (0, False)
    assert app.run("--", "test_b.py").results["coverage_notes"]["partial"]
    (app.root / "test_a.py").unlink()
    run = app.run()
    assert (run.code, run.results["status"], run.outcomes) == (
        1,
        "failed",
        {"test_b.py::test_b": "passed"},
    )
    assert "less than the required 35%" in run.results["reason"]
    assert {path.name for path in run.out.glob("coverage*")} == {"coverage.lcov"}


@pytest.mark.parametrize(
    ("name", "text", "code"),
    [
        (".coveragerc", "[report]\nfail_under = 99\ninclude = nothing/*", 1),
        (".coveragerc", "[report]\nfail_under = 0\ninclude = nothing/*", 0),
        ("pyproject.toml", "[tool.coverage.report]\nfail_under = 99\ninclude = ['nothing/*']", 1),
    ],
)
@pytest.mark.thorough
def test_the_projects_threshold_is_not_met_by_having_no_report(project, name, text, code):
    project.write({name: text, "test_it.py": "def test(): pass"})
    assert project.run("-c").code == code


def test_a_run_that_does_not_measure_leaves_no_older_report_to_upload(project):
    project.write("def test(): pass")
    assert (project.run("-c").out / "coverage.xml").exists()
    assert list(project.run().out.glob("*coverage*")) == []


@pytest.mark.plugins
@pytest.mark.parametrize(("keys", "code"), [("true", 0), ("{fail-under: 1}", 1)])
@pytest.mark.thorough
def test_without_coverage_py_the_tests_run_all_the_same(app, keys, code):
    app.install({"coverage.py": "raise ModuleNotFoundError('gone', name='coverage')"})
    suite = "{pytest: -p no:cov -p no:pytest_cov, workers: 2}"
    app.write({"gpu-test.yml": f"coverage: {keys}\nsuites: {{a: {suite}, b: {suite}}}"})
    run = app.run()
    assert [suite["status"] for suite in run.results["suites"]] == ["passed"] * 2
    assert (run.code, run.console.count("warning:")) == (code, 1 - code)
    assert "lacks coverage.py" in run.console


def test_a_report_that_fails_is_only_a_warning(app):
    app.write({"gpu-test.yml": "coverage: {include: nothing/*}"})
    run = app.run()
    run.assert_passed(2)
    assert "cannot report coverage: " in run.console


def test_a_cancelled_run_keeps_its_fragments_and_the_next_erases_them(app):
    app.write("""
        import signal, time
        from app import core
        def test_before(): core.child()
        def test_stuck():
            signal.signal(signal.SIGINT, signal.SIG_IGN); open("ready", "w"); time.sleep(600)
    """)
    process = app.start("-c", "--", "test_it.py")
    app.wait_for("ready")
    process.send_signal(signal.SIGTERM)
    run = app.finish(process)
    assert (run.code, (run.out / "coverage.json").exists()) == (143, False)
    assert app.call("coverage", "combine", "--keep", run.out / "coverage-fragments").returncode == 0
    assert 4 * FUNCTIONS.index("child") + 4 in take_figures(app)["app/core.py"][0]
    assert called(app.run("-c", "--", "test_a.py")) == {"first"}


@pytest.mark.parametrize(
    ("text", "args", "is_on"),
    [
        ("", [], False),
        ("coverage: false", ["-c"], True),
        ("coverage:\nplatforms: {cpu: {coverage: false}}", ["--platform", "cpu"], False),
        ("coverage: false\nplatforms: {cpu: {coverage: {}}}", ["--platform", "cpu"], True),
        ("suites: {it: {pytest: , coverage: false}}", ["-c"], False),
    ],
)
@pytest.mark.thorough
def test_the_most_specific_switch_decides(project, text, args, is_on):
    test = f"import os\ndef test_it(): assert ('GPU_TEST_COVERAGE' in os.environ) == {is_on}"
    project.write({"gpu-test.yml": text, "test_it.py": test})
    run = project.run(*args)
    run.assert_passed(1)
    assert (run.out / ".coverage").exists() == is_on


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("maybe", "invalid value `maybe`"),
        ("{reports: [pdf]}", "the reports are text, json"),
        ("{fail-under: 101}", "from 0 to 100"),
        ("{sources: app}", "unknown key `sources`"),
    ],
)
def test_a_wrong_value_is_refused_before_any_test(app, keys, message):
    app.write({"gpu-test.yml": f"coverage: {keys}"})
    run = app.run()
    assert (run.code, run.tests) == (2, {})
    assert message in run.console
