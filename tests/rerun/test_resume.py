"""`--resume`: what is reused, and what never is."""

import json
import random
import shutil
import time
from xml.etree import ElementTree

import pytest

from support.github_job import commit_all, git
from support.rerunning import edit_results, noting, reused

MODES = [[], ["-j", "2"], ["--isolate", "file"], ["--isolate", "test"], ["--shard", "1/1"]]
COVERAGE = "coverage: {source: [lib], fail-under: 100, reports: [json]}\n"


def covering(names):
    """A module with a function for each name, and a test for each function."""
    library = "".join(f"def {name}():\n    return 1\n" for name in names)
    tests = "".join(f"def test_{name}(): ran({name!r}); lib.{name}()\n" for name in names)
    return {"lib.py": library, "test_it.py": noting("", "import lib\n" + tests)}


@pytest.mark.oldest_python
@pytest.mark.parametrize("args", MODES, ids=" ".join)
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
def test_a_run_that_is_stopped_again_and_again_loses_nothing(project, noted, signal):
    project.write(noting("abcd"))
    noted.kill(at="b", signal=signal)
    noted.kill("--resume", "gpu-test-results", at="d", signal=signal)
    assert noted.resume("--config", "missing.yml").code == 2

    run = noted.resume()

    assert (run.code, noted.take(), reused(run)) == (0, "d", "abc")


def test_another_clone_resumes_and_a_commit_with_the_same_files_does_too(project, noted):
    project.write(
        {**covering("abc"), "gpu-test.yml": COVERAGE + "env: {DATA: $WORKSPACE/$FREE_PORT}"}
    )
    commit_all(project)
    noted.first()
    git(project, "commit", "--allow-empty", "--message=Again")
    project.root = project.root.rename(project.folder / "other")

    run = noted.resume()

    assert (run.code, noted.take(), run.results["coverage"]["total"]) == (0, "b", 100)


def install(project, version="1.0", commit="a"):
    origin = {"url": "https://example.invalid/tiny", "vcs_info": {"commit_id": commit}}
    project.install(
        {
            "tiny.dist-info/METADATA": f"Name: tiny\nVersion: {version}",
            "tiny.dist-info/direct_url.json": json.dumps(origin),
        }
    )


def move_main(project):
    project.write({"data.txt": "new"})
    git(project, "commit", "--all", "--message=Move")


def change_submodule(project):
    project.write({"vendor/kernel.cu": "new"})


CHANGES = {
    "tiny (1.0 then, 1.1 now)": lambda project: install(project, version="1.1"),
    "the source of tiny": lambda project: install(project, commit="b"),
    "the committed files": move_main,
    "the file data.txt": lambda project: project.write({"data.txt": "odd"}),
    "the file new/conftest.py": lambda project: project.write({"new/conftest.py": ""}),
    "the file vendor/kernel.cu": change_submodule,
    "the code outside the project": lambda project: project.install({"helper.py": "A = 1"}),
    "the variable NCCL_ALGO": lambda project: project.env.update(NCCL_ALGO="ring"),
    "the variable MODE": lambda project: project.env.update(GIVEN="other"),
}


@pytest.mark.parametrize("difference", CHANGES)
def test_nothing_is_reused_if_anything_differs(project, noted, difference):
    project.write({"test_it.py": noting("abc"), "data.txt": "old", "vendor/kernel.cu": "old"})
    project.write({"gpu-test.yml": "env: {MODE: $GIVEN}"})
    project.env["GIVEN"] = "one"
    git(project, "-C", "vendor", "init")
    git(project, "-C", "vendor", "add", ".")
    git(project, "-C", "vendor", "commit", "--message=Vendor")
    commit_all(project)
    install(project)
    noted.first()
    CHANGES[difference](project)

    run = noted.resume()

    assert (run.code, noted.take(), reused(run)) == (0, "abc", "")
    assert difference in run.console


@pytest.mark.parametrize(
    ("args", "difference"),
    [
        (["--", "-k", "test"], "its arguments"),
        (["-j", "2"], "`workers`"),
        (["--no-setup"], "set-up"),
    ],
)
def test_nothing_is_reused_under_other_flags(project, noted, args, difference):
    project.write(noting("abc"))
    noted.first()

    assert difference in noted.resume(*args).console
    assert sorted(noted.take()) == list("abc")


def test_what_set_up_writes_counts(project, noted):
    project.write({"test_it.py": noting("ab"), "gpu-test.yml": "setup: echo $$ > generated.py"})
    noted.first()

    assert "the file generated.py" in noted.resume().console


def test_the_kind_of_gpu_counts_but_not_which_card(project, noted, gpus):
    gpus.plug(3)
    project.write(noting("abc"))
    noted.first("--out", "../red", env={"CUDA_VISIBLE_DEVICES": "0"})

    project.run("--resume", "../red", env={"CUDA_VISIBLE_DEVICES": "1"})
    assert noted.take() == "b"
    run = project.run("--resume", "../red", env={"CUDA_VISIBLE_DEVICES": "1,2"})
    assert (noted.take(), "the GPUs (1 " in run.console) == ("abc", True)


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
def test_the_passes_of_a_failed_session_are_not_reused(project, noted, conftest):
    tests = "import conftest\ndef test_a(): ran('a'); conftest.STATE.append(1)\ndef test_b(): pass"
    project.write({"conftest.py": "STATE = []\n" + conftest, "test_it.py": noting("", tests)})
    noted.first(switches=[])

    assert (noted.resume().code, noted.take()) == (1, "a")


def test_the_passes_of_a_session_that_never_ended_are_not_reused(project, noted):
    project.write(noting("a", "import atexit\natexit.register(ran, 'x')"))
    noted.set("block x")
    process = project.start()
    project.wait_for(noted.folder / "blocked")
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


def test_a_test_that_fails_as_before_does_not_cost_its_file(project, noted):
    project.write(noting("abc"))
    noted.first()
    noted.set("fail b")

    assert (noted.resume().code, noted.take()) == (1, "b")


@pytest.mark.parametrize(
    "text", ["", "if (OUTSIDE / 'skip b').exists(): pytest.importorskip('no')"]
)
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
    process.terminate()
    project.finish(process)
    noted.set()
    noted.take()

    assert (noted.resume().code, noted.take()) == (0, "ac")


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
def test_results_that_are_of_no_use_mean_a_full_run_with_the_reason(project, noted, spoil, why):
    project.write(noting("abc"))
    spoil(noted.first())

    run = noted.resume()

    assert (run.code, noted.take(), why in run.console) == (0, "abc", True)


def test_no_value_from_outside_is_in_the_identity(project, noted):
    project.write({"test_it.py": noting("b"), "gpu-test.yml": "env: {URL: $GIVEN}"})

    run = noted.first(env={"GIVEN": "from-outside", "NCCL_X": "from-outside"})

    assert "from-outside" not in json.dumps(run.results)


def random_project(chance):
    """Slow and quick tests, which pass, fail, or are skipped by a mark. Each has lines of its own."""
    files = {"gpu-test.yml": "coverage: {source: [lib], reports: [json]}", "lib.py": ""}
    for file in range(3):
        text = noting("", "import lib\n")
        for number in range(chance.randint(4, 12)):
            name = f"{file}_{number}"
            files["lib.py"] += f"def f{name}():\n    return 1\n"
            kind = chance.choices(["", "assert 0", "skip"], [16, 1, 1])[0]
            pause = chance.choice([0, 0, 0.02, 0.3])
            text += "@pytest.mark.skip\n" if kind == "skip" else ""
            text += (
                f"def test_{name}(): ran('{name},'); time.sleep({pause}); lib.f{name}(); {kind}\n"
            )
        files[f"test_{file}.py"] = text
    return files


def lines_of(run):
    return json.loads((run.out / "coverage.json").read_text())["files"]["lib.py"]["executed_lines"]


def saved_passes(journal):
    records = [json.loads(line) for line in journal.splitlines(keepends=True) if line[-1] == "\n"]
    records = [record[1] for record in records if isinstance(record, list)]
    passed = {
        it["finished"]["id"] for it in records if it.get("finished", {}).get("outcome") == "passed"
    }
    return passed & {id for record in records for id in record.get("saved", [])}


@pytest.mark.slow
@pytest.mark.thorough
def test_a_run_that_is_killed_at_any_moment_resumes_to_the_results_of_an_unbroken_one(
    project, noted, kill_seed
):
    chance = random.Random(kill_seed)
    project.write(random_project(chance))
    args = chance.choice(MODES[:3])
    whole = project.run(*args)
    outcomes, lines = whole.outcomes, lines_of(whole)
    duration = whole.results["duration"]
    shutil.rmtree(whole.out)

    process = project.start(*args)
    time.sleep(chance.uniform(0, duration))
    process.kill()
    project.finish(process)
    journal = whole.out / "journal.jsonl"
    text = journal.read_text() if journal.exists() else ""
    saved = saved_passes(text)
    noted.take()
    run = noted.resume(*args)

    assert (run.outcomes, lines_of(run)) == (outcomes, lines)
    ran = {f"test_{name[0]}.py::test_{name}" for name in noted.take().split(",") if name}
    # A new failure has its file run whole, and a session that never ended proves nothing.
    failed = {id.partition("::")[0] for id, outcome in outcomes.items() if outcome == "failed"}
    repeated = {id for id in ran & saved if id.partition("::")[0] not in failed}
    was_ending = text.count('{"finished"') == text.count('{"started"') and ',{"ended"' not in text
    assert not repeated or was_ending, text


def pytest_generate_tests(metafunc):
    if "kill_seed" in metafunc.fixturenames:
        metafunc.parametrize("kill_seed", range(metafunc.config.getoption("kills")))


@pytest.mark.parametrize("args", [[], ["-j2"]])
def test_a_failed_test_does_not_hide_a_failed_session(project, noted, args):
    conftest = "def pytest_sessionfinish(session): session.exitstatus = 1"
    project.write({"conftest.py": conftest, "test_it.py": noting("ab")})
    noted.first(*args)
    assert (noted.resume(*args).code, sorted(noted.take())) == (1, ["a", "b"])


def test_a_failure_stands_if_its_test_is_not_collected(project, noted):
    project.write(noting("a", "if 'HAS_B' in os.environ:\n    def test_b(): ran('b')"))
    noted.first(env={"HAS_B": "1"})
    run = noted.resume()
    assert (run.code, run.outcomes) == (1, {"test_a": "passed", "test_b": "failed"})
    assert "has not collected the test" in run.tests["test_b"]["traceback"]


@pytest.mark.parametrize("way", ["link", "pythonpath", "late import", "configuration"])
def test_code_outside_the_project_counts(project, noted, way):
    use = "def test_c(): import lib" if way == "late import" else "import lib"
    project.write(
        {"../other/lib.py": "", "../other/pytest.ini": "", "test_it.py": noting("ab", use)}
    )
    args = ["--", "-c", "../other/pytest.ini", "--rootdir=."] if way == "configuration" else []
    if way in ("link", "configuration"):
        (project.root / "lib.py").symlink_to("../other/lib.py")
    else:
        project.write({"pytest.ini": "[pytest]\npythonpath = ../other"})
    noted.first(*args)
    assert "a" in reused(noted.resume(*args))

    changed = "pytest.ini" if args else "lib.py"
    project.write({f"../other/{changed}": "# changed"})
    run = noted.resume(*args)
    assert (reused(run), f"{changed}\n" in run.console) == ("", True)


@pytest.mark.parametrize("way", ["ignored", "skip-worktree", "old results", "mode"])
def test_a_change_that_git_does_not_show_counts(project, noted, way):
    project.write({"app/test_it.py": noting("ab"), "app/lib/helper.py": ""})
    project.write({".gitignore": "app" if way == "ignored" else ""})
    if way in ("ignored", "skip-worktree"):
        commit_all(project)
    if way == "skip-worktree":
        git(project, "update-index", "--skip-worktree", "app/lib/helper.py")
    project.root /= "app"
    if way == "old results":
        project.run("--out", "lib")
    noted.first()
    assert reused(noted.resume()) == "a"

    helper = project.root / "lib/helper.py"
    helper.chmod(0o755) if way == "mode" else helper.write_text("# changed")
    assert reused(noted.resume()) == ""


def test_a_copy_of_the_project_that_is_installed_anew_counts(project, noted):
    project.write(noting("ab"))
    origin = json.dumps({"url": project.root.as_uri(), "dir_info": {}})
    files = {"METADATA": "Name: lib\nVersion: 1", "direct_url.json": origin}
    project.install({f"lib-1.dist-info/{name}": text for name, text in files.items()})
    noted.first()
    project.install({"lib-1.dist-info/RECORD": "lib.py,sha256=new,1"})
    assert "the source of lib" in noted.resume().console


def test_a_short_value_counts_although_it_is_masked(project, noted):
    project.write(noting("ab"))
    noted.first('--env-json={"PAD_TOKEN": "<pad_token>"}')
    run = noted.resume('--env-json={"PAD_TOKEN": "<eos_token>"}')
    assert "the variable PAD_TOKEN" in run.console
