"""Finds what `setup_class` and fixtures have set on a class, which a rank's own import lacks."""

from __future__ import annotations

import logging
import pickle
from types import FunctionType, ModuleType
from typing import NoReturn

from gpu_test._origin import namespace

# What these hold does not reach a rank.
_SENT_BY_NAME = (type, ModuleType, FunctionType, logging.Logger)
# Each of a class's own attributes, with all that it held if it is a container or an object.
_as_imported: dict[type, dict[str, list[object]]] = {}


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
            _as_imported[base] = {name: _contents(it) for name, it in _attributes(base).items()}


def changed_attributes(cls: type) -> dict[str, object]:
    """Each is named `N.NAME`, where N is the place of its class in `cls.__mro__`."""
    if cls not in _as_imported:
        return {}
    return {
        f"{place}.{name}": _sendable(f"{base.__name__}.{name}", value)
        for place, base in enumerate(cls.__mro__)
        for name, value in _attributes(base).items()
        if list(map(id, _as_imported[base].get(name, []))) != list(map(id, _contents(value)))
    }


def _attributes(cls: type) -> dict[str, object]:
    return {name: value for name, value in vars(cls).items() if not name.startswith("__")}


def _contents(value: object) -> list[object]:
    """`value`, and what it holds at any depth."""
    found = [value]
    opened = set()
    for each in found:
        if id(each) in opened:
            continue
        opened.add(id(each))
        if isinstance(each, (dict, list, set, tuple)):
            found.extend([*each, *each.values()] if isinstance(each, dict) else each)
        elif not issubclass(type(each), _SENT_BY_NAME):
            found.extend(namespace(each).values())
    return found


def _sendable(name: str, value: object) -> object:
    try:
        pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        return Unsent(f"`{name}` cannot be sent to the ranks, since it cannot be pickled: {error}")
    return value
