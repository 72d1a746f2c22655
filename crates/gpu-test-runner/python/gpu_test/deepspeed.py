"""Base classes whose ranks have joined `deepspeed.comm`, as those of DeepSpeed's own tests have.

    from gpu_test.deepspeed import DistributedFixture, DistributedTest

Importing this module does not import DeepSpeed.
"""

from __future__ import annotations

import importlib
import os
from typing import Any

import pytest

from gpu_test._distributed import classes, layout

__all__ = ["DistributedFixture", "DistributedTest"]


def _accelerator() -> Any:
    return importlib.import_module("deepspeed.accelerator").get_accelerator()


class _AcceleratorsBackend:
    """A class attribute that is worked out only when it is read."""

    def __get__(self, instance: object, owner: type) -> str:
        return str(_accelerator().communication_backend_name())


class _OnAccelerator(layout.Ranks):
    backend: Any = _AcceleratorsBackend()

    def prepare_rank(self) -> None:
        accelerator = _accelerator()
        if accelerator.device_name() != "cuda" and accelerator.is_available():
            accelerator.set_device(int(os.environ.get("LOCAL_RANK", "0")))
        if self.init_distributed:
            importlib.import_module("deepspeed").init_distributed(dist_backend=self.backend)

    def _check_devices(self, wanted: int) -> None:
        accelerator = _accelerator()
        if accelerator.is_available() and accelerator.device_count() < wanted:
            pytest.skip(f"needs {wanted} devices, and DeepSpeed has {accelerator.device_count()}")


class DistributedTest(_OnAccelerator, classes.DistributedTest):
    """As `gpu_test.DistributedTest`, on the accelerator that DeepSpeed has chosen."""


class DistributedFixture(_OnAccelerator, classes.DistributedFixture):
    """As `gpu_test.DistributedFixture`, on the accelerator that DeepSpeed has chosen."""
