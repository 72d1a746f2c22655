"""Keeps quarantined failures out of pytest's exit code, which a script acts on."""

from __future__ import annotations

import re
from typing import Any, Generator

import pytest

from gpu_test._patching import replaced


class Quarantine:
    def __init__(self, patterns: list[str]) -> None:
        """The patterns must match the same ids here as in `src/core/quarantine.rs`."""
        each = (".*".join(map(re.escape, pattern.rstrip("/").split("*"))) for pattern in patterns)
        self._quarantined = re.compile(rf"(?:{'|'.join(each)})(?:\Z|/|::|\[)", re.DOTALL)
        self._session: Any = None

    def pytest_sessionstart(self, session: Any) -> None:
        self._session = session

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_logreport(self, report: Any) -> Generator[None, Any, None]:
        session = self._session
        if not (report.failed and self._quarantined.match(report.nodeid)):
            yield
            return
        failures = session.testsfailed
        # Once this failure has reached `--maxfail`, pytest's decision to stop cannot be undone.
        with replaced(session.config.option, "maxfail", 0):
            yield
        session.testsfailed = failures
