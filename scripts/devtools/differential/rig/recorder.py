"""A plugin that logs pytest's own reports and exit status. PYTEST_DONT_REWRITE"""

from __future__ import annotations

from typing import Iterator

import pytest

from . import faults, log


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if not report.passed:
        log.write("collection", id=report.nodeid, outcome="error" if report.failed else "skipped")


def pytest_itemcollected() -> None:
    log.write("found")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Iterator[None]:
    """A report that comes outside this hook was made by another process."""
    log.write("start", id=item.nodeid)
    yield
    log.write("finish")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(call: pytest.CallInfo[None]) -> None:
    # pytest raises a shared fixture's error again for each test, without running the fixture.
    if call.excinfo and isinstance(call.excinfo.value, faults.StandIn):
        log.note(str(call.excinfo.value))


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    is_subtest = hasattr(report, "context")
    outcome: str = report.outcome
    if report.failed:
        outcome = "failed" if report.when == "call" else "error"
    elif is_subtest:
        if report.skipped:
            log.note("skipped-subtest")
        return
    elif hasattr(report, "wasxfail"):
        outcome = "xfailed" if report.skipped else "xpassed"
    log.write("report", id=report.nodeid, phase=report.when, outcome=outcome)


@pytest.hookimpl(tryfirst=True)
def pytest_sessionfinish(exitstatus: int) -> None:
    log.write("status", status=int(exitstatus))
