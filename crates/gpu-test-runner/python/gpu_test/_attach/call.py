"""Runs a script's call of pytest on the engine of a `pytest` suite.

The script's process stops before pytest has loaded any plugin, and forks each worker from that
point. The worker that becomes the host returns from pytest, and goes on as the program.
"""

from __future__ import annotations

import os
import sys
from typing import Any, Callable

from gpu_test import _environment
from gpu_test._attach import SETTINGS_VARIABLE, program
from gpu_test._attach.session import AttachedSession, hide_from_children
from gpu_test._protocol.channel import read_settings
from gpu_test._protocol.messages import AttachedChannel
from gpu_test._selection import Selection

# With these pytest runs no test. The first worker would find that out too, but slowly.
_ONLY_INFORMS = {"--version", "-V", "--help", "-h", "--collect-only", "--co"}


def run(main: Callable[[], Any], args: Any, plugins: Any) -> Any:
    """`main` runs pytest in this process, with the `args` and `plugins` that the program gave."""
    words = sys.argv[1:] if args is None else args
    words = [os.fspath(words)] if isinstance(words, os.PathLike) else words
    settings = _read_settings() if isinstance(words, (list, tuple)) else {}
    words = list(map(str, words)) if settings else []
    if not settings.get("may_fork") or _ONLY_INFORMS.intersection(words):
        return main()
    offer = {
        "args": words,
        "directory": os.getcwd(),
        "environment": dict(os.environ),
        "why_not_forked": program.why_not_forked(),
        "why_not_divided": program.why_not_divided(plugins),
    }
    try:
        channel = AttachedChannel(settings["socket"])
    except OSError:
        return main()
    AttachedSession.end_loading()
    channel.offered(offer)

    from gpu_test._attach.parent import Parent

    hidden = hide_from_children()
    try:
        end = Parent(channel).serve(main, words)
    finally:
        _environment.apply(hidden)
    if end is None:
        return main()
    Selection.has_had_a_call = True
    return end


def _read_settings() -> dict[str, Any]:
    """Is empty inside a watched session, and once the run is over."""
    try:
        return {} if AttachedSession.is_running() else read_settings(os.environ[SETTINGS_VARIABLE])
    except OSError:
        return {}
