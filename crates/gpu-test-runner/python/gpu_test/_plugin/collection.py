"""Narrows what a worker collects, and reports what it finds."""

from __future__ import annotations

import contextlib
import os
from typing import Any, Iterator

import pytest
from _pytest.reports import CollectReport

from gpu_test._protocol.channel import encodable
from gpu_test._protocol.messages import WorkerChannel
from gpu_test._plugin.marks import Marks
from gpu_test._protocol.attempt import Attempt, path_of

_HAS_PATHLIB_HOOKS = int(pytest.__version__.split(".")[0]) >= 7


class _Listed(Exception):
    """Ends a listing before conftests are shown its empty list of tests."""


class Collection:
    """The scope is `all`, one `file`, a `listing` of the files with none imported, or `nothing`."""

    def __init__(self, settings: dict[str, Any], channel: WorkerChannel, marks: Marks) -> None:
        self.items: dict[str, Any] = {}
        self._settings = settings
        self._channel = channel
        self._marks = marks
        self._scope: str = settings["scope"]
        self._file: str | None = settings["scope_path"]
        self._skip = set(settings["skip"])
        self._listed: dict[str, str] = {}
        self._folders: list[dict[str, str]] = []
        self._option_conftests: list[str] = []
        self._place: dict[str, str] | None = None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: Any, parser: Any, args: list[str]
    ) -> Iterator[None]:
        self._channel.collecting(None)
        if self._file is not None:
            # Other folders' conftests stay out, unless the command line may need their options.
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
        with contextlib.suppress(_Listed):
            session.perform_collect()
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self) -> None:
        if self._scope == "listing":
            raise _Listed

    if _HAS_PATHLIB_HOOKS:

        @pytest.hookimpl(tryfirst=True)
        def pytest_ignore_collect(self, collection_path: object) -> bool | None:
            return self._is_ignored(str(collection_path))

    else:

        @pytest.hookimpl(tryfirst=True)
        def pytest_ignore_collect(self, path: object) -> bool | None:  # type: ignore[misc]
            return self._is_ignored(str(path))

    def pytest_collectstart(self, collector: Any) -> None:
        self._place = place_of(collector)
        self._channel.collecting(self._place)

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> CollectReport | None:
        if not _is_file(collector):
            return None
        path = path_of(collector)
        if self._scope == "listing":
            self._listed.setdefault(path, collector.nodeid)
        elif not self._is_excluded(path):
            return None
        return CollectReport(collector.nodeid, "passed", None, [])

    def pytest_collectreport(self, report: CollectReport) -> None:
        place = self._place if self._scope == "listing" else None
        if report.failed and place is not None and place["path"] != self._file:
            # Its conftest may only clash with another folder's, so it gets a listing of its own.
            self._folders.append(place)
        elif not report.passed:
            attempt = Attempt(self._settings["project_folders"])
            attempt.add(report)
            name = encodable(report.nodeid) or "(collection)"
            self._channel.uncollected(name, attempt.describe())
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
        together = session.config.gpu_test_together
        for item in session.items:
            name = self._unique(encodable(item.nodeid))
            self.items[name] = item
            if self._settings["report_tests"]:
                file = paths.setdefault(path_of(item.getparent(pytest.File) or item), len(paths))
                group = together and _group(item, together)
                resources = self._marks.resources(item)
                tests.append({"id": name, "file": file, "group": group, "resources": resources})
        self._channel.collected(list(paths), tests)

    def _unique(self, name: str) -> str:
        unique, count = name, 1
        while unique in self.items:
            count += 1
            unique = f"{name} #{count}"
        return unique

    def _is_excluded(self, path: str) -> bool:
        if self._file is not None and os.path.commonpath([path, self._file]) not in (
            path,
            self._file,
        ):
            return True
        return path in self._skip

    def _is_ignored(self, path: str) -> bool | None:
        # Before pytest 8, this file stands for its whole package.
        if os.path.basename(path) == "__init__.py" and path not in self._skip:
            return None
        return self._is_excluded(path) or None


def _is_file(collector: object) -> bool:
    return isinstance(collector, pytest.File) and not isinstance(collector, pytest.Package)


def place_of(collector: Any) -> dict[str, str] | None:
    """The file or folder to leave out if collecting this kills the worker."""
    node = next(filter(_is_file, collector.listchain()), collector)
    if node is node.session:
        return None
    return {"path": path_of(node), "id": encodable(node.nodeid) or path_of(node)}


def _group(item: Any, together: str) -> str | None:
    if together == "group":
        names = [
            str(mark.args[0] if mark.args else mark.kwargs.get("name", "default"))
            for mark in item.iter_markers("xdist_group")
        ]
        return "_".join(sorted(set(names))) or None
    address: str = item.nodeid.partition("[")[0]
    return address.partition("::")[0] if together == "file" else address.rpartition("::")[0]


def _previously_failed(files: list[dict[str, str]], config: Any) -> list[dict[str, str]]:
    """Under `--lf`, a worker given a file with no known failure would run all of it."""
    if not getattr(config.option, "lf", False):
        return []
    failed = {name.partition("::")[0] for name in config.cache.get("cache/lastfailed", {})}
    return [file for file in files if file["id"] in failed]
