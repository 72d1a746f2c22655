"""Attached sessions: reports from a pytest or unittest that a script or a launcher started."""

from __future__ import annotations

import importlib
import sys
from typing import Any


def patch(module: Any) -> None:
    """Called by `sitecustomize.py` once one of the modules that it names has been imported."""
    if module.__name__ == "coverage.inorout":
        importlib.import_module("gpu_test._coverage.own_files").omit(module)
        return
    if module.__name__.startswith("unittest."):
        in_unittest = importlib.import_module("gpu_test._attach.in_unittest")
        is_main = module.__name__ == "unittest.main"
        (in_unittest.patch_main if is_main else in_unittest.patch_suite)(module)
        return
    original = module.get_config

    # Unlike `-p` or PYTEST_PLUGINS, a patch cannot be overwritten, and children do not inherit it.
    def get_config(*args: Any, **kwargs: Any) -> Any:
        config = original(*args, **kwargs)
        version = getattr(sys.modules["_pytest"], "__version__", "0.0")
        try:
            if [int(part) for part in version.split(".")[:2]] < [6, 2]:
                raise ImportError(f"pytest {version} is older than 6.2")
            importlib.import_module("gpu_test._attach.in_pytest").attach(config)
        except Exception as error:
            print(f"gpu-test cannot report on this pytest's tests: {error}", file=sys.stderr)
        return config

    module.get_config = get_config
