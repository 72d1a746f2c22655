"""Keeps the garbage collector from scanning torch's objects again and again."""

from __future__ import annotations

import gc
from typing import Iterator

import pytest

_THRESHOLD_WHILE_IMPORTING = 200_000


class DeferredGc:
    """For parallel runs. Imports make a million objects, and almost no garbage."""

    def __init__(self) -> None:
        self._usual_threshold = gc.get_threshold()
        gc.set_threshold(_THRESHOLD_WHILE_IMPORTING)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self) -> Iterator[None]:
        yield
        if gc.get_threshold()[0] == _THRESHOLD_WHILE_IMPORTING:
            gc.set_threshold(*self._usual_threshold)
