"""The history: what is kept of earlier runs, where, and what the summary makes of it."""

import json

import pytest

from support.merging import merge, shard

FLAKY = """
    import pathlib

    def test_flaky():
        mark = pathlib.Path("tried")
        if not mark.exists():
            mark.touch()
            assert 0
        mark.unlink()
"""
MIXED = """
    import time, pytest
    def test_slow(): time.sleep(0.2)
    def test_broken(): assert 0
    def test_skipped(): pytest.skip()
"""
FORMAT_1 = {
    "version": 1,
    "suites": [
        {
            "name": "default",
            "run": "1798224000.000",
            "work": 1200,
            "overhead": 300,
            "tests": {"test_it.py::test_flaky": [40, "prpp", 0]},
        }
    ],
}


def suite(project):
    (only,) = json.loads((project.root / "history.json").read_text())["suites"]
    return only


def stored(project):
    return {
        name.removeprefix("test_it.py::"): entry for name, entry in suite(project)["tests"].items()
    }


def summary(run):
    return (run.out / "summary.md").read_text()


def test_durations_and_outcomes_are_kept_and_a_partial_run_erases_none(project):
    project.write(MIXED)
    project.run("--history", "history.json")
    whole = suite(project)["work"]
    project.run("--history", "history.json", "--", "-k", "broken")
    assert suite(project)["work"] == whole
    tests = stored(project)
    assert tests["test_slow"][0] >= 200
    assert (tests["test_slow"][1], tests["test_broken"][1]) == ("p", "ff")
    assert tests.get("test_skipped", [0, ""])[1] == ""


def test_nothing_is_kept_unless_a_place_is_given(project):
    project.write("def test_it(): pass")
    project.run()
    assert not list(project.folder.rglob("history*"))


def test_a_test_that_is_long_gone_is_forgotten(project):
    old = json.loads(json.dumps(FORMAT_1))
    old["suites"][0]["tests"] = {"gone": [1, "p", 29], "absent": [1, "p", 28]}
    project.write({"history.json": json.dumps(old), "test_it.py": "def test_it(): pass"})
    project.run("--history", "history.json")
    assert sorted(stored(project)) == ["absent", "test_it"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.thorough
def test_the_first_format_is_read_and_a_repeat_flake_is_named(project, encoding):
    text = json.dumps(FORMAT_1, indent=2).replace("\n", "\r\n")
    files = {"gpu-test.yml": "history: history.json", "history.json": text.encode(encoding)}
    project.write({**files, "test_it.py": FLAKY})
    run = project.run("--retries", "1")
    assert run.tests["test_flaky"]["recent"] == {"runs": 5, "flaky": 2, "streak": 0}
    assert "was flaky in 2 of its last 5 runs" in summary(run)
    assert "was flaky in 2 of its last 5 runs" in run.console


def test_merging_does_not_count_again_what_the_jobs_recorded(project):
    config = "history: history.json\nretries: 1\nsuites: {a: {pytest: }, b: {pytest: }}"
    project.write({"gpu-test.yml": config, "test_it.py": FLAKY})
    for name in "ab":
        project.run("-i", name, f"--out=all/{name}")
    assert "of its last" not in summary(merge(project, "all"))
    suites = json.loads((project.root / "history.json").read_text())["suites"]
    assert [entry["tests"]["test_it.py::test_flaky"][1] for entry in suites] == ["r", "r"]


@pytest.mark.thorough
def test_merging_again_after_a_rerun_counts_the_run_once(project):
    project.write({"gpu-test.yml": "retries: 1", "test_it.py": FLAKY})
    for which in "121":
        shard(project, f"{which}/2", f"all/{which}")
        run = merge(project, "all", "--history=history.json")
    assert (run.code, stored(project)["test_flaky"][1]) == (0, "r")
    assert "of its last" not in summary(run)


@pytest.mark.thorough
def test_a_quarantined_test_has_healed_after_five_passes(project):
    project.write("def test_it(): assert 0")
    project.write({"gpu-test.yml": "history: a/history.json\nquarantine: test_it.py"})
    project.run()
    project.write("def test_it(): pass")
    healed = ["can leave the quarantine" in summary(project.run()) for _ in range(5)]
    assert healed == [False, False, False, False, True]


@pytest.mark.parametrize("content", [b'{"version": 1, "suites": [{"na', b"\xff\x00", b"[]"])
def test_a_damaged_history_is_ignored_and_set_aside(project, content):
    project.write({"history.json": content, "test_it.py": "def test_it(): pass"})
    run = project.run("--history", "history.json")
    run.assert_passed(1)
    assert run.console.count("warning: the history in history.json is ignored") == 1
    assert list(stored(project)) == ["test_it"]
    assert (project.root / "history.json.damaged").read_bytes() == content


def test_a_newer_format_is_left_alone(project):
    project.write({"history.json": '{"version": 2}', "test_it.py": "def test_it(): pass"})
    run = project.run("--history", "history.json")
    run.assert_passed(1)
    assert "a newer gpu-test wrote" in run.console
    assert project.lines("history.json") == ['{"version": 2}']


def test_a_history_that_cannot_be_written_fails_nothing(project):
    project.write("def test_it(): pass")
    run = project.run("--history", "test_it.py/history.json")
    run.assert_passed(1)
    assert "is not saved" in run.console


def test_runs_that_begin_in_the_same_millisecond_both_count(project):
    project.write("def test_it(): pass")
    project.run("--out=part")
    results = json.loads((project.root / "part/results.json").read_text())
    for started in (1798224000.0001, 1798224000.0002):
        project.write({"part/results.json": json.dumps({**results, "started": started})})
        merge(project, "part", "--history=history.json")
    assert stored(project)["test_it"][1] == "pp"


def test_runs_at_the_same_time_all_count(project):
    project.write("def test_it(): pass")
    runs = [project.start("--history", "history.json", "--out", f"out{n}") for n in range(3)]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert stored(project)["test_it"][1] == "ppp"


@pytest.mark.parametrize("protocol", ["v1", "v2"])
@pytest.mark.thorough
def test_in_the_action_it_is_kept_in_the_cache(project, service, protocol):
    project.env.update(service.env(cache=protocol))
    project.write(FLAKY)
    runs = [project.run("--retries", "1").tests["test_flaky"].get("recent") for _ in range(3)]
    assert [recent and recent["flaky"] for recent in runs] == [None, 2, 3]

    project.write({"gpu-test.yml": "history: false"})
    assert "recent" not in project.run("--retries", "1").tests["test_flaky"]
