"""Writes a history in which tests took the times that a test needs."""

import json

HISTORY = ("--history", "history.json")


def write_history(project, **suites):
    """Each keyword names a suite, and maps its test ids to seconds."""
    entries = [
        {
            "name": name,
            "work": round(1000 * sum(times.values())),
            "overhead": 0,
            "tests": {test: [round(1000 * time), "p", 0] for test, time in times.items()},
        }
        for name, times in suites.items()
    ]
    project.write({"history.json": json.dumps({"version": 1, "suites": entries})})
