"""Reads the log that `rig/` writes: what pytest reported, and what the tests say they did."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from devtools.differential.rig import log


@dataclass
class Attempt:
    id: str
    # Pairs of a phase and its outcome. Of the subtests, only those that failed are here.
    reports: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def has(self, *kinds: str) -> bool:
        return bool(_of_kinds(self.notes, kinds))


@dataclass
class Record:
    attempts: list[Attempt] = field(default_factory=list)
    # Pairs of an id and an outcome, for what was skipped or failed while it was collected.
    collection: list[tuple[str, str]] = field(default_factory=list)
    # Whether any test was collected, even one that was then deselected.
    has_found_tests: bool = False
    notes_outside_tests: list[str] = field(default_factory=list)
    # The last session's exit status before any conftest saw it, or `None` if none finished.
    status: int | None = None
    # For each id, the outcomes of the reports that the last session of a command was shown.
    shown: dict[str, list[str]] = field(default_factory=dict)
    last_session_notes: list[str] = field(default_factory=list)

    def notes(self, *kinds: str) -> set[str]:
        inside = [note for attempt in self.attempts for note in attempt.notes]
        return _of_kinds([*inside, *self.notes_outside_tests], kinds)


def _of_kinds(notes: list[str], kinds: tuple[str, ...]) -> set[str]:
    return {note for note in notes if note.split()[0] in kinds}


def numbered(ids: Iterable[str]) -> list[str]:
    """Tells repeated ids apart as docs/reference/results.md does."""
    seen: Counter[str] = Counter()
    names = []
    for id in ids:
        seen[id] += 1
        names.append(id if seen[id] == 1 else f"{id} #{seen[id]}")
    return names


def printable(id: str) -> str:
    """Spells a byte that is not UTF-8 as the reports do."""
    return id.encode(errors="surrogateescape").decode(errors="backslashreplace")


def end_command(project: Path) -> None:
    """Call after each command, since the shards of a run have a last session each."""
    with (project / log.NAME).open("a") as file:
        print(json.dumps({"event": "end", "pid": 0}), file=file)


def read(project: Path) -> Record:
    record = Record()
    running: dict[int, Attempt] = {}
    reports: dict[int, list[tuple[str, str]]] = defaultdict(list)
    last_session = 0
    file = project / log.NAME
    for line in file.read_text().splitlines() if file.exists() else []:
        event = json.loads(line)
        pid = event["pid"]
        match event["event"]:
            case "start":
                running[pid] = Attempt(printable(event["id"]))
                record.attempts.append(running[pid])
            case "report":
                reports[pid].append((printable(event["id"]), event["outcome"]))
                if pid in running:
                    running[pid].reports.append((event["phase"], event["outcome"]))
            case "end":
                for id, outcome in reports.pop(last_session, []):
                    record.shown.setdefault(id, []).append(outcome)
            case "finish":
                running.pop(pid, None)
            case "note" if pid in running:
                running[pid].notes.append(event["text"])
            case "note":
                record.notes_outside_tests.append(event["text"])
                if pid == last_session:
                    record.last_session_notes.append(event["text"])
            case "collection":
                outcome = event["outcome"]
                if record.notes_outside_tests[-1:] == ["crash"]:
                    outcome += f" ({record.notes_outside_tests.pop()})"
                record.collection.append((printable(event["id"]), outcome))
            case "found":
                record.has_found_tests = True
            case "status":
                running.pop(pid, None)
                record.status = event["status"]
                last_session = pid
                record.last_session_notes.clear()
    return record
