"""The ranks of one launch, and the one verdict made from their reports."""

from __future__ import annotations

import os
import pickle
import re
import selectors
import shutil
import socket
import tempfile
from typing import Callable, NamedTuple

from gpu_test._distributed.job import EXIT, RUN, Job, Report, Setup, ShownWarning
from gpu_test._distributed.layout import Layout
from gpu_test._distributed.process import RankProcess
from gpu_test._distributed.starter import Cold, Snapshot

# The errors that a rank raises when the real failure is in another rank.
_LOST_PEER = re.compile(
    "connection (was likely )?(reset|closed)|broken pipe|remote process exited|ncclRemoteError",
    re.IGNORECASE,
)
# Of those, the ones that torch raises. Only they are put down to a rank that skipped and exited.
_LEFT_ALONE = re.compile(
    rf"(RuntimeError|torch\.distributed\.\w+): .*({_LOST_PEER.pattern})", re.IGNORECASE | re.DOTALL
)
# How long to wait, after a lost peer or a skip, for the other ranks to report by themselves.
_GRACE_SECONDS = 2.0
_STACK_SECONDS = 2.0
_STOP_SECONDS = 10.0


class Verdict(NamedTuple):
    report: Report
    # The rank that sent the report. None if the report was made in pytest's process.
    rank: int | None = None
    details: str = ""


class World:
    def __init__(self, layout: Layout, temp: str) -> None:
        self.layout = layout
        self._ranks: list[RankProcess] = []
        # The ranks that were told to exit while others were still in the test.
        self._dismissed: set[RankProcess] = set()
        self._folder = tempfile.mkdtemp(prefix="ranks-", dir=temp)
        # Bound but not listening: the system gives the port to nobody else, yet rank 0 can bind it.
        self._port = socket.socket()
        self._port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._port.bind(("127.0.0.1", 0))

    def start(self, starter: Snapshot | Cold) -> None:
        for number in range(self.layout.size):
            setup = Setup(number, self.layout, self._folder, self._port.getsockname()[1])
            self._ranks.append(RankProcess(setup, starter))

    def can_continue(self) -> bool:
        """Whether every rank is alive, and all have the same outcome, which is not a failure."""
        outcomes = {None if r.ending else r.report and r.report.outcome for r in self._ranks}
        has_lost_gpu = any(rank.report and rank.report.has_lost_gpu for rank in self._ranks)
        is_unanimous = outcomes in ({"passed"}, {"skipped"}, {"xfailed"})
        return is_unanimous and not self._dismissed and not has_lost_gpu

    def run(self, job: Job, seconds: float, on_lines: Callable[[int, str], None]) -> Verdict:
        with open(os.path.join(self._folder, "job"), "wb") as file:
            pickle.dump(job, file)
        for rank in self._ranks:
            rank.report = None
            rank.has_run = True
            rank.on_lines = on_lines
            rank.send(RUN)

        deadline = _now() + seconds
        too_slow = f"the ranks did not finish within {seconds:g}s (exec_timeout)"
        if not self._wait(lambda: self._is_over() or bool(self._not_passed()), seconds):
            return self._timed_out(too_slow)
        self._wait(self._is_over, _GRACE_SECONDS)
        verdict = next(iter(self._not_passed()), Verdict(Report("passed")))
        is_skip = verdict.report.outcome in ("skipped", "xfailed")
        if is_skip and not self._wait(self._is_over_after_dismissals, deadline - _now()):
            return self._timed_out(f"rank {verdict.rank} {verdict.report.outcome}, and {too_slow}")
        for rank in self._ranks:
            rank.flush()
        verdicts = self._not_passed()
        if is_skip:
            verdicts = [each for each in verdicts if not _was_left_alone(each.report)]
        return self._root_failure() or next(iter(verdicts), verdict)

    def warnings(self) -> list[ShownWarning]:
        """Those of the latest job. One that several ranks have given is listed once."""
        reports = (rank.report for rank in self._ranks if rank.report)
        return list(dict.fromkeys(warning for report in reports for warning in report.warnings))

    def _is_over(self) -> bool:
        return self._root_failure() is not None or all(rank.report for rank in self._ranks)

    def _is_over_after_dismissals(self) -> bool:
        """A rank that skips says nothing of the others, so each of them has to report too.

        The ranks that have reported are told to exit. A rank that waits for one of them then loses
        its peer, which is no failure of its own.
        """
        if self._is_over():
            return True
        for rank in self._ranks:
            if rank.report and rank not in self._dismissed:
                self._dismissed.add(rank)
                rank.send(EXIT)
        return False

    def exit_ranks(self, seconds: float) -> Verdict | None:
        """Tells the ranks to exit. Returns a failure if one crashes or hangs as it does so."""
        for rank in self._ranks:
            rank.report = None
            rank.send(EXIT)

        def crashed() -> list[RankProcess]:
            return [rank for rank in self._ranks if rank.ending and not rank.exited_cleanly]

        if not self._wait(lambda: bool(crashed()) or all(r.ending for r in self._ranks), seconds):
            return self._timed_out(f"the ranks passed, but did not exit within {seconds:g}s")
        return next((self._ended(rank, " as it exited") for rank in crashed()), None)

    def close(self) -> None:
        """Returns once the ranks are gone, and so have released their GPUs."""
        try:
            for rank in self._ranks:
                rank.flush()
                # Later output would only be errors about losing the other ranks.
                rank.on_lines = lambda number, lines: None
            for rank in self._ranks:
                rank.stop()
            self._wait(lambda: all(rank.is_gone for rank in self._ranks), _STOP_SECONDS)
        finally:
            while self._ranks:
                self._ranks.pop().close()
            self._port.close()
            shutil.rmtree(self._folder, ignore_errors=True)

    def _root_failure(self) -> Verdict | None:
        """A failure that cannot have been caused by another rank."""
        for verdict in self._not_passed():
            if verdict.report.outcome == "failed" and not _LOST_PEER.search(verdict.report.message):
                return verdict
        ended = (rank for rank in self._ranks if rank.ending and rank not in self._dismissed)
        return next(map(self._ended, ended), None)

    def _not_passed(self) -> list[Verdict]:
        """The reports other than passes, most severe first."""
        verdicts = [Verdict(rank.report, rank.number) for rank in self._ranks if rank.report]
        order = ["exit", "failed", "xfailed", "skipped"]
        return [v for outcome in order for v in verdicts if v.report.outcome == outcome]

    def _ended(self, rank: RankProcess, when: str = "") -> Verdict:
        rank.flush()
        message = f"rank {rank.number} of {self.layout.size} {rank.ending}{when}"
        return Verdict(Report("failed", message), None, rank.stack())

    def _timed_out(self, message: str) -> Verdict:
        stuck = [rank for rank in self._ranks if not rank.report and not rank.ending]
        for rank in stuck:
            rank.ask_for_stack()
        stacks: list[str] = []
        for _ in range(int(_STACK_SECONDS / 0.1)):
            self._wait(lambda: False, 0.1)
            earlier = stacks
            stacks = [rank.stack() for rank in stuck]
            if all(stacks) and stacks == earlier:
                break
        found = dict(zip(stuck, stacks))
        parts = [
            f"Rank {rank.number}:\n{found[rank] or '  It does not answer.'}"
            if rank in found
            else f"Rank {rank.number} had finished."
            for rank in self._ranks
        ]
        return Verdict(Report("failed", message), None, "\n\n".join(parts))

    def _wait(self, condition: Callable[[], bool], seconds: float) -> bool:
        deadline = _now() + seconds
        while not condition():
            if _now() >= deadline:
                return False
            with selectors.PollSelector() as selector:
                for rank in self._ranks:
                    for fd, read in rank.readers.items():
                        selector.register(fd, selectors.EVENT_READ, read)
                for key, _ in selector.select(min(max(deadline - _now(), 0.01), 3600)):
                    key.data()
        return True


def _was_left_alone(report: Report) -> bool:
    """A rank that has failed may go on to lose its peer, as in a `finally` block."""
    return all(map(_LEFT_ALONE.match, (report.message, report.context or report.message)))


def _now() -> float:
    """Tests freeze `time.monotonic`, and leave this clock alone."""
    return os.times().elapsed
