"""Coexists with the user's own coverage in this process, such as `--cov` or `coverage run`.

coverage.py keeps a stack of collectors, and only the top one runs. Ours stays off that stack. With
`sys.monitoring` it then runs beside the others. But a thread has only one trace function, so where
both need one, the user's collector ("theirs") traces for both, and each gets the files it wants.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from typing import Any, Iterator

from coverage import Coverage
from coverage.collector import Collector

from gpu_test._patching import replaced


class OtherCollectors:
    def __init__(self) -> None:
        self._session: Any = None
        self._shared: dict[Any, _SharedCollector] = {}
        self._is_paused = False

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        """Stops the collectors that a `.pth` file started, and restarts them after ours."""
        earlier = list(Collector._collectors)
        # Creating a `Coverage` turns off `_auto_save` in the earlier ones.
        saving = [session for session in Coverage._instances if session._auto_save]
        for collector in reversed(earlier):
            collector.stop()
        try:
            yield
        finally:
            for session in saving:
                session._auto_save = True
            for collector in earlier:
                collector.start()

    def join(self, session: Any) -> None:
        """Takes our `session`, which has just started, off the stack, and watches for others."""
        self._session = session
        ours = session._collector
        Collector._collectors.remove(ours)
        Coverage._instances.insert(0, Coverage._instances.pop())
        collector_class: Any = Collector
        start = collector_class.start
        stop = collector_class.stop

        def start_theirs(theirs: Any) -> None:
            if self._session and _traces(ours) and _traces(theirs):
                if theirs not in self._shared:
                    self._shared[theirs] = _SharedCollector(theirs, session)
                self._pause()
            start(theirs)

        def stop_theirs(theirs: Any) -> None:
            stop(theirs)
            if self._session and self._is_paused and not any(map(_traces, Collector._collectors)):
                self._is_paused = False
                ours.resume()

        ours.stop = self._pause
        collector_class.start = start_theirs
        collector_class.stop = stop_theirs

    def save_our_lines(self) -> None:
        """Writes our part of what the other collectors have traced."""
        for shared in list(self._shared.values()):
            shared.drain()

    def detach(self) -> None:
        """Pauses our collector for good."""
        self._pause()
        self._session = None

    def _pause(self) -> None:
        if not self._is_paused:
            self._is_paused = True
            self._session._collector.pause()


def _traces(collector: Any) -> bool:
    """Whether the collector needs the thread's trace function, unlike one on `sys.monitoring`."""
    return bool(getattr(getattr(collector, "core", collector), "systrace", True))


class _SharedCollector:
    """Widens their collector to our files, and acts as its data file while it flushes."""

    def __init__(self, theirs: Any, session: Any) -> None:
        self._theirs = theirs
        self._session = session
        self._their_should_trace = theirs.should_trace
        self._flush = theirs.flush_data
        self._their_path = theirs.file_mapper
        self._they_want_arcs = theirs.branch
        self._ours: set[str] = set()
        self._only_ours: set[str] = set()
        # Their data file is written only when they flush, since a forked child would erase it.
        self._pending: dict[str, set[Any]] = defaultdict(set)
        self._file_tracers: dict[str, str] = {}

        theirs.should_trace = self._should_trace
        theirs.flush_data = self._flush_for_them
        theirs.file_mapper = str
        theirs.branch = theirs.branch or session.config.branch
        theirs.should_trace_cache.clear()

    def drain(self) -> bool:
        with replaced(self._theirs, "covdata", self):
            return bool(self._flush())

    def add_lines(self, lines: dict[str, Any]) -> None:
        self._distribute(lines, are_arcs=False)

    def add_arcs(self, arcs: dict[str, Any]) -> None:
        self._distribute(arcs, are_arcs=True)

    def add_file_tracers(self, plugins: dict[str, str]) -> None:
        self._file_tracers.update(plugins)

    def _should_trace(self, filename: str, frame: Any) -> Any:
        theirs = self._their_should_trace(filename, frame)
        ours = self._session._should_trace(filename, frame)
        if ours.trace and not ours.file_tracer:
            self._ours.add(ours.source_filename)
            if not theirs.trace:
                self._only_ours.add(ours.source_filename)
                theirs.trace = True
                theirs.source_filename = ours.source_filename
        return theirs

    def _distribute(self, traced: dict[str, Any], *, are_arcs: bool) -> None:
        def convert(items: Any, as_arcs: bool) -> set[Any]:
            if are_arcs and not as_arcs:
                return {line for arc in items for line in arc if line > 0}
            return set(items)

        for name in traced.keys() - self._only_ours:
            self._pending[self._their_path(name)] |= convert(traced[name], self._they_want_arcs)
        arcs = self._session.config.branch
        rename = self._session._file_mapper
        ours = {rename(name): convert(traced[name], arcs) for name in traced.keys() & self._ours}
        if ours:
            _write(self._session._data, ours, arcs)

    def _flush_for_them(self) -> bool:
        if not self.drain() and not self._pending:
            return False
        data = self._theirs.covdata
        _write(data, self._pending, self._they_want_arcs)
        tracers = self._file_tracers
        data.add_file_tracers({self._their_path(name): tracers[name] for name in tracers})
        self._pending.clear()
        return True


def _write(data: Any, traced: dict[str, set[Any]], are_arcs: bool) -> None:
    (data.add_arcs if are_arcs else data.add_lines)(traced)
