"""Gives pytest's capture files names, so that the supervisor can read them after a crash."""

from __future__ import annotations

from typing import IO, Iterator

import pytest
from _pytest import capture

from gpu_test._patching import replaced


class NamedCapture:
    def __init__(self, files: dict[str, str]) -> None:
        self._paths = [files["stdout"], files["stderr"]]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self) -> Iterator[None]:
        unnamed = vars(capture)["TemporaryFile"]

        def named(buffering: int) -> IO[bytes]:
            if not self._paths:
                return unnamed(buffering=buffering)  # type: ignore[no-any-return]
            return open(self._paths.pop(0), "w+b", buffering=buffering)

        # Within this hook pytest starts to capture stdout and then stderr, for the whole session.
        with replaced(capture, "TemporaryFile", named):
            yield
