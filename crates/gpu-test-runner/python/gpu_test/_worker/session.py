"""Runs pytest as `python -m pytest` does, with our plugins added."""

from __future__ import annotations

import io
import os
import runpy
import sys
from typing import TYPE_CHECKING, Any

from gpu_test import _environment, _measuring, _plugin
from gpu_test._distributed.host import Host
from gpu_test._protocol import WorkerChannel
from gpu_test._worker.capture import NamedCapture
from gpu_test._worker.collection import Collection
from gpu_test._worker.cov import SharedCoverage
from gpu_test._worker.garbage import QuietStart
from gpu_test._worker.gpus import Marks, PeakMemory
from gpu_test._worker.imports import ImportWatch, Stale
from gpu_test._worker.loop import Loop
from gpu_test._worker.options import Options
from gpu_test._worker.terminal import Terminal

if TYPE_CHECKING:
    from gpu_test._snapshot.shelf import Shelf

# What `plugin.py` has us register once pytest has started.
plugins: list[object] = []


def register(pluginmanager: Any) -> None:
    while plugins:
        pluginmanager.register(plugins.pop(0))
    _plugin.register(pluginmanager)


def run(settings: dict[str, Any], shelf: Shelf | None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Or the last lines before a crash would be lost.
        sys.stdout.reconfigure(line_buffering=True)
    os.environ.update(settings["lease_env"])
    _environment.leased.update(settings["lease_env"])
    _measuring.begin()
    channel = WorkerChannel(settings["socket"])
    imports = ImportWatch(settings, channel, shelf)
    marks = Marks(lambda: settings["gpus"]["installed"], settings["gpus"]["fail_if_too_few"])
    collection = Collection(settings, channel, marks)
    coverage = SharedCoverage(settings, channel)
    is_only_worker = (settings["workers"] or 1) == 1
    plugins[:] = [
        imports,
        collection,
        coverage,
        marks,
        Host(marks, channel.rank_output, is_only_worker),
        NamedCapture(settings["capture"]),
        Options(settings, channel),
        Terminal(channel),
        Loop(settings, channel, collection, coverage, imports),
    ]
    if settings["gpus"]["installed"]:
        plugins.append(PeakMemory(channel))
    if not is_only_worker:
        plugins.append(QuietStart())
    sys.argv[1:] = ["-p", "gpu_test._worker.plugin", *settings["args"]]
    try:
        runpy.run_module("pytest", run_name="__main__", alter_sys=True)
    except SystemExit as exit:
        channel.done(int(exit.code) if isinstance(exit.code, int) else int(bool(exit.code)))
        raise
    except Stale:
        sys.exit(1)
    finally:
        imports.close()
