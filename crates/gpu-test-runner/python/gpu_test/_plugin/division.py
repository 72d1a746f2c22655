"""What a test's result has to carry, so that a suite that is divided can be judged as a whole."""

from __future__ import annotations

from typing import Any

from gpu_test._plugin.parameters import Parameters
from gpu_test._protocol.messages import Fields


class Division:
    def __init__(self, settings: dict[str, Any], parameters: Parameters) -> None:
        self._is_sharded: bool = settings["shards"] > 1
        self._is_isolated: bool = settings["is_isolated"]
        self._parameters = parameters
        self._reporter: Any = None
        self._warnings_seen = 0
        self._warnings_allowed = 0

    def before_tests(self, config: Any) -> None:
        """pytest judges `max_warnings` on one process. With isolation, that is as it should be."""
        reporter = config.pluginmanager.get_plugin("terminalreporter")
        limit = getattr(reporter, "_get_max_warnings", lambda: None)()
        is_divided = self._is_sharded or hasattr(config, "workerinput")
        if limit is not None and is_divided and not self._is_isolated:
            self._reporter = reporter
            self._warnings_seen = self._count_warnings()
            self._warnings_allowed = max(0, limit - self._warnings_seen)

    def fields_of(self, item: Any) -> Fields:
        """The fields of `Attempt` for the test that has just run."""
        fields: Fields = {}
        if self._is_sharded and item is not None:
            fields["parameters"] = self._parameters.fingerprint_of(item)
        if self._reporter is not None and self._count_warnings() > self._warnings_seen:
            count = self._count_warnings() - self._warnings_seen
            self._warnings_seen += count
            fields["warnings"] = {"count": count, "allowed": self._warnings_allowed}
        return fields

    def _count_warnings(self) -> int:
        return len(self._reporter.stats.get("warnings", ()))
