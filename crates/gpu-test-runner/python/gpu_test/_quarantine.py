"""Which tests are quarantined. `src/core/quarantine.rs` has the same rule, and the last word."""

from __future__ import annotations

import re

from gpu_test._protocol.channel import encodable

# What may follow the part of an id that a pattern names.
_BOUNDARY = re.compile(r"(?=/|::|\[)")


class Quarantine:
    def __init__(self, patterns: list[str]) -> None:
        each = (".*".join(map(re.escape, pattern.rstrip("/").split("*"))) for pattern in patterns)
        self._patterns = [re.compile(one, re.DOTALL) for one in each]

    def holds(self, id: str) -> bool:
        id = encodable(id)
        # The parameters are one part, whatever marks they hold.
        parameters = id.find("[", id.find("::")) if id.endswith("]") else -1
        ends = [it.start() for it in _BOUNDARY.finditer(id[: parameters + 1] or id)]
        parts = (id[:end] for end in [*ends, len(id)] if end)
        return any(pattern.fullmatch(part) for part in parts for pattern in self._patterns)
