"""Ends a session's tests: as the host, which then shows the whole suite, or as a part."""

from __future__ import annotations

import os
from typing import Any, Generator, Mapping

import pytest

from gpu_test._host.junit import skip_quarantined, withhold_junit
from gpu_test._host.replay import Replay, is_of_test
from gpu_test._plugin.cov import SharedCoverage
from gpu_test._plugin.last_failed import LastFailed
from gpu_test._plugin.terminal import Terminal
from gpu_test._protocol.messages import Fields, WorkerChannel


class Conclusion:
    def __init__(
        self,
        settings: dict[str, Any],
        channel: WorkerChannel,
        replay: Replay,
        coverage: SharedCoverage,
        terminal: Terminal,
        last_failed: LastFailed,
    ) -> None:
        self._settings = settings
        self._channel = channel
        self._replay = replay
        self._coverage = coverage
        self._terminal = terminal
        self._last_failed = last_failed
        self.is_host = False
        # The warnings that this shard has, and no other.
        self._own_warnings = 0

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self, session: Any) -> Generator[None, Any, None]:
        outcome = yield
        if outcome.excinfo is not None:
            self.as_part(session, is_cut_short=True)

    def pytest_warning_recorded(self, when: str) -> None:
        is_divided = when == "runtest" or (when == "collect" and self._settings["is_isolated"])
        self._own_warnings += is_divided

    def pytest_unconfigure(self, config: Any) -> None:
        """pytest judges `max_warnings` on one session, so `merge` has to add up those of shards."""
        reporter = config.pluginmanager.get_plugin("terminalreporter")
        limit = getattr(reporter, "_get_max_warnings", lambda: None)()
        if limit is None or not self.is_host:
            return
        count = len(reporter.stats.get("warnings", ()))
        if self._settings["shards"] > 1:
            shared = count - self._own_warnings
            self._channel.warnings_counted(self._own_warnings, max(0, limit - max(0, shared)))
        # The exit status does not show this if a test has failed too.
        if count > limit:
            self._channel.session_failed()

    def as_last_worker(self, session: Any, host: Fields, items: Mapping[str, Any]) -> None:
        """Replays the results of the earlier workers. `items` are the collected tests."""
        results = [event["result"] for event in host["events"]]
        for worker in range(self._settings["number"]):
            self._replay.log.read(worker)
        self._replay.outside_tests(session.config)
        tests = [result["id"] for result in results if is_of_test(result)]
        if tests:
            session.testscollected = len(session.items) + len(tests)
            session.items[:0] = [items[name] for name in tests if name in items]
        for result in results:
            self._terminal.before_replay(was_shown=not self._replay.is_death(result))
            self._replay.result(session, result, items.get(result["id"]), {})
        self.as_host(session, host)

    def as_host(self, session: Any, host: Fields) -> None:
        """`host` is a `Conclusion` of `protocol/host.rs`, whose events plugins have been shown."""
        self.is_host = True
        self._channel.hosting()
        self._last_failed.is_written = True
        skip_quarantined(session.config, host["quarantined"])
        # A plugin may have asked to stop only on seeing the last results.
        is_stopped = bool(session.shouldfail or session.shouldstop)
        session.testsfailed = max(session.testsfailed, host["failures"], is_stopped)
        # A shard with no tests of its own must not end as a session that has none.
        session.testscollected = session.testscollected or int(host["has_tests"])
        self._terminal.begin_summary(session, host["stop"])
        self._coverage.before_report(is_partial=host["is_partial"])

    def as_part(self, session: Any, *, is_cut_short: bool) -> None:
        """`is_cut_short` means that plugins were shown tests which have not run here."""
        config = session.config
        self._terminal.leave_summaries_to_host(config)
        self._coverage.leave_report_to_host(config)
        withhold_junit(config)
        if is_cut_short:
            # On seeing this, plugins draw no conclusions from what no test has used.
            os.environ.setdefault("PYTEST_XDIST_WORKER", "gw0")
