"""Follows a plugin's `pytest_xdist_make_scheduler`, as far as that only forms groups of tests."""

from __future__ import annotations

from typing import Any, Callable

from gpu_test._patching import replaced

_WITHOUT_GROUPS = ("xdist.scheduler.load", "xdist.scheduler.worksteal")


class UnusableScheduler(Exception):
    """The scheduler decides more than which tests share a worker."""


def find_grouping(config: Any) -> Callable[[str], str] | None:
    """The function that gives a test's id the name of its group, if a plugin has one."""
    hook = getattr(config.hook, "pytest_xdist_make_scheduler", None)
    if not hasattr(config, "workerinput") or hook is None or not hook.get_hookimpls():
        return None
    # xdist's schedulers count the workers in this option.
    with replaced(config.option, "tx", ["popen"] * config.workerinput["workercount"]):
        scheduler = hook(config=config, log=None)
    if scheduler is None or type(scheduler).__module__ in _WITHOUT_GROUPS:
        return None
    if not hasattr(scheduler, "_split_scope"):
        raise UnusableScheduler(f"{type(scheduler).__name__} needs xdist's own controller")
    grouping: Callable[[str], str] = scheduler._split_scope
    return grouping
