"""Explains the exit status of a script's pytest, which the script may ignore."""

from __future__ import annotations

from typing import Any, Generator

import pytest

from gpu_test._protocol.attempt import describe_error, traceback_of
from gpu_test._protocol.messages import SessionChannel


class StartFailures:
    """Reports why pytest has not come to its tests. It prints that only for the script."""

    def __init__(self, channel: SessionChannel) -> None:
        self._channel = channel
        self._session: Any = None
        self._has_reported = False

    def pytest_sessionstart(self, session: Any) -> None:
        self._session = session

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self) -> Generator[None, Any, None]:
        outcome = yield
        error = outcome.excinfo and outcome.excinfo[1]
        if type(error).__name__ == "ConftestImportFailure":
            self._report(str(error), traceback_of(error))

    # Innermost, since in old versions pytest's own wrapper raises and the outer ones never resume.
    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_cmdline_parse(self) -> Generator[None, Any, None]:
        outcome = yield
        if outcome.excinfo:
            self._report_exception(outcome.excinfo[1])

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self) -> Generator[None, Any, None]:
        outcome = yield
        if outcome.excinfo:
            self._report_exception(outcome.excinfo[1])

    def _report_exception(self, error: BaseException) -> None:
        session = self._session
        if not isinstance(error, pytest.UsageError):
            if session is None:
                self._report(f"pytest could not start: {error!r}", traceback_of(error))
            return
        # xdist's workers report the error themselves, and a collection error is reported already.
        if session and (session.testsfailed or session.config.pluginmanager.has_plugin("dsession")):
            return
        details = "\n".join(map(str, error.args))
        lines = [line for line in details.splitlines() if line[:1].strip()]
        problem = next((line for line in lines if not line.startswith("usage:")), details)
        self._report(f"pytest could not start: {problem}", details)

    def _report(self, message: str, details: str) -> None:
        if not self._has_reported:
            self._has_reported = True
            self._channel.uncollected("(start-up)", describe_error(message, details))


class EmptySession:
    """Having no tests is no failure if their files are skipped, though pytest's status is 5."""

    def __init__(self) -> None:
        self._has_skipped_files = False
        self._may_have_tests = False

    @property
    def is_all_skipped(self) -> bool:
        return self._has_skipped_files and not self._may_have_tests

    def pytest_itemcollected(self) -> None:
        self._may_have_tests = True

    def pytest_collectreport(self, report: Any) -> None:
        self._has_skipped_files |= report.skipped

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self) -> None:
        # A controller is not told of the tests that its workers deselect.
        self._may_have_tests = True
