"""Commands whose data or outputs cannot be written."""

import os
import subprocess

import pytest

from support.github_job import commit_all
from support.run import WAIT_LIMIT

PRINTING = [
    "changes --json",
    "plan",
    "plan --json",
    "probe",
    "check",
    "env",
    "run --dry-run",
    "schema",
    "completions bash",
    "--help",
    "--version",
]


def call(project, command, stdout):
    options = {"cwd": project.root, "env": project.env, "text": True, "timeout": WAIT_LIMIT}
    words = [project.binary, *command.split()]
    return subprocess.run(words, stdout=stdout, stderr=subprocess.PIPE, **options)


@pytest.mark.parametrize("command", PRINTING)
def test_a_full_disk_is_an_error_and_a_reader_that_has_left_is_not(project, gpus, command):
    project.write({"gpu-test.yml": f"python: {project.python}"})
    with open("/dev/full", "w") as full:
        done = call(project, command, full)
    assert done.returncode == 3
    assert "error: cannot write to stdout: No space left" in done.stderr

    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        assert call(project, command, pipe).returncode == 0


@pytest.mark.parametrize(
    ("command", "variable"),
    [("changes", "GITHUB_OUTPUT"), ("plan", "GITHUB_OUTPUT"), ("plan", "GITHUB_STEP_SUMMARY")],
)
def test_what_cannot_be_told_to_github_is_an_error(project, command, variable):
    commit_all(project)
    done = project.call(command, env={"GITHUB_ACTIONS": "true", variable: "/dev/full"})
    assert done.returncode == 3
