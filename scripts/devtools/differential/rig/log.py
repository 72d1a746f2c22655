"""The file in which a project's processes say what happened in them, one event to a line."""

from __future__ import annotations

import json
import os

# The folder for all that the rig writes. It is marked as a cache, or no run could be resumed.
STATE = ".state"
NAME = f"{STATE}/record.jsonl"
PROJECT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def write(event: str, **fields: object) -> None:
    # The file is closed at once, since the process may be about to die.
    with open(os.path.join(PROJECT, NAME), "a") as file:
        file.write(json.dumps({"event": event, "pid": os.getpid(), **fields}) + "\n")


def note(text: str) -> None:
    write("note", text=text)
