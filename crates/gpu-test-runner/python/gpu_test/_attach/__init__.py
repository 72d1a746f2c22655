"""Reaches a pytest or a unittest that a script or a launcher started.

A pytest is forked if it can be, and then runs on the engine of a `pytest` suite: see `call.py`.
Any other session keeps its own loop, and is only watched.
"""

from __future__ import annotations

import functools
import importlib
import os
import sys
from typing import Any, Callable

# Names the settings file. The processes that tests start do not have it, and so do not attach.
SETTINGS_VARIABLE = "GPU_TEST_ATTACH"


def patch(module: Any) -> None:
    """Called by `sitecustomize.py` once one of the modules that it names has been imported."""
    if module.__name__ == "coverage.inorout":
        importlib.import_module("gpu_test._coverage.own_files").omit(module)
    elif module.__name__ == "_pytest.config":
        _patch_pytest(module)
    elif module.__name__ == "unittest.main":
        importlib.import_module("gpu_test._attach.unittest_loading").patch(module)
    else:
        importlib.import_module("gpu_test._attach.in_unittest").patch(module)


def _patch_pytest(module: Any) -> None:
    """Unlike `-p` or PYTEST_PLUGINS, a patch cannot be overwritten, nor inherited by a child."""
    main_name = "_main" if hasattr(module, "_main") else "main"
    original_main = getattr(module, main_name)
    original_get_config = module.get_config

    @functools.wraps(original_main)
    def main(args: Any = None, plugins: Any = None, **others: Any) -> Any:
        run: Callable[[], Any] = functools.partial(
            original_main, args=args, plugins=plugins, **others
        )
        if SETTINGS_VARIABLE not in os.environ or _is_too_old():
            return run()
        return importlib.import_module("gpu_test._attach.call").run(run, args, plugins)

    def get_config(*args: Any, **kwargs: Any) -> Any:
        config = original_get_config(*args, **kwargs)
        try:
            if _is_too_old():
                raise ImportError("it is older than 6.2")
            if SETTINGS_VARIABLE in os.environ:
                importlib.import_module("gpu_test._attach.in_pytest").attach(config)
        except Exception as error:
            print(f"gpu-test cannot report on this pytest's tests: {error}", file=sys.stderr)
        return config

    setattr(module, main_name, main)
    module.get_config = get_config


def _is_too_old() -> bool:
    parts = getattr(sys.modules["_pytest"], "__version__", "").split(".")[:2]
    return [int(part) for part in parts if part.isdigit()] < [6, 2]
