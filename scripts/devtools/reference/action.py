"""The page on the Action's inputs and outputs, from action.yml."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from devtools.commands import Failure
from devtools.reference.tables import table


def blocks(source: str) -> Iterator[str]:
    yield "# The Action's inputs and outputs"
    yield "[Run on GitHub Actions](../guides/github-actions.md) explains how to use the Action."
    yield "## Inputs"
    rows = [
        (f"`{name}`", f"`{keys['default']}`" if "default" in keys else "", keys["description"])
        for name, keys in _section(source, "inputs").items()
    ]
    yield table(["input", "default", "meaning"], rows)
    yield "## Outputs"
    outputs = _section(source, "outputs").items()
    yield table(
        ["output", "meaning"], ((f"`{name}`", keys["description"]) for name, keys in outputs)
    )


def _section(source: str, title: str) -> dict[str, dict[str, str]]:
    """Parses one section of action.yml. With no YAML library, only one-line values can be read."""
    entries: dict[str, dict[str, str]] = {}
    keys: dict[str, str] = {}
    for line in source.partition(f"\n{title}:\n")[2].splitlines():
        if match := re.fullmatch(r"  ([\w-]+):", line):
            keys = {}
            entries[match[1]] = keys
        elif match := re.fullmatch(r"    (\w+): ([^'>|].*)", line):
            keys[match[1]] = json.loads(match[2]) if match[2].startswith('"') else match[2]
        elif line[:1].isalpha():
            break
        elif line.strip()[:1] not in ("", "#"):
            hint = "write each value on one line, plain or in double quotes"
            raise Failure(f"cannot read this line of action.yml: {line.strip()}", hint)
    return entries
