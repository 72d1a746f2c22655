"""Tells the supervisor what a later run must know before it reuses this session's passes."""

from __future__ import annotations

import ast
import inspect
import sys
import warnings
from typing import Any, Generator

import pytest

from gpu_test._outside_files import OutsideFiles
from gpu_test._plugin.nodes import is_file, path_of
from gpu_test._protocol.messages import SessionChannel, WorkerChannel

_LAST_HOOKS = ("pytest_sessionfinish", "pytest_terminal_summary", "pytest_unconfigure")
_WAYS_OUT = {"exit", "_exit", "SystemExit"}


def may_judge_session(config: Any) -> bool:
    """Whether the session may fail for what its passing tests have done.

    Such a check is often made only if no test has failed, so the earlier run does not show it.
    """
    is_strict = getattr(config.option, "fail_on_flaky", False)
    files: set[str] = set()
    for conftest in config.pluginmanager._conftest_plugins:
        # It may have imported its hooks.
        hooks = (inspect.unwrap(vars(conftest)[it]) for it in _LAST_HOOKS if it in vars(conftest))
        files.update(hook.__code__.co_filename for hook in hooks if inspect.isfunction(hook))
        files.add(conftest.__file__)
    return is_strict or any(map(_has_check, files))


def _has_check(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError:
        return False
    # A fixture's teardown can read this too.
    if b"testsfailed" in source:
        return True
    if not any(name.encode() in source for name in (*_LAST_HOOKS, "exitstatus")):
        return False
    # pytest has shown this file's warnings already.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tree = ast.parse(source)
    hooks = (it for it in ast.walk(tree) if getattr(it, "name", None) in _LAST_HOOKS)
    return _uses(tree, {"exitstatus"}) or any(_uses(hook, _WAYS_OUT) for hook in hooks)


def _uses(tree: ast.AST, names: set[str]) -> bool:
    return any(getattr(it, "id", getattr(it, "attr", None)) in names for it in ast.walk(tree))


class OutsideFilesReporter:
    def __init__(self, root: str, channel: SessionChannel) -> None:
        self._files = OutsideFiles(root)
        self._channel = channel
        # They need not be modules, as with a doctest's text.
        self._test_files: list[str] = []
        self._module_count = 0

    def pytest_collectstart(self, collector: Any) -> None:
        if is_file(collector):
            self._test_files.append(path_of(collector))

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: Any) -> None:
        config = session.config
        words = map(str, config.invocation_params.args)
        files = [config.invocation_params.dir / it[1:] for it in words if it.startswith("@")]
        self._report([str(file) for file in (config.inipath, *files, *self._test_files) if file])

    def pytest_runtest_logfinish(self) -> None:
        """A later test may kill the process."""
        if len(sys.modules) != self._module_count:
            self._report([])

    def pytest_sessionfinish(self) -> None:
        self._report([])

    def _report(self, others: list[str]) -> None:
        self._module_count = len(sys.modules)
        names = self._files.take_new(others)
        if names:
            self._channel.outside_files(names)


class HiddenVerdict:
    """Notices what fails a session whose exit status says something else already."""

    def __init__(self, channel: WorkerChannel) -> None:
        self._channel = channel
        self._has_failed_test = False

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self) -> Generator[None, Any, None]:
        """An error in pytest's last clean-up, such as an unraisable one, has that status too."""
        outcome = yield
        if self._has_failed_test and outcome.excinfo:
            self._channel.session_failed()

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: Any) -> Generator[None, Any, None]:
        if session.exitstatus != pytest.ExitCode.TESTS_FAILED:
            is_interrupted = session.exitstatus == pytest.ExitCode.INTERRUPTED
            outcome = yield
            # The fixtures that the interrupted test shared with earlier ones are torn down here.
            if is_interrupted and outcome.excinfo and outcome.excinfo[0] is not KeyboardInterrupt:
                self._channel.session_failed()
            return
        self._has_failed_test = True
        statuses = []

        def set_status(session: Any, status: object) -> None:
            statuses.append(status)
            vars(session)["exitstatus"] = status

        type(session).exitstatus = property(lambda it: vars(it)["exitstatus"], set_status)
        outcome = yield
        del type(session).exitstatus
        if any(statuses) or outcome.excinfo:
            self._channel.session_failed()
