"""Loads the fixtures of `support/`, and orders the tests. README.md says how they are laid out."""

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
    "support.snapshots",
]


def pytest_collection_modifyitems(items):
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
