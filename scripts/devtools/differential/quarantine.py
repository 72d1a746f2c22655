"""Chooses a project's quarantine, and says what it covers, as docs/guides/flaky-tests.md does."""

from __future__ import annotations

import re
from collections.abc import Callable

STYLES: dict[str, Callable[[list[str]], list[str]]] = {
    "id": lambda ids: ids,
    "id, but one is left out": lambda ids: ids[1:] or ["test_gone.py"],
    "function": lambda ids: [re.sub(r"(::\w+)\[.*", r"\1", id) for id in ids],
    "name": lambda ids: [re.sub(r"^.*?::", "*::", id) for id in ids],
    "file": lambda ids: [id.partition("::")[0] for id in ids],
    "folder": lambda ids: [re.sub(r"/.*", "/", id) if "/test_" in id else id for id in ids],
    "everything": lambda _: ["*"],
}


def patterns_for(failures: list[str], style: str) -> list[str]:
    # `$` would start a variable.
    patterns = [pattern.replace("$", "*") for pattern in STYLES[style](failures)]
    return sorted({_without_number(pattern) for pattern in patterns})


def covers(patterns: list[str], id: str) -> bool:
    for pattern in patterns:
        start = ".*".join(map(re.escape, pattern.removesuffix("/").split("*")))
        if re.fullmatch(start + r"((/|::|\[).*)?", _without_number(id)):
            return True
    return False


def _without_number(id: str) -> str:
    return re.sub(r" #\d+$", "", id)
