"""Marks that make a test depend on earlier ones in its process. PYTEST_DONT_REWRITE

`dependency` follows pytest-dependency, `depends` pytest-depends, and `incremental` the recipe in
pytest's manual. Only the call phase counts, since a shared fixture's teardown error can move.
"""

from __future__ import annotations

import pytest

from . import log

_passed: set[str] = set()
_failed_classes: set[str] = set()
_aliases: dict[str, str] = {}


def _needs(item: pytest.Item) -> list[str]:
    file = item.nodeid.partition("::")[0]
    names = [name for mark in item.iter_markers("depends") for name in mark.kwargs["on"]]
    for mark in item.iter_markers("dependency"):
        names += mark.kwargs.get("depends", [])
    return [_aliases.get(name, name if "::" in name else f"{file}::{name}") for name in names]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    for mark in item.iter_markers("dependency"):
        if "name" in mark.kwargs:
            _aliases[mark.kwargs["name"]] = item.nodeid
    for needed in _needs(item):
        if needed not in _passed:
            if not needed.startswith(item.nodeid.partition("::")[0]):
                log.note("skipped-for-another-file")
            pytest.skip("an earlier test has not passed")
    if item.get_closest_marker("incremental") and _class_of(item.nodeid) in _failed_classes:
        log.note("xfailed-for-its-class")
        pytest.xfail("an earlier test failed")


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.when != "call" or hasattr(report, "context"):
        return
    if report.passed:
        _passed.add(report.nodeid)
    if report.failed:
        _failed_classes.add(_class_of(report.nodeid))


def _class_of(test: str) -> str:
    return test.partition("::test_")[0]
