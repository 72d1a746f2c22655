"""Points a preloaded library's log handlers at the streams that it would find in the worker.

torch and transformers keep the `sys.stderr` of their import, which under pytest is its capture.
"""

from __future__ import annotations

import logging
import sys
from typing import Any


def on_standard_streams() -> dict[Any, str]:
    """Each handler that has kept `sys.stdout` or `sys.stderr`, with that stream's name."""
    handlers = filter(None, (reference() for reference in vars(logging)["_handlerList"]))
    return {
        handler: name
        for handler in handlers
        for name in ("stdout", "stderr")
        if vars(handler).get("stream") is getattr(sys, name)
    }


def redirect(handlers: dict[Any, str]) -> None:
    for handler, name in handlers.items():
        handler.stream = getattr(sys, name)
        # transformers also keeps the stream's own `flush`.
        if "flush" in vars(handler):
            handler.flush = handler.stream.flush
