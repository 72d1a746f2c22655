"""What is known of the program in which a script's pytest has been called."""

from __future__ import annotations

import os
import sys
from typing import Any

_PYTEST_PROGRAMS = ("/pytest", "/py.test", "/pytest/__main__.py", "/pytest.exe/__main__.py")
_HARMLESS_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/shm/")
_TERMINALS = ("/dev/tty", "/dev/pts/")


def main_file() -> str:
    return os.path.abspath(getattr(sys.modules["__main__"], "__file__", None) or "")


def is_only_pytest() -> bool:
    """Whether the process exits with pytest's status as soon as pytest returns."""
    return main_file().replace(os.sep, "/").endswith(_PYTEST_PROGRAMS)


def own_coverage() -> Any:
    """The `Coverage` that measures the program, as under `coverage run`. Ours does not count."""
    coverage = sys.modules.get("coverage")
    collectors = getattr(sys.modules.get("coverage.collector"), "Collector", None)
    return (
        coverage.Coverage.current() if coverage and collectors and collectors._collectors else None
    )


def why_not_forked() -> str | None:
    from gpu_test._snapshot import hazards

    hazard = hazards.of_process()
    for path in hazards.open_files().values():
        # The drivers of other GPUs than NVIDIA's are known only by their devices.
        if path.startswith("/dev/") and not path.startswith((*_HARMLESS_DEVICES, *_TERMINALS)):
            hazard = hazard or f"it keeps {path} open"
    # A shell that ends with `exec pytest` leaves its own children to it, which pytest never awaits.
    if not is_only_pytest() and _has_child():
        hazard = hazard or "it has a child process, which a fork of it could not wait for"
    return hazard and f"its program cannot be forked: {hazard}"


def why_not_divided(plugins: Any) -> str | None:
    """What the program would keep in one process, and so lose, if tests ran in several."""
    if own_coverage() is not None:
        return "coverage.py is measuring its program"
    if not all(isinstance(plugin, str) for plugin in plugins or ()):
        return "its program gives pytest a plugin object"
    try:
        sys.stdout.fileno()
    except (AttributeError, OSError, ValueError):
        return "its program keeps pytest's output in memory"
    return None


def _has_child() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True
