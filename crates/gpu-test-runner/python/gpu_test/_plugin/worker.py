"""A worker: runs pytest as `python -m pytest` does, with our plugins added."""

from __future__ import annotations

import io
import os
import runpy
import sys
from typing import TYPE_CHECKING, Any

from gpu_test import _coverage, _environment
from gpu_test._distributed.plugin import RanksPlugin
from gpu_test._gpus import Gpus
from gpu_test._plugin.capture import NamedCapture
from gpu_test._plugin.collection import Collection
from gpu_test._plugin.cov import SharedCoverage
from gpu_test._plugin.division import Division
from gpu_test._plugin.excuses import Excuses
from gpu_test._plugin.garbage import DeferredGc
from gpu_test._plugin.gpu_memory import PeakMemory
from gpu_test._plugin.imports import ImportWatcher, StaleSnapshot
from gpu_test._plugin.last_failed import LastFailed
from gpu_test._plugin.loop import Loop
from gpu_test._plugin.marks import Marks
from gpu_test._plugin.options import Options
from gpu_test._plugin.parameters import Parameters
from gpu_test._plugin.terminal import Terminal
from gpu_test._protocol.messages import WorkerChannel

if TYPE_CHECKING:
    from gpu_test._snapshot.preloaded import PreloadedModules

# The plugins that `worker_entry.py` registers once pytest has started.
plugins: list[object] = []


def run(settings: dict[str, Any], preloaded: PreloadedModules | None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Otherwise the last lines before a crash would be lost.
        sys.stdout.reconfigure(line_buffering=True)
    os.environ.update(settings["lease_env"])
    _environment.leased.update(settings["lease_env"])
    _coverage.begin()
    channel = WorkerChannel(settings["socket"])
    imports = ImportWatcher(settings, channel, preloaded)
    gpus = Gpus(lambda: settings["gpus"]["installed"], settings["gpus"]["fail_if_too_few"])
    marks = Marks(gpus)
    parameters = Parameters(settings, channel)
    collection = Collection(settings, channel, marks, parameters)
    coverage = SharedCoverage(settings, channel)
    is_only_worker = (settings["workers"] or 1) == 1
    plugins[:] = [
        imports,
        collection,
        coverage,
        parameters,
        marks,
        RanksPlugin(gpus, channel.rank_output, is_only_worker),
        NamedCapture(settings["capture"]),
        Options(settings, channel),
        LastFailed(settings["suite"]),
        Terminal(channel),
        Loop(settings, channel, collection, coverage, imports, Division(settings, parameters)),
    ]
    if settings["quarantine"] or settings["retries"]:
        plugins.append(Excuses(settings["quarantine"], settings["retries"] > 0))
    if settings["gpus"]["installed"]:
        plugins.append(PeakMemory(channel))
    if not is_only_worker:
        plugins.append(DeferredGc())
    sys.argv[1:] = ["-p", "gpu_test._plugin.worker_entry", *settings["args"]]
    try:
        runpy.run_module("pytest", run_name="__main__", alter_sys=True)
    except SystemExit as exit:
        code = exit.code if isinstance(exit.code, int) else bool(exit.code)
        channel.done(int(code), will_exit=True)
        raise
    except StaleSnapshot:
        sys.exit(1)
    finally:
        imports.close()
