"""Files that a released binary wrote, and that outlive a job. `record_release.py` made them."""

import json
import os
import platform
import shutil
from pathlib import Path

import pytest

from support.merging import merge

RELEASES = sorted(Path(__file__).with_name("released").iterdir())
FLAKY = "tests/test_shift.py::test_flaky"


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, project):
    """The project gets the release's sources and `gpu-test.yml`, and the files that it wrote."""
    shutil.copytree(request.param / "project", project.root, dirs_exist_ok=True)
    shutil.copytree(request.param / "shards", project.root / "shards")
    for name in ("history.json", "plan.json"):
        shutil.copy(request.param / name, project.root)
    return request.param


def load(file):
    return json.loads(file.read_bytes())


def recorded_suite(release, shard):
    [suite] = load(release / "shards" / shard / "results.json")["suites"]
    return suite


def lasting_fields(test):
    """Merging numbers the workers anew, shifts the start times, and takes `recent` from the history."""
    fields = {name: test[name] for name in test.keys() - {"worker", "start", "recent"}}
    if "earlier" in fields:
        fields["earlier"] = [lasting_fields(attempt) for attempt in fields["earlier"]]
    return fields


def test_released_shards_merge_with_every_field_their_logs_and_their_coverage(project, release):
    run = merge(project, "shards", "--plan=plan.json", "--python", project.python)
    recorded = [test for shard in "12" for test in recorded_suite(release, shard)["tests"]]
    assert (run.code, len(run.tests), len(recorded)) == (1, 8, 8)
    for test in recorded:
        merged = run.tests[test["id"]]
        assert lasting_fields(test).items() <= lasting_fields(merged).items()
    log = (run.out / "merged-parts/unit-1-of-2/logs/unit.log").read_bytes()
    assert log == (release / "shards/1/logs/unit.log").read_bytes()
    covered = load(run.out / "coverage.json")["files"]["lib/__init__.py"]
    assert (covered["missing_lines"], covered["missing_branches"]) == ([7, 12], [[6, 7]])


def test_the_threshold_in_a_released_coverage_manifest_is_judged_without_a_configuration(
    project, release
):
    (project.root / "gpu-test.yml").unlink()
    coverage = merge(project, "shards", "--python", project.python).results["coverage"]
    assert (coverage["total"], coverage["fail_under"], coverage["too_low"]) == (70, 70, False)


@pytest.mark.parametrize("shard", "12")
def test_a_job_of_a_released_plan_replaces_its_shard(project, release, shard):
    shutil.rmtree(project.root / "shards" / shard)
    run = project.run("--plan", "plan.json", "--shard", f"{shard}/2")
    recorded = recorded_suite(release, shard)
    assert run.outcomes == {test["id"]: test["outcome"] for test in recorded["tests"]}
    assert run.results["suites"][0]["split"] == recorded["split"]
    merged = merge(project, "shards", run.out, "--plan=plan.json", "--python", project.python)
    assert (len(merged.tests), merged.results["coverage"]["total"]) == (8, 70)
    assert "differently" not in merged.console


def test_a_released_plan_names_a_job_that_has_not_reported(project, release):
    run = merge(project, "shards/1", "--plan=plan.json", "--python", project.python)
    assert "`unit 2/2` has not reported" in run.console


def test_a_released_history_is_read_and_added_to(project, release):
    [before] = load(release / "history.json")["suites"]
    run = project.run("--", "-k", "flaky")
    assert run.tests[FLAKY]["recent"] == {"runs": 3, "flaky": 3, "streak": 0}
    [after] = load(project.root / "history.json")["suites"]
    assert after["tests"].pop(FLAKY)[1] == before["tests"].pop(FLAKY)[1] + "r"
    assert {name: entry[:2] for name, entry in after["tests"].items()} == {
        name: entry[:2] for name, entry in before["tests"].items()
    }


@pytest.fixture
def caches(service, release):
    for entry in load(release / "caches/entries.json"):
        archive = (release / "caches" / entry["archive"]).read_bytes()
        service.add_cache(entry["key"], entry["version"], archive)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="a cache's key names the processor")
def test_a_released_cache_is_found_and_unpacked(project, caches):
    assert "restored from gpu-test-linux-x86_64-py312-" in project.call("cache", "restore").stderr
    wheels = project.root / "wheels"
    assert (wheels / "tiles.whl").read_text() == "a wheel"
    assert os.readlink(wheels / "latest") == "tiles.whl"
    assert (wheels / "é/tool").stat().st_mode & 0o777 == 0o755


def test_a_released_history_in_the_cache_service_is_found(project, caches):
    (project.root / "gpu-test.yml").unlink()
    (project.root / "build").mkdir()
    run = project.run("--retries", "1", "--", "-k", "flaky")
    assert run.tests[FLAKY]["recent"] == {"runs": 2, "flaky": 2, "streak": 0}
