"""Conftests see one whole session, and a worker looks like a pytest that the user has started."""

import json
from xml.etree import ElementTree

import pytest

from support.run import wait_for

pytestmark = pytest.mark.oldest_python

DIVISIONS = [[], ["-j", "2"], ["--isolate", "file"], ["--isolate", "test"], ["--retries", "1"]]
every_division = pytest.mark.parametrize("flags", DIVISIONS, ids=" ".join)
RECORDER = """
    import json
    seen = []
    def pytest_runtest_logreport(report):
        if report.when == "call" or report.failed:
            seen.append([report.nodeid.partition("::")[2], report.outcome])
    def pytest_sessionfinish(session, exitstatus):
        if not hasattr(session.config, "workerinput"):
            whole = [sorted(seen), session.testscollected, exitstatus]
            json.dump(whole, open("session.json", "w"))
"""


@every_division
@pytest.mark.parametrize("last", ["", "def test_z(): os.abort()"], ids=["", "the last crashes"])
@pytest.mark.thorough
def test_the_last_session_has_every_test_once(project, flags, last):
    project.write(
        {
            "conftest.py": RECORDER,
            "test_a.py": "import os\ndef test_a(): pass\ndef test_b(): os.abort()",
            "test_b.py": f"import os\ndef test_c(): assert 0\ndef test_d(): pass\n{last}",
        }
    )
    run = project.run(*flags, "--", "--junitxml=pytest.xml")
    outcomes = sorted([id.partition("::")[2], outcome] for id, outcome in run.outcomes.items())
    assert len(outcomes) == 4 + bool(last)
    assert json.loads(project.lines("session.json")[0]) == [outcomes, len(outcomes), 1]
    junit = ElementTree.parse(project.root / "pytest.xml")
    failed = sorted(case.get("name") for case in junit.iterfind(".//testcase[failure]"))
    assert failed == [name for name, outcome in outcomes if outcome == "failed"]


def test_a_warning_of_an_import_counts_once_though_the_controller_lacks_its_classes(project):
    tests = """
        import warnings
        class Old(UserWarning): pass
        class Older(Old): pass
        warnings.warn("on import", Older)
        def test(): pass
    """
    hook = """
        def pytest_terminal_summary(terminalreporter, config):
            if not hasattr(config, "workerinput"):
                print(len(terminalreporter.stats["warnings"]), file=open("count", "w"))
    """
    project.write({"conftest.py": hook, "test_a.py": tests, "test_b.py": "def test(): pass"})
    project.run("-j", "2").assert_passed(2)
    assert project.lines("count") == ["1"]


def test_the_controller_gets_a_warning_with_its_classes(project):
    conftest = """
        import known
        def pytest_warning_recorded(warning_message):
            it = warning_message
            facts = issubclass(it.category, DeprecationWarning), isinstance(it.message, known.Old)
            if "PYTEST_XDIST_WORKER" not in known.os.environ: print(*facts, file=open("seen", "a"))
    """
    tests = """
        import known, warnings
        class Older(known.Old): pass
        def test(): warnings.warn("a", known.Old); warnings.warn("b", Older)
    """
    known = "import os\nclass Old(DeprecationWarning): pass"
    project.write({"conftest.py": conftest, "known.py": known, "test_it.py": tests})
    project.run("-j", "2").assert_passed(1)
    assert project.lines("seen") == ["True True"] * 2


@every_division
@pytest.mark.thorough
def test_pytests_summaries_cover_all_workers(project, flags):
    test = "import pytest, warnings\ndef test(): warnings.warn('w{0}'); pytest.skip('s{0}')"
    project.write({f"test_{name}.py": test.format(name) for name in "ab"})
    console = project.run(*flags, "--", "-rsw").console
    for text in ("UserWarning: wa", "UserWarning: wb", ": sa", ": sb"):
        assert console.count(text) == 1


@pytest.mark.parametrize("has_xdist", [False, pytest.param(True, marks=pytest.mark.plugins)])
@pytest.mark.thorough
def test_a_controller_keeps_xdists_contract(project, has_xdist):
    project.write(
        {
            "pytest.ini": "[pytest]\naddopts = -n 2",
            "conftest.py": """
            import os, pytest
            def note(*words): print(*words, file=open("notes", "a"))
            def pytest_configure(config):
                if "PYTEST_XDIST_WORKER" not in os.environ:
                    note("controller")
                    os.environ["FROM_CONTROLLER"] = "yes"
            @pytest.hookimpl(optionalhook=True)
            def pytest_configure_node(node): node.workerinput["data"] = b"in"
            def pytest_sessionfinish(session):
                getattr(session.config, "workeroutput", {})["data"] = b"out"
            @pytest.hookimpl(optionalhook=True)
            def pytest_testnodedown(node, error): note(node.gateway.id, node.workeroutput["data"])
            """,
            "test_it.py": """
            import os
            def test(request, worker_id):
                assert request.config.workerinput["data"] == b"in"
                assert os.environ["FROM_CONTROLLER"] == "yes"
                assert os.environ["PYTEST_XDIST_WORKER"] == worker_id
            """,
        }
    )
    project.run().assert_passed(1)
    assert sorted(project.lines("notes")) == ["controller", "gw0 b'out'", "gw1 b'out'"]


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        ("pytest_runtest_logreport(): os.abort()", "crashed with SIGABRT"),
        ("pytest_runtest_logreport(): os._exit(0)", "ended with exit code 0"),
        ("pytest_runtest_logreport(): 1 / 0", "ZeroDivisionError"),
        ("pytest_sessionfinish(session): session.exitstatus = 7", "exited with code 7"),
    ],
)
@pytest.mark.thorough
def test_a_controller_that_fails_fails_the_run(project, hook, message):
    conftest = f"import os\nif 'PYTEST_XDIST_WORKER' not in os.environ:\n    def {hook}"
    project.write({"conftest.py": conftest, "test_it.py": "def test(): pass"})
    run = project.run("-j", "2")
    assert run.code == 1
    assert any(message in (test["message"] or "") for test in run.tests.values())


@every_division
@pytest.mark.thorough
def test_a_failed_tests_tmp_path_outlives_the_run(project, flags):
    test = "def test(tmp_path): print(tmp_path, file=open('paths', 'a')); assert 0"
    project.write({f"test_{number}.py": test for number in range(5)})
    (project.folder / "tmp").mkdir()
    project.run(*flags, env={"TMPDIR": str(project.folder / "tmp")})
    paths = project.lines("paths")
    assert len(set(paths)) == len(paths) >= 5
    assert all((project.root / path).is_dir() for path in paths)


@pytest.mark.parametrize(
    ("isolation", "named"), [("file", ["test_it.py"]), ("test", ["test_it.py::test_a"])]
)
@pytest.mark.thorough
def test_an_isolated_workers_command_line_names_its_tests(project, isolation, named):
    check = f"import sys\ndef test_a(): assert sys.argv[1:] == {[*named, '-q']}\ndef test_b(): pass"
    project.write({"test_it.py": check, "test_other.py": "def test(): pass"})
    project.run("--isolate", isolation, "--", "-q", ".").assert_passed(3)


@pytest.mark.parametrize("flags", [[], ["--isolate", "file"]], ids=" ".join)
def test_a_test_may_lead_a_process_group_and_sees_its_own_inputs(project, flags):
    project.write("import os\ndef test(): os.setpgrp(); assert os.environ['INPUT_CONFIG'] == 'a'")
    project.run(*flags, env={"INPUT_CONFIG": "a"}).assert_passed(1)


def test_a_plugins_own_loop_runs_the_tests_and_survives_a_crash(project):
    project.write(
        {
            "conftest.py": """
            import os
            def pytest_runtestloop(session):
                os.environ["LOOP"] = "ours"
                for item, following in zip(session.items, [*session.items[1:], None]):
                    item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
                return True
            """,
            "test_it.py": """
            import os
            def test_a(): assert 0
            def test_b(): os.abort()
            def test_c(): assert os.environ["LOOP"] == "ours"
            """,
        }
    )
    assert project.run().outcomes == {"test_a": "failed", "test_b": "failed", "test_c": "passed"}


@pytest.mark.parametrize("items", ["[]", "session.items[::-1]", "session.items * 2"])
def test_a_loop_that_leaves_out_reorders_or_repeats_tests_is_refused(project, items):
    conftest = f"""
        def pytest_runtestloop(session):
            for item in {items}: item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
            return True
    """
    project.write({"conftest.py": conftest, "test_it.py": "def test_a(): pass\ndef test_b(): pass"})
    run = project.run()
    assert run.code == 2
    assert "pytest_runtestloop" in run.console


@every_division
@pytest.mark.thorough
def test_a_secret_is_masked_in_the_file_that_pytest_writes(project, flags):
    project.write("import os\ndef test(): raise OSError(os.environ['HF_TOKEN'])")
    project.run(*flags, "--", "--junitxml=pytest.xml", env={"HF_TOKEN": "hunter2<&>hunter2"})
    failure = ElementTree.parse(project.root / "pytest.xml").find(".//failure")
    assert failure.get("message") == "OSError: ***"
    assert "hunter2" not in failure.text


@every_division
@pytest.mark.thorough
def test_a_quarantined_failure_is_a_skip_in_the_file_that_pytest_writes(project, flags):
    project.write(
        {
            "gpu-test.yml": "quarantine: ['*known*']",
            "test_known.py": "import missing",
            "test_it.py": "import os\ndef test_known(): os.abort()\ndef test_known_too(): assert 0",
            "test_z.py": "def test_new(): assert 0",
        }
    )
    project.run(*flags, "--", "--junitxml=pytest.xml", "--junit-prefix=gpu")
    suite = ElementTree.parse(project.root / "pytest.xml").find("testsuite")
    assert [case.get("name") for case in suite.iterfind("testcase[failure]")] == ["test_new"]
    assert [skip.get("type") for skip in suite.iter("skipped")] == ["quarantine"] * 3
    assert [suite.get(key) for key in ("failures", "errors", "skipped")] == ["1", "0", "3"]


@pytest.mark.parametrize("flags", DIVISIONS[:4], ids=" ".join)
@pytest.mark.thorough
def test_a_conftest_may_fail_the_session_for_what_all_reports_add_up_to(project, flags):
    conftest = """
        sessions, skips = [], []
        def pytest_sessionstart(session): sessions.append(session)
        def pytest_runtest_logreport(report):
            if report.skipped and not hasattr(sessions[0].config, "workerinput"):
                skips.append(report)
                sessions[0].testsfailed += len(skips) == 2
    """
    test = "import pytest\ndef test(): pytest.skip()"
    project.write({"conftest.py": conftest, "test_a.py": test, "test_b.py": test})
    assert project.run(*flags).code == project.pytest().returncode == 1


@pytest.mark.parametrize("flags", [[], ["--isolate", "test"]], ids=" ".join)
@pytest.mark.thorough
def test_a_conftest_finds_the_reports_that_it_keeps_on_each_item(project, flags):
    conftest = """
        import pytest
        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtest_makereport(item, call):
            setattr(item, "rep_" + call.when, (yield).get_result())
        def pytest_sessionfinish(session):
            if not hasattr(session.config, "workerinput"):
                [item.rep_call for item in getattr(session, "items", [])]
    """
    flaky = "import os\ndef test_a(): pass\ndef test_b(): assert os.system('! mkdir tried') == 0"
    project.write({"conftest.py": conftest, "test_it.py": flaky})
    project.run(*flags, "--retries", "1").assert_passed(2)


def test_what_is_run_again_for_another_test_does_not_replace_its_result(project):
    first = "import os\ndef test(): assert os.system('! mkdir tried') == 0"
    second = "import pytest\n@pytest.mark.depends(on=['test_a.py::test'])\ndef test(): pass"
    project.write({"test_a.py": first, "test_b.py": second})
    assert project.run("--isolate", "file", "--", "--junitxml=pytest.xml").code == 1
    suite = ElementTree.parse(project.root / "pytest.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")


def test_what_a_test_records_for_junit_outlives_its_process(project):
    test = """
        def test(record_xml_attribute, record_testsuite_property):
            record_xml_attribute("requirement", __name__)
            record_testsuite_property(__name__, "550")
    """
    project.write({"test_a.py": test, "test_b.py": test})
    project.run("--isolate", "file", "--", "--junitxml=pytest.xml", "-o", "junit_family=xunit1")
    junit = ElementTree.parse(project.root / "pytest.xml")
    assert sorted(case.get("requirement") for case in junit.iter("testcase")) == [
        "test_a",
        "test_b",
    ]
    assert sorted(it.get("name") for it in junit.iter("property")) == ["test_a", "test_b"]


def test_a_report_that_the_controllers_conftest_fails_fails_the_run(project):
    conftest = """
        import os, pytest
        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtest_logreport(report):
            if report.when == "call" and "PYTEST_XDIST_WORKER" not in os.environ:
                report.outcome, report.longrepr = "failed", "too slow"
            yield
    """
    project.write({"conftest.py": conftest, "test_it.py": "def test(): pass"})
    assert project.run("-j", "2").code == 1


@pytest.mark.parametrize("flags", [[], ["-j", "2"]], ids=" ".join)
@pytest.mark.thorough
def test_a_run_that_is_cut_off_adds_to_the_last_failures(project, flags):
    project.write("""
        import signal, time
        def test_fails(): assert 0
        def test_hangs():
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            time.sleep(1); open("hanging", "w").close(); time.sleep(60)
    """)
    process = project.start(*flags)
    project.wait_for("hanging")
    # Another worker may have the test that fails.
    wait_for(lambda: b"FAILED test_it.py::test_fails" in (project.folder / "console").read_bytes())
    process.terminate()
    project.finish(process)
    record = json.loads((project.root / ".pytest_cache/v/cache/lastfailed").read_bytes())
    assert sorted(record) == ["test_it.py::test_fails", "test_it.py::test_hangs"]


def test_the_junit_file_is_not_green_if_tests_never_ran(project):
    config = "quarantine: ['*test_a']\nmax-restarts: 0"
    tests = "import os\ndef test_a(): os.abort()\ndef test_b(): pass"
    project.write({"gpu-test.yml": config, "test_it.py": tests})
    assert project.run("--", "--junitxml=pytest.xml").code == 1
    assert ElementTree.parse(project.root / "pytest.xml").find("testsuite").get("errors") == "1"


def test_a_retry_that_is_skipped_is_not_listed_beside_the_failure(project):
    project.write(
        "import os, pytest\ndef test(): os.system('mkdir tried') and pytest.skip(); 1 / 0"
    )
    assert project.run("--retries", "1", "--", "--junitxml=pytest.xml").code == 1
    suite = ElementTree.parse(project.root / "pytest.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["1", "1", "0"]


def test_a_plugin_may_fail_the_session_on_seeing_a_replayed_result(project):
    conftest = """
        skips = []
        def pytest_sessionstart(session): skips.append(session)
        def pytest_runtest_logreport(report):
            skips.extend([report] * report.skipped)
            if len(skips) > 2: skips[0].shouldfail = "too many skips"
    """
    tests = """
        import os, pytest
        def test_a(): pytest.skip()
        def test_crash(): os._exit(9)
        def test_b(): pytest.skip()
    """
    config = "quarantine: ['*test_crash']"
    project.write({"conftest.py": conftest, "test_it.py": tests, "gpu-test.yml": config})
    run = project.run()
    assert (run.code, run.outcomes["(session)"]) == (1, "error")


@pytest.mark.plugins
@pytest.mark.parametrize(
    "limit", ["only_rerun = OSError", "rerun_except = Timeout", "addopts = --max-suite-reruns 0"]
)
@pytest.mark.thorough
def test_a_crash_is_not_rerun_past_the_plugins_limits(project, limit):
    if "--max-suite-reruns" not in project.pytest("--help").stdout:
        pytest.skip("this version of the plugin does not have all these limits")
    project.write(
        "import os\ndef test(): os.path.exists('once') or os.mkdir('once') or os._exit(9)"
    )
    project.write({"pytest.ini": f"[pytest]\nreruns = 1\n{limit}"})
    assert project.run().outcomes == {"test": "failed"}


@pytest.mark.plugins
@pytest.mark.parametrize("condition, outcome", [(True, "passed"), (False, "failed")])
@pytest.mark.thorough
def test_a_crash_is_rerun_only_if_the_marks_condition_holds(project, condition, outcome):
    project.write(f"""
        import os, pytest
        @pytest.mark.flaky(reruns=1, condition={condition})
        def test():
            if not os.path.exists("once"): os.mkdir("once"); os._exit(9)
    """)
    assert project.run().outcomes == {"test": outcome}
