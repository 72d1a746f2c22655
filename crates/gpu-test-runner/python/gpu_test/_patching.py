"""Replaces attributes of other libraries, where they offer no hook."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable, Iterator


@contextlib.contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Sets an attribute for the length of a `with` block."""
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def call_before(owner: object, name: str, listener: Callable[..., object]) -> None:
    """Makes each call of a function or method first call `listener`, with the same arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def both(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        listener(*args, *kwargs.values())
        return original(*args, **kwargs)

    setattr(owner, name, both)
