"""Loads the fixtures of `support/`, and orders the tests. README.md says how they are laid out."""

import signal
from itertools import groupby

import pytest

pytest.register_assert_rewrite("support")
pytest_plugins = [
    "support.act",
    "support.actions_clients",
    "support.fake_gpus",
    "support.git_server",
    "support.project",
    "support.recorder",
    "support.rerunning",
    "support.shell",
    "support.snapshots",
]


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=4, help="how many runs to kill and resume")
    parser.addoption("--sample", action="store_true", help="run few cases of a `thorough` test")


def pytest_configure():
    # `nohup` and a script's `&` ignore these, and every program that a test starts would inherit that.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_collection_modifyitems(config, items):
    if config.option.sample:
        take_sample(config, items)
    order(items)


def take_sample(config, items):
    """Leaves out the `thorough` tests, except every third case of one that has parameters."""
    left_out = []
    for _, group in groupby(items, key=lambda item: (item.path, item.originalname)):
        cases = list(group)
        if cases[0].get_closest_marker("thorough"):
            kept = cases[::3] if len(cases) > 1 else []
            left_out += [case for case in cases if case not in kept]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


def order(items):
    """Orders the tests so that parallel workers keep every core busy.

    Slow tests go first, or the run would end with one of them. Each file's tests are spread over
    the whole run, or all workers would wait for timeouts at the same time. So a fixture that tests
    share needs the scope `session`: one with the scope `module` would be set up again and again.
    """
    position = {}
    for _, group in groupby(items, key=lambda item: item.path):
        tests = list(group)
        position.update({test: index / len(tests) for index, test in enumerate(tests)})
    items.sort(key=lambda item: (item.get_closest_marker("slow") is None, position[item]))
