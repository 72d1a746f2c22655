"""Builds the tests' fake GPU driver for the scripts."""

from __future__ import annotations

import json
from pathlib import Path

from devtools import paths
from devtools.commands import output_of

_BUILD = """
import json, pathlib, sys
sys.path.insert(0, sys.argv[1])
from support import fake_gpus
print(json.dumps(fake_gpus.build(pathlib.Path(sys.argv[2]), int(sys.argv[3]))))
"""


def build(python: str | Path, folder: Path, gpus: int) -> dict[str, str]:
    """Returns the variables that lead to a machine with so many GPUs. `python` needs pytest."""
    tests = paths.REPOSITORY / "tests"
    variables: dict[str, str] = json.loads(
        output_of([python, "-B", "-c", _BUILD, tests, folder, str(gpus)])
    )
    return variables
