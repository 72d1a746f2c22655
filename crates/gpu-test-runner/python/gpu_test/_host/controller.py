"""The host of parallel workers. It runs no tests, and is to plugins what xdist's controller is."""

from __future__ import annotations

import gc
import os
import platform
import sys
from types import SimpleNamespace
from typing import Any, Callable

import pytest

from gpu_test import _environment
from gpu_test._host.node import encode_setup
from gpu_test._host.replay import Replay
from gpu_test._protocol.messages import Fields, WorkerChannel


class Node:
    """Stands for one worker, with the parts of xdist's `WorkerController` that plugins read."""

    workeroutput: Fields

    def __init__(self, config: Any, spec: Any, manager: Any) -> None:
        machine = SimpleNamespace(
            platform=sys.platform,
            version_info=tuple(sys.version_info),
            executable=sys.executable,
            cwd=os.getcwd(),
        )
        self.config = config
        self.nodemanager = manager
        self.gateway = SimpleNamespace(id=spec.id, spec=spec, _rinfo=lambda: machine)
        self.workerinput: Fields = {
            "workerid": spec.id,
            "workercount": len(manager.specs),
            "testrunuid": manager.testrunuid,
            "mainargv": sys.argv,
        }
        self.workerinfo = {
            **vars(machine),
            "id": spec.id,
            "spec": spec,
            "version": sys.version,
            "sysplatform": sys.platform,
            "platform": platform.platform(),
        }


class Controller:
    def __init__(
        self,
        workers: int,
        run_id: str,
        inherited: dict[str, str],
        channel: WorkerChannel,
        replay: Replay,
        conclude: Callable[[Any, Fields], None],
    ) -> None:
        """`inherited` is the environment that each worker starts with."""
        specs = [
            SimpleNamespace(id=f"gw{slot}", popen=True, chdir=None, env={})
            for slot in range(workers)
        ]
        self.nodemanager = SimpleNamespace(specs=specs, roots=[], testrunuid=run_id)
        self._inherited = inherited
        self._channel = channel
        self._replay = replay
        self._conclude = conclude
        self._nodes: dict[int, Node] = {}
        self._running: set[int] = set()
        self._collected: set[str] = set()
        self._changes: _environment.Changes = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> bool:
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        config = session.config
        config.hook.pytest_xdist_setupnodes(config=config, specs=self.nodemanager.specs)
        changes = _environment.changes(self._inherited, os.environ)
        self._changes = {name: changes[name] for name in changes.keys() - _environment.leased}
        # No test runs here. As they end, pytest and Python would scan all that conftests import.
        gc.freeze()
        instruction = self._channel.controlling()
        while "catch_up" in instruction:
            self._catch_up(session, instruction["catch_up"]["events"])
            reason = session.shouldfail or session.shouldstop
            if reason:
                self._channel.halted(str(reason), by_pytest_exit=False)
            instruction = self._channel.ready()
        if "conclude" not in instruction:
            raise KeyboardInterrupt
        host = instruction["conclude"]["host"]
        self._catch_up(session, host["events"])
        # syrupy deletes nothing unless so many workers have reported, which a dead one has not.
        vars(config.option).update(numprocesses=len(self._nodes), maxprocesses=None)
        self._conclude(session, host)
        return True

    def _catch_up(self, session: Any, events: list[Fields]) -> None:
        log = self._replay.log
        for worker in self._running:
            log.read(worker)
        for (worker, _), ids in log.take_all("collected").items():
            node = self._nodes[worker]
            session.config.hook.pytest_xdist_node_collection_finished(node=node, ids=ids)
            self._collected.update(ids)
            session.testscollected = len(self._collected)
        self._replay.outside_tests(session.config)
        for event in events:
            [(kind, fields)] = event.items()
            if kind == "worker_started":
                self._start_node(session.config, **fields)
            elif kind == "worker_ended":
                self._end_node(session.config, **fields)
            else:
                self._replay.result(session, fields, None, self._origin(fields["worker"]))

    def _origin(self, worker: int | None) -> dict[str, object]:
        if worker is None:
            return {}
        node = self._nodes[worker]
        run_id = self.nodemanager.testrunuid
        return {"node": node, "worker_id": node.gateway.id, "testrun_uid": run_id}

    def _start_node(self, config: Any, worker: int, slot: int) -> None:
        spec = self.nodemanager.specs[slot]
        node = Node(config, spec, self.nodemanager)
        config.hook.pytest_xdist_newgateway(gateway=node.gateway)
        config.hook.pytest_configure_node(node=node)
        basetemp = None
        if hasattr(config, "_tmp_path_factory"):
            basetemp = str(config._tmp_path_factory.getbasetemp() / f"popen-gw{len(self._nodes)}")
        self._nodes[worker] = node
        self._running.add(worker)
        setup = encode_setup(node.workerinput, {**self._changes, **spec.env}, basetemp)
        self._channel.node_configured(worker, setup)
        config.hook.pytest_testnodeready(node=node)

    def _end_node(self, config: Any, worker: int) -> None:
        node = self._nodes[worker]
        self._running.discard(worker)
        self._replay.log.read(worker)
        output = self._replay.log.take("output", worker)
        if output is not None:
            node.workeroutput = output
        error = "Not properly terminated" if output is None else None
        config.hook.pytest_testnodedown(node=node, error=error)
