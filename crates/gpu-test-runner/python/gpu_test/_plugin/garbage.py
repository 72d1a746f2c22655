"""Keeps the garbage collector from going over torch again and again."""

from __future__ import annotations

import gc
from typing import Iterator

import pytest

_WHILE_IMPORTING = 200_000


class QuietStart:
    """For parallel workers. Imports make a million objects, and almost no garbage."""

    def __init__(self) -> None:
        self._usual = gc.get_threshold()
        gc.set_threshold(_WHILE_IMPORTING)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self) -> Iterator[None]:
        yield
        if gc.get_threshold()[0] == _WHILE_IMPORTING:
            gc.set_threshold(*self._usual)
        gc.collect()
        gc.freeze()
