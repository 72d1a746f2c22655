"""Diverts pytest's terminal. The supervisor shows progress and failures in its place."""

from __future__ import annotations

import io
from typing import Any, Callable, Iterator

import pytest

from gpu_test._protocol.messages import WorkerChannel
from gpu_test._protocol.attempt import cut

_LIMIT = 256_000


class _Page(io.StringIO):
    muted = False

    def write(self, text: str) -> int:
        return len(text) if self.muted else super().write(text)


class Terminal:
    """Passes on the header, and what plugins add at the end: warnings, coverage, benchmarks."""

    def __init__(self, channel: WorkerChannel) -> None:
        self._channel = channel
        self._page = _Page()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: Any) -> None:
        config = session.config
        reporter = config.pluginmanager.get_plugin("terminalreporter")
        if reporter is None:
            return
        reporter.summary_errors = reporter.summary_failures = lambda: None
        reporter.summary_stats = reporter._report_keyboardinterrupt = lambda: None
        reporter.reportchars = "".join(kind for kind in reporter.reportchars if kind not in "fE")
        reporter._show_progress_info = False
        if not _shows_things_live(config):
            reporter._tw._file = self._page

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self) -> Iterator[None]:
        self._pass_on(self._channel.header)
        self._page.muted = True
        yield

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtestloop(self) -> Iterator[None]:
        yield
        self._page.muted = False

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        self._pass_on(self._channel.footer)

    def _pass_on(self, send: Callable[[str], None]) -> None:
        text = self._page.getvalue().strip("\n")
        self._page.seek(0)
        self._page.truncate()
        if text:
            send(cut(text, _LIMIT))


def _shows_things_live(config: Any) -> bool:
    logging = config.pluginmanager.get_plugin("logging-plugin")
    live_logs = logging is not None and logging._log_cli_enabled()
    return bool(live_logs or getattr(config.option, "setupshow", False))
