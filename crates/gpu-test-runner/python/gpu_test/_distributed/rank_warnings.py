"""Has the warnings of a rank count as those of a test in pytest's own process do."""

from __future__ import annotations

import contextlib
import pickle
import sys
import threading
import traceback
import warnings
from typing import Any, Iterator

import pytest

from gpu_test._distributed.job import ShownWarning
from gpu_test._patching import replaced

_MOST_WARNINGS = 1_000


@contextlib.contextmanager
def catching(filters: list[bytes], shown: list[ShownWarning]) -> Iterator[None]:
    """In a rank: applies pytest's filters, and adds to `shown` what they let through."""
    with warnings.catch_warnings():
        for pickled in reversed(filters):
            with contextlib.suppress(Exception):
                warnings.filterwarnings(*pickle.loads(pickled))
        original: Any = warnings.showwarning

        def note(message: object, category: type, file: str, line: int, *others: Any) -> None:
            pickled = b""
            with contextlib.suppress(Exception):
                pickled = pickle.dumps(category)
            if len(shown) < _MOST_WARNINGS:
                shown.append(ShownWarning(str(message), pickled, file, line))
            original(message, category, file, line, *others)

        vars(warnings)["showwarning"] = note
        with _warning_of_ignored_errors():
            yield


def show(shown: list[ShownWarning]) -> None:
    """In pytest's process: hands them to pytest, past the filters that they have met already."""
    for text, pickled, file, line in shown:
        category = UserWarning
        with contextlib.suppress(Exception):
            category = pickle.loads(pickled)
        warnings.showwarning(text, category, file, line)


@contextlib.contextmanager
def _warning_of_ignored_errors() -> Iterator[None]:
    """As pytest does, so that a filter can make an error in a thread or a `__del__` a failure."""
    found: list[Warning] = []

    def in_thread(error: Any) -> None:
        text = f"Exception in a thread\n{_traceback_of(error)}"
        found.append(pytest.PytestUnhandledThreadExceptionWarning(text))

    def unraisable(error: Any) -> None:
        text = f"Exception ignored in: {error.object!r}\n{_traceback_of(error)}"
        found.append(pytest.PytestUnraisableExceptionWarning(text))

    with contextlib.ExitStack() as hooks:
        if sys.version_info >= (3, 8):
            hooks.enter_context(replaced(threading, "excepthook", in_thread))
            hooks.enter_context(replaced(sys, "unraisablehook", unraisable))
        yield
    for warning in found:
        warnings.warn(warning, stacklevel=1)


def _traceback_of(error: Any) -> str:
    return "".join(traceback.format_exception(error.exc_type, error.exc_value, error.exc_traceback))
