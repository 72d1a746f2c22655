"""The pytest plugin. PYTEST_DONT_REWRITE

This module has the hooks that every pytest gets, from the wheel's entry point or from `register`.
`worker.py` adds the parts for a worker, and `_attach/in_pytest.py` those for an attached session.
"""

from __future__ import annotations

import sys
from typing import Any, Iterator

import pytest

from gpu_test._distributed.plugin import RanksPlugin, find_plugin
from gpu_test._gpus import Gpus, count_gpus
from gpu_test._plugin.marks import Marks
from gpu_test._plugin.versions import Versions


def register(pluginmanager: Any) -> None:
    """Registers this module under the entry point's name, so that pytest loads it only once."""
    if not pluginmanager.is_registered(sys.modules[__name__]):
        pluginmanager.register(sys.modules[__name__], "gpu_test")


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(
    early_config: Any, parser: Any, args: list[str]
) -> Iterator[None]:
    versions = Versions(parser, args)
    versions.remove_from_paths(early_config.known_args_namespace)
    yield
    versions.add_options(early_config)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: Any) -> None:
    config.addinivalue_line("markers", "distributed(world_size=n): run this test on n ranks")
    config.addinivalue_line("markers", "world_size(n): the ranks of this DistributedTest method")
    # This is for plain pytest. A worker or an attached session has registered `Marks` and
    # `RanksPlugin` already, with the supervisor's GPU count.
    if find_plugin(config) is None:
        gpus = Gpus(count_gpus, fail_if_too_few=False)
        config.pluginmanager.register(Marks(gpus))
        is_only_worker = not hasattr(config, "workerinput")
        config.pluginmanager.register(RanksPlugin(gpus, is_only_worker=is_only_worker))


@pytest.fixture(scope="class")
def class_tmpdir(request: Any, tmpdir_factory: Any) -> Any:
    """A temporary folder that the tests of a class share with their distributed fixtures."""
    return tmpdir_factory.mktemp(getattr(request.cls, "__name__", "class"))
