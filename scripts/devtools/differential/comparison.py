"""Lists the ways in which a run of gpu-test breaks the rules."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from devtools.differential.modes import NEIGHBOUR, SCRIPT_COMMAND
from devtools.differential.rules import ABSENT, UNFINISHED, Rules, is_failure

# An entry such as `(session)`, alone or after a file's name, is an error that belongs to no test.
_NO_TEST = re.compile(r"\([a-z -]+\)( #\d+)?$")
_REPEAT_NUMBER = re.compile(r" #\d+$")


@dataclass(frozen=True)
class Difference:
    # Names no test, so that like differences of many projects make one group.
    kind: str
    subject: str = ""


def compare(rules: Rules, codes: list[int], out: Path) -> list[Difference]:
    """`codes` has the exit code of each of the mode's commands. The gravest difference is first."""
    try:
        results = json.loads((out / "results.json").read_bytes())
        junit = ElementTree.parse(out / "junit.xml")
    except (OSError, ValueError, ElementTree.ParseError) as error:
        return [Difference("a report cannot be read", f"exit codes {codes}: {error}")]
    suites = [suite for suite in results["suites"] if suite["name"] != NEIGHBOUR]
    entries = [(test["id"], _outcome_of(test)) for suite in suites for test in suite["tests"]]
    right_codes = rules.exit_codes(dict(entries))
    differences = []
    # `merge` exits 1 for any red part, so only a shard shows the code 2.
    code = max(codes, key=abs) if codes[-1] else 0
    if code not in right_codes:
        differences.append(Difference(f"exit code {code}, not {_either(right_codes)}"))
    if any(codes) and not code:
        differences.append(Difference("a shard is red, and the merge green"))
    tests = [test for suite in suites for test in suite["tests"]]
    has_only_passes = bool(tests) and all(outcome == "passed" for _, outcome in entries)
    # A test that has skipped a subtest runs again.
    are_reused = all("reused" in test or "subtests" in test for test in tests)
    if rules.mode.resumes and has_only_passes and not (are_reused or rules.has_session_check):
        differences.append(Difference("a pass was not reused"))
    differences += _of_entries(rules, entries)
    if not rules.mode.is_watched:
        differences += _of_last_session(rules, entries)
    differences += [Difference("a teardown never ran", note) for note in rules.lost_teardowns()]
    junit_is_red = any(element.tag in ("failure", "error") for element in junit.iter())
    if junit_is_red != bool(code):
        differences.append(Difference(f"junit.xml is {'red' if junit_is_red else 'green'} alone"))
    if (results["status"] == "passed") == bool(code):
        differences.append(Difference(f"status {results['status']} with exit code {code}"))
    return differences


def _of_entries(rules: Rules, entries: list[tuple[str, str]]) -> Iterator[Difference]:
    expected = rules.outcomes()
    outcomes = dict(entries)
    ids = [id for id, _ in entries]
    # A file that was never reached is one entry, which stands for its tests.
    unreached = {id for id, outcome in entries if outcome == UNFINISHED and "::" not in id}
    for id, right in expected.items():
        is_unreached = any(id.startswith((f"{path}::", f"{path}/")) for path in unreached)
        outcome = outcomes.get(id, UNFINISHED if is_unreached else ABSENT)
        if outcome not in right:
            yield Difference(f"{outcome}, not {_either(right)}", id)
        if ids.count(id) > 1:
            yield Difference("an id is listed twice", id)
    for id, outcome in entries:
        if id in expected or (id in unreached and rules.session_fails()):
            continue
        if id == SCRIPT_COMMAND and not is_failure(outcome) and not rules.plain.attempts:
            continue
        if not (id == SCRIPT_COMMAND or _NO_TEST.search(id)):
            yield Difference(f"{outcome}, not {ABSENT}", id)
        elif not rules.session_fails():
            yield Difference("an error that nothing caused", id)


def _of_last_session(rules: Rules, entries: list[tuple[str, str]]) -> Iterator[Difference]:
    """Plugins have to see one whole session, whichever processes ran the tests."""
    shown = rules.ours.shown
    collectors = dict(rules.plain.collection)
    for id, outcome in entries:
        is_test = "::" in id and not _NO_TEST.search(id)
        if not is_test or outcome.startswith(UNFINISHED) or id in collectors:
            continue
        reports = shown.get(_REPEAT_NUMBER.sub("", id), [])
        if not reports:
            yield Difference("plugins were not shown a test", id)
        elif is_failure(outcome) and not any(map(is_failure, reports)):
            yield Difference("plugins were not shown a failure", id)


def _outcome_of(test: dict[str, Any]) -> str:
    remark = "flaky" if test["flaky"] else test["cause"]
    return f"{test['outcome']} ({remark})" if remark else str(test["outcome"])


def _either(choices: set[str] | set[int]) -> str:
    return " or ".join(sorted(map(str, choices)))
