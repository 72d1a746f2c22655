"""Finds the parameters of a case that a library has generated, which pytest knows nothing of.

`parameterized`, absl and torch make a function or a class for each case, and may only number those.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections import deque
from types import FunctionType, MethodType
from typing import Any, Iterable

_MOST_VALUES = 1024
_MOST_ITEMS = 64
_NUMBERED_CLASS = re.compile(r"_\d+(_|$)")


def describe_case(function: object, cls: type | None) -> str:
    """Leaves out floats, sets and objects, which may differ between any two processes."""
    pending: deque[Any] = deque([function])
    if cls is not None and _NUMBERED_CLASS.search(cls.__name__):
        pending.extend(it for it in vars(cls).values() if type(it) is not FunctionType)
    # Holds each value, since one that is freed could pass its `id()` on to another.
    seen: dict[int, object] = {}
    texts = []
    for _ in range(_MOST_VALUES):
        if not pending:
            break
        value = pending.popleft()
        if type(value) in (int, bool):
            # Unlike `str`, this takes a number of any size.
            texts.append(hex(value))
        elif type(value) in (str, range):
            texts.append(str(value))
        elif id(value) not in seen:
            seen[id(value)] = value
            # A closure's cell may be empty.
            with contextlib.suppress(ValueError):
                pending.extend(itertools.islice(_parts_of(value), _MOST_ITEMS))
    return ",".join(texts)


def _parts_of(value: Any) -> Iterable[object]:
    kind = type(value)
    if kind is FunctionType:
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [vars(value).get("__wrapped__"), value.__defaults__, value.__kwdefaults__, *cells]
    if kind is MethodType:
        return [value.__func__]
    if kind in (functools.partial, functools.partialmethod):
        return [value.func, value.args, value.keywords]
    if issubclass(kind, (list, tuple)):
        return itertools.chain([len(value)], value)
    if issubclass(kind, dict):
        return itertools.chain([len(value)], *itertools.islice(dict.items(value), _MOST_ITEMS))
    return ()
