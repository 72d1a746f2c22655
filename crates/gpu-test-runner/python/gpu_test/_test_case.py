"""Cleans up after a `unittest.TestCase` that was interrupted, which unittest itself does not."""

from __future__ import annotations

import contextlib
import sys
import traceback
from types import TracebackType


def tear_down_interrupted(frames: TracebackType | None) -> None:
    """`frames` is the interrupt's traceback."""
    run = getattr(getattr(sys.modules.get("unittest.case"), "TestCase", None), "run", None)
    walked = [frame for frame, _ in traceback.walk_tb(frames)]
    names = {frame.f_code.co_name for frame in walked}
    for frame in reversed(walked):
        if frame.f_code is getattr(run, "__code__", None):
            case = frame.f_locals["self"]
            if not names & {"setUp", "tearDown", "doCleanups"}:
                with contextlib.suppress(Exception):
                    case.tearDown()
            with contextlib.suppress(Exception):
                case.doCleanups()
