"""Where each rank's log goes."""

from __future__ import annotations

from typing import Any, Callable

# Takes a rank's number, a test's id, and whole lines.
Log = Callable[[int, str, str], None]


class Files:
    """The log under plain pytest: `rank-N.log` in pytest's temporary folder."""

    def __init__(self, config: Any) -> None:
        self._config = config
        self._latest: dict[int, str] = {}

    def __call__(self, rank: int, test: str, lines: str) -> None:
        path = self._config._tmp_path_factory.getbasetemp() / f"rank-{rank}.log"
        heading = "" if self._latest.get(rank) == test else f"==== {test}\n"
        self._latest[rank] = test
        with open(path, "a", encoding="utf-8", errors="replace") as file:
            file.write(heading + lines.rstrip("\n") + "\n")
