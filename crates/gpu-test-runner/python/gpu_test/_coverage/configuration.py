"""Starts coverage.py as the project configures it, whichever folder this process is in."""

from __future__ import annotations

import contextlib
import os
import sys
import warnings
from typing import Any, Iterator

import coverage
from coverage import files, inorout

_PACKAGE = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))


def start(settings: dict[str, Any]) -> Any:
    """Returns the running `Coverage`."""
    with _returning_here(), warnings.catch_warnings():
        # The report tells of faults in the configuration, once.
        warnings.simplefilter("ignore")
        # The first folder that has a configuration, or else the last.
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
        _adjust(session)
        with _importing_nothing():
            session.start()
    return session


def _adjust(session: Any) -> None:
    config = session.config
    config.run_omit = [*(config.run_omit or ()), os.path.join(_PACKAGE, "*")]
    # Processes run in many folders. Paths are made relative as the fragments are combined.
    config.relative_files = False
    # We follow children ourselves. These would have each one measured twice.
    config.patch = []
    config.concurrency = [name for name in config.concurrency or () if name != "multiprocessing"]
    if _may_monitor(config):
        config.core = "sysmon"
    # One process's share says little, and a test may be reading this one's stderr.
    session._warn = lambda *args, **options: None


def _may_monitor(config: Any) -> bool:
    """Whether `sys.monitoring` would record what the tracer does. Later Pythons choose it alone."""
    needs_tracer = config.branch or config.dynamic_context or config.plugins or config.timid
    return (
        sys.version_info >= (3, 12)
        and getattr(config, "core", "cannot be chosen") is None
        and not needs_tracer
        and set(config.concurrency) <= {"thread"}
    )


@contextlib.contextmanager
def _returning_here() -> Iterator[None]:
    here = os.getcwd()
    try:
        yield
    finally:
        os.chdir(here)
        # All `Coverage` objects of a process share it.
        files.set_relative_directory()


@contextlib.contextmanager
def _importing_nothing() -> Iterator[None]:
    """To find the source `a.b`, coverage.py imports `a` and forgets it, which torch cannot bear."""
    plain = getattr(inorout, "file_and_path_for_module", None)
    if plain is not None:
        inorout.file_and_path_for_module = lambda modulename: plain(modulename.partition(".")[0])
    try:
        yield
    finally:
        if plain is not None:
            inorout.file_and_path_for_module = plain
