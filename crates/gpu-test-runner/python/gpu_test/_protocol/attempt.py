"""One attempt at a test: pytest's reports, combined into the result that the supervisor gets."""

from __future__ import annotations

import io
import math
import os
import zlib
from traceback import format_exception
from typing import Any, Iterator

# The most characters kept of each text, half from either end.
_MESSAGE_LIMIT = 2_000
_TEXT_LIMIT = 64_000
# For a traceback that belongs to no test.
TRACEBACK_LIMIT = 16_000
_LONGEST_WORD = 512
_MOST_NAMED = 20
_MOST_SUBTESTS = 1_000
_BY_SEVERITY = ["passed", "xpassed", "xfailed", "skipped", "error", "failed"]


class Attempt:
    """Covers set-up, call, teardown and subtests. The most severe report decides the outcome."""

    def __init__(self, project: list[str]) -> None:
        self.outcome: str | None = None
        self.cause: str | None = None
        # What has failed, if other tests may be behind it.
        self.shared_cause: str | None = None
        self.duration = 0.0
        # The file and line of the failure.
        self.location: tuple[str, int | None] | None = None
        # Those of the project's calls that led there.
        self._callers: list[tuple[str, int]] = []
        # The exceptions' messages, without the source code around them.
        self.errors: list[str] = []
        # Those of them that are known to be no whole traceback.
        self._raised: list[str] = []
        self._project = project
        self.message: str | None = None
        self._tracebacks: list[str] = []
        self._sections: dict[tuple[str, str], None] = {}
        self._properties: list[tuple[str, object]] = []
        # The checksums of the subtests that have not passed, by their outcomes.
        self._subtests: dict[str, list[int]] = {}

    @property
    def failed(self) -> bool:
        return self.outcome in ("error", "failed")

    def add(self, report: Any) -> None:
        is_subtest = hasattr(report, "context")
        outcome = report.outcome
        if is_subtest and outcome in ("failed", "skipped"):
            self.add_subtest(str(report.head_line), outcome)
        if outcome == "failed":
            self._add_failure(report, is_subtest)
        elif is_subtest:
            return
        elif hasattr(report, "wasxfail"):
            # pytest takes any object for a mark's reason.
            reason = str(report.wasxfail) if report.wasxfail else None
            self._escalate("xfailed" if report.skipped else "xpassed", reason)
        elif outcome == "skipped":
            why = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr
            self._escalate("skipped", str(why).replace("Skipped: ", "", 1))
        elif self.outcome is None and report.when == "call":
            self.outcome = "passed"
        if report.sections and self.failed:
            self._sections.update(dict.fromkeys(map(tuple, report.sections)))
        if not is_subtest:
            duration = float(getattr(report, "duration", None) or 0.0)
            self.duration += duration if math.isfinite(duration) else 0.0
            self._properties = getattr(report, "user_properties", [])

    def add_subtest(self, name: str, outcome: str) -> None:
        """Notes a subtest that has `failed` or was `skipped`, since a skip redeems no failure."""
        checksums = self._subtests.setdefault(outcome, [])
        if len(checksums) < _MOST_SUBTESTS:
            checksums.append(zlib.crc32(name.encode("utf-8", "backslashreplace")))

    def fail(self, outcome: str, message: str, traceback: str | None = None) -> None:
        """Records an outcome for which there is no pytest report."""
        if traceback is not None:
            self._tracebacks.append(traceback)
        self._escalate(outcome, message)

    def describe(self) -> dict[str, object]:
        """Returns the fields of the Rust type `Attempt`."""
        result: dict[str, object] = {"outcome": self.outcome, "duration": self.duration}
        if self._subtests:
            result["subtests"] = self._subtests
        if self.message is not None:
            result["message"] = truncate(self.message, _MESSAGE_LIMIT)
        if self._properties:
            texts = ((str(name), str(value)) for name, value in self._properties)
            result["properties"] = [(name, truncate(text, _MESSAGE_LIMIT)) for name, text in texts]
        if self.failed:
            limit = _TEXT_LIMIT // max(len(self._sections), 1)
            sections = [(title, truncate(text, limit).rstrip()) for title, text in self._sections]
            output = "\n".join(f"---- {title} ----\n{text}" for title, text in sections)
            result["cause"] = self.cause
            result["shared_cause"] = self.shared_cause
            result["traceback"] = truncate("\n\n".join(self._tracebacks), _TEXT_LIMIT) or None
            result["output"] = truncate(output, 2 * _TEXT_LIMIT) or None
            result["callers"] = self._callers[:_MOST_NAMED]
            others = (it.strip().partition("\n")[0] for it in self._raised if it != self.message)
            lines = dict.fromkeys(truncate(line, _MESSAGE_LIMIT) for line in others)
            result["other_errors"] = list(lines)[:_MOST_NAMED]
            if self.location is not None:
                result["file"], result["line"] = self.location
        return result

    def _add_failure(self, report: Any, is_subtest: bool) -> None:
        # Imported here, since a unittest session uses this module without pytest.
        from _pytest._io import TerminalWriter

        buffer = io.StringIO()
        writer = TerminalWriter(buffer)
        writer.hasmarkup = False
        report.toterminal(writer)
        text = buffer.getvalue().strip("\n")
        errors = crash_messages(report.longrepr)
        self.errors += errors or [text]
        self._raised += errors
        if errors:
            message = errors[-1]
        else:
            error_lines = [line[1:].strip() for line in text.splitlines() if line.startswith("E ")]
            message = error_lines[-1] if error_lines else text
        if is_subtest:
            text = f"Subtest {report.head_line}\n{text}"
        elif report.when in ("setup", "teardown"):
            text = f"Error in {report.when}\n{text}"
        self._tracebacks.append(text)
        if self._escalate("failed" if report.when == "call" else "error", message):
            own = [at for at in _locations(report.longrepr) if is_in_project(at[0], self._project)]
            self.location = own[-1] if own else None
            self._callers = list(dict.fromkeys(it for it in own if it != self.location))

    def _escalate(self, outcome: str, message: str | None) -> bool:
        """Records `outcome` if it is more severe than the current one. Returns whether it is."""
        severity = _BY_SEVERITY.index
        worse = self.outcome is None or severity(outcome) > severity(self.outcome)
        if worse:
            self.outcome = outcome
            self.message = message
        return worse


def describe_error(message: str, details: str | None = None) -> dict[str, object]:
    """Describes an error that belongs to no test, and for which there is no pytest report."""
    attempt = Attempt([])
    attempt.fail("error", message, details and truncate(details, TRACEBACK_LIMIT))
    return attempt.describe()


def traceback_of(error: BaseException) -> str:
    return "".join(format_exception(type(error), error, error.__traceback__))


def crash_messages(longrepr: Any) -> list[str]:
    """The messages of an exception and of its causes, without the source code around them."""
    crashes = [link[1] for link in getattr(longrepr, "chain", [])]
    crashes.append(getattr(longrepr, "reprcrash", None))
    return [crash.message for crash in crashes if crash is not None]


def is_in_project(path: str, folders: list[str]) -> bool:
    """A virtual environment may lie in one of the project's folders, and does not count."""
    is_inside = any(path.startswith(os.path.join(folder, "")) for folder in folders)
    return is_inside and f"-packages{os.sep}" not in path


def _locations(longrepr: Any) -> Iterator[tuple[str, int]]:
    """The files and lines of a traceback, outermost first."""
    entries = getattr(getattr(longrepr, "reprtraceback", None), "reprentries", [])
    locations = [getattr(entry, "reprfileloc", None) for entry in entries]
    locations += [location for location, _ in getattr(longrepr, "reprlocation_lines", [])]
    for entry in filter(None, [*locations, getattr(longrepr, "reprcrash", None)]):
        if os.path.isfile(entry.path) and isinstance(entry.lineno, int) and entry.lineno > 0:
            yield os.path.abspath(entry.path), entry.lineno


def truncate(text: str, limit: int) -> str:
    """Keeps the start and the end. No word is split, since half a secret would not be masked."""
    if len(text) <= limit:
        return text
    half = max(limit // 2, 1)
    head = text[: half - _partial_word_length(text[:half][::-1])]
    tail = text[len(text) - half + _partial_word_length(text[-half:]) :]
    return f"{head}\n[... {len(text) - len(head) - len(tail)} characters cut ...]\n{tail}"


def _partial_word_length(from_cut: str) -> int:
    """The characters before the first space, or 0 if there is no space within a word's length."""
    near = enumerate(from_cut[:_LONGEST_WORD])
    return next((index for index, character in near if character.isspace()), 0)
