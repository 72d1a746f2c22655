"""Narrows what a worker collects, and reports what it finds."""

from __future__ import annotations

import contextlib
import os
from typing import Any, Iterator

import pytest
from _pytest.reports import CollectReport

from gpu_test._plugin.marks import Marks
from gpu_test._plugin.reporter import is_file, location_of, path_of, report_uncollected
from gpu_test._protocol.messages import WorkerChannel, unique_ids

_HAS_PATHLIB_HOOKS = int(pytest.__version__.split(".")[0]) >= 7


class _ListingDone(Exception):
    """Ends a listing before conftests are shown its empty list of tests."""


class Collection:
    """The scope is `all`, one `file`, a `listing` of the files with none imported, or `nothing`."""

    def __init__(self, settings: dict[str, Any], channel: WorkerChannel, marks: Marks) -> None:
        self.items: dict[str, Any] = {}
        self._settings = settings
        self._channel = channel
        self._marks = marks
        self._scope: str = settings["scope"]
        # The one file to collect, or the one folder to list.
        self._file: str | None = (settings.get("scope_location") or {}).get("path")
        self._skip = set(settings["skip"])
        self._listed: dict[str, str] = {}
        self._folders: list[dict[str, str]] = []
        self._option_conftests: list[str] = []
        self._location: dict[str, str] | None = None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: Any, parser: Any, args: list[str]
    ) -> Iterator[None]:
        self._channel.collecting(None)
        if self._file is not None:
            # Load no other folder's conftest, unless the command line may need its options.
            unknown = parser.parse_known_and_unknown_args(args)[1]
            conftests = self._settings["option_conftests"] if unknown else []
            early_config.known_args_namespace.file_or_dir = [self._file, *conftests]
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: Any) -> bool | None:
        config = session.config
        if self._scope == "nothing":
            session.items = []
            return True
        self._option_conftests = [
            plugin.__file__
            for plugin in config.pluginmanager.get_plugins()
            if os.path.basename(getattr(plugin, "__file__", "")) == "conftest.py"
            and hasattr(plugin, "pytest_addoption")
        ]
        paths = [arg.partition("::")[0] for arg in map(str, config.args)]
        config.args = [
            path if self._scope == "listing" else arg
            for arg, path in zip(config.args, paths)
            if not self._is_excluded(os.path.abspath(path)) or not os.path.exists(path)
        ]
        if self._scope != "listing":
            return None
        with contextlib.suppress(_ListingDone):
            session.perform_collect()
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self) -> None:
        if self._scope == "listing":
            raise _ListingDone

    if _HAS_PATHLIB_HOOKS:

        @pytest.hookimpl(tryfirst=True)
        def pytest_ignore_collect(self, collection_path: object) -> bool | None:
            return self._is_ignored(str(collection_path))

    else:

        @pytest.hookimpl(tryfirst=True)
        def pytest_ignore_collect(self, path: object) -> bool | None:  # type: ignore[misc]
            return self._is_ignored(str(path))

    def pytest_collectstart(self, collector: Any) -> None:
        self._location = location_of(collector)
        self._channel.collecting(self._location)

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> CollectReport | None:
        if not is_file(collector):
            return None
        path = path_of(collector)
        if self._scope == "listing":
            self._listed.setdefault(path, collector.nodeid)
        elif not self._is_excluded(path):
            return None
        return CollectReport(collector.nodeid, "passed", None, [])

    def pytest_collectreport(self, report: CollectReport) -> None:
        location = self._location if self._scope == "listing" else None
        if report.failed and location is not None and location["path"] != self._file:
            # The folder's conftest may only clash with another's, so list the folder separately.
            self._folders.append(location)
        elif not report.passed:
            report_uncollected(self._channel, self._settings["project_folders"], report)
        self._channel.collecting(None)

    def report(self, session: Any) -> None:
        """Tells the supervisor what there is to run."""
        if self._scope == "listing":
            session.testsfailed = 0
            files = [{"path": path, "id": name} for path, name in self._listed.items()]
            files = _previously_failed(files, session.config) or files
            self._channel.listed(files, self._folders, self._option_conftests)
            return
        tests = []
        paths: dict[str, int] = {}
        group_by = session.config.gpu_test_group_by
        self.items = dict(zip(unique_ids(item.nodeid for item in session.items), session.items))
        if self._settings["report_tests"]:
            for name, item in self.items.items():
                file = paths.setdefault(path_of(item.getparent(pytest.File) or item), len(paths))
                group = group_by and _group(item, group_by)
                resources = self._marks.resources(item)
                tests.append({"id": name, "file": file, "group": group, "resources": resources})
        self._channel.collected(list(paths), tests)

    def _is_excluded(self, path: str) -> bool:
        file = self._file
        is_outside = file is not None and os.path.commonpath([path, file]) not in (path, file)
        return is_outside or path in self._skip

    def _is_ignored(self, path: str) -> bool | None:
        # Before pytest 8, ignoring `__init__.py` would ignore its whole package.
        if os.path.basename(path) == "__init__.py" and path not in self._skip:
            return None
        return self._is_excluded(path) or None


def _group(item: Any, group_by: str) -> str | None:
    """The name shared by tests that must run on one worker, as under xdist's `--dist`."""
    if group_by == "group":
        names = [
            str(mark.args[0] if mark.args else mark.kwargs.get("name", "default"))
            for mark in item.iter_markers("xdist_group")
        ]
        return "_".join(sorted(set(names))) or None
    address: str = item.nodeid.partition("[")[0]
    return address.partition("::")[0] if group_by == "file" else address.rpartition("::")[0]


def _previously_failed(files: list[dict[str, str]], config: Any) -> list[dict[str, str]]:
    """Under `--lf`, a worker given a file with no known failure would run all of it."""
    if not getattr(config.option, "lf", False):
        return []
    failed = {name.partition("::")[0] for name in config.cache.get("cache/lastfailed", {})}
    return [file for file in files if file["id"] in failed]
