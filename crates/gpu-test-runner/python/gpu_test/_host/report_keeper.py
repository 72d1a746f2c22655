"""Writes to a worker's log what the host could not rebuild from a test's result."""

from __future__ import annotations

import contextlib
import copy
from typing import Any

from gpu_test._host.junit import find_junit
from gpu_test._host.log import LogWriter, storable
from gpu_test._protocol.attempt import truncate
from gpu_test._protocol.channel import encodable

# The attributes of a report that has passed which the host rebuilds.
_REBUILT = frozenset(
    ("nodeid", "_id", "location", "keywords", "outcome", "when", "duration", "start", "stop")
)
_CONTAINERS = frozenset((type(None), bool, int, str, list, tuple, dict))
# The most characters kept of each section of captured output.
_OUTPUT_LIMIT = 1_000_000


class ReportKeeper:
    def __init__(self, log: LogWriter, *, keeps_passes: bool) -> None:
        """Without `keeps_passes` a plain pass costs nothing, and the host rebuilds its reports."""
        self._log = log
        self._keeps_passes = keeps_passes
        self._config: Any = None
        self._junit: Any = None
        self._reports: list[Any] = []
        self._warnings: list[Any] = []
        self._attributes = 0
        self._other_warnings = 0
        self._properties = 0
        self._is_open = True

    def pytest_sessionstart(self, session: Any) -> None:
        self._config = session.config
        self._junit = find_junit(session.config)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if self._is_open:
            # A plugin that tries a test again may change the outcome once it has logged it.
            self._reports.append(report if report.outcome == "passed" else copy.copy(report))

    def pytest_runtest_teardown(self, item: Any) -> None:
        if self._junit is not None and "record_xml_attribute" in getattr(item, "fixturenames", ()):
            attributes = self._junit.node_reporter(item.nodeid).attrs
            self._log.add("attributes", str(item.nodeid), storable(attributes))

    def pytest_collectreport(self, report: Any) -> None:
        if self._is_open and not report.passed:
            self._log.add("collector", encodable(report.nodeid), self._serialize([report]))

    def pytest_warning_recorded(self, warning_message: Any, when: str, nodeid: str) -> None:
        if not self._is_open:
            return
        warning = describe_warning(warning_message, when, nodeid)
        if when == "runtest":
            self._warnings.append(warning)
        else:
            self._other_warnings += 1
            self._log.add("warning", self._other_warnings, warning)

    def begin_test(self) -> None:
        self._reports = []
        self._warnings = []

    def end_test(self, name: str) -> None:
        """Call before the test's result is sent, since the host may then look for its reports."""
        reports = self._reports
        if self._keeps_passes or self._warnings or not self._is_plain_pass(reports):
            self._log.add("test", name, (self._serialize(reports), self._warnings))
        properties = self._junit.global_properties if self._junit else ()
        while self._properties < len(properties):
            self._log.add("property", self._properties, storable(properties[self._properties]))
            self._properties += 1

    def close(self) -> None:
        """What follows is either replayed, or happens in the host as well."""
        self._is_open = False

    def _is_plain_pass(self, reports: list[Any]) -> bool:
        for report in reports:
            if report.outcome != "passed":
                return False
            fields = vars(report)
            for name, value in fields.items():
                if name not in _REBUILT and (type(value) not in _CONTAINERS or value):
                    return False
            # Plugins expect their attributes on every report, even if those are empty.
            if len(fields) > self._attributes:
                self._attributes = len(fields)
                self._log.add("blank", None, {k: fields[k] for k in fields.keys() - _REBUILT})
        return len(reports) == 3

    def _serialize(self, reports: list[Any]) -> list[Any]:
        serialize = self._config.hook.pytest_report_to_serializable
        with contextlib.suppress(Exception):
            kept = [storable(serialize(config=self._config, report=report)) for report in reports]
            for fields in kept:
                sections = fields["sections"]
                fields["sections"] = [
                    (name, truncate(text, _OUTPUT_LIMIT)) for name, text in sections
                ]
            return kept
        return []


def describe_warning(warning: Any, when: str, nodeid: str) -> tuple[Any, ...]:
    """The last field has the names of the class's bases. The others tell warnings apart."""
    name, *bases = (f"{it.__module__}.{it.__name__}" for it in warning.category.__mro__)
    place = (warning.filename, warning.lineno, when, str(nodeid))
    return tuple(map(storable, (warning.message, name, *place, "\n".join(bases))))
