"""Keeps gpu-test's own code out of what the user's pytest-cov or `coverage run` measures."""

from __future__ import annotations

import os
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
_SITE = os.path.dirname(_PACKAGE)
_OWN_PATHS = (
    os.path.join(_PACKAGE, ""),
    os.path.join(_SITE, "sitecustomize.py"),
    os.path.join(_SITE, "user-base", ""),
)


def omit(inorout: Any) -> None:
    """With no `source`, coverage.py measures all code that is not in site-packages."""
    original = inorout.InOrOut.check_include_omit_etc

    def reason_to_omit(self: Any, filename: str, frame: Any) -> object:
        if filename.startswith(_OWN_PATHS):
            return "is part of gpu-test"
        return original(self, filename, frame)

    inorout.InOrOut.check_include_omit_etc = reason_to_omit
