"""The ranks of one launch, and the one verdict that they come to."""

from __future__ import annotations

import os
import pickle
import re
import selectors
import shutil
import socket
import tempfile
from typing import Callable, NamedTuple

from gpu_test._distributed.job import LEAVE, RUN, Job, Report
from gpu_test._distributed.layout import Layout
from gpu_test._distributed.process import RankProcess
from gpu_test._distributed.starter import Cold, Snapshot

# What a rank says when the trouble is really with another.
_ECHO = re.compile(
    "connection (was likely )?(reset|closed)|broken pipe|remote process exited|ncclRemoteError",
    re.IGNORECASE,
)
# How long to wait, after an echo or a skip, for another rank to fail.
_GRACE_SECONDS = 2.0
_STACK_SECONDS = 2.0
_STOP_SECONDS = 10.0


class Verdict(NamedTuple):
    report: Report
    # The rank whose report it is, unless it is about them all.
    rank: int | None = None
    details: str = ""


class World:
    def __init__(self, layout: Layout, temp: str) -> None:
        self.layout = layout
        self._ranks: list[RankProcess] = []
        self._folder = tempfile.mkdtemp(prefix="ranks-", dir=temp)
        # Bound but not listening: the system gives the port to nobody else, yet rank 0 can have it.
        self._port = socket.socket()
        self._port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._port.bind(("127.0.0.1", 0))

    def start(self, starter: Snapshot | Cold) -> None:
        for number in range(self.layout.size):
            self._ranks.append(RankProcess(number, self._folder, starter))
            place = number, self.layout, self._folder, self._port.getsockname()[1]
            self._ranks[-1].send(pickle.dumps(place))

    def is_in_step(self) -> bool:
        """Whether every rank is alive and came to the same harmless end, and so can go on."""
        outcomes = {None if r.ending else r.report and r.report.outcome for r in self._ranks}
        return outcomes in ({"passed"}, {"skipped"}, {"xfailed"})

    def run(self, job: Job, seconds: float, on_lines: Callable[[int, str], None]) -> Verdict:
        with open(os.path.join(self._folder, "job"), "wb") as file:
            pickle.dump(job, file)
        for rank in self._ranks:
            rank.report, rank.on_lines = None, on_lines
            rank.send(RUN)

        def is_over() -> bool:
            return self._cause() is not None or all(rank.report for rank in self._ranks)

        if not self._wait(lambda: is_over() or bool(self._unusual()), seconds):
            return self._deadlock(f"the ranks did not finish within {seconds:g}s (exec_timeout)")
        self._wait(is_over, _GRACE_SECONDS)
        for rank in self._ranks:
            rank.flush()
        return self._cause() or next(iter(self._unusual()), Verdict(Report("passed")))

    def leave(self, seconds: float) -> Verdict | None:
        """Lets ranks that are in step end by themselves. Returns what went wrong with that."""
        for rank in self._ranks:
            rank.report = None
            rank.send(LEAVE)

        def crashed() -> list[RankProcess]:
            return [rank for rank in self._ranks if rank.ending and not rank.has_left_cleanly]

        if not self._wait(lambda: bool(crashed()) or all(r.ending for r in self._ranks), seconds):
            return self._deadlock(f"the ranks passed, but did not exit within {seconds:g}s")
        return next((self._death(rank, " as it exited") for rank in crashed()), None)

    def close(self) -> None:
        """Returns once the ranks are gone, and so have let go of their GPUs."""
        try:
            for rank in self._ranks:
                rank.flush()
                # From here on they can only complain of losing each other.
                rank.on_lines = lambda number, lines: None
            for rank in self._ranks:
                rank.stop()
            self._wait(lambda: all(rank.is_gone for rank in self._ranks), _STOP_SECONDS)
        finally:
            while self._ranks:
                self._ranks.pop().close()
            self._port.close()
            shutil.rmtree(self._folder, ignore_errors=True)

    def _cause(self) -> Verdict | None:
        """A failure that no other rank can have brought about."""
        for verdict in self._unusual():
            if verdict.report.outcome == "failed" and not _ECHO.search(verdict.report.message):
                return verdict
        return next((self._death(rank) for rank in self._ranks if rank.ending), None)

    def _unusual(self) -> list[Verdict]:
        """The reports other than passes, weightiest first."""
        verdicts = [Verdict(rank.report, rank.number) for rank in self._ranks if rank.report]
        order = ["exit", "failed", "xfailed", "skipped"]
        return [v for outcome in order for v in verdicts if v.report.outcome == outcome]

    def _death(self, rank: RankProcess, when: str = "") -> Verdict:
        rank.flush()
        message = f"rank {rank.number} of {self.layout.size} {rank.ending}{when}"
        return Verdict(Report("failed", message), None, rank.stack())

    def _deadlock(self, message: str) -> Verdict:
        stuck = [rank for rank in self._ranks if not rank.report and not rank.ending]
        for rank in stuck:
            rank.ask_for_stack()
        stacks: list[str] = []
        for _ in range(int(_STACK_SECONDS / 0.1)):
            self._wait(lambda: False, 0.1)
            stacks, earlier = [rank.stack() for rank in stuck], stacks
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


def _now() -> float:
    """Tests freeze `time.monotonic`, and leave this clock alone."""
    return os.times().elapsed
