"""What becomes of pytest's terminal output."""

from __future__ import annotations

import abc
import functools
import io
from typing import Any, Callable, Iterator

import pytest

from gpu_test._protocol.attempt import truncate
from gpu_test._protocol.messages import WorkerChannel

_LIMIT = 256_000
# The terminal reporter's methods whose output the supervisor has printed as it happened.
_SILENCED = ("summary_errors", "summary_failures", "summary_stats", "_report_keyboardinterrupt")


class _Buffer(io.StringIO):
    muted = False

    def write(self, text: str) -> int:
        return len(text) if self.muted else super().write(text)


class Terminal(abc.ABC):
    """A plugin, which is also told how the worker's session ends."""

    @abc.abstractmethod
    def before_replay(self, *, was_shown: bool) -> None:
        """Another worker's result follows. `was_shown` is false if the test killed that worker."""

    @abc.abstractmethod
    def begin_summary(self, session: Any, stop: str | None) -> None:
        """This is the host. `stop` says if the limit on failures has ended the session."""

    @abc.abstractmethod
    def leave_summaries_to_host(self, config: Any) -> None:
        """This worker has seen only a part of the tests."""


class SuiteTerminal(Terminal):
    """The supervisor shows progress and failures in pytest's place.

    It is sent the header, and what plugins add at the end: warnings, coverage, benchmarks.
    """

    def __init__(self, channel: WorkerChannel) -> None:
        self._channel = channel
        self._buffer = _Buffer()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: Any) -> None:
        config = session.config
        reporter = config.pluginmanager.get_plugin("terminalreporter")
        if reporter is None:
            return
        screen = reporter._tw

        def unless_on_screen(method: Callable[[], None]) -> None:
            # A conftest may have the reporter write to a file of its own.
            if reporter._tw is not screen:
                method()

        for name in _SILENCED:
            setattr(reporter, name, functools.partial(unless_on_screen, getattr(reporter, name)))
        reporter.reportchars = "".join(kind for kind in reporter.reportchars if kind not in "fE")
        reporter._show_progress_info = False
        if not _has_live_output(config):
            reporter._tw._file = self._buffer

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self) -> Iterator[None]:
        self._send_buffer(self._channel.header)
        self._buffer.muted = True
        yield

    def before_replay(self, *, was_shown: bool) -> None:
        """The progress of other workers is muted like this one's."""

    def begin_summary(self, session: Any, stop: str | None) -> None:
        self._buffer.muted = False

    def leave_summaries_to_host(self, config: Any) -> None:
        """What plugins print is still shown, since the host may know nothing of it."""
        self._buffer.muted = False
        config.option.durations = None
        reporter = config.pluginmanager.get_plugin("terminalreporter")
        if reporter is not None:
            reporter.reportchars = ""

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self, config: Any) -> None:
        # As under xdist, what the worker of a controller has to say goes by `workeroutput`.
        if not hasattr(config, "workerinput"):
            self._send_buffer(self._channel.footer)

    def _send_buffer(self, send: Callable[[str], None]) -> None:
        text = self._buffer.getvalue().strip("\n")
        self._buffer.seek(0)
        self._buffer.truncate()
        if text:
            send(truncate(text, _LIMIT))


def _has_live_output(config: Any) -> bool:
    logging = config.pluginmanager.get_plugin("logging-plugin")
    live_logs = logging is not None and logging._log_cli_enabled()
    return bool(live_logs or getattr(config.option, "setupshow", False))
