"""A run that is killed at a random moment resumes to the results of an unbroken one."""

import json
import random
import shutil
import time

import pytest

from support.rerunning import noting

MODES = [[], ["-j", "2"], ["--isolate", "file"]]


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
    args = chance.choice(MODES)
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
