"""`--shard`: every result lands on exactly one shard, and the shards end together."""

from collections import Counter

import pytest

from support.history import HISTORY, write_history


def some_tests(count):
    return "".join(f"def test_{number:02}(): pass\n" for number in range(count))


class Shard:
    def __init__(self, run):
        self.code = run.code
        self.console = run.console
        self.suites = run.results["suites"]
        self.tests = [test for suite in self.suites for test in suite["tests"]]
        self.ids = [test["id"] for test in self.tests]
        self.files = {name.partition("::")[0] for name in self.ids}
        self.splits = [suite.get("split") for suite in self.suites]


def shards(project, count, *args):
    return [Shard(project.run("--shard", f"{k}/{count}", *args)) for k in range(1, count + 1)]


def outcomes(parts):
    return sorted((test["id"], test["outcome"]) for part in parts for test in part.tests)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["", "-j 2", "--isolate file", "--isolate test -j 2 --retries 1"])
@pytest.mark.thorough
def test_the_shards_together_give_the_unsharded_results(project, mode):
    project.write(
        {
            "test_a.py": some_tests(3),
            "test_b.py": "import os\ndef test_crash(): os.abort()\n" + some_tests(1),
            "test_broken.py": "import nowhere",
            "test_deadly.py": "import os\nos.abort()",
            "test_skipped.py": "import pytest\npytest.importorskip('nowhere')",
            "deep/test_c.py": "def test_fails(): assert False",
        }
    )
    whole = Shard(project.run(*mode.split()))
    parts = shards(project, 3, *mode.split())
    assert outcomes(parts) == outcomes([whole])
    assert parts[0].splits == parts[1].splits == parts[2].splits != [None]
    assert [part.suites[0]["shard"] for part in parts] == ["1/3", "2/3", "3/3"]
    for part in parts:
        assert part.code == any(test["outcome"] in ("failed", "error") for test in part.tests)


@pytest.mark.oldest_python
def test_shards_that_collect_in_different_orders_agree(project):
    shuffle = """
        import random
        def pytest_collection_modifyitems(items):
            random.shuffle(items)
            open("order", "w").write("\\n".join(item.nodeid for item in items))
    """
    project.write({"test_it.py": some_tests(30), "conftest.py": shuffle})
    seen = []
    for number in (1, 2, 3):
        part = Shard(project.run("--shard", f"{number}/3"))
        assert part.ids == [name for name in project.lines("order") if name in part.ids]
        message = f"shard {number}/3 has 10 of 30 tests"
        assert message in part.console
        assert message in project.lines("gpu-test-results/logs/default.log")
        seen += part.ids
    assert sorted(seen) == sorted(project.lines("order"))


def test_files_stay_whole_unless_they_are_too_long(project):
    project.write({f"test_{name}.py": some_tests(4) for name in "abc"})
    assert sorted(len(part.ids) for part in shards(project, 2)) == [4, 8]
    project.write({"test_c.py": some_tests(20)})
    parts = shards(project, 2)
    assert [len(part.ids) for part in parts] == [14, 14]
    files = Counter(file for part in parts for file in part.files)
    assert files == {"test_a.py": 1, "test_b.py": 1, "test_c.py": 2}


@pytest.mark.parametrize("mode", ["none", "file"])
@pytest.mark.thorough
def test_recorded_durations_decide_the_balance_and_no_shard_changes_them(project, mode):
    project.write({"test_a.py": some_tests(5), "test_b.py": some_tests(6)})
    times = {f"test_a.py::test_{number:02}": 10 for number in range(4)}
    times.update({f"test_b.py::test_{number:02}": 1 for number in range(6)})
    write_history(project, default={**times, "test_gone.py::test_it": 60})
    before = project.lines("history.json")
    parts = shards(project, 2, *HISTORY, "--isolate", mode)
    assert len(outcomes(parts)) == len(set(outcomes(parts))) == 11
    # The new test counts like its neighbours, unless it cannot be seen before the division.
    new = 10 if mode == "none" else 0
    loads = [sum(times.get(name, new) for name in part.ids) for part in parts]
    assert max(loads) == {"none": 30, "file": 23}[mode]
    assert project.lines("history.json") == before


@pytest.mark.oldest_python
def test_a_cut_file_that_only_one_shard_cannot_collect_fails_it(project):
    project.write("import os\nassert 'BREAK' not in os.environ\n" + some_tests(4))
    write_history(project, default={f"test_it.py::test_{number:02}": 1 for number in range(4)})
    for shard in ("1/2", "2/2"):
        run = project.run("--shard", shard, *HISTORY, "--isolate", "file", env={"BREAK": "1"})
        assert (run.code, list(run.outcomes.values())) == (1, ["error"])


@pytest.mark.oldest_python
@pytest.mark.plugins
def test_an_xdist_group_is_never_divided(project):
    grouped = "import pytest\npytestmark = pytest.mark.xdist_group('db')\n" + some_tests(4)
    project.write({"test_a.py": grouped, "test_b.py": grouped, "test_c.py": some_tests(1)})
    assert sorted(len(part.ids) for part in shards(project, 2)) == [1, 8]


@pytest.mark.parametrize("mode", ["none", "file"])
@pytest.mark.thorough
def test_an_empty_shard_passes_and_an_empty_selection_fails(project, mode):
    project.write({"test_a.py": some_tests(1), "test_b.py": "def test_other(): pass"})
    parts = shards(project, 3, "--isolate", mode, "--", "-k", "other")
    assert sorted((part.code, len(part.ids)) for part in parts) == [(0, 0), (0, 0), (0, 1)]
    for part in shards(project, 3, "--isolate", mode, "--", "-k", "nothing"):
        assert (part.code, part.suites[0]["reason"]) == (1, "no tests were collected")


def test_shards_that_collect_or_split_differently_show_it(project):
    project.write({"test_a.py": some_tests(2), "test_b.py": some_tests(3)})
    write_history(project, default={"test_a.py::test_00": 9, "test_b.py::test_00": 1})
    plain, weighed, fewer = (
        Shard(project.run("--shard", "1/2", *args)).splits[0]
        for args in ((), HISTORY, ("--", "-k", "not 02"))
    )
    assert plain["collection"] == weighed["collection"] != fewer["collection"]
    assert plain["assignment"] != weighed["assignment"]
    assert (plain["total"], fewer["total"]) == (5, 4)


@pytest.mark.parametrize(
    "option", ["-k00", "-opython_functions=test_00", "-opython_classes=A", "--doctest-modules"]
)
@pytest.mark.thorough
def test_isolated_shards_that_select_differently_show_it(project, option):
    project.write({"test_a.py": some_tests(2), "test_b.py": some_tests(3)})
    plain, other = (
        Shard(project.run("--shard", "1/2", "--isolate", "file", *args)).splits[0]
        for args in ((), ("--", option))
    )
    assert plain["collection"] != other["collection"]


def test_commands_and_scripts_go_whole_and_only_their_shard_sets_them_up(project):
    config = """
        suites:
          qa:
            run: echo "qa $KIND" >> ran
            setup: ['echo "setup $KIND" >> ran']
            variants: {kind: {a: {env: {KIND: a}}, b: {env: {KIND: b}}}}
          launched: {pytest: test_it.py, launcher: env}
          scripts: {script: check_*.py}
          made:
            setup: ["cp check_1.py made.py"]
            script: made.py
    """
    script = "import sys; open('ran', 'a').write(sys.argv[0] + '\\n')"
    project.write({"gpu-test.yml": config, "test_it.py": some_tests(4)})
    project.write({f"check_{number}.py": script for number in (1, 2)})
    parts = []
    for number in (1, 2, 3):
        parts.append(Shard(project.run("--shard", f"{number}/3")))
        (project.root / "made.py").unlink(missing_ok=True)
    ran = ["check_1.py", "check_2.py", "made.py", "qa a", "qa b", "setup a", "setup b"]
    assert sorted(project.lines("ran")) == ran
    assert sorted(len(part.suites[2]["tests"]) for part in parts) == [0, 0, 4]
    for part in parts:
        assert [suite["status"] for suite in part.suites] == ["passed"] * 5
        assert len(part.files) == 2
        assert part.splits == parts[0].splits
        assert None not in part.splits


def test_pytest_suites_make_up_for_a_long_command(project):
    config = "suites: {unit: {pytest: test_it.py}, qa: {run: 'true'}}"
    project.write({"gpu-test.yml": config, "test_it.py": some_tests(10)})
    unit = {f"test_it.py::test_{number:02}": 1 for number in range(10)}
    write_history(project, unit=unit, qa={"true": 6})
    counts = [
        [len(suite["tests"]) for suite in part.suites] for part in shards(project, 2, *HISTORY)
    ]
    assert counts == [[2, 1], [8, 0]]


def test_small_suites_with_no_history_are_spread(project):
    config = "suites: {a: {pytest: test_it.py}, b: {pytest: test_it.py}}"
    project.write({"gpu-test.yml": config, "test_it.py": some_tests(1)})
    assert [len(part.ids) for part in shards(project, 2)] == [1, 1]


@pytest.mark.plugins
@pytest.mark.parametrize(
    ("config", "args"),
    [
        ("coverage: {source: [lib], fail-under: 100}", ()),
        ("", ("--", "--cov=lib", "--cov-fail-under=100")),
        ("", ("-j", "2", "--", "--cov=lib", "--cov-fail-under=100")),
    ],
)
@pytest.mark.thorough
def test_no_shard_is_held_to_a_coverage_threshold(project, config, args):
    project.write({"gpu-test.yml": config, "lib/__init__.py": "def unused():\n    return 1"})
    project.write("import lib\n" + some_tests(2))
    assert project.run(*args).code == 1
    for part in shards(project, 2, *args):
        assert part.code == 0
        assert ("threshold is not judged" in part.console) == (not config)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("0/4", "the shards are 1/4 to 4/4"),
        ("5/4", "the shards are 1/4 to 4/4"),
        ("1/0", "from 1 to 1024 shards"),
        ("1/99999999999999999999999", "from 1 to 1024 shards"),
        ("-1/4", "expected K/N"),
        ("1/2/3", "expected K/N"),
        ("2", "expected K/N"),
        ("auto", "none of SLURM_ARRAY_TASK_ID, CI_NODE_INDEX"),
    ],
)
def test_a_bad_shard_is_refused(project, value, message):
    done = project.call("run", f"--shard={value}")
    assert done.returncode == 2
    assert message in done.stderr


def test_auto_takes_the_shard_from_the_host(project):
    project.write(some_tests(3))
    env = {"BUILDKITE_PARALLEL_JOB": "0", "BUILDKITE_PARALLEL_JOB_COUNT": "3"}
    run = project.run("--shard", "auto", env=env)
    run.assert_passed(1)
    assert run.results["suites"][0]["shard"] == "1/3"
