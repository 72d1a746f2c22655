"""Hands the reports of other processes to the host's hooks."""

from __future__ import annotations

import contextlib
import copy
import re
import sys
import warnings
from collections import Counter
from typing import Any, Mapping

from _pytest.reports import CollectReport, TestReport

from gpu_test._host.junit import find_junit
from gpu_test._host.log import LogReader
from gpu_test._host.report_keeper import describe_warning
from gpu_test._origin import namespace
from gpu_test._protocol.channel import encodable
from gpu_test._protocol.messages import Fields

_REPEAT_NUMBER = re.compile(r" #\d+$")


class Replay:
    """As a plugin, this notes what the host has seen by itself, which is not replayed."""

    def __init__(self, log: LogReader) -> None:
        self.log = log
        self._collectors: set[str] = set()
        self._warnings: Counter[object] = Counter()
        self._warnings_by_worker: Counter[object] = Counter()

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._collectors.add(encodable(report.nodeid))

    def pytest_warning_recorded(self, warning_message: Any, when: str, nodeid: str) -> None:
        if when != "runtest":
            self._warnings[describe_warning(warning_message, when, nodeid)[:-1]] += 1

    def outside_tests(self, config: Any) -> None:
        """Every worker warns of the same imports, so each warning counts as often as in one."""
        for (worker, _), warning in self.log.take_all("warning").items():
            self._warnings_by_worker[worker, warning] += 1
            if self._warnings_by_worker[worker, warning] > self._warnings[warning[:-1]]:
                _warn(config, *warning)
        junit = find_junit(config)
        for pair in self.log.take_all("property").values():
            if junit is not None and pair not in junit.global_properties:
                junit.global_properties.append(pair)

    def is_death(self, result: Fields) -> bool:
        """Whether a test has failed and its worker has not lived to report on it."""
        is_test = result["worker"] is not None
        has_reports = (result["worker"], result["id"]) in self.log.records["test"]
        return is_test and _is_failure(result) and not has_reports

    def result(self, session: Any, result: Fields, item: Any, extra: Mapping[str, object]) -> None:
        """`result` is a `FinalResult` of `protocol/host.rs`. Reports get `extra` attributes."""
        if is_of_test(result):
            self._test(session, result, item, extra)
        else:
            self._collector(session, result)

    def _test(self, session: Any, result: Fields, item: Any, extra: Mapping[str, object]) -> None:
        config = session.config
        kept, warned = self.log.take("test", result["worker"], result["id"]) or ([], [])
        reports = _deserialize(config, kept)
        # A test may also fail by what it leaves behind, of which pytest knows nothing.
        if not reports or (_is_failure(result) and not any(report.failed for report in reports)):
            blank = self.log.records["blank"].get((result["worker"], None), {})
            reports = _rebuild(result, item, blank)
        test = {"nodeid": reports[0].nodeid, "location": reports[0].location}
        attributes = self.log.take("attributes", result["worker"], test["nodeid"])
        if attributes and find_junit(config):
            find_junit(config).node_reporter(test["nodeid"]).attrs.update(attributes)
        config.hook.pytest_runtest_logstart(**test)
        for report in reports:
            vars(report).update(extra)
            if item is not None:
                # Many conftests keep reports under these names, as pytest's manual once taught.
                setattr(item, f"rep_{report.when}", report)
            _show(session, config.hook.pytest_runtest_logreport, report)
        config.hook.pytest_runtest_logfinish(**test)
        for warning in warned:
            _warn(config, *warning)

    def _collector(self, session: Any, result: Fields) -> None:
        """An error outside all tests is shown as one of collection, so that no report lacks it."""
        name = result["id"]
        if name in self._collectors:
            return
        records = self.log.records["collector"]
        kept: list[Any] = next((records[key] for key in records if key[1] == name), [])
        reports = _deserialize(session.config, kept)
        if not reports and _is_failure(result):
            reports = [CollectReport(name, "failed", result["details"], [])]
        for report in reports:
            _show(session, session.config.hook.pytest_collectreport, report)


def is_of_test(result: Fields) -> bool:
    return result["worker"] is not None or bool(result["is_reused"])


def _show(session: Any, hook: Any, report: Any) -> None:
    """Takes back pytest's count of a failure, since only the supervisor knows which are excused."""
    before = session.testsfailed
    is_known_failure = report.failed
    hook(report=report)
    if is_known_failure and session.testsfailed > before:
        session.testsfailed -= 1


def _is_failure(result: Fields) -> bool:
    return result["outcome"] in ("failed", "error")


def _deserialize(config: Any, kept: list[Any]) -> list[Any]:
    deserialize = config.hook.pytest_report_from_serializable
    return list(filter(None, (deserialize(config=config, data=data) for data in kept)))


def _rebuild(result: Fields, item: Any, blank: Fields) -> list[Any]:
    """The reports of a plain pass, or of a test whose process died."""
    nodeid = item.nodeid if item else _REPEAT_NUMBER.sub("", result["id"])
    path, _, name = nodeid.partition("::")
    line = result["line"] and result["line"] - 1
    location = item.location if item else (path, line, name.replace("::", "."))
    keywords = dict.fromkeys(item.keywords if item else (), 1)
    passed = {**blank, "outcome": "passed", "longrepr": None, "duration": 0.0}
    call = {**passed, "duration": result["duration"]}
    if _is_failure(result):
        call.update(outcome="failed", longrepr=result["details"])
    elif result["outcome"] in ("skipped", "xfailed"):
        call.update(outcome="skipped", longrepr=(path, line or 0, result["details"]))
    reports = []
    for when, fields in (("setup", passed), ("call", call), ("teardown", passed)):
        own = {key: copy.copy(value) for key, value in fields.items()}
        reports.append(TestReport(nodeid, location, keywords, when=when, **own))  # type: ignore[arg-type]
    return reports


def _warn(
    config: Any, text: str, name: str, file: str, line: int, when: str, nodeid: str, bases: str
) -> None:
    message = _stand_in(text, name, bases.split("\n"))
    warning = warnings.WarningMessage(message, _loaded_class(name) or type(message), file, line)
    arguments = {"warning_message": warning, "when": when, "nodeid": nodeid, "location": None}
    config.hook.pytest_warning_recorded.call_historic(kwargs=arguments)


def _stand_in(text: str, name: str, bases: list[str]) -> Warning:
    """A warning that is an instance of the class `name`, or else of its nearest loaded base."""
    module, _, own_name = name.rpartition(".")
    # A class's own `__str__` may need attributes that have not been sent.
    body = {"__module__": module, "__str__": Warning.__str__}
    for base in filter(None, map(_loaded_class, [name, *bases])):
        # A class may refuse to have a subclass, or to be made in this way.
        with contextlib.suppress(Exception):
            category = base if module == "builtins" else type(own_name, (base,), body)
            return Warning.__new__(category, text)
    return Warning(text)


def _loaded_class(name: str) -> type[Warning] | None:
    """Nothing is imported, since that may be a test module or torch."""
    module, _, own_name = name.rpartition(".")
    found = namespace(sys.modules.get(module)).get(own_name)
    return found if isinstance(found, type) and issubclass(found, Warning) else None
