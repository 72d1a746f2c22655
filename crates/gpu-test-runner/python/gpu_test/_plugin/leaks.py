"""Tells whether a failure may come from a thread or an object that is not the running test's.

If its warnings are errors, pytest gives the error in a thread or in `__del__` to whichever test is
running then.
"""

from __future__ import annotations

import re
import threading
from typing import Any

from gpu_test._protocol.attempt import crash_messages

_IN_THREAD = re.compile("PytestUnhandledThreadExceptionWarning|multiple thread exception warn")
_IN_FINALIZER = re.compile("PytestUnraisableExceptionWarning|multiple unraisable exception warn")
# `pytest.warns` catches a finalizer's warning, and issues it again as if it were the test's.
_ISSUED_AGAIN = re.compile("ResourceWarning: |RuntimeWarning: coroutine .* was never awaited")
_ERROR_LINE = re.compile("^E +(.*)", re.MULTILINE)


class Leaks:
    def __init__(self) -> None:
        # Tests may mock the functions that list these.
        self._threads: dict[int, object] = vars(threading)["_active"]
        self._tests_begun = 0
        self._had_other_threads = False

    def begin_test(self) -> None:
        self._tests_begun += 1
        self._had_other_threads = len(self._threads) > 1

    def cause_of(self, report: Any) -> str | None:
        """Returns None if the failure is surely the running test's own."""
        # What goes wrong as files are imported is reported in the first test's set-up.
        if self._tests_begun <= 1 and report.when != "setup":
            return None
        # A conftest may have turned the report into text.
        messages = crash_messages(report.longrepr) or _ERROR_LINE.findall(str(report.longrepr))
        errors = "\n".join(messages)
        # A thread that has died between two tests is reported in the next set-up.
        if _IN_THREAD.search(errors) and (self._had_other_threads or report.when == "setup"):
            return "an error in a thread"
        is_of_finalizer = _IN_FINALIZER.search(errors) or any(map(_ISSUED_AGAIN.match, messages))
        return "an error in a finalizer" if is_of_finalizer else None
