"""Runs the binary and reads its results, for every rig. This module also imports on Windows."""

import json
import os
import re
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

# Variables that would change a run, or let it write to the CI job that runs these tests.
NOT_INHERITED = re.compile(
    r"GITHUB_|ACTIONS_|RUNNER_|INPUT_|PYTEST_|COV|CONDA_|GITLAB_|BUILDKITE|JENKINS_|TF_BUILD"
    r"|SLURM_|CIRCLE|CI_NODE_|SYSTEM_JOB|CODECOV_|FLAGCICD_|(?i:(https?|all|no)_proxy)$"
    r"|(CI|PYCMD|VIRTUAL_ENV|NO_COLOR|CLICOLOR.*|PYTHON(PATH|HASHSEED|FAULTHANDLER|UNBUFFERED))$"
)
# The seconds after which a wait counts as a hang. Only a failing test waits this long. It is under
# the five minutes after which gpu-test ends some hangs by itself.
WAIT_LIMIT = 280


def inherited_variables():
    return {name: value for name, value in os.environ.items() if not NOT_INHERITED.match(name)}


def write_files(root, files):
    """`files` maps names to bytes or to indented text. A bare text stands for `test_it.py`."""
    if isinstance(files, str):
        files = {"test_it.py": files}
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        )


def wait_for(condition):
    deadline = time.monotonic() + WAIT_LIMIT
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def exit_code_of(process):
    """Waits for `process`, and kills it if it outlasts `WAIT_LIMIT`."""
    with process:
        try:
            return process.wait(WAIT_LIMIT)
        finally:
            process.kill()


@dataclass
class Run:
    """A finished call of the binary: its exit code, all that it printed, and its results folder."""

    code: int
    console: str
    out: Path

    @property
    def results(self):
        return json.loads((self.out / "results.json").read_bytes())

    @property
    def tests(self):
        """Each test's entry by its id, from which a leading `test_it.py::` is removed."""
        tests = [test for suite in self.results["suites"] for test in suite["tests"]]
        by_id = {test["id"].removeprefix("test_it.py::"): test for test in tests}
        assert len(by_id) == len(tests), "an id appears twice"
        return by_id

    @property
    def outcomes(self):
        return {name: test["outcome"] for name, test in self.tests.items()}

    @property
    def junit(self):
        return ElementTree.parse(self.out / "junit.xml").getroot()

    def assert_passed(self, count):
        assert (self.code, list(self.outcomes.values())) == (0, ["passed"] * count)
