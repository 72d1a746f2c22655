"""Tests that run on several ranks, under `gpu-test run` and under plain pytest.

The package needs only the standard library and pytest. PYTEST_DONT_REWRITE
"""

from typing import TYPE_CHECKING

__all__ = ["DistributedFixture", "DistributedTest"]

if TYPE_CHECKING:
    from gpu_test._distributed.classes import DistributedFixture, DistributedTest
else:
    # The classes need pytest, and a worker imports this package before it has checked for pytest.
    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'gpu_test' has no attribute {name!r}")
        from gpu_test._distributed import classes

        return getattr(classes, name)
