"""`--resume`: what is reused, and what never is."""

import json
import shutil
from xml.etree import ElementTree

import pytest

from support.github_job import commit_all
from support.rerunning import COVERAGE, covering, edit_results, noting, reused

MODES = [[], ["-j", "2"], ["--isolate", "file"], ["--isolate", "test"], ["--shard", "1/1"]]


@pytest.mark.oldest_python
@pytest.mark.parametrize("args", MODES, ids=" ".join)
@pytest.mark.thorough
def test_only_what_failed_runs_again_and_every_report_is_whole(project, noted, args):
    project.write(noting("abc"))
    args = [*args, "--", "--junitxml=../own.xml"]
    first = noted.first(*args).results

    run = noted.resume(*args)

    assert (run.code, noted.take(), reused(run)) == (0, "b", "ac")
    assert run.tests["test_a"]["reused"]["started"] == pytest.approx(first["started"], abs=1e-3)
    assert "2 of these reused" in run.console
    for report in (run.junit, ElementTree.parse(project.folder / "own.xml")):
        assert sorted(case.get("name") for case in report.iter("testcase")) == sorted(run.tests)


@pytest.mark.parametrize("signal", [9, 15])
@pytest.mark.thorough
def test_a_run_that_is_stopped_again_and_again_loses_nothing(project, noted, signal):
    project.write(noting("abcd"))
    noted.kill(at="b", signal=signal)
    noted.kill("--resume", "gpu-test-results", at="d", signal=signal)
    assert noted.resume("--config", "missing.yml").code == 2

    run = noted.resume()

    assert (run.code, noted.take(), reused(run)) == (0, "d", "abc")


@pytest.mark.parametrize(
    "conftest",
    [
        "def pytest_sessionfinish(session):\n  if STATE: session.exitstatus = 1",
        "import atexit, os\natexit.register(lambda: STATE and os.abort())",
        "import pytest\n@pytest.fixture(scope='session', autouse=True)\ndef check():\n  yield\n  assert not STATE",
        "def pytest_runtest_teardown(item):\n  if STATE: item.session.shouldfail = 'leak'",
    ],
    ids=["session", "exit", "fixture", "plugin"],
)
@pytest.mark.thorough
def test_the_passes_of_a_failed_session_are_not_reused(project, noted, conftest):
    tests = "import conftest\ndef test_a(): ran('a'); conftest.STATE.append(1)\ndef test_b(): pass"
    project.write({"conftest.py": "STATE = []\n" + conftest, "test_it.py": noting("", tests)})
    noted.first(switches=[])

    assert (noted.resume().code, noted.take()) == (1, "a")


@pytest.mark.thorough
def test_the_passes_of_a_session_that_never_ended_are_not_reused(project, noted):
    project.write(noting("a", "import atexit\natexit.register(ran, 'x')"))
    noted.set("block x")
    process = project.start()
    project.wait_for(noted.folder / "blocked")
    project.wait_for_journal('"identity"')
    process.terminate()
    project.finish(process)
    noted.set()

    assert reused(noted.resume()) == ""


def test_a_polluted_test_is_no_clean_pass_and_keeps_its_failure(project):
    project.write("S = []\ndef test_a(): S.append(1)\ndef test_b(): assert not S, 'polluted'")
    project.run()

    run = project.run("--resume", "gpu-test-results")

    assert (run.tests["test_b"]["flaky"], run.tests["test_b"]["attempts"]) == (True, 2)
    assert "polluted" in run.tests["test_b"]["earlier"][0]["message"]


@pytest.mark.oldest_python
@pytest.mark.parametrize("args", MODES[:3], ids=" ".join)
@pytest.mark.thorough
def test_a_test_that_needs_an_earlier_one_gets_its_whole_file(project, noted, args):
    tests = """
        S = []
        def test_a(): ran("a"); S.append(1)
        def test_b(): assert S; ran("b")
        def test_c(): ran("c") if S else pytest.skip("nothing to test")
    """
    project.write({"test_it.py": noting("", tests), "test_other.py": noting("z")})
    args = (
        [*args, "--", "-p", "no:cacheprovider"]
        if "-j" not in args
        else [*args, "--", "--dist=loadfile"]
    )
    noted.first(*args, switches=["fail b", "fail c"])

    run = noted.resume(*args)

    assert (run.code, noted.take()) == (0, "abc")


def test_a_new_failure_that_passes_with_its_whole_file_is_flaky(project, noted):
    once = """
        def test_c():
            if not (OUTSIDE / "once").exists(): (OUTSIDE / "once").touch(); assert 0
    """
    project.write(noting("ab", once))
    noted.first("--fail-fast")

    run = noted.resume("--fail-fast")

    assert (run.code, run.tests["test_c"]["flaky"]) == (0, True)


@pytest.mark.parametrize("flag", ["--resume", "--only-failed"])
def test_an_id_that_now_numbers_other_parameters_does_not_hide_a_failure(project, noted, flag):
    test = """
        CASES = [["good"], ["bad"]][:: -1 if (OUTSIDE / "swap").exists() else 1]
        @pytest.mark.parametrize("case", CASES)
        def test(case): assert case == ["good"]
    """
    project.write(noting("", test))
    noted.first()
    noted.set("swap")

    assert project.run(flag, "gpu-test-results").outcomes["test[case0]"] == "failed"


def test_a_shared_teardown_that_fails_as_the_run_is_stopped_costs_the_passes(project, noted):
    fixture = """
        @pytest.fixture(scope="module", autouse=True)
        def check(request):
            yield
            assert not hasattr(request.module, "LEAK")
        def test_leaks(request): request.module.LEAK = 1
        def test_last(): ran("last")
    """
    project.write(noting("", fixture))
    noted.kill(at="last", signal=15)

    assert noted.resume().code == 1


def test_a_test_that_fails_as_before_does_not_cost_its_file(project, noted):
    project.write(noting("abc"))
    noted.first()
    noted.set("fail b")

    assert (noted.resume().code, noted.take()) == (1, "b")


@pytest.mark.parametrize(
    "text", ["", "if (OUTSIDE / 'skip b').exists(): pytest.importorskip('no')"]
)
@pytest.mark.thorough
def test_a_skip_redeems_no_failure(project, noted, text):
    project.write({"test_it.py": noting("b", text), "test_other.py": noting("a")})
    noted.first()
    noted.set("skip b")

    run = noted.resume()

    assert (run.code, run.outcomes["test_b"]) == (1, "failed")
    assert "Only a pass redeems it" in run.tests["test_b"]["traceback"]


def test_a_skipped_test_and_one_cut_off_in_its_teardown_run_again(project, noted):
    fixture = "@pytest.fixture\ndef slow():\n  yield\n  ran('c')\ndef test_c(slow): pass"
    project.write(noting("ab", fixture))
    noted.set("skip a", "block c")
    process = project.start()
    project.wait_for(noted.folder / "blocked")
    project.wait_for_journal('"identity"')
    process.terminate()
    project.finish(process)
    noted.set()
    noted.take()

    assert (noted.resume().code, noted.take()) == (0, "ac")


def test_no_pass_is_reused_from_a_suite_that_has_lost_a_required_card(project, noted, gpus):
    gpus.plug(2)
    losing = """
        def test_b():
            if (OUTSIDE / "lose").exists():
                (OUTSIDE / "lose").unlink()
                open(os.environ["FAKE_GPUS"] + "/1/fault", "w").write("absent")
                assert False
    """
    config = "require: {gpus: 2, torch-sees-gpus: false}"
    project.write({"test_it.py": noting("a", losing), "gpu-test.yml": config})
    noted.set("lose")
    assert (project.run().code, noted.take()) == (3, "a")
    gpus.heal(1)
    assert (noted.resume().code, noted.take()) == (0, "a")


def test_a_pass_on_a_card_that_then_fell_sick_runs_again(project, noted, gpus):
    gpus.plug(2)
    breaking = """
        def test_b():
            if (OUTSIDE / "break").exists():
                import fake_gpu
                (OUTSIDE / "break").unlink()
                fake_gpu.fail("ecc")
                os.abort()
        def test_c(): ran("c")
        def test_d(): ran("d")
    """
    project.write(noting("a", breaking))
    args = ["--gpus-per-worker", "1", "-j", "1"]
    noted.first(*args, switches=["break", "fail d"])
    for card in (0, 1):
        gpus.heal(card)

    assert (reused(noted.resume(*args)), noted.take()) == ("bc", "ad")


@pytest.mark.oldest_python
def test_coverage_is_judged_on_the_lines_of_all_attempts(project, noted):
    project.write({**covering("abc"), "gpu-test.yml": COVERAGE})
    noted.first()
    noted.set("fail b")
    assert noted.resume().results["coverage"]["too_low"]
    noted.set()

    run = noted.resume()

    assert (run.code, noted.take(), run.results["coverage"]["total"]) == (0, "bb", 100)


@pytest.mark.parametrize("damage", [lambda file: file.unlink(), lambda file: file.write_text("x")])
@pytest.mark.thorough
def test_without_the_earlier_lines_everything_runs(project, noted, damage):
    project.write({**covering("abc"), "gpu-test.yml": COVERAGE})
    damage(noted.first().out / "resume/default.coverage")

    run = noted.resume()

    assert (run.code, noted.take(), "coverage data" in run.console) == (0, "abc", True)


@pytest.mark.plugins
def test_pytest_cov_gets_every_test(project, noted):
    project.write({**covering("abc"), ".gitignore": ".coverage"})
    commit_all(project)
    args = ["--", "--cov=lib", "--cov-fail-under=100"]
    noted.first(*args)

    assert (noted.resume(*args).code, noted.take()) == (0, "abc")


def test_the_history_counts_a_reused_test_once(project, noted):
    project.write(noting("ab"))
    noted.first("--history", "h.json")
    noted.resume("--history", "h.json")

    tests = json.loads((project.root / "h.json").read_text())["suites"][0]["tests"]
    assert [entry[1] for entry in tests.values()] == ["p", "fr"]


@pytest.mark.thorough
def test_a_script_is_reused_whole_or_not_at_all_and_a_suite_can_opt_out(project, noted):
    config = """
        suites:
          green: {run: python -m pytest test_it.py -k test_a}
          build: {run: python -m pytest test_it.py -k test_d, resume: false}
          red: {run: python -m pytest test_it.py -k 'test_b or test_c'}
          skips: {run: python -m pytest test_it.py -k test_e}
    """
    project.write(
        {**covering("abcde"), "gpu-test.yml": COVERAGE + config.replace("\n        ", "\n")}
    )
    noted.first(switches=["fail b", "skip e"])

    run = noted.resume()

    assert (run.code, noted.take(), reused(run)) == (0, "dbce", "a")
    assert run.results["coverage"]["total"] == 100


def newer(run):
    edit_results(run, lambda results: results.update(version=2))


def foreign(run):
    edit_results(run, lambda results: results["suites"][0].update(name="other"))


def released(run):
    edit_results(run, lambda results: results["suites"][0].pop("identity"))


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (newer, "version 2"),
        (foreign, "no results of it"),
        (released, "no results of it"),
        (lambda run: (run.out / "results.json").write_text('{"version": 1, "su'), "damaged"),
        (lambda run: shutil.rmtree(run.out), "there is no results.json"),
    ],
)
@pytest.mark.thorough
def test_results_that_are_of_no_use_mean_a_full_run_with_the_reason(project, noted, spoil, why):
    project.write(noting("abc"))
    spoil(noted.first())

    run = noted.resume()

    assert (run.code, noted.take(), why in run.console) == (0, "abc", True)


@pytest.mark.parametrize("args", [[], ["-j2"]])
@pytest.mark.parametrize(
    "conftest",
    [
        "def pytest_sessionfinish(session): session.exitstatus = 1",
        "def pytest_unconfigure(): raise SystemExit('a leak')",
        "def pytest_configure(config): config.add_cleanup(lambda: 1 / 0)",
    ],
)
@pytest.mark.thorough
def test_a_failed_test_does_not_hide_a_failed_session(project, noted, args, conftest):
    project.write({"conftest.py": conftest, "test_it.py": noting("ab")})
    noted.first(*args)
    assert (noted.resume(*args).code, sorted(noted.take())) == (1, ["a", "b"])


@pytest.mark.parametrize(
    ("conftest", "taken"),
    [
        ("class Plugin:\n def pytest_sessionfinish(self, exitstatus): return exitstatus", "ab"),
        ("from checks import *", "ab"),
        ("def check(request): return request.session.testsfailed", "ab"),
        ("def pytest_sessionfinish(session): session.exitstatus or print('check')", "ab"),
        ("def pytest_terminal_summary(exitstatus): exitstatus or print('check')", "ab"),
        ("import os\ndef pytest_unconfigure(config): config or os._exit(1)", "ab"),
        ("def pytest_sessionfinish(session, exitstatus): print('exit', session)", "b"),
    ],
)
@pytest.mark.thorough
def test_nothing_is_reused_if_a_conftest_may_judge_the_session(project, noted, conftest, taken):
    project.write({"conftest.py": conftest, "test_it.py": noting("ab")})
    project.write({"checks.py": "def pytest_sessionfinish(exitstatus): return exitstatus"})
    noted.first()
    assert (noted.resume().code, noted.take()) == (0, taken)


def test_a_pass_without_the_other_tests_draws_a_warning(project, noted):
    project.write(noting("ab"))
    noted.first()
    [warning] = noted.resume().results["suites"][0]["warnings"]
    assert warning.startswith("test_it.py::test_b failed before, and passed now")


def test_a_failure_stands_if_its_test_is_not_collected(project, noted):
    project.write(noting("a", "if 'HAS_B' in os.environ:\n    def test_b(): ran('b')"))
    noted.first(env={"HAS_B": "1"})
    run = noted.resume()
    assert (run.code, run.outcomes) == (1, {"test_a": "passed", "test_b": "failed"})
    assert "has not collected the test" in run.tests["test_b"]["traceback"]
