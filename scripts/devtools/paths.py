"""Where the sources are, and where everything that is not source goes."""

from __future__ import annotations

import os
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]


def cache() -> Path:
    """The one folder that holds all that the scripts install. Deleting it is always safe."""
    chosen = os.environ.get("GPU_TEST_DEV_CACHE")
    if chosen:
        return Path(chosen).resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpu-test-dev"
