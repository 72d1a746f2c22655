"""Gives pytest's capture files names, so that the supervisor can read them after a crash."""

from __future__ import annotations

from typing import IO, Any, Iterator

import pytest
from _pytest import capture


class NamedCapture:
    def __init__(self, files: dict[str, str]) -> None:
        self._paths = [files["stdout"], files["stderr"]]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self) -> Iterator[None]:
        module: Any = capture
        unnamed = module.TemporaryFile

        def named(buffering: int) -> IO[bytes]:
            if not self._paths:
                return unnamed(buffering=buffering)  # type: ignore[no-any-return]
            return open(self._paths.pop(0), "w+b", buffering=buffering)

        # Within this hook pytest starts to capture stdout and then stderr, for the whole session.
        module.TemporaryFile = named
        yield
        module.TemporaryFile = unnamed
