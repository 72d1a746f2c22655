"""Artifacts and caches in whole workflows, with act's servers."""

import json
import os

import pytest

from support.actions_clients import with_clients

pytestmark = pytest.mark.action

CONFIG = """
    cache: {path: wheels, key-files: requirements.txt, key: Py3}
    setup: test -d wheels || { echo Building; mkdir wheels; head -c 9M /dev/urandom > wheels/big; }
"""
READ_BACK = """
    // The client only looks at this name, and takes 127.0.0.1 for an Enterprise Server.
    process.env.GITHUB_SERVER_URL = "http://act.localhost";
    const {artifacts} = await artifact.listArtifacts();
    for (const {id, name} of artifacts) await artifact.downloadArtifact(id, {path: `back/${name}`});
"""
ACTION = {"uses": "org/gpu-test-action@v1", "with": {"python": os.environ["GPU_TEST_PYTHON"]}}


def log_of(run):
    return "".join(event["msg"] for event in run.events if event.get("raw_output"))


def test_a_second_run_hits_the_cache(act):
    files = {"gpu-test.yml": CONFIG, "requirements.txt": "torch"}
    show = {"run": "echo digest $(sha256sum wheels/big)"}

    first = log_of(act.steps({**files, "test_it.py": "def test_one(): pass"}, [ACTION, show]))
    second = log_of(act.steps({"test_it.py": "def test_two(): pass"}, [ACTION, show]))

    assert "Cache of wheels: saved" in first
    assert "Cache of wheels: restored from gpu-test-" in second
    assert "saved" not in second
    assert first.split("digest ")[1].split()[0] == second.split("digest ")[1].split()[0]


@pytest.mark.thorough
def test_githubs_client_reads_each_steps_artifact_back_byte_for_byte(act):
    files = {
        "gpu-test.yml": "upload: {artifact: {paths: [out], required: true}}",
        "test_it.py": "def test_it(): pass",
        "reader/action.yml": json.dumps({"runs": {"using": "node24", "main": "index.mjs"}}),
        "reader/index.mjs": with_clients(READ_BACK),
    }
    make = "mkdir -p out/deep; head -c 17M /dev/urandom > out/big; echo text > 'out/deep/é ü'"
    compare = "for folder in back/gpu-test-test-*; do diff -r out $folder; echo identical; done"

    run = act.steps(files, [{"run": make}, ACTION, ACTION, {"uses": "./reader"}, {"run": compare}])

    assert run.exit_code == 0
    assert log_of(run).count("identical") == 2
