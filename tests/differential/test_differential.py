"""A slice of `scripts/differential`: generated projects get plain pytest's verdicts in every mode."""

import os
import shlex
import subprocess
import sys

import pytest

from support.paths import REPOSITORY

OLDEST = pytest.mark.oldest_python


def differential(*args, binary=None):
    programs = ["--binary", binary or os.environ["GPU_TEST_BINARY"]]
    programs += ["--python", os.environ["GPU_TEST_PYTHON"]]
    command = [sys.executable, REPOSITORY / "scripts/differential", *programs, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.thorough
def test_a_shared_teardown_that_fails_is_red_in_every_mode():
    done = differential("--seed", 39)
    assert done.returncode == 0, done.stdout + done.stderr


# A change to the generator gives the seeds other projects, and the ids then need new seeds.
@pytest.mark.parametrize(
    ("seed", "modes"),
    [
        pytest.param(0, "script-quarantine", id="a failed session in quarantine"),
        pytest.param(8, "script-shards", id="another shard's collection error"),
        pytest.param(12, "script-isolate", id="a folder's conftest cannot be imported"),
        pytest.param(13, "retries program-retries", id="a crash on the first attempt"),
        pytest.param(14, "leases concurrent", id="tests that depend on the number of GPUs"),
        pytest.param(15, "workers script-workers", id="a crash in a teardown"),
        pytest.param(13, "resumed workers-resumed named", id="a crash in the run that is resumed"),
        pytest.param(26, "isolate-file", id="odd ids and reasons"),
        pytest.param(33, "isolate-test", id="a test that depends on another", marks=OLDEST),
        pytest.param(35, "script", id="pytest.exit before any test"),
        pytest.param(42, "workers", id="pytest.exit with code 0"),
        pytest.param(48, "default shards", id="no tests turned into 0", marks=OLDEST),
        pytest.param(51, "default script", id="a conftest that calls os._exit", marks=OLDEST),
        pytest.param(62, "retries", id="a retry that is skipped"),
        pytest.param(89, "script-goes-on watched", id="no tests"),
        pytest.param(
            102, "isolate-file script-goes-on", id="a folder's conftest fails the session"
        ),
        pytest.param(170, "default quarantine", id="failures turned into 0"),
        pytest.param(179, "default", id="a hang"),
        pytest.param(271, "script-quarantine", id="a syntax error"),
        pytest.param(281, "quarantine", id="a crash in a shared teardown", marks=OLDEST),
        pytest.param(323, "shards", id="a crash on import"),
    ],
)
def test_a_generated_project_gets_plain_pytests_verdicts(seed, modes):
    done = differential("--seed", seed, *(f"--mode={mode}" for mode in modes.split()))
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.thorough
def test_a_false_green_is_found_shrunk_and_can_be_repeated(tmp_path):
    liar = tmp_path / "liar"
    liar.write_text(f'#!/bin/sh\n{shlex.quote(os.environ["GPU_TEST_BINARY"])} "$@"\nexit 0\n')
    liar.chmod(0o755)
    done = differential("--seed", 89, "--mode", "default", "--keep", tmp_path, binary=liar)
    assert done.returncode == 1
    assert "seed 89, mode default\n  exit code 0, not 1\n" in done.stdout
    assert "scripts/differential --seed 89 --mode default" in done.stdout
    # The smallest project that pytest fails has no test.
    kept = sorted(path.name for path in (tmp_path / "89-default").iterdir())
    assert kept == [".state", "DIFFERENCE", "pytest.ini", "rig", "run.sh"]
