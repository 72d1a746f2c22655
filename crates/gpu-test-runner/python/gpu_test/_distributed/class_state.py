"""Finds what `setup_class` and fixtures have set on a class, which a rank's own import lacks."""

from __future__ import annotations

import io
import pickle
import zlib
from typing import NamedTuple, NoReturn

_PLAIN_DATA = (type(None), int, float, str, bytes, bytearray, tuple, list, dict, set, frozenset)
# The modules of locks, files and weak references.
_NATIVE = ("_thread", "_io", "weakref")


class _State(NamedTuple):
    # Held, so that no other object takes their ids.
    contents: list[object]
    checksum: int | None


class Deleted:
    """Stands for an attribute that the class no longer has."""


# Each of a class's own attributes.
_as_imported: dict[type, dict[str, _State]] = {}


class Unsent:
    """Stands in a rank for an attribute that cannot be pickled. Only a test that reads it fails."""

    def __init__(self, problem: str) -> None:
        self._problem = problem

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise RuntimeError(self._problem)


def remember(cls: type) -> None:
    """Call before any set-up has run, since a base class's bears on this one too."""
    for base in cls.__mro__:
        if base not in _as_imported:
            _as_imported[base] = {name: _state_of(it) for name, it in _attributes(base).items()}


def changed_attributes(cls: type) -> dict[str, object]:
    """Each is named `N.NAME`, where N is the place of its class in `cls.__mro__`."""
    if cls not in _as_imported:
        return {}
    changed: dict[str, object] = {}
    for place, base in enumerate(cls.__mro__):
        before, now = _as_imported[base], _attributes(base)
        changed.update((f"{place}.{name}", Deleted) for name in before.keys() - now)
        for name, value in now.items():
            if name not in before or not _is_same(before[name], _state_of(value)):
                changed[f"{place}.{name}"] = _sendable(f"{base.__name__}.{name}", value)
    return changed


def _is_same(one: _State, other: _State) -> bool:
    has_same_contents = list(map(id, one.contents)) == list(map(id, other.contents))
    return has_same_contents and one.checksum == other.checksum


def _attributes(cls: type) -> dict[str, object]:
    return {name: value for name, value in vars(cls).items() if not name.startswith("__")}


def _state_of(value: object) -> _State:
    contents = [value]
    opened = set()
    for each in contents:
        if isinstance(each, (dict, list, set, tuple)) and id(each) not in opened:
            opened.add(id(each))
            contents.extend([*each, *each.values()] if isinstance(each, dict) else each)
    file = io.BytesIO()
    try:
        _Describer(file, pickle.HIGHEST_PROTOCOL).dump(value)
    except Exception:
        return _State(contents, None)
    return _State(contents, zlib.crc32(file.getbuffer()))


class _Describer(pickle.Pickler):
    """Writes the id of what has no pickle, so that a change beside a lambda or a lock shows too."""

    def persistent_id(self, value: object) -> int | None:
        if type(value).__module__ == "builtins":
            return None if isinstance(value, _PLAIN_DATA) else id(value)
        return id(value) if isinstance(value, type) or type(value).__module__ in _NATIVE else None


def _sendable(name: str, value: object) -> object:
    try:
        pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        return Unsent(f"`{name}` cannot be sent to the ranks, since it cannot be pickled: {error}")
    return value
