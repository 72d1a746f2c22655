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
        _refuse_mix_up(name, sys._getframe(1).f_globals.get("__name__", ""))
        if name == "__all__":
            return _PUBLIC
        if name not in _PUBLIC:
            raise AttributeError(f"gpu-test's own package `gpu_test` has no attribute {name!r}")
        from gpu_test._distributed import classes

        return getattr(classes, name)


def _refuse_mix_up(name: str, asker: str) -> None:
    """This package is imported first, and so takes the place of a project's module of its name.

    The error is no `ImportError`, for which a test file might skip its tests.
    """
    is_tested = name in _OF_A_TEST_MODULE and asker.startswith(("unittest.", "_pytest."))
    is_foreign = name not in (*_PUBLIC, "deepspeed") and not name.startswith("_")
    is_imported = name == "__all__" or (is_foreign and "importlib" in asker)
    if is_tested or (is_imported and any(map(_has_namesake, sys.path))):
        raise RuntimeError("`gpu_test` is gpu-test's own package, so rename yours")


def _has_namesake(folder: object) -> bool:
    path = os.path.join(str(folder), "gpu_test")
    is_ours = os.path.exists(os.path.join(path, "_boot.py"))
    return os.path.isfile(f"{path}.py") or (os.path.isfile(f"{path}/__init__.py") and not is_ours)
