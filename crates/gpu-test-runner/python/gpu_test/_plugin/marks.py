"""The `gpus` and `serial` marks."""

from __future__ import annotations

from typing import Any, Callable, Generator

import pytest

from gpu_test._distributed import layout
from gpu_test._gpus import Gpus, marked_count

_DEFAULT_RESOURCES: dict[str, Any] = {"gpus": None, "alone": False}


class Marks:
    """Skips or fails a test that needs more GPUs than the machine has."""

    def __init__(self, gpus: Gpus) -> None:
        self._gpus = gpus

    def resources(self, item: Any) -> dict[str, Any]:
        """What the scheduler must reserve for a test."""
        if layout.needs_nothing(item) and not _has_own_ranks(item):
            return _DEFAULT_RESOURCES
        wanted = self._wanted(item) or _world_size_of_own_class(item, self._gpus.installed())
        if wanted > self._gpus.installed():
            return _DEFAULT_RESOURCES  # Any worker can skip or fail this test.
        return {"gpus": wanted or None, "alone": item.get_closest_marker("serial") is not None}

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: Any) -> None:
        config.addinivalue_line("markers", "gpus(n): this test needs n GPUs")
        config.addinivalue_line("markers", "serial: no other test runs at the same time")
        if self._gpus.fail_if_too_few:
            config.pluginmanager.register(_FailingIfTooFew(self._shortage))

    # This runs after pytest has evaluated its `skip` marks, and before it sets up fixtures.
    def pytest_runtest_setup(self, item: Any) -> None:
        shortage = not self._gpus.fail_if_too_few and self._shortage(item)
        if shortage:
            pytest.skip(shortage)

    def _wanted(self, item: Any) -> int:
        count = marked_count(item)
        if count is not None:
            return count
        try:
            needs = (layout.gpus_for(one, self._gpus.installed()) for one in layout.launches(item))
            return max(needs, default=0)
        except pytest.fail.Exception:
            return 0  # The test's options are invalid, which is reported when it runs.

    def _shortage(self, item: Any) -> str | None:
        return None if layout.needs_nothing(item) else self._gpus.shortage(self._wanted(item))


class _FailingIfTooFew:
    """A mark or a hook may skip such a test. An `xfail` mark or a fixture's skip is no excuse."""

    def __init__(self, find_shortage: Callable[[Any], str | None]) -> None:
        self._find_shortage = find_shortage
        self._shortage: str | None = None

    def pytest_runtest_logfinish(self) -> None:
        self._shortage = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, request: Any) -> None:
        self._shortage = self._find_shortage(request._pyfuncitem)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: Any) -> None:
        self._shortage = self._find_shortage(item)
        if self._shortage:
            pytest.fail(self._shortage, pytrace=False)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if self._shortage and report.skipped:
            report.outcome = "failed"
            report.longrepr = self._shortage
            vars(report).pop("wasxfail", None)


def _has_own_ranks(item: Any) -> bool:
    """Whether the test's class is in DeepSpeed's style, and starts its ranks without us."""
    cls = getattr(item, "cls", None)
    return (
        cls is not None
        and bool(getattr(cls, "is_dist_test", False))
        and not issubclass(cls, layout.Options)
    )


def _world_size_of_own_class(item: Any, installed: int) -> int:
    """Such a class decides by itself what to skip, so this counts only for the test's lease."""
    if not _has_own_ranks(item):
        return 0
    mark = item.get_closest_marker("world_size")
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    size = parameters.get("world_size", getattr(item.cls, "world_size", None))
    size = mark.args[0] if mark is not None and mark.args else size
    sizes = size if isinstance(size, (list, tuple, range)) else [size]
    return max((it for it in sizes if type(it) is int and 0 < it <= installed), default=0)
