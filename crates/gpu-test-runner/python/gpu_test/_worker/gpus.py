"""The `gpus` and `serial` marks, and how much GPU memory this worker has used."""

from __future__ import annotations

import contextlib
import sys
import time
from typing import Any, Callable

import pytest

from gpu_test._distributed import layout
from gpu_test._protocol import WorkerChannel

# Asking torch takes far longer than a trivial test.
_ASK_EVERY_SECONDS = 0.5
_USUAL_RESOURCES: dict[str, object] = {"gpus": None, "alone": False}


class Marks:
    """Plain pytest has these too. There `installed` is slow, and is asked only if a test cares."""

    def __init__(self, installed: Callable[[], int], fail_if_too_few: bool) -> None:
        self.installed = installed
        self._fails = fail_if_too_few

    def resources(self, item: Any) -> dict[str, object]:
        """How many GPUs, and whether alone. Any worker can turn away a test that needs too many."""
        if layout.is_plain(item):
            return _USUAL_RESOURCES
        wanted = self._wanted(item)
        if wanted > self.installed():
            return _USUAL_RESOURCES
        return {"gpus": wanted or None, "alone": item.get_closest_marker("serial") is not None}

    def admit_ranks(self, item: Any, ranks: int) -> None:
        """Each rank needs a GPU, unless the test's own mark says that they share fewer."""
        if _count(item) is None and ranks > self.installed():
            if self._fails:
                pytest.fail(self._describe(ranks), pytrace=False)
            pytest.skip(self._describe(ranks))

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: Any) -> None:
        config.addinivalue_line("markers", "gpus(n): this test needs n GPUs")
        config.addinivalue_line("markers", "serial: no other test runs at the same time")

    # pytest's own `skip` marks are judged first, and fixtures are set up afterwards.
    def pytest_runtest_setup(self, item: Any) -> None:
        shortage = not self._fails and self._shortage(item)
        if shortage:
            pytest.skip(shortage)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: Any) -> None:
        shortage = self._fails and self._shortage(item)
        if shortage:
            pytest.fail(shortage, pytrace=False)

    def _wanted(self, item: Any) -> int:
        count = _count(item)
        if count is not None:
            return count
        try:
            launches = layout.launches(item)
            return max((layout.gpus_for(each, self.installed()) for each in launches), default=0)
        except pytest.fail.Exception:
            return 0  # Its options are wrong, as it will be told when it runs.

    def _shortage(self, item: Any) -> str | None:
        wanted = 0 if layout.is_plain(item) else self._wanted(item)
        return self._describe(wanted) if wanted and wanted > self.installed() else None

    def _describe(self, wanted: int) -> str:
        gpus = "1 GPU" if wanted == 1 else f"{wanted} GPUs"
        return f"needs {gpus}, and this machine has {self.installed() or 'none'}"


def _count(item: Any) -> int | None:
    """A mark of that name with anything but a number in it is the project's own."""
    mark = item.get_closest_marker("gpus")
    if mark is None:
        return None
    count = mark.args[0] if mark.args else mark.kwargs.get("n")
    return count if type(count) is int and count >= 0 else None


class PeakMemory:
    """torch's own figure, since in a container the driver knows this process by another id."""

    def __init__(self, channel: WorkerChannel) -> None:
        self._channel = channel
        self._peak = 0
        self._next_time = 0.0
        # Taken now, before a test freezes time.
        self._now = time.monotonic

    def pytest_runtest_logfinish(self) -> None:
        if self._now() >= self._next_time:
            self._report()

    def pytest_sessionfinish(self) -> None:
        self._report()

    def _report(self) -> None:
        cuda: Any = sys.modules.get("torch.cuda")
        # Tests mock torch, and a broken context raises.
        with contextlib.suppress(Exception):
            if cuda is not None and cuda.is_initialized() is True:
                self._next_time = self._now() + _ASK_EVERY_SECONDS
                peak = sum(map(cuda.max_memory_reserved, range(cuda.device_count())))
                if type(peak) is int and peak > self._peak:
                    self._peak = peak
                    self._channel.gpu_memory(peak)
