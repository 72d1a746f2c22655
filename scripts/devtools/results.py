"""Reads the `results.json` of a gpu-test run, and compares it with what was expected."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from devtools.commands import Failure

_DIFFERENCES_SHOWN = 20


def tests_in(out: Path) -> dict[str, dict[str, Any]]:
    """Each test's entry by its id, for a run of one suite with `--out` set to `out`."""
    file = out / "results.json"
    if not file.is_file():
        raise Failure(f"gpu-test did not write {file}")
    tests: dict[str, dict[str, Any]] = {}
    for suite in json.loads(file.read_bytes())["suites"]:
        for test in suite["tests"]:
            if test["id"] in tests:
                raise Failure(f"{file} lists {test['id']} twice")
            tests[test["id"]] = test
    return tests


def require_same(expected: Mapping[str, object], actual: Mapping[str, object], what: str) -> None:
    """Fails unless both have the same tests with the same outcomes."""
    differences = [
        f"  {test}: expected {expected.get(test, 'no entry')}, got {actual.get(test, 'no entry')}"
        for test in sorted({*expected, *actual})
        if expected.get(test) != actual.get(test)
    ]
    if differences:
        heading = f"{what} has the wrong outcome for {len(differences)} of the tests"
        raise Failure("\n".join([heading, *differences[:_DIFFERENCES_SHOWN]]))
