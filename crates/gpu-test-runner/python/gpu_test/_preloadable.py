"""The packages that a snapshot may import, for workers and ranks alike.

A forked library keeps what it noted on import: a pid, a stream, a lock. No check finds all of that.
So a package is listed here only if it is slow to import, and `tests/plugins/test_preloaded.py`
shows that its fork behaves like a cold start.
"""

from __future__ import annotations

# The suite's `preload` adds to these.
packages = {"numpy", "scipy", "sympy", "torch", "transformers"}


def includes(module: str) -> bool:
    return module.partition(".")[0] in packages
