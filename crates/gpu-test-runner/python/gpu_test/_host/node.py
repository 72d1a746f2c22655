"""Makes a worker of a controller look as one of xdist's does."""

from __future__ import annotations

import marshal
import os
from typing import Any, Iterator

import pytest

from gpu_test import _environment
from gpu_test._host.log import LogWriter
from gpu_test._protocol.messages import Fields


def encode_setup(workerinput: Fields, env: _environment.Changes, basetemp: str | None) -> str:
    """As with xdist, `workerinput` may hold only Python's basic types."""
    return marshal.dumps((workerinput, dict(env), basetemp)).hex()


class XdistWorker:
    def __init__(self, setup: str, log: LogWriter) -> None:
        """Sets the worker's variables, so call this before any conftest is loaded."""
        self._log = log
        self._input, env, self._basetemp = marshal.loads(bytes.fromhex(setup))
        _environment.apply(env)
        os.environ["PYTEST_XDIST_WORKER"] = self._input["workerid"]
        os.environ["PYTEST_XDIST_WORKER_COUNT"] = str(self._input["workercount"])
        os.environ["PYTEST_XDIST_TESTRUNUID"] = self._input["testrunuid"]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: Any) -> Iterator[None]:
        options = {"dist": "no", "distload": False, "numprocesses": None, "maxprocesses": None}
        vars(config.option).update(options, basetemp=self._basetemp)
        config.workerinput = self._input
        config.workeroutput = {}
        yield

    def pytest_collection_finish(self, session: Any) -> None:
        self._log.add("collected", None, [str(item.nodeid) for item in session.items])

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: Any, exitstatus: int) -> Iterator[None]:
        output = session.config.workeroutput
        output["exitstatus"] = int(exitstatus)
        output["shouldfail"] = session.shouldfail
        output["shouldstop"] = session.shouldstop
        yield
        self._log.add("output", None, output)
