"""`shard-by: test`: every shard runs the script, and its share of each call."""

from collections import Counter

import pytest

from support.merging import assert_red, merge, shard
from support.shell import calls

NOTING = """
    import os, unittest
    def note(name): print(os.environ.get("CALL"), name, file=open("ran", "a"), flush=True)
"""
MANY = """
    import pytest
    from noting import note
    @pytest.mark.parametrize("n", {"a", "b", "c", "d", "e", "f"})
    def test(n): note(n)
"""
CASE = """
    from noting import *
    class T(unittest.TestCase):
        def test(self): note("case")
"""


def three_shards(project):
    return [shard(project, f"{number}/3", f"parts/{number}") for number in "123"]


@pytest.mark.oldest_python
@pytest.mark.plugins
def test_each_test_of_each_call_runs_once(shell):
    script = """
        set -e
        CALL=plain pytest test_it.py
        CALL=again pytest test_it.py -n 2
        CALL=one pytest 'test_it.py::test[a]'
        CALL=measured coverage run -m pytest test_it.py
        CALL=threshold pytest test_it.py --cov=noting --cov-fail-under=100
        CALL=watched RANK=0 pytest test_it.py test_skipped.py
        CALL=unittest python -m unittest case
    """
    project = shell(script, shard_by="test")
    skipped = "import pytest; pytest.importorskip('absent')"
    project.write({"test_it.py": MANY, "noting.py": NOTING, "case.py": CASE})
    project.write({"test_skipped.py": skipped})
    assert three_shards(project) == [0, 0, 0]
    ran = Counter(project.lines("ran"))
    assert (len(ran), set(ran.values())) == (32, {1})
    merged = merge(project, "parts")
    assert merged.code == 0
    assert Counter(outcome for _, _, outcome in calls(merged)) == {"passed": 32, "skipped": 1}


def test_a_call_that_one_shard_does_not_make_fails_the_merge(shell):
    script = "pytest test_it.py; if mkdir once; then pytest 'test_it.py::test[a]'; fi"
    project = shell(script, shard_by="test")
    project.write({"test_it.py": MANY, "noting.py": NOTING})
    assert three_shards(project) == [0, 0, 0]
    assert_red(merge(project, "parts"), "collected different tests")


@pytest.mark.plugins
def test_a_calls_own_threshold_is_still_judged(shell):
    project = shell("pytest --cov=lib --cov-fail-under=100 || true", shard_by="test")
    project.write(
        {"test_it.py": "import lib\ndef test(): pass", "lib.py": "def f():\n    return 1"}
    )
    assert sorted(three_shards(project)) == [0, 0, 1]


@pytest.mark.plugins
def test_a_threshold_that_a_conftest_sets_is_judged_too(shell):
    project = shell("pytest --cov=lib", shard_by="test")
    conftest = "def pytest_configure(config): config.known_args_namespace.cov_fail_under = 100"
    project.write({"conftest.py": conftest, "lib.py": "def f():\n    return 1"})
    project.write("import lib\ndef test(): pass")
    assert sorted(three_shards(project)) == [0, 0, 1]


@pytest.mark.plugins
@pytest.mark.parametrize("fork", [True, False])
def test_no_threshold_passes_on_what_one_shard_has_appended_to(shell, fork):
    project = shell("pytest --cov --cov-append --cov-fail-under=1", shard_by="test", fork=fork)
    project.write("def test(): pass")
    assert three_shards(project) == [1, 1, 1]


def test_a_command_that_fails_on_each_shard_is_not_said_to_have_run_twice(shell):
    project = shell("pytest; exit 7", shard_by="test")
    project.write("def test(): pass")
    assert three_shards(project) == [1, 1, 1]
    run = merge(project, "parts")
    assert (run.code, "more than one shard" in run.console) == (1, False)


def test_only_a_run_suite_takes_the_key(project):
    project.write({"gpu-test.yml": "suites: {unit: {pytest: , shard-by: test}}"})
    run = project.run()
    assert run.code == 2 and "only a `run` suite takes `shard-by`" in run.console
