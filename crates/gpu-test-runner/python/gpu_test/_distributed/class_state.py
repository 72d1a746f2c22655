"""Finds what `setup_class` and fixtures have set on a class, which a rank's own import lacks."""

from __future__ import annotations

import pickle
from typing import NoReturn

# Each attribute, with the items that it had if it is a container.
_as_imported: dict[type, dict[str, list[object]]] = {}


class Unsent:
    """Stands in a rank for an attribute that cannot be pickled. Only a test that reads it fails."""

    def __init__(self, problem: str) -> None:
        self._problem = problem

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise RuntimeError(self._problem)


def remember(cls: type) -> None:
    """Call before any set-up has run, since a base class's bears on this one too."""
    if cls not in _as_imported:
        _as_imported[cls] = {name: _with_items(value) for name, value in _attributes(cls).items()}


def changed_attributes(cls: type) -> dict[str, object]:
    if cls not in _as_imported:
        return {}
    return {
        name: _sendable(f"{cls.__name__}.{name}", value)
        for name, value in _attributes(cls).items()
        if list(map(id, _as_imported[cls].get(name, []))) != list(map(id, _with_items(value)))
    }


def _attributes(cls: type) -> dict[str, object]:
    found = {name: value for base in reversed(cls.__mro__) for name, value in vars(base).items()}
    return {name: value for name, value in found.items() if not name.startswith("__")}


def _with_items(value: object) -> list[object]:
    if isinstance(value, dict):
        return [value, *value, *value.values()]
    return [value, *value] if isinstance(value, (list, set)) else [value]


def _sendable(name: str, value: object) -> object:
    try:
        pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        return Unsent(f"`{name}` cannot be sent to the ranks, since it cannot be pickled: {error}")
    return value
