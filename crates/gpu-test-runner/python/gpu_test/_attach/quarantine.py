"""Keeps quarantined failures out of pytest's exit code, which a script acts on."""

from __future__ import annotations

import re
from typing import Any, Generator

import pytest


class Quarantine:
    def __init__(self, patterns: list[str]) -> None:
        """They are read as the supervisor's `quarantine.rs` reads them."""
        each = (".*".join(map(re.escape, it.rstrip("/").split("*"))) for it in patterns)
        self._held = re.compile(rf"(?:{'|'.join(each)})(?:\Z|/|::|\[)", re.DOTALL)
        self._session: Any = None

    def pytest_sessionstart(self, session: Any) -> None:
        self._session = session

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_logreport(self, report: Any) -> Generator[None, Any, None]:
        session = self._session
        if not (report.failed and self._held.match(report.nodeid)):
            yield
            return
        failures, most = session.testsfailed, session.config.option.maxfail
        # A session that has decided to stop cannot be told otherwise.
        session.config.option.maxfail = 0
        yield
        session.testsfailed, session.config.option.maxfail = failures, most
