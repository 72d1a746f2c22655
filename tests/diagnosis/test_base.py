"""Failures are labelled from the history's record of the base: rightly, or not at all."""

import json

import pytest

from support.github_job import commit_all, git
from support.history import HISTORY

FAILS = "def test_a(): raise KeyError('x')\n"
PASSES = "def test_a(): pass\n"


class Branches:
    def __init__(self, project):
        self.project = project
        project.write({".gitignore": "history.json\n.history*\n"})

    def main(self, files, *args):
        self.project.write(files)
        commit_all(self.project)
        git(self.project, "branch", "-f", "base")
        return self.project.run(*HISTORY, *args)

    def change(self, files, *args, **options):
        self.project.write(files)
        git(self.project, "add", "--all")
        git(self.project, "commit", "--allow-empty", "--message=Change")
        return self.project.run(*HISTORY, "--base", "base", *args, **options)


@pytest.fixture
def branches(project):
    return Branches(project)


def labels(run):
    return {name: test.get("on_base") for name, test in run.tests.items()}


def test_each_failure_has_its_label_and_new_ones_come_first(branches):
    old = "def test_old(): assert 0.031 < 0.02\ndef test_other(): raise KeyError\n"
    branches.main(old + PASSES)
    new = "# Moves every line.\n" + old.replace("KeyError", "OSError").replace("0.031", "7.5")
    run = branches.change(new + "def test_added(): assert 0\n" + FAILS)

    expected = {
        "test_a": "passes",
        "test_other": "differs",
        "test_added": None,
        "test_old": "fails",
    }
    assert (run.code, labels(run)) == (1, expected)
    summary = (run.out / "summary.md").read_text().partition("### Failures")[2]
    for report in (run.console.partition("The base is ")[2], summary):
        assert sorted(expected, key=lambda name: report.index(f"::{name}")) == list(expected)
        assert "also fails on the base" in report
        # A tolerance that is missed by far more.
        assert "assert 0.031" in report and "assert 7.5" in report


def test_a_label_never_changes_the_exit_code(branches):
    branches.main(FAILS)
    run = branches.change({})
    assert (run.code, labels(run)) == (1, {"test_a": "fails"})


def test_the_base_may_have_run_in_shards(project, branches):
    project.write({"test_b.py": "def test_b(): pass", ".gitignore": "history.json\n.hist*\n"})
    branches.main(FAILS, "--shard=1/2", "--out=../parts/1")
    project.run(*HISTORY, "--shard=2/2", "--out=../parts/2")
    project.call("merge", "../parts", *HISTORY)
    branches.change({"test_b.py": "def test_b(): assert 0"}, "--shard=1/2", "--out=../parts/1")
    project.run(*HISTORY, "--base=base", "--shard=2/2", "--out=../parts/2")
    project.call("merge", "../parts", *HISTORY, "--out=../merged")

    [suite] = json.loads((project.folder / "merged/results.json").read_text())["suites"]
    assert sorted(test["on_base"] for test in suite["tests"]) == ["fails", "passes"]


@pytest.mark.parametrize(
    ("before", "args"),
    [
        ("def test_0(): assert 0\n" + PASSES, ["--fail-fast"]),
        (
            {
                "test_it.py": PASSES,
                "gpu-test.yml": "suites: {default: {pytest: ., skip-on-os: linux}}",
            },
            [],
        ),
        ("import pytest\ndef test_a(): pytest.skip()", []),
        (
            "import os\ndef test_a():\n    if not os.path.exists('../t'): os.mkdir('../t'); 1 / 0",
            ["--retries=1"],
        ),
        (PASSES, ["--device=other"]),
        (PASSES, ["--", "-W", "ignore"]),
    ],
    ids=["unfinished", "suite skipped", "skipped", "flaky", "device", "arguments"],
)
@pytest.mark.thorough
def test_what_the_base_has_not_shown_stays_unknown(project, branches, before, args):
    branches.main(before, *args)
    assert labels(branches.change({"test_it.py": FAILS, "gpu-test.yml": ""})) == {"test_a": None}


def test_a_cancelled_base_has_no_say(project, branches):
    project.write(PASSES + "import time\ndef test_b(): open('../began', 'w'); time.sleep(60)")
    commit_all(project)
    git(project, "branch", "base")
    process = project.start(*HISTORY)
    project.wait_for("../began")
    process.terminate()
    project.finish(process)
    assert labels(branches.change("def test_b(): assert 0")) == {"test_b": None}


def test_another_gpu_has_no_say(project, branches, gpus):
    gpus.plug(1)
    branches.main(PASSES)
    gpus.plug(2)
    assert labels(branches.change(FAILS)) == {"test_a": None}


def test_a_base_that_was_mended_since_is_not_taken_from_an_older_commit(project, branches):
    branches.main(FAILS)
    project.write(PASSES)
    git(project, "commit", "--all", "--message=Mend")
    git(project, "branch", "-f", "base")
    assert labels(branches.change(FAILS)) == {"test_a": None}


def test_neither_the_changes_own_failure_nor_a_dirty_tree_is_the_bases(project, branches):
    branches.main(PASSES)
    project.write(FAILS)
    assert labels(project.run(*HISTORY, "--base=base")) == {"test_a": "passes"}
    branches.change({})
    assert labels(branches.change({})) == {"test_a": "passes"}
    assert labels(project.run(*HISTORY, "--base=HEAD")) == {"test_a": None}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "def test_a():\n    ok = False\n    assert ok",
            "def test_a():\n    no = False\n    assert no",
        ),
        (
            "import time\ndef load(): time.sleep(9)\ndef test_a(): load()",
            "import time\ndef save(): time.sleep(9)\ndef test_a(): save()",
        ),
    ],
    ids=["an edited, bare assertion", "timeout"],
)
@pytest.mark.thorough
def test_unrelated_failures_with_like_messages_differ(branches, before, after):
    branches.main(before, "--timeout=2")
    assert labels(branches.change(after, "--timeout=2")) == {"test_a": "differs"}


def test_tests_that_are_now_skipped_and_packages_that_differ_are_named(project, branches):
    files = {"test_it.py": PASSES, "test_b.py": "def test_b(): pass"}
    project.install({"cupy-1.dist-info/METADATA": "Name: cupy\nVersion: 1"})
    branches.main(files)
    project.install({"cupy-1.dist-info/METADATA": "Name: cupy\nVersion: 2"})
    skips = {
        "test_it.py": "import pytest\ndef test_a(): pytest.skip('no GPU')\ndef test_c(): pass",
        "test_b.py": "import pytest\npytest.importorskip('absent')",
    }
    run = branches.change(skips)

    assert run.code == 0
    assert [name for name, it in run.tests.items() if "newly_skipped" in it] == [
        "test_b.py",
        "test_a",
    ]
    for report in (run.console, (run.out / "summary.md").read_text()):
        assert "now skipped" in report and "no GPU" in report and "cupy (1 then, 2 now)" in report


@pytest.mark.parametrize(
    "body",
    [
        "assert shape[0] == 2\n    assert shape[1] == 3",
        "assert (\n        shape[0] == 2)\n    assert (\n        shape[-1] == 3)",
        "check(shape[0], 2)\n    check(shape[1], 3)",
    ],
)
@pytest.mark.thorough
def test_another_statement_of_the_same_test_differs(branches, body):
    test = f"from lib import shape\ndef check(a, b): assert a == b\ndef test_a():\n    {body}"
    branches.main({"test_it.py": test, "lib.py": "shape = [2, 9]"})
    assert labels(branches.change({"lib.py": "shape = [9, 3]  # Changed."})) == {
        "test_a": "differs"
    }
