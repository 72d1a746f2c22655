"""`--torch_ver` and `--cuda_ver`, unless the project has options of those names.

pytest refuses an option that is added twice, and a conftest may add its own as late as collection.
So ours are taken off the command line, and go into pytest's parser only for `--help`.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import re
from typing import Any

import pytest

_OPTIONS = {"--torch_ver": "torch", "--cuda_ver": "cuda"}


class Versions:
    def __init__(self, parser: Any, args: list[str]) -> None:
        self._parser = parser
        self._args = args
        self._expected: dict[str, str] = {}

    def remove_from_paths(self, early: argparse.Namespace) -> None:
        """pytest takes an unknown option's value for a path, and would then ignore `testpaths`."""
        for word, value in zip(self._args, self._args[1:]):
            if word in _OPTIONS and not self._project_defines(word):
                with contextlib.suppress(ValueError):
                    early.file_or_dir.remove(value)

    def add_options(self, config: Any) -> None:
        """Call once the first conftests are loaded."""
        for option, library in _OPTIONS.items():
            if self._project_defines(option):
                continue
            if config.known_args_namespace.help:
                purpose = f"exit with code 2 unless the version of {library} starts with this"
                self._parser.getgroup("gpu-test").addoption(option, metavar="X.Y", help=purpose)
            else:
                self._remove_from_args(option)
        if self._expected:
            config.pluginmanager.register(self)

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: Any) -> None:
        for option, version in self._expected.items():
            setattr(config.option, option[2:], version)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: Any) -> None:
        # xdist would take an exit in one of its workers for a crash.
        if session.config.pluginmanager.has_plugin("dsession"):
            self._check()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        self._check()

    def _project_defines(self, option: str) -> bool:
        groups = [*self._parser._groups, self._parser._anonymous]
        return any(option in known.names() for group in groups for known in group.options)

    def _remove_from_args(self, option: str) -> None:
        args = self._args
        index = 0
        while index < len(args) and args[index] != "--":
            name, equals, value = args[index].partition("=")
            if name != option:
                index += 1
                continue
            del args[index]
            if not equals and index < len(args) and not args[index].startswith("-"):
                value = args.pop(index)
            if not value:
                raise pytest.UsageError(f"{option} needs a version, such as {option}=2.1")
            self._expected[option] = value

    def _check(self) -> None:
        expected = self._expected
        self._expected = {}
        for option, version in expected.items():
            problem = not self._project_defines(option) and _mismatch(_OPTIONS[option], version)
            if problem:
                pytest.exit(f"expected {_OPTIONS[option]} version {version}{problem}", returncode=2)


def _mismatch(library: str, expected: str) -> str | None:
    try:
        torch = importlib.import_module("torch")
    except ImportError as error:
        return f", but torch cannot be imported: {error}"
    found = str(torch.__version__) if library == "torch" else torch.version.cuda
    if found is None:
        return f", but torch {torch.__version__} was built without CUDA"
    if re.match(re.escape(expected) + r"($|[.+])", found):
        return None
    return f" did not match found {library} version {found}"
