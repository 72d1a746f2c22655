"""Gets along with the user's own measuring in this process, such as `--cov` or `coverage run`.

coverage.py keeps a stack of collectors, and only the top one runs. Ours stays off that stack. With
`sys.monitoring` it then runs beside the others. But a thread has only one trace function, so where
both need that, theirs traces for the two of us, and each is given what it asked for.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from typing import Any, Iterator

from coverage import Coverage
from coverage.collector import Collector


class Neighbours:
    def __init__(self) -> None:
        self._session: Any = None
        self._shares: dict[Any, _Share] = {}
        self._is_paused = False

    @contextlib.contextmanager
    def standing_aside(self) -> Iterator[None]:
        """Those that a `.pth` file started are started again, as if they had come after us."""
        earlier = list(Collector._collectors)
        # Making a `Coverage` tells them not to save.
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
        """`session` is ours, and has just started."""
        self._session, ours = session, session._collector
        Collector._collectors.remove(ours)
        Coverage._instances.insert(0, Coverage._instances.pop())
        every: Any = Collector
        start, stop = every.start, every.stop

        def start_theirs(theirs: Any) -> None:
            if self._session and _traces(ours) and _traces(theirs):
                if theirs not in self._shares:
                    self._shares[theirs] = _Share(theirs, session)
                self._pause()
            start(theirs)

        def stop_theirs(theirs: Any) -> None:
            stop(theirs)
            if self._session and self._is_paused and not any(map(_traces, Collector._collectors)):
                self._is_paused = False
                ours.resume()

        ours.stop = self._pause
        every.start, every.stop = start_theirs, stop_theirs

    def collect(self) -> None:
        """Writes our part of what the others have traced."""
        for share in list(self._shares.values()):
            share.drain()

    def leave(self) -> None:
        """Ours is not to be resumed."""
        self._pause()
        self._session = None

    def _pause(self) -> None:
        if not self._is_paused:
            self._is_paused = True
            self._session._collector.pause()


def _traces(collector: Any) -> bool:
    return bool(getattr(getattr(collector, "core", collector), "systrace", True))


class _Share:
    """Widens their collector to our files, and stands in for its data as it flushes."""

    def __init__(self, theirs: Any, session: Any) -> None:
        self._theirs, self._session = theirs, session
        self._wanted_by_them, self._flush = theirs.should_trace, theirs.flush_data
        self._their_name, self._they_want_arcs = theirs.file_mapper, theirs.branch
        self._ours: set[str] = set()
        self._only_ours: set[str] = set()
        # Their file is written only when they ask: a forked child would erase it.
        self._held: dict[str, set[Any]] = defaultdict(set)
        self._plugins: dict[str, str] = {}

        theirs.should_trace, theirs.flush_data = self._should_trace, self._flush_for_them
        theirs.file_mapper = str
        theirs.branch = theirs.branch or session.config.branch
        theirs.should_trace_cache.clear()

    def drain(self) -> bool:
        data, self._theirs.covdata = self._theirs.covdata, self
        try:
            return bool(self._flush())
        finally:
            self._theirs.covdata = data

    def add_lines(self, lines: dict[str, Any]) -> None:
        self._divide(lines, are_arcs=False)

    def add_arcs(self, arcs: dict[str, Any]) -> None:
        self._divide(arcs, are_arcs=True)

    def add_file_tracers(self, plugins: dict[str, str]) -> None:
        self._plugins.update(plugins)

    def _should_trace(self, filename: str, frame: Any) -> Any:
        theirs = self._wanted_by_them(filename, frame)
        ours = self._session._should_trace(filename, frame)
        if ours.trace and not ours.file_tracer:
            self._ours.add(ours.source_filename)
            if not theirs.trace:
                self._only_ours.add(ours.source_filename)
                theirs.trace, theirs.source_filename = True, ours.source_filename
        return theirs

    def _divide(self, traced: dict[str, Any], *, are_arcs: bool) -> None:
        def shaped(items: Any, as_arcs: bool) -> set[Any]:
            if are_arcs and not as_arcs:
                return {line for arc in items for line in arc if line > 0}
            return set(items)

        for name in traced.keys() - self._only_ours:
            self._held[self._their_name(name)] |= shaped(traced[name], self._they_want_arcs)
        arcs, rename = self._session.config.branch, self._session._file_mapper
        ours = {rename(name): shaped(traced[name], arcs) for name in traced.keys() & self._ours}
        if ours:
            _write(self._session._data, ours, arcs)

    def _flush_for_them(self) -> bool:
        if not self.drain() and not self._held:
            return False
        data = self._theirs.covdata
        _write(data, self._held, self._they_want_arcs)
        data.add_file_tracers({self._their_name(name): it for name, it in self._plugins.items()})
        self._held.clear()
        return True


def _write(data: Any, traced: dict[str, set[Any]], are_arcs: bool) -> None:
    (data.add_arcs if are_arcs else data.add_lines)(traced)
