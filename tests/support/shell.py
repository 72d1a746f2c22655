"""Projects whose one suite is a shell script."""

import json
import textwrap
from pathlib import Path

import pytest


@pytest.fixture
def shell(project):
    """Writes the script. `python` in it is the interpreter under test."""
    project.env["PATH"] = f"{Path(project.python).parent}:{project.env['PATH']}"
    project.env["PY"] = project.python

    def write(script, command="bash test.sh", **keys):
        suite = {"run": command, **{key.replace("_", "-"): keys[key] for key in keys}}
        # The comment gives each script gpu-test's trap, which is where faults are likely.
        script = textwrap.dedent(script) + "\n# PYTHONPATH\n"
        project.write({"test.sh": script, "gpu-test.yml": json.dumps({"suites": {"qa": suite}})})
        return project

    return write


def calls(run):
    """Each result's call, id and outcome."""
    tests = run.results["suites"][0]["tests"]
    found = [(t.get("call"), t["id"].removeprefix("test_it.py::"), t["outcome"]) for t in tests]
    return sorted(found, key=lambda row: (row[0] or 0, row[1]))
