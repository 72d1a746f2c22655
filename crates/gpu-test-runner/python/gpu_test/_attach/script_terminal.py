"""Makes the output of a script's workers add up to that of one pytest.

The first prints the header, each prints the progress of its own tests, and the host prints the
summary. Under a controller, that prints everything.
"""

from __future__ import annotations

import io
from typing import Any, Generator

import pytest

from gpu_test._plugin.terminal import Terminal


class _Discarded(io.StringIO):
    def write(self, text: str) -> int:
        return len(text)


class ScriptTerminal(Terminal):
    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._reporter: Any = None
        self._screen: Any = None
        self._is_in_loop = False
        self._has_counted = settings["is_isolated"]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, None]:
        if self._settings["verbose"] and hasattr(config.option, "verbose"):
            config.option.verbose = max(config.option.verbose, 1)
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: Any) -> None:
        manager = session.config.pluginmanager
        self._reporter = manager.get_plugin("terminalreporter")
        if self._reporter is None:
            return
        self._screen = self._reporter._tw._file
        is_first = self._settings["number"] == 0
        self._show(is_first)
        if manager.has_plugin("dsession"):
            self._reporter.showfspath = False
        elif not is_first or self._settings["is_isolated"]:
            # It would count this worker's tests alone.
            self._reporter._show_progress_info = False

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self, session: Any) -> Generator[None, Any, None]:
        is_controller = session.config.pluginmanager.has_plugin("dsession")
        if self._settings["scope"] == "listing" and not is_controller:
            self._show(False)
        yield

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        if not self._has_counted and self._reporter is not None and self._reporter.verbosity >= 0:
            self._has_counted = True
            self._reporter.write_line(f"collected {len(ids)} item{'s' * (len(ids) != 1)}\n")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self) -> Generator[None, Any, None]:
        self._is_in_loop = True
        self._show(not self._settings["has_controller"])
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_report_teststatus(self, report: Any) -> Generator[None, Any, None]:
        """A failure that a retry may yet redeem looks as it does with pytest-rerunfailures."""
        outcome = yield
        if report.failed and self._is_in_loop and self._settings["has_try_left"]:
            outcome.force_result((outcome.get_result()[0], "R", ("RERUN", {"yellow": True})))

    def before_replay(self, *, was_shown: bool) -> None:
        self._is_in_loop = False
        self._show(not was_shown)
        if self._reporter is not None:
            self._reporter.currentfspath = None

    def begin_summary(self, session: Any, stop: str | None) -> None:
        self._is_in_loop = False
        self._show(True)
        if stop is not None and self._reporter is not None:
            session.shouldfail = stop
            self._reporter._show_progress_info = False

    def leave_summaries_to_host(self, config: Any) -> None:
        self._show(False)

    def _show(self, is_shown: bool) -> None:
        if self._reporter is not None:
            self._reporter._tw._file = self._screen if is_shown else _Discarded()
