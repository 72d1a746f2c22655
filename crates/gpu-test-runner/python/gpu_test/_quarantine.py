"""Which tests are quarantined. `src/core/quarantine.rs` has the same rule, and the last word."""

from __future__ import annotations

import re

from gpu_test._protocol.channel import encodable


class Quarantine:
    def __init__(self, patterns: list[str]) -> None:
        each = (".*".join(map(re.escape, pattern.rstrip("/").split("*"))) for pattern in patterns)
        self._patterns = [re.compile(rf"{one}(?:\Z|/|::|(?<!\])\[)", re.DOTALL) for one in each]

    def holds(self, id: str) -> bool:
        return bool(id) and any(pattern.match(encodable(id)) for pattern in self._patterns)
