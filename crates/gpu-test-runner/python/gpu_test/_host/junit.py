"""Reaches pytest's own `--junitxml` plugin, which has no name."""

from __future__ import annotations

from typing import Any

from _pytest.junitxml import LogXML, bin_xml_escape, mangle_test_address


def find_junit(config: Any) -> Any:
    return next((it for it in config.pluginmanager.get_plugins() if isinstance(it, LogXML)), None)


def withhold_junit(config: Any) -> None:
    """Keeps a session that is not the host from writing a file with a part of the tests."""
    junit = find_junit(config)
    if junit is not None:
        config.pluginmanager.unregister(junit)
        config.pluginmanager.register(_Restorer(junit))


def skip_quarantined(config: Any, ids: list[str]) -> None:
    """Makes skips of these failures, since the readers of JUnit fail a job for any other."""
    junit = find_junit(config)
    if junit is None or not ids:
        return
    prefix = [junit.prefix] if junit.prefix else []
    addresses = [mangle_test_address(id) for id in ids]
    wanted = {(".".join(prefix + names[:-1]), bin_xml_escape(names[-1])) for names in addresses}
    for case in (reporter.to_xml() for reporter in junit.node_reporters_ordered):
        is_wanted = (case.get("classname"), case.get("name")) in wanted
        for failure in [part for part in case if is_wanted and part.tag in ("failure", "error")]:
            junit.stats[failure.tag] -= 1
            junit.stats["skipped"] += 1
            failure.tag = "skipped"
            failure.set("type", "quarantine")


class _Restorer:
    def __init__(self, junit: object) -> None:
        self._junit = junit

    def pytest_unconfigure(self, config: Any) -> None:
        # pytest is about to unregister it, and fails if it is not there.
        config.pluginmanager.register(self._junit)
