"""Folds pytest's reports on one test into one result."""

from __future__ import annotations

import io
import os
from typing import Any, Iterator

# Characters kept of each text, half from either end.
_MESSAGE_LIMIT = 2_000
_TEXT_LIMIT = 64_000
_LONGEST_WORD = 512
_WORST_LAST = ["passed", "xpassed", "xfailed", "skipped", "error", "failed"]


def path_of(node: Any) -> str:
    return str(getattr(node, "path", None) or node.fspath)


class Attempt:
    """Set-up, call, teardown and subtests. The worst report decides."""

    def __init__(self, project: list[str]) -> None:
        self.outcome: str | None = None
        self.cause: str | None = None
        # The exceptions' own words, without the source code around them.
        self.errors: list[str] = []
        self._project = tuple(os.path.join(folder, "") for folder in project)
        self._duration = 0.0
        self._message: str | None = None
        self._place: tuple[str, int] | None = None
        self._tracebacks: list[str] = []
        self._sections: dict[tuple[str, str], None] = {}
        self._properties: list[tuple[str, object]] = []

    @property
    def failed(self) -> bool:
        return self.outcome in ("error", "failed")

    def add(self, report: Any) -> None:
        is_subtest = hasattr(report, "context")
        if report.failed:
            self._add_failure(report, is_subtest)
        elif is_subtest:
            return
        elif hasattr(report, "wasxfail"):
            self._worsen("xfailed" if report.skipped else "xpassed", report.wasxfail or None)
        elif report.skipped:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr
            self._worsen("skipped", str(reason).replace("Skipped: ", "", 1))
        elif self.outcome is None:
            self.outcome = "passed"
        if self.failed:
            self._sections.update(dict.fromkeys(map(tuple, report.sections)))
        if not is_subtest:
            self._duration += getattr(report, "duration", 0.0)
            self._properties = getattr(report, "user_properties", [])

    def fail(self, outcome: str, message: str, traceback: str | None = None) -> None:
        """Records a failure that pytest made no report of."""
        if traceback is not None:
            self._tracebacks.append(traceback)
        self._worsen(outcome, message)

    def describe(self) -> dict[str, object]:
        result: dict[str, object] = {"outcome": self.outcome, "duration": self._duration}
        if self._message is not None:
            result["message"] = cut(self._message, _MESSAGE_LIMIT)
        if self._properties:
            result["properties"] = [
                (str(name), cut(str(value), _MESSAGE_LIMIT)) for name, value in self._properties
            ]
        if self.failed:
            share = _TEXT_LIMIT // max(len(self._sections), 1)
            output = "\n".join(
                f"---- {title} ----\n{cut(text, share).rstrip()}" for title, text in self._sections
            )
            result["cause"] = self.cause
            result["traceback"] = cut("\n\n".join(self._tracebacks), _TEXT_LIMIT) or None
            result["output"] = cut(output, 2 * _TEXT_LIMIT) or None
            if self._place is not None:
                result["file"], result["line"] = self._place
        return result

    def _add_failure(self, report: Any, is_subtest: bool) -> None:
        # Not at the top, since unittest files need no pytest.
        from _pytest._io import TerminalWriter

        page = io.StringIO()
        writer = TerminalWriter(page)
        writer.hasmarkup = False
        report.toterminal(writer)
        text = page.getvalue().strip("\n")
        crashes = [link[1] for link in getattr(report.longrepr, "chain", [])]
        crashes.append(getattr(report.longrepr, "reprcrash", None))
        errors = [crash.message for crash in crashes if crash is not None]
        self.errors += errors or [text]
        if errors:
            message = errors[-1]
        else:
            marked = [line[1:].strip() for line in text.splitlines() if line.startswith("E ")]
            message = marked[-1] if marked else text
        if is_subtest:
            text = f"Subtest {report.head_line}\n{text}"
        elif report.when in ("setup", "teardown"):
            text = f"Error in {report.when}\n{text}"
        self._tracebacks.append(text)
        if self._worsen("failed" if report.when == "call" else "error", message):
            places = [place for place in _places(report.longrepr) if self._is_ours(place[0])]
            self._place = places[-1] if places else None

    def _worsen(self, outcome: str, message: str | None) -> bool:
        worse = self.outcome is None or _WORST_LAST.index(outcome) > _WORST_LAST.index(self.outcome)
        if worse:
            self.outcome, self._message = outcome, message
        return worse

    def _is_ours(self, path: str) -> bool:
        return path.startswith(self._project) and "-packages" + os.sep not in path


def _places(longrepr: Any) -> Iterator[tuple[str, int]]:
    """The files and lines of a traceback, outermost first."""
    entries = getattr(getattr(longrepr, "reprtraceback", None), "reprentries", [])
    places = [getattr(entry, "reprfileloc", None) for entry in entries]
    places += [place for place, _ in getattr(longrepr, "reprlocation_lines", [])]
    for place in filter(None, [*places, getattr(longrepr, "reprcrash", None)]):
        if os.path.isfile(place.path) and isinstance(place.lineno, int) and place.lineno > 0:
            yield os.path.abspath(place.path), place.lineno


def cut(text: str, limit: int) -> str:
    """Keeps the start and the end. No word is split, since half a secret would not be masked."""
    if len(text) <= limit:
        return text
    half = max(limit // 2, 1)
    head, tail = text[:half], text[-half:]
    head = head[: half - _broken_word(head[: -_LONGEST_WORD - 1 : -1])]
    tail = tail[_broken_word(tail[:_LONGEST_WORD]) :]
    return f"{head}\n[... {len(text) - len(head) - len(tail)} characters cut ...]\n{tail}"


def _broken_word(from_cut: str) -> int:
    return next((index for index, character in enumerate(from_cut) if character.isspace()), 0)
