"""Loads the fixtures of `support/`. README.md says how the tests are laid out."""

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
