"""Starts coverage.py as the project configures it, whichever folder this process is in."""

from __future__ import annotations

import contextlib
import copy
import os
import sys
import warnings
from typing import Any, ContextManager, Iterator

import coverage
from coverage import files, inorout

from gpu_test._coverage import CHILD_CONFIG
from gpu_test._coverage.notes import Notes
from gpu_test._coverage.sources import SourceFiles
from gpu_test._patching import replaced

_PACKAGE = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
# `sys.monitoring` reserves two ids for no kind of tool. `_device.py` has the other.
_TOOL_ID = 4


def start(settings: dict[str, Any], notes: Notes) -> tuple[Any, str | None]:
    """Returns the running `Coverage`, and the value of `CHILD_CONFIG` that follows from it."""
    with _restoring_directory(), warnings.catch_warnings():
        # The coverage report warns of problems in the configuration, so each process need not.
        warnings.simplefilter("ignore")
        # Use the first folder that has a configuration, or else the last folder.
        for folder in settings["folders"]:
            os.chdir(folder)
            session = coverage.Coverage(
                data_file=settings["data_file"],
                data_suffix=True,
                source=settings["source"] or None,
                branch=settings["branch"],
            )
            if session.config.config_file:
                break
        follows_children = "subprocess" in getattr(session.config, "patch", ())
        _adjust(session)
        child_config = _serialize(session.config) if follows_children else None
        if _can_use_sysmon(session.config):
            session.config.core = "sysmon"
        sources = SourceFiles(session, notes)
        with _finding_sources_without_import(), _with_own_tool_id():
            session.start()
        sources.note_configured()
    if child_config is not None:
        os.environ.setdefault(CHILD_CONFIG, child_config)
    return session, child_config


def stop_duplicate(data_file: str) -> None:
    """Stops the `Coverage` that our own `CHILD_CONFIG` has started in this process, if any."""
    session = getattr(coverage.process_startup, "coverage", None)
    if session is not None and session.config.data_file == data_file:
        session.stop()
        session.save = lambda: None


def _serialize(config: Any) -> str | None:
    """The configuration for a child that only coverage.py's own `.pth` file reaches."""
    if not hasattr(config, "serialize"):
        return None
    for_child = copy.copy(config)
    for_child.parallel = True
    for_child.patch = ["_exit"]
    return str(for_child.serialize())


def _adjust(session: Any) -> None:
    config = session.config
    config.run_omit = [*(config.run_omit or ()), os.path.join(_PACKAGE, "*")]
    # Processes run in many folders. Paths are made relative as the fragments are combined.
    config.relative_files = False
    # gpu-test measures child processes itself, so these two options would measure each twice.
    config.patch = []
    config.concurrency = [name for name in config.concurrency or () if name != "multiprocessing"]
    # A warning about one process's data means little, and a test may be checking its stderr.
    session._warn = lambda *args, **options: None


def _can_use_sysmon(config: Any) -> bool:
    """Whether `sys.monitoring` records the same as the tracer. Later Pythons default to it."""
    needs_tracer = config.branch or config.dynamic_context or config.plugins or config.timid
    return (
        sys.version_info >= (3, 12)
        and getattr(config, "core", "cannot be chosen") is None
        and not needs_tracer
        and set(config.concurrency) <= {"thread"}
    )


@contextlib.contextmanager
def _restoring_directory() -> Iterator[None]:
    here = os.getcwd()
    try:
        yield
    finally:
        os.chdir(here)
        # The relative directory is global, so the user's own `Coverage` would inherit ours.
        files.set_relative_directory()


def _with_own_tool_id() -> ContextManager[None]:
    """Before 7.14.2, each `Coverage` claims one id of `sys.monitoring`, and the second fails."""
    monitor = getattr(sys.modules.get("coverage.sysmon"), "SysMonitor", None)
    monitoring = getattr(sys, "monitoring", None)
    if monitor is None or monitoring is None or monitoring.get_tool(_TOOL_ID) is not None:
        return contextlib.nullcontext()
    start = monitor.start

    def start_with_own_id(self: Any) -> object:
        self.myid = _TOOL_ID
        return start(self)

    return replaced(monitor, "start", start_with_own_id)


def _finding_sources_without_import() -> ContextManager[None]:
    """To find the source `a.b`, coverage.py imports `a` and then unloads it, which breaks torch."""
    name = "file_and_path_for_module"
    original = getattr(inorout, name, None)
    if original is None:
        return contextlib.nullcontext()
    return replaced(inorout, name, lambda modulename: original(modulename.partition(".")[0]))
