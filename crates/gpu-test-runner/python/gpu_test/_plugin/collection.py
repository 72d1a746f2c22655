"""Narrows what a worker collects, and reports what it finds."""

from __future__ import annotations

import contextlib
import os
import sys
from collections import Counter
from typing import Any, Iterator

import pytest
from _pytest.main import search_pypath
from _pytest.reports import CollectReport

from gpu_test._host.scheduler import UnusableScheduler
from gpu_test._plugin import conftests
from gpu_test._plugin.command_line import CommandLine
from gpu_test._plugin.conftests import is_within
from gpu_test._plugin.dependencies import Dependencies
from gpu_test._plugin.marks import Marks
from gpu_test._plugin.nodes import is_file, location_of, path_of
from gpu_test._plugin.parameters import Parameters
from gpu_test._plugin.placement import describe_tests
from gpu_test._plugin.reporter import report_uncollected
from gpu_test._protocol.attempt import describe_error
from gpu_test._protocol.channel import decode_path, encodable, encode_path
from gpu_test._protocol.messages import WorkerChannel, unique_ids
from gpu_test._selection import Selection

_HAS_PATHLIB_HOOKS = int(pytest.__version__.split(".")[0]) >= 7
_ADDED_LATE = (
    "this test was added to session.items while tests ran, and has not been run; "
    "add it during collection, or start pytest from a `run` suite with `fork: false`"
)
_NOT_FOUND = (
    "pytest finds this among all tests, but not in a process of its own; "
    "run it without isolation, or move the conftest that adds it to a folder above it"
)


class _ListingDone(Exception):
    """Ends a listing before conftests are shown its empty list of tests."""


class Collection:
    """The scope is `all`, one `file`, a `listing` of the files with none imported, or `nothing`."""

    def __init__(
        self,
        settings: dict[str, Any],
        channel: WorkerChannel,
        marks: Marks,
        parameters: Parameters,
        command_line: CommandLine,
        selection: Selection,
    ) -> None:
        self._selection = selection
        self.parameters = parameters
        self._command_line = command_line
        self._has_reported = False
        self._is_closed = False
        self.items: dict[str, Any] = {}
        self.dependencies = Dependencies({})
        self._settings = settings
        self._channel = channel
        self._marks = marks
        self._scope: str = settings["scope"]
        # The one file to collect, or the one folder to list.
        location = settings.get("scope_location")
        self._file = decode_path(location["path"]) if location else None
        # Whether pytest has come to that file or folder, or has said why it cannot.
        self._is_accounted_for = False
        self._skip = set(map(decode_path, settings["skip"]))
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
            unknown = parser.parse_known_and_unknown_args(args)[1]
            others = self._other_conftests(self._file, has_unknown_options=bool(unknown))
            early_config.known_args_namespace.file_or_dir = [*others, self._file]
        yield

    def _other_conftests(self, file: str, *, has_unknown_options: bool) -> list[str]:
        """A file gets another folder's conftest only if that bears on which of its tests run."""
        known = self._settings["conftests"]
        paths = list(known["with_options"]) if has_unknown_options else []
        if not any(is_within(file, decode_path(folder)) for folder in known["clashing"]):
            paths += known["selecting"]
        others = map(decode_path, paths)
        return [path for path in others if not is_within(file, os.path.dirname(path))]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: Any) -> bool | None:
        config = session.config
        if self._scope == "nothing":
            session.items = []
            return True
        self._option_conftests = conftests.with_options(config)
        self._selection.set_root(str(config.rootpath))
        if not self._command_line.names_paths:
            config.args = self._selection.in_place_of_testpaths() or config.args
        if self._file is not None or self._skip or self._selection.only:
            config.args = [arg for arg in config.args if self._may_be_wanted(str(arg), config)]
        if self._scope != "listing":
            return None
        config.args = [str(arg).partition("::")[0] for arg in config.args]
        with contextlib.suppress(_ListingDone):
            session.perform_collect()
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        # A plugin's collector need not be a `pytest.File`, and its tests then count by their path.
        if self._scope == "listing":
            for item in items:
                self._listed.setdefault(path_of(item), item.nodeid.partition("::")[0])
            raise _ListingDone
        self._selection.sort(items, path_of)
        if self._scope == "file":
            items[:] = [i for i in items if i.getparent(pytest.File) or path_of(i) == self._file]
            self._is_accounted_for |= bool(items)

    if _HAS_PATHLIB_HOOKS:

        @pytest.hookimpl(tryfirst=True)
        def pytest_ignore_collect(self, collection_path: object) -> bool | None:
            return self._is_ignored(str(collection_path))

    else:

        @pytest.hookimpl(tryfirst=True)
        def pytest_ignore_collect(self, path: object) -> bool | None:  # type: ignore[misc]
            return self._is_ignored(str(path))

    def pytest_collectstart(self, collector: Any) -> None:
        self._is_accounted_for |= path_of(collector) == self._file
        self._location = location_of(collector)
        self._channel.collecting(self._location)

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> CollectReport | None:
        # A file that another file's collector yields is a part of that one.
        if not is_file(collector) or any(map(is_file, collector.listchain()[:-1])):
            return None
        path = path_of(collector)
        if self._scope == "listing":
            self._listed.setdefault(path, collector.nodeid)
        elif path not in self._skip and self._file in (None, path):
            return None
        return CollectReport(collector.nodeid, "passed", None, [])

    def pytest_collectreport(self, report: CollectReport) -> None:
        if self._is_closed:
            return
        location = self._location if self._scope == "listing" else None
        if report.failed and location is not None and decode_path(location["path"]) != self._file:
            # The folder's conftest may only clash with another's, so list the folder separately.
            self._folders.append(location)
        elif not report.passed:
            self._is_accounted_for = True
            report_uncollected(self._channel, self._settings["project_folders"], report)
        self._channel.collecting(None)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: Any) -> Iterator[None]:
        """Shows plugins only the tests that this worker will run, as if `-k` had selected them.

        Otherwise they would take the others' snapshots for unused, and delete them.
        """
        # pytest also calls this hook while an error is on its way out.
        if self._settings["is_part"] and not self._has_reported and sys.exc_info()[0] is None:
            self._report(session)
            selected = set(self._channel.selecting())
            session.items[:] = [item for name, item in self.items.items() if name in selected]
            is_named = self._settings["is_for_named_tests"]
            self._command_line.after_collection(session.config, session.items if is_named else None)
        yield

    def report(self, session: Any) -> None:
        """Tells the supervisor what there is to run, unless that is done."""
        if not self._has_reported:
            self._report(session)
            self._command_line.after_collection(session.config, None)
        is_part = self._scope != "all" or self._settings["is_narrowed"]
        if is_part or self.items or not self._selection.is_all:
            # The suite's tests may be elsewhere, so this session must not end as one that has none.
            session.testscollected = session.testscollected or 1

    def close(self) -> None:
        """The reports that follow are those of other processes."""
        self._is_closed = True

    def _report(self, session: Any) -> None:
        self._has_reported = True
        if self._file is not None and not self._is_accounted_for:
            name = self._settings["scope_location"]["id"]
            self._channel.uncollected(name, describe_error(_NOT_FOUND))
        if self._scope == "listing":
            self._report_listing(session)
        else:
            self._report_tests(session)

    def _report_listing(self, session: Any) -> None:
        session.testsfailed = max(0, session.testsfailed - len(self._folders))
        files = [
            {"path": encode_path(path), "id": encodable(id)} for path, id in self._listed.items()
        ]
        # Under `--lf`, a worker that is given a file with no known failure would run all of it.
        failed = {encodable(id.partition("::")[0]) for id in _last_failures(session.config)}
        wanted = [file for file in files if file["id"] in failed] or files
        spare = [file for file in files if file["id"] not in failed] if wanted is not files else []
        clashing = [folder["path"] for folder in self._folders]
        selecting = map(encode_path, conftests.selecting(session.config))
        known = {
            "with_options": list(map(encode_path, self._option_conftests)),
            "selecting": [
                path for path in selecting if not any(is_within(path, f) for f in clashing)
            ],
            "clashing": clashing,
        }
        option = session.config.option
        filters = [option.keyword, option.markexpr, *sorted(option.deselect or ())]
        filters += conftests.switches(session.config)
        for key, default in (("python_classes", "Test"), ("python_functions", "test")):
            if session.config.getini(key) != [default]:
                filters.append(f"{key}={session.config.getini(key)}")
        filters.append(getattr(option, "doctestmodules", False))
        filters = [encodable(str(text)) for text in filters if text]
        self._channel.listed(wanted, spare, self._folders, known, filters)

    def _report_tests(self, session: Any) -> None:
        failures = _last_failures(session.config)
        if failures and any(item.nodeid in failures for item in session.items):
            self._channel.found_last_failure()
        ids = unique_ids(map(self.parameters.id_of, session.items))
        self.items = dict(zip(ids, session.items))
        self.dependencies = Dependencies(self.items, self._settings["prerequisites"])
        if self._settings["runs_whole_file"]:
            self.dependencies.follow_file_order()
        if self._scope == "file" and self.dependencies.has_unknown_names:
            self._channel.needs_all_files()
        items = self.items if self._settings["report_tests"] else {}
        if not self._selection.is_all:
            items = {name: item for name, item in items.items() if self._is_selected(name, item)}
        has_leases = self._settings["is_collector"] or self._settings["is_narrowed"]
        try:
            files, tests = describe_tests(
                items, self.dependencies, session.config, self._marks, has_leases
            )
        except UnusableScheduler as error:
            hint = "derive it from `LoadScopeScheduling`, or start pytest from a `run` suite"
            return self._channel.refused(str(error), hint)
        for test, fingerprint in zip(tests, map(self.parameters.fingerprint_of, items.values())):
            if fingerprint is not None:
                test["parameters"] = fingerprint
        paths = map(path_of, items.values())
        if self._scope == "all" and conftests.reach_outside(paths, session.config):
            self._channel.has_outside_conftest()
        self._channel.collected(files, tests)

    def _is_selected(self, name: str, item: Any) -> bool:
        is_wanted = self.parameters.fingerprint_of(item) in self._selection.parameters
        return is_wanted or self._selection.holds(name, path_of(item))

    def report_late_tests(self, session: Any) -> None:
        """The supervisor takes tests only at collection, so one that is added later is not run."""
        known = Counter(map(id, self.items.values()))
        for item in session.items if known else []:
            known[id(item)] -= 1
            if known[id(item)] < 0:
                self._channel.uncollected(encodable(item.nodeid), describe_error(_ADDED_LATE))

    def _may_be_wanted(self, arg: str, config: Any) -> bool:
        """An argument that names nothing is kept, so that pytest says so."""
        name = arg.partition("::")[0]
        module = search_pypath(name) if config.option.pyargs else None
        path = os.path.abspath(os.path.join(str(config.invocation_params.dir), module or name))
        return not self._is_excluded(path) or not os.path.exists(path)

    def _is_excluded(self, path: str) -> bool:
        file = self._file
        is_outside = file is not None and not (is_within(path, file) or is_within(file, path))
        return is_outside or path in self._skip or self._selection.leaves_out(path)

    def _is_ignored(self, path: str) -> bool | None:
        # Before pytest 8, ignoring `__init__.py` would ignore its whole package.
        if os.path.basename(path) == "__init__.py" and path not in self._skip:
            return None
        return self._is_excluded(path) or None


def _last_failures(config: Any) -> set[str]:
    """The ids that `--lf` selects, if it is given."""
    is_given = getattr(config.option, "lf", False)
    return set(config.cache.get("cache/lastfailed", {})) if is_given else set()
