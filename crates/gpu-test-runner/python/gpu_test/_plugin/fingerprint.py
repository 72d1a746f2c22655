"""Describes a test's parameter in a way that is the same in every process and every checkout."""

from __future__ import annotations

import binascii
import contextlib
import functools
import itertools
import numbers
import os
import re
from typing import Any

_PLAIN = (str, bytes, int, float, complex, type(None))
_ADDRESS = re.compile(r"0x[0-9a-fA-F]+")
_MAX_DEPTH = 4
_MAX_PARTS = 32
# For a parameter's own fields. A configuration has many, and any one may tell it from another.
_MAX_ENTRIES = 1024


def describe(value: Any, root: str) -> str:
    """`root` is the checkout's folder, which is left out."""
    return _describe(value, _MAX_DEPTH).replace(repr(root)[1:-1], "")


def describe_without_floats(value: Any) -> str:
    """Leaves out floats and tensors' data, which are often random, and so differ by process."""
    return _describe(value, _MAX_DEPTH, has_floats=False)


def digest(text: str) -> str:
    return f"{binascii.crc32(text.encode('utf-8', 'backslashreplace')):08x}"


def _describe(value: Any, depth: int, *, has_floats: bool = True) -> str:
    kind = type(value)
    try:
        if kind.__module__ == "numpy" and isinstance(value, numbers.Integral):
            return str(value)
        if not has_floats and (issubclass(kind, (float, complex)) or _is_array(kind)):
            return str((*getattr(value, "shape", ()), str(getattr(value, "dtype", ""))))
        if issubclass(kind, _PLAIN):
            return repr(value)
        if issubclass(kind, os.PathLike):
            return repr(os.fspath(value))
        if issubclass(kind, type):
            return f"{value.__module__}.{value.__qualname__}"
        is_wide = depth == _MAX_DEPTH and kind.__name__ != "module"
        parts = _parts_of(value, _MAX_ENTRIES if is_wide else _MAX_PARTS) if depth else []
        if parts is None:
            return _ADDRESS.sub("", repr(value))
        texts = [_describe(part, depth - 1, has_floats=has_floats) for part in parts]
        is_unordered = issubclass(kind, (set, frozenset))
        return f"{kind.__name__}({','.join(sorted(texts) if is_unordered else texts)})"
    except Exception:
        return kind.__name__


def _parts_of(value: Any, most_entries: int) -> list[Any] | None:
    """What tells `value` from others of its type, or None if only its `repr` does."""
    kind = type(value)
    if kind.__name__ == "function":
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        place = [value.__module__, value.__qualname__, value.__code__.co_firstlineno]
        return [*place, value.__defaults__, value.__kwdefaults__, *cells]
    if kind.__name__ == "method":
        return [value.__func__, value.__self__]
    if issubclass(kind, functools.partial):
        return [value.func, value.args, value.keywords]
    if issubclass(kind, (set, frozenset)):
        return list(value)
    if issubclass(kind, (tuple, list)):
        return [len(value), *value[:_MAX_PARTS]]
    if issubclass(kind, dict):
        return _first_entries(value, most_entries)
    if _is_array(kind):
        # A tensor's `repr` is slow, and one that is on a GPU is not read at all.
        is_on_host = str(getattr(value, "device", "cpu")) == "cpu"
        first = value.reshape(-1)[:_MAX_PARTS].tolist() if is_on_host else []
        return [str(value.dtype), *value.shape, *first]
    with contextlib.suppress(AttributeError):
        fields = object.__getattribute__(value, "__dict__")
        if fields:
            return _first_entries(fields, most_entries)
    is_standard = kind.__module__ in ("array", "builtins", "collections")
    return [] if hasattr(kind, "__len__") and not is_standard else None


def _is_array(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in ("torch", "numpy") and hasattr(kind, "shape")


def _first_entries(entries: dict[Any, Any], most: int) -> list[Any]:
    return list(itertools.chain.from_iterable(itertools.islice(entries.items(), most)))
