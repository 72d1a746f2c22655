"""Tests that run on several ranks, under `gpu-test run` and under plain pytest.

The package needs only the standard library and pytest. PYTEST_DONT_REWRITE
"""

import os
import sys
from typing import TYPE_CHECKING

_PUBLIC = ["DistributedFixture", "DistributedTest"]
# unittest and pytest ask a module for these as they look for its tests.
_OF_A_TEST_MODULE = ("load_tests", "pytestmark")

if TYPE_CHECKING:
    from gpu_test._distributed.classes import DistributedFixture, DistributedTest

    __all__ = ["DistributedFixture", "DistributedTest"]
else:
    # The classes need pytest, and a worker imports this package before it has checked for pytest.
    def __getattr__(name):
        # This package is imported first, and so takes the place of a project's module of its name.
        if name in _OF_A_TEST_MODULE or (name == "__all__" and _has_namesake()):
            raise ImportError("`gpu_test` is gpu-test's own package, so rename your gpu_test.py")
        if name == "__all__":
            return _PUBLIC
        if name not in _PUBLIC:
            raise AttributeError(f"gpu-test's own package `gpu_test` has no attribute {name!r}")
        from gpu_test._distributed import classes

        return getattr(classes, name)


def _has_namesake() -> bool:
    return any(os.path.isfile(os.path.join(str(folder), "gpu_test.py")) for folder in sys.path)
