"""What gpu-test has to report, given what plain pytest did.

An outcome is that of `results.json`, with its cause or `flaky` after it in brackets. Each test has
one right outcome, except where a comment here says why plain pytest's run leaves a choice.
"""

from __future__ import annotations

from dataclasses import dataclass

from devtools.differential import quarantine
from devtools.differential.modes import Mode
from devtools.differential.record import Attempt, Record, numbered

ABSENT = "absent"
UNFINISHED = "unfinished"
_DEATHS = ("crash", "timeout", "shared-crash")
_SHARED_TEARDOWNS = ("shared-error", "shared-crash")
_TESTS_FAILED = 1
_INTERRUPTED = 2
_USAGE_ERROR = 4
_NO_TESTS = 5
# Before pytest 8, an error in a folder's conftest is reported on the session, which has this id.
_SESSION = ""


def is_failure(outcome: str) -> bool:
    return outcome.startswith(("failed", "error"))


def failures_in(plain: Record) -> list[str]:
    files = [id for id, outcome in plain.collection if is_failure(outcome) and id != _SESSION]
    tests = [
        test.id
        for test in plain.attempts
        if test.has(*_DEATHS) or any(map(is_failure, _outcomes_of(test.reports)))
    ]
    return [*files, *tests]


def _outcomes_of(reports: list[tuple[str, str]]) -> set[str]:
    outcomes = [outcome for _, outcome in reports]
    for outcome in outcomes:
        if is_failure(outcome):
            return {outcome}
    # pytest counts a test twice if, say, its call is skipped and its teardown xfails.
    return set(outcomes) - {"passed"} or {"passed"}


def _teardown_failed(attempt: Attempt) -> bool:
    """An `xfail` mark also covers the error of a shared fixture that is torn down with its test."""
    return attempt.has("shared-error") and ("teardown", "error") in attempt.reports


def _has_skipped(attempt: Attempt) -> bool:
    """Whether the attempt left the test or one of its subtests out, and did not crash."""
    is_skip = any(outcome in ("skipped", "xfailed") for _, outcome in attempt.reports)
    return (is_skip or attempt.has("skipped-subtest")) and not attempt.has("shared-crash")


@dataclass
class Rules:
    mode: Mode
    plain: Record
    plain_code: int
    # The log of gpu-test's run, which only serves to see where shared fixtures were torn down and
    # whether a `pytest.exit` was reached.
    ours: Record
    quarantine: list[str]
    # Whether a conftest has a last hook, for which a resumed run may reuse nothing.
    has_session_check: bool

    def outcomes(self) -> dict[str, set[str]]:
        """The outcomes that are right for each id."""
        expected = {**self._collection(), **self._tests()}
        if self.mode.is_watched and self._crashes_on_import():
            # The script's pytest dies before it has listed its tests.
            return {id: {ABSENT, UNFINISHED} for id in expected} | {
                id: {ABSENT, *outcomes} for id, outcomes in self._collection().items()
            }
        if self.mode.divides and self.plain.notes("exit"):
            # Which tests have run by the time of a `pytest.exit` depends on the division.
            return {id: {UNFINISHED, *outcomes} for id, outcomes in expected.items()}
        return expected

    def lost_teardowns(self) -> set[str]:
        """The teardowns that fail in plain pytest, and did not run though no process died."""
        if self.ours.notes(*_DEATHS, "exit") and self.plain.notes(*_DEATHS, "exit"):
            return set()
        if self.mode.is_watched and self._crashes_on_import():
            return set()
        return self.plain.notes(*_SHARED_TEARDOWNS) - self.ours.notes(*_SHARED_TEARDOWNS)

    def exit_codes(self, outcomes: dict[str, str]) -> set[int]:
        """Where a test has a choice of outcomes, the one in `outcomes` counts."""
        codes = self._exit_codes_of_pytest_suite(outcomes)
        if self.mode.names_tests and not self.plain.attempts:
            # A name that selects nothing is a mistake, whatever a conftest makes of that.
            return {1, 2}
        # A script's own failures have the code 1. It gets 2 only by passing on a `pytest.exit`'s.
        passes_on = self.plain_code == _INTERRUPTED or "exit 2" in self.ours.notes("exit")
        if self.mode.script and (not passes_on or self.mode.script.endswith("|| true")):
            return {min(code, 1) for code in codes}
        # In a script the first failure decides, and one may have come before the `pytest.exit`.
        if self.mode.script and 2 in codes and any(map(is_failure, outcomes.values())):
            return codes | {1}
        return codes

    def _exit_codes_of_pytest_suite(self, outcomes: dict[str, str]) -> set[int]:
        if self.plain_code in (_INTERRUPTED, _USAGE_ERROR):
            # The crash may come first, and a stand-in makes the ids in its file wrong arguments.
            # pytest also takes an id in a broken file for a wrong argument, and we for a failure.
            has_broken_file = any("error" in outcomes for outcomes in self._collection().values())
            is_misjudged = has_broken_file and self.plain_code == _USAGE_ERROR
            return {1, 2} if is_misjudged or self._crashes_on_import() else {2}
        if self.plain.status == _USAGE_ERROR or (self.plain.status is None and self.plain_code < 0):
            # A conftest, or a crash at exit, has replaced the usage error's code.
            return {1, 2}
        if "exit 2" in self.ours.notes("exit"):
            # A failing hook or teardown comes after `pytest.exit`, and replaces its code.
            is_replaced = self._conftest_fails_session() or self.ours.notes(*_SHARED_TEARDOWNS)
            return {1, 2} if is_replaced else {2}
        if self.session_fails():
            return {1}
        for id, right in self.outcomes().items():
            possible = {outcomes[id]} if outcomes.get(id) in right else right
            if all(self._fails_run(id, outcome) for outcome in possible):
                return {1}
        return {0}

    def session_fails(self) -> bool:
        """Whether the run is red for a reason that is no test's own result, so has no excuse."""
        has_no_tests = not self.plain.attempts and not self._allows_no_tests()
        script_dies = self.plain.notes(*_DEATHS) or self._crashes_on_import()
        return bool(
            (has_no_tests and not self._script_may_skip_all())
            or self._conftest_fails_session()
            or self.plain.status is None
            or self.plain.notes("exit")
            or _SESSION in dict(self.plain.collection)
            or self._shared_teardown_fails()
            or (self.mode.is_watched and script_dies)
        )

    def _allows_no_tests(self) -> bool:
        """As with xdist, a controller has the last word, and loads no subfolder's conftest."""
        notes = self.ours.last_session_notes
        if self.mode.controller_has_last_word and "allows-no-tests" not in notes:
            return False
        return bool(self.plain.notes("allows-no-tests"))

    def _script_may_skip_all(self) -> bool:
        """A script may go on after a pytest that found no test because its files are skipped."""
        has_skip = any(outcome == "skipped" for _, outcome in self.plain.collection)
        return self.mode.script.endswith("|| true") and has_skip and not self.plain.has_found_tests

    def _conftest_fails_session(self) -> bool:
        has_failures = self.plain.status == _TESTS_FAILED
        is_explained = self.plain_code == 0 or (self.plain_code == _TESTS_FAILED and has_failures)
        is_explained |= self.plain_code == self.plain.status == _NO_TESTS
        return not is_explained or bool(self.plain.notes("fails-session"))

    def _shared_teardown_fails(self) -> bool:
        outside = [note.split()[0] for note in self.ours.notes_outside_tests]
        return bool(
            "shared-error" in outside
            or self.ours.notes("shared-crash")
            or any(map(_teardown_failed, self.ours.attempts))
            or (self.ours.notes("shared-error") and any(map(_teardown_failed, self.plain.attempts)))
        )

    def _crashes_on_import(self) -> bool:
        return any(outcome == "error (crash)" for _, outcome in self.plain.collection)

    def _fails_run(self, id: str, outcome: str) -> bool:
        if is_failure(outcome):
            return not quarantine.covers(self.quarantine, id)
        return outcome == UNFINISHED

    def _collection(self) -> dict[str, set[str]]:
        entries = [(id, outcome) for id, outcome in self.plain.collection if id != _SESSION]
        expected = {}
        for name, (id, outcome) in zip(numbered(id for id, _ in entries), entries, strict=True):
            expected[name] = {outcome}
            # pytest reports a file once for its doctests and once for its tests, and a session
            # that it refuses has no results to keep.
            if name != id or self.plain.status == _USAGE_ERROR:
                expected[name].add(ABSENT)
        return expected

    def _tests(self) -> dict[str, set[str]]:
        expected = {}
        is_over = False
        tests = self.plain.attempts
        for name, test in zip(numbered(test.id for test in tests), tests, strict=True):
            expected[name] = {UNFINISHED} if is_over or test.has("exit") else self._test(test)
            if test.has("exit") and not self.mode.divides:
                is_over = True
            if test.has(*_DEATHS) and self.mode.is_watched:
                is_over = True
        return expected

    def _test(self, test: Attempt) -> set[str]:
        attempts = [attempt for attempt in self.ours.attempts if attempt.id == test.id]
        # A skip under a lease is followed by the attempt that counts.
        if self.mode.has_leases and attempts and _has_skipped(attempts[0]):
            attempts = attempts[1:] or attempts
        if self.mode.resumes and not test.has("flaky") and self.ours.notes("shared-error"):
            # The session's tests all run again, and its teardown may follow another of them.
            attempts = attempts[-1:]
        if self.mode.resumes and attempts and attempts[-1].has("shared-crash"):
            # A skip runs again too, and this time the teardown followed it.
            attempts = attempts[-1:]
        first = self._first_attempt(test, attempts[:1])
        if self.mode.shards and self.mode.isolates_files and test.has("skipped-for-another-file"):
            # A shard cannot know that the test which failed for it has failed on its own shard too.
            return first | {"error"}
        if self.mode.retries and test.has("xfailed-for-its-class") and self._class_is_flaky(test):
            # The test runs once the one before it has passed, which plain pytest never came to.
            last = _outcomes_of(attempts[-1].reports) - {"xfailed"}
            return {"passed (flaky)"} if attempts[-1].has("flaky") and last == {"passed"} else last
        if not self.mode.retries or not all(map(is_failure, first)):
            return first
        # A retry tears shared fixtures down again, and either attempt's failure may be shown.
        if any(attempt.has("shared-crash") for attempt in attempts[1:]):
            return first | {"failed (crash)", "error (crash)"}
        if any(attempt.has("shared-crash") for attempt in attempts):
            return first
        if any(map(_teardown_failed, attempts)):
            return first | {"error"} if test.has("flaky", "never-passes") else first
        if not test.has("flaky"):
            return first
        # `pytest.exit` may come before the retry.
        if self.plain.notes("exit"):
            return first | {"passed (flaky)"}
        return {"passed (flaky)"}

    def _class_is_flaky(self, test: Attempt) -> bool:
        owner = test.id.rpartition("::")[0]
        return any(
            other.id.startswith(owner) and other.has("flaky") for other in self.plain.attempts
        )

    def _first_attempt(self, test: Attempt, ours: list[Attempt]) -> set[str]:
        for cause in ("crash", "timeout"):
            if test.has(cause):
                return {f"failed ({cause})"}
        reports = test.reports
        teardowns_move = self.mode.divides or self.plain.notes(*_DEATHS)
        for attempt in ours if teardowns_move else []:
            if attempt.has("shared-crash"):
                # pytest has no word for this: a crash is `failed`, and a teardown's fault `error`.
                return {"failed (crash)", "error (crash)"}
            if test.has("shared-error") or attempt.has("shared-error"):
                reports = [report for report in reports if report[0] != "teardown"]
                reports += [report for report in attempt.reports if report[0] == "teardown"]
        return _outcomes_of(reports)
