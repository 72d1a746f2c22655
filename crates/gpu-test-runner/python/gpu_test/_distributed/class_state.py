"""Finds what `setup_class` and fixtures have set on a class, which a rank's own import lacks."""

from __future__ import annotations

import pickle

_as_imported: dict[type, dict[str, object]] = {}


def remember(cls: type) -> None:
    """Call before any of the class's set-up has run."""
    if cls not in _as_imported:
        _as_imported[cls] = _attributes(cls)


def changed_attributes(cls: type) -> dict[str, object]:
    """Leaves out a new attribute that cannot be pickled, as a rank that needs it fails anyway."""
    if cls not in _as_imported:
        return {}
    before = _as_imported[cls]
    return {
        name: value
        for name, value in _attributes(cls).items()
        if (before[name] is not value if name in before else _can_be_pickled(value))
    }


def _attributes(cls: type) -> dict[str, object]:
    found = {name: value for base in reversed(cls.__mro__) for name, value in vars(base).items()}
    return {name: value for name, value in found.items() if not name.startswith("__")}


def _can_be_pickled(value: object) -> bool:
    try:
        pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except Exception:
        return False
    return True
