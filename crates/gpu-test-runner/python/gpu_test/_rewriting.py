"""pytest rewrites the asserts of plugins as they are imported. The snapshot must do the same."""

from __future__ import annotations

import contextlib
import sys
from collections import defaultdict
from types import SimpleNamespace
from typing import Any, Iterable, Iterator

from _pytest.assertion.rewrite import AssertionRewritingHook


def is_rewriter(finder: object) -> bool:
    return isinstance(finder, AssertionRewritingHook)


def marked() -> set[str]:
    """The packages and modules that are to be rewritten in this process."""
    hooks: list[Any] = list(filter(is_rewriter, sys.meta_path))
    return {name for hook in hooks for name in hook._must_rewrite}


@contextlib.contextmanager
def rewriting(names: Iterable[str]) -> Iterator[None]:
    """Installs pytest's own import hook, with the few parts of a `Config` that the hook reads."""
    state: Any = defaultdict(lambda: SimpleNamespace(trace=lambda message: None))
    config: Any = SimpleNamespace(getini=lambda name: [], stash=state, _store=state)
    hook = AssertionRewritingHook(config)
    hook._must_rewrite.update(names)
    sys.meta_path.insert(0, hook)
    try:
        yield
    finally:
        sys.meta_path.remove(hook)
