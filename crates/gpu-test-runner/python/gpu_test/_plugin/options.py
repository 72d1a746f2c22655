"""Takes over the pytest options that span workers, and gives tests what xdist would."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
from typing import Any, Iterator, Sequence

import pytest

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
_REFUSED = {
    "collectonly": "--collect-only runs no tests",
    "setupplan": "--setup-plan runs no tests",
    "setuponly": "--setup-only runs no tests",
    "usepdb": "--pdb needs a keyboard, which supervised tests do not have",
    "trace": "--trace needs a keyboard, which supervised tests do not have",
    "looponfail": "--looponfail never ends",
    "tx": "--tx needs xdist's own scheduler",
}


class Options:
    def __init__(self, settings: dict[str, Any], channel: WorkerChannel) -> None:
        self._settings = settings
        self._channel = channel
        self._workers: int = settings["workers"] or 1

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Iterator[None]:
        # Conftests read xdist's variables as they are imported, and pytest-cov its options.
        early = early_config.known_args_namespace
        self._set_workers(getattr(early, "numprocesses", None), early)
        _turn_off_xdist(early)
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Iterator[None]:
        option = config.option
        dist = getattr(option, "dist", "no")
        refusals = [why for name, why in _REFUSED.items() if getattr(option, name, None)]
        if dist not in _GROUP_BY:
            refusals.append(f"--dist {dist} is not supported; {', '.join(_GROUP_BY)} are")
        if refusals:
            self._channel.refused(refusals[0], "drop that option, or run pytest itself")
            sys.exit(4)

        wanted = getattr(option, "numprocesses", None)
        if isinstance(wanted, str) and self._settings["workers"] is None:
            wanted = config.hook.pytest_xdist_auto_num_workers(config=config)
        self._set_workers(wanted, option)
        config.gpu_test_group_by = _GROUP_BY[dist] if self._workers > 1 else None
        if self._settings["shards"] > 1:
            # All shards must form the same groups, however many workers each has.
            config.gpu_test_group_by = _GROUP_BY[dist] or "group"
        # The folder must exist before `configured` is sent, since the other workers then start.
        self._separate_temporary_folders(option)
        self._channel.configured(self._describe(config))

        _turn_off_xdist(option)
        # The supervisor applies these three to all workers together.
        vars(option).update(maxfail=0, xmlpath=None, durations=None)
        yield

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: Any) -> None:
        if self._workers > 1 and not hasattr(config.option, "numprocesses"):
            config.addinivalue_line("markers", "xdist_group(name): ignored without xdist")
            config.pluginmanager.register(_XdistFixtures())

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self, session: Any) -> Iterator[None]:
        # Suites detect a worker by `workerinput`. It is set only now, and the test loop removes it,
        # because plugins that see it as they start or finish look for xdist's controller.
        if self._workers > 1:
            session.config.workeroutput = {}
            session.config.workerinput = {
                "workerid": os.environ.get("PYTEST_XDIST_WORKER"),
                "workercount": self._workers,
                "testrunuid": self._settings["run_id"],
                "mainargv": sys.argv,
            }
        yield

    def _set_workers(self, wanted: int | str | None, option: argparse.Namespace) -> None:
        if self._settings["workers"] is None and wanted is not None:
            count = _count_cpus() if isinstance(wanted, str) else wanted
            self._workers = max(1, min(count, getattr(option, "maxprocesses", None) or count))
        if self._workers > 1:
            os.environ["PYTEST_XDIST_WORKER"] = f"gw{self._settings['slot']}"
            os.environ["PYTEST_XDIST_WORKER_COUNT"] = str(self._workers)
            os.environ["PYTEST_XDIST_TESTRUNUID"] = self._settings["run_id"]

    def _separate_temporary_folders(self, option: argparse.Namespace) -> None:
        number = self._settings["number"]
        if self._workers > 1 or (option.basetemp and number > 0):
            # pytest empties its folder as it starts. As under xdist, workers share the parent.
            shared = option.basetemp or self._settings["temp_folder"]
            if number == 0:
                shutil.rmtree(shared, ignore_errors=True)
            os.makedirs(shared, exist_ok=True)
            option.basetemp = os.path.join(shared, f"worker-{number}")

    def _describe(self, config: Any) -> dict[str, object]:
        def resolve(path: str, base: object) -> str:
            return os.path.join(str(base), os.path.expanduser(os.path.expandvars(path)))

        option = config.option
        junit = getattr(option, "xmlpath", None)
        restarts = getattr(option, "maxworkerrestart", None)
        max_failures = getattr(option, "maxfail", None)
        durations = getattr(option, "durations", None)
        cached = config.pluginmanager.has_plugin("cacheprovider")
        # pytest takes negative numbers for these options, and the supervisor does not.
        return {
            "workers": self._workers,
            "max_failures": max(1, max_failures) if max_failures else None,
            "max_restarts": None if restarts is None else max(0, int(restarts)),
            "durations": None if durations is None else max(0, durations),
            "junit": junit and resolve(junit, config.invocation_params.dir),
            "cache": resolve(config.getini("cache_dir"), config.rootpath) if cached else None,
            "uses_pytest_cov": config.pluginmanager.has_plugin("_cov") and not option.no_cov,
            "options": _without_paths(self._settings["args"], option.file_or_dir),
        }


class _XdistFixtures:
    @pytest.fixture(scope="session")
    def worker_id(self, request: Any) -> object:
        return request.config.workerinput["workerid"]

    @pytest.fixture(scope="session")
    def testrun_uid(self, request: Any) -> object:
        return request.config.workerinput["testrunuid"]


def _count_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _turn_off_xdist(option: argparse.Namespace) -> None:
    if hasattr(option, "numprocesses"):
        vars(option).update(numprocesses=0, dist="no", distload=False)


def _without_paths(args: Sequence[str], paths: Sequence[str]) -> list[str]:
    options = list(args)
    for path in paths:
        indexes = [index for index, word in enumerate(options) if word == path]
        # In `pkg --cov pkg`, the second is the option's value.
        not_values = [index for index in indexes if index == 0 or options[index - 1][:1] != "-"]
        if indexes:
            del options[(not_values or indexes)[-1]]
    return [word for word in options if word != "--"]
