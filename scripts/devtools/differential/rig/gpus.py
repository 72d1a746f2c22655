"""How many GPUs a generated test sees, as a project would ask torch."""

from __future__ import annotations

import os

INSTALLED = 3


def count() -> int:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return INSTALLED if visible is None else len(visible.split(","))
