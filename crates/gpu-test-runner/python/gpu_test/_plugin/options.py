"""Reads the pytest options that span workers, and decides whether this process controls others."""

from __future__ import annotations

import argparse
import os
from typing import Any, Callable, Generator, Iterator

import pytest

from gpu_test._host import without_xdist
from gpu_test._plugin import debugger
from gpu_test._plugin.command_line import without_paths
from gpu_test._plugin.resuming import may_judge_session
from gpu_test._protocol.channel import flush_output
from gpu_test._protocol.messages import WorkerChannel

# What each mode of `--dist` keeps on one worker.
_GROUP_BY = {
    "no": None,
    "load": None,
    "worksteal": None,
    "loadfile": "file",
    "loadscope": "scope",
    "loadgroup": "group",
}
# Without these, each process would empty what the first one of the suite has begun to fill.
_AFTER_FIRST = {"cacheclear": False, "clean_alluredir": False, "log_file_mode": "a"}
# A script's pytest may be started for these.
_INFORMING = ("help", "version", "markers")
_REFUSED = {
    "collectonly": "--collect-only runs no tests",
    "setupplan": "--setup-plan runs no tests",
    "setuponly": "--setup-only runs no tests",
    "showfixtures": "--fixtures runs no tests",
    "show_fixtures_per_test": "--fixtures-per-test runs no tests",
    "looponfail": "--looponfail never ends",
    "tx": "--tx needs xdist's own scheduler",
}


class Options:
    def __init__(
        self,
        settings: dict[str, Any],
        channel: WorkerChannel,
        become_controller: Callable[[Any, int], None],
    ) -> None:
        self._settings = settings
        self._channel = channel
        self._become_controller = become_controller
        self._is_controller = False
        self._is_suites_own: bool = not settings.get("is_of_script")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: Any, parser: Any, args: list[str]
    ) -> Generator[None, Any, None]:
        # pytest-cov reads xdist's options as it starts, which is before any conftest is loaded.
        early = early_config.known_args_namespace
        workers = self._settings["workers"]
        if workers == 1:
            _turn_off_xdist(early)
        elif workers is not None:
            early.numprocesses = workers
        elif not hasattr(early, "numprocesses"):
            count = without_xdist.find_worker_count(args)
            if count not in (None, "0"):
                early.numprocesses = count
        outcome = yield
        if outcome.excinfo is None and not without_xdist.has_xdist(early_config.pluginmanager):
            without_xdist.add_options(parser, args)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Iterator[None]:
        option = config.option
        dist = getattr(option, "dist", "no")
        wanted = self._wanted_workers(option)
        has_xdist = without_xdist.has_xdist(config.pluginmanager)
        if not (has_xdist or wanted):
            dist = "no"  # A conftest may have an option of that name.
        refusals = [why for name, why in _REFUSED.items() if getattr(option, name, None)]
        if debugger.is_asked_for(option) and self._settings["terminal"] is None:
            refusals.append("--pdb and --trace need a keyboard, which this run does not have")
        if self._is_suites_own and any(getattr(option, name, None) for name in _INFORMING):
            refusals.append("--help, --version and --markers run no tests")
        if dist not in _GROUP_BY:
            refusals.append(f"--dist {dist} is not supported; {', '.join(_GROUP_BY)} are")
        if refusals:
            self._channel.refused(refusals[0], "drop that option, or run pytest itself")
            flush_output()
            os._exit(pytest.ExitCode.USAGE_ERROR)

        if wanted and not has_xdist:
            without_xdist.stand_in(config)
        if isinstance(wanted, str):
            wanted = config.hook.pytest_xdist_auto_num_workers(config=config)
        if self._settings["workers"] is None:
            wanted = min(wanted, getattr(option, "maxprocesses", None) or wanted)
        config.gpu_test_group_by = _GROUP_BY[dist] if wanted > 1 else None
        if self._settings["shards"] > 1:
            # All shards must form the same groups, however many workers each has.
            config.gpu_test_group_by = _GROUP_BY[dist] or "group"
        self._channel.configured(self._describe(config, max(wanted, 1)))

        if self._settings["number"] > 0:
            vars(option).update(_AFTER_FIRST)
        # The supervisor counts the failures of all workers together.
        option.maxfail = 0
        if wanted > 0 and self._settings["may_control"]:
            self._is_controller = True
            self._become_controller(config, wanted)
            vars(option).update(numprocesses=wanted, dist="load" if dist == "no" else dist)
        else:
            _turn_off_xdist(option)
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: Any) -> None:
        if self._is_controller:
            # With no environment to run tests in, xdist does not start its own controller.
            config.option.tx = []

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: Any) -> None:
        if _judges_a_total(session.config):
            self._channel.judges_a_total()

    def _wanted_workers(self, option: argparse.Namespace) -> Any:
        """A number or `auto`, where 0 is one pytest. As with xdist, `-n 1` has a controller."""
        workers = self._settings["workers"]
        if debugger.is_asked_for(option):
            return 0
        if workers is None:
            return getattr(option, "numprocesses", None) or 0
        return workers if workers > 1 else 0

    def _describe(self, config: Any, workers: int) -> dict[str, object]:
        option = config.option
        junit = getattr(option, "xmlpath", None)
        junit = junit and os.path.abspath(_expanded(junit))
        restarts = getattr(option, "maxworkerrestart", None)
        max_failures = getattr(option, "maxfail", None)
        durations = getattr(option, "durations", None)
        is_resumed = self._settings["earlier_results"] > 0
        # pytest takes negative numbers for these options, and the supervisor does not.
        return {
            "workers": workers,
            "max_failures": max(1, max_failures) if max_failures else None,
            "max_restarts": None if restarts is None else max(0, int(restarts)),
            "durations": None if durations is None else max(0, durations),
            "junit": junit,
            "cache": _cache_folder(config),
            "may_judge_session": is_resumed and may_judge_session(config),
            "has_pytest_cov": not getattr(
                config.pluginmanager.get_plugin("_cov"), "_disabled", True
            ),
            "options": without_paths(self._settings["args"], option.file_or_dir),
        }


def _judges_a_total(config: Any) -> bool:
    """Whether the session has a threshold for coverage, or a limit on warnings."""
    coverage = getattr(config.pluginmanager.get_plugin("_cov"), "options", None)
    has_limit = hasattr(config.option, "max_warnings") and (
        config.option.max_warnings is not None or config.getini("max_warnings") is not None
    )
    return has_limit or bool(getattr(coverage, "cov_fail_under", None))


def _cache_folder(config: Any) -> str | None:
    if not config.pluginmanager.has_plugin("cacheprovider"):
        return None
    return os.path.join(str(config.rootpath), _expanded(config.getini("cache_dir")))


def _expanded(path: str) -> str:
    return os.path.expanduser(os.path.expandvars(path))


def _turn_off_xdist(option: argparse.Namespace) -> None:
    is_distributed = getattr(option, "numprocesses", None) or hasattr(option, "distload")
    if is_distributed:
        vars(option).update(numprocesses=None, dist="no", distload=False)
