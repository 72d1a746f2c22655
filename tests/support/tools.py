"""Finds the outside programs that tests need. `scripts/test` installs them all.

A test whose program is missing is skipped on a person's machine. Where `CI` is set it fails
instead, so that a broken installation cannot pass for a green run.
"""

import os
import shutil
from typing import NoReturn

import pytest


def from_variable(name: str) -> str:
    """Returns the path of the program or folder that the variable `name` holds."""
    return os.environ.get(name) or _missing(f"{name} is not set")


def on_path(program: str) -> str:
    return shutil.which(program) or _missing(f"{program} is not on PATH")


def _missing(reason: str) -> NoReturn:
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
