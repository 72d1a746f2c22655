"""The messages that a session sends to the supervisor, one method for each.

`src/protocol/` has the same messages as Rust types, and says what each one means.
"""

from __future__ import annotations

from typing import Any, Dict, Iterable, Sequence

from gpu_test._protocol.channel import Channel, encodable

# The fields of a Rust struct, by name.
Fields = Dict[str, Any]


def unique_ids(ids: Iterable[str]) -> list[str]:
    """Adds ` #2`, ` #3` and so on to a repeated id, since messages name a test by its id alone."""
    unique: dict[str, None] = {}
    latest_numbers: dict[str, int] = {}
    for id in map(encodable, ids):
        name = id
        while name in unique:
            latest_numbers[id] = latest_numbers.get(id, 1) + 1
            name = f"{id} #{latest_numbers[id]}"
        unique[name] = None
    return list(unique)


class SessionChannel(Channel):
    """The messages that workers and attached sessions both send."""

    def collecting(self, location: Fields | None) -> None:
        self._progress("collecting", location=location)

    def uncollected(self, id: str, attempt: Fields) -> None:
        self._progress("uncollected", id=id, attempt=attempt)

    def started(self, id: str, line: int | None = None, timeout: float | None = None) -> None:
        """Raises if the supervisor has hung up, since the last test has caught its interrupt."""
        self._progress("started", id=id, line=line, timeout=timeout)
        if self.is_cut_off:
            raise KeyboardInterrupt

    def time_limit(self, seconds: float | None) -> None:
        self._progress("time_limit", seconds=seconds)

    def timer(self, seconds: float | None) -> None:
        self._progress("timer", seconds=seconds)

    def state_changed(self, changes: list[dict[str, str]]) -> None:
        self.queue("progress", {"state_changed": {"changes": changes}})

    def failing(self, attempt: Fields) -> None:
        self._progress("failing", attempt=attempt)

    def shared_teardown(self, cause: str | None) -> None:
        self._progress("shared_teardown", cause=cause)

    def finished(
        self,
        last: Fields,
        earlier: list[Fields],
        unmet: Sequence[Fields] = (),
        lack: str | None = None,
    ) -> None:
        """Is queued until the next message or `flush`, so that a passing test costs one write."""
        fields = {"last": last, "earlier": earlier, "unmet": unmet, "lack": lack}
        self.queue("progress", {"finished": fields})

    def halted(self, reason: str, *, by_pytest_exit: bool) -> None:
        self._progress("halted", reason=reason, by_pytest_exit=by_pytest_exit)

    def internal_error(self, traceback: str) -> None:
        self._progress("internal_error", traceback=traceback)

    def finishing(self) -> None:
        self.send("progress", "finishing")

    def done(self, exit_code: int, *, will_exit: bool) -> None:
        self._progress("done", exit_code=exit_code, will_exit=will_exit)

    def rank_output(self, rank: int, test: str, lines: str) -> None:
        # With `--forked`, a fork of the session runs the test, while the session waits.
        body = {"rank": rank, "test": test, "lines": lines}
        self.send("rank_output", body, from_any_process=True)

    def declared(self, lines: str) -> None:
        self.send("declared", {"lines": lines})

    def outside_files(self, names: list[str]) -> None:
        self.send("outside_files", {"names": names})

    def _progress(self, kind: str, **fields: object) -> None:
        self.send("progress", {kind: fields})


class WorkerChannel(SessionChannel):
    """The connection of a pytest that the supervisor started, and that runs the tests it names."""

    def refused(self, problem: str, hint: str) -> None:
        self._control("refused", problem=problem, hint=hint)

    def configured(self, config: Fields) -> None:
        self._control("configured", **config)

    def judges_a_total(self) -> None:
        self.send("control", "judges_a_total")

    def listed(
        self,
        files: list[Fields],
        spare: list[Fields],
        folders: list[Fields],
        conftests: Fields,
        filters: list[str],
    ) -> None:
        self._control(
            "listed",
            files=files,
            spare=spare,
            folders=folders,
            conftests=conftests,
            filters=filters,
        )

    def found_last_failure(self) -> None:
        self.send("control", "found_last_failure")

    def collected(self, files: list[str], tests: list[Fields]) -> None:
        self._control("collected", files=files, tests=tests)

    def needs_all_files(self) -> None:
        self.send("control", "needs_all_files")

    def has_outside_conftest(self) -> None:
        self.send("control", "has_outside_conftest")

    def selecting(self) -> list[str]:
        """Waits for the ids of the tests that this worker is to run."""
        self.send("control", "selecting")
        tests: list[str] = self._answer("select").get("tests", [])
        return tests

    def ready(self) -> Fields:
        return self._next_instruction("ready")

    def leaving(self) -> Fields | None:
        """Waits to learn whether this session is the host. If so, returns what it has to show."""
        self.send("control", "leaving")
        host: Fields | None = self._answer("conclude").get("host")
        return host

    def controlling(self) -> Fields:
        """As `ready`, for a controller's first instruction."""
        return self._next_instruction("controlling")

    def node_configured(self, worker: int, setup: str) -> None:
        self._control("node_configured", worker=worker, setup=setup)

    def wait_for_setup(self) -> str | None:
        setup: str | None = self._answer("join").get("setup")
        return setup

    def debugging(self) -> None:
        """Waits until the supervisor has stopped its clocks and its progress bar."""
        self.send("control", "debugging")
        self._answer("debug")

    def hosting(self) -> None:
        self.send("control", "hosting")

    def returning(self, exit_code: int) -> None:
        """Waits until that is known, or the script might end first, and so cancel the session."""
        self.done(exit_code, will_exit=False)
        self._answer("return")

    def nothing_to_run(self) -> None:
        self.send("control", "nothing_to_run")

    def reruns_left(self, count: int) -> None:
        self._control("reruns_left", count=count)

    def warnings_counted(self, count: int, allowed: int) -> None:
        self._control("warnings_counted", count=count, allowed=allowed)

    def gpu_context_lost(self) -> None:
        self.send("control", "gpu_context_lost")

    def snapshot_stale(self, reason: str) -> None:
        # A process that a test forked has the same modules, and may be the first to notice.
        self.send("control", {"snapshot_stale": {"reason": reason}}, from_any_process=True)

    def teardown_failed(self, attempt: Fields) -> None:
        self._control("teardown_failed", attempt=attempt)

    def importing(self, hint: Fields) -> None:
        self.send("importing", hint)

    def gpu_memory(self, peak_bytes: int) -> None:
        self.queue("gpu_memory", {"peak_bytes": peak_bytes})

    def session_failed(self) -> None:
        self.send("session_failed", {})

    def header(self, text: str) -> None:
        self.send("header", {"text": text})

    def footer(self, text: str) -> None:
        self.send("footer", {"text": text})

    def warning(self, text: str) -> None:
        self.send("warning", {"text": text})

    def _next_instruction(self, request: str) -> Fields:
        """Waits for the next instruction, which is `stop` if the supervisor is gone."""
        self.send("control", request)
        instruction: Fields = self.receive() or {"stop": {}}
        return instruction

    def _answer(self, kind: str) -> Fields:
        """Passes over the answer to an earlier message, for which an interrupt ended the wait."""
        for instruction in iter(self.receive, None):
            if kind in instruction:
                fields: Fields = instruction[kind]
                return fields
        return {}

    def _control(self, kind: str, **fields: object) -> None:
        self.send("control", {kind: fields})


class AttachedChannel(SessionChannel):
    """The connection of a pytest or unittest that a script or a launcher started."""

    def offered(self, call: Fields) -> None:
        self.send("offered", call)

    def signalled(self, number: int) -> None:
        self.send("signalled", {"number": number})

    def joined(self, info: Fields) -> None:
        self.send("joined", info)

    def delegated(self) -> None:
        self.send("delegated")

    def wait_for_resume(self) -> None:
        self.receive()
        # Several may be waiting, which count as one.
        self._unread.clear()

    def assigned(self, ids: list[str], shard: int) -> None:
        self.send("assigned", {"ids": ids, "shard": shard})

    def writes_junit(self, path: str) -> None:
        self.send("writes_junit", {"path": path})

    def announced(self, ids: list[str]) -> None:
        self.send("announced", {"ids": ids})
