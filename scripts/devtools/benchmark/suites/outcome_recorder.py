"""A pytest plugin that writes each test's outcome to the JSON file that OUTCOMES_FILE names.

It shares no code with gpu-test's own plugin, so that it can serve as the oracle for it.
"""

from __future__ import annotations

import json
import os
from pathlib import Path

import pytest

_outcomes: dict[str, str] = {}


def _outcome_of(report: pytest.TestReport) -> str:
    if report.failed:
        return "failed" if report.when == "call" else "error"
    if hasattr(report, "wasxfail"):
        return "xfailed" if report.skipped else "xpassed"
    return report.outcome


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if _outcomes.get(report.nodeid) in ("failed", "error"):
        return
    # A test's own call report comes after those of its subtests, and so replaces them.
    if report.when == "call" or not report.passed:
        _outcomes[report.nodeid] = _outcome_of(report)


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if not report.passed:
        _outcomes[report.nodeid] = "error" if report.failed else "skipped"


def pytest_sessionfinish() -> None:
    Path(os.environ["OUTCOMES_FILE"]).write_text(json.dumps(_outcomes))
