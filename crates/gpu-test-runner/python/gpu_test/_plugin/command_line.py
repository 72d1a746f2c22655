"""Gives a worker the command line of a pytest that the user has started for the same tests.

Lightning's `ddp` strategy runs that line again for each further rank, and snapshot plugins read it
to learn what was asked for.
"""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any, Iterator, Sequence

import pytest

from gpu_test._plugin.nodes import path_of
from gpu_test._protocol.channel import decode_path
from gpu_test._selection import Selection


class CommandLine:
    def __init__(self, settings: dict[str, Any], selection: Selection) -> None:
        self._selection = selection
        self._args: list[str] = settings["args"]
        self._options: list[str] = []
        self.names_paths = False
        is_file = settings["scope"] == "file"
        self._file = decode_path(settings["scope_location"]["path"]) if is_file else None
        self._paths: list[str] | None = None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Iterator[None]:
        given = config.option.file_or_dir
        self.names_paths = bool(given)
        self._options = without_paths(self._args, given)
        self._paths = self._selected(config) or None
        if self._file is not None:
            tests = [arg for arg in given if os.path.abspath(arg.partition("::")[0]) == self._file]
            self._paths = tests or [_from_start(config, self._file)]
        self._show(config)
        yield

    def after_collection(self, config: Any, only: Sequence[Any] | None) -> None:
        """`only` has the tests of a worker that was started for those alone."""
        if only:
            names = ((path_of(item), item.nodeid.partition("::")[2]) for item in only)
            self._paths = [f"{_from_start(config, path)}::{name}" for path, name in names]
            self._show(config)
        if self._paths is not None:
            config.args = list(self._paths)
            config.option.file_or_dir = list(self._paths)

    def _selected(self, config: Any) -> list[str]:
        parts = (selector.partition("::") for selector in self._selection.only)
        named = ((os.path.join(config.rootpath, file), mark + names) for file, mark, names in parts)
        paths = (_from_start(config, path) + rest for path, rest in named if os.path.exists(path))
        return list(dict.fromkeys(paths))

    def _show(self, config: Any) -> None:
        args = self._args
        if self._paths is not None:
            # An option may take the words that follow it.
            args = [*self._paths, *self._options]
            sys.argv[1:] = args
        given = config.invocation_params
        config.invocation_params = type(given)(args=args, plugins=given.plugins, dir=given.dir)


def without_paths(args: Sequence[str], paths: Sequence[str]) -> list[str]:
    options = list(args)
    for path in paths:
        indexes = [index for index, word in enumerate(options) if word == path]
        # In `pkg --cov pkg`, the second is the option's value.
        not_values = [index for index in indexes if index == 0 or options[index - 1][:1] != "-"]
        if indexes:
            del options[(not_values or indexes)[-1]]
    return [word for word in options if word != "--"]


def _from_start(config: Any, path: str) -> str:
    with contextlib.suppress(ValueError):  # On Windows it may be on another drive.
        return os.path.relpath(path, str(config.invocation_params.dir))
    return path
