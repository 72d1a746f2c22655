"""Hides the torch operators that a preloaded module has registered, until a worker imports it.

They are kept in torch's native code, so taking the module out of `sys.modules` leaves them there.
"""

from __future__ import annotations

import functools
import sys
from typing import Any, Iterator

from gpu_test._origin import namespace

# Such as `quantized_decomposed::quantize_per_tensor`.
hidden: set[str] = set()


def registered() -> set[str]:
    """Is empty unless torch has been imported."""
    names: list[str] = getattr(sys.modules.get("torch._C"), "_dispatch_get_all_op_names", list)()
    return {name.partition(".")[0] for name in names}


def cached(names: set[str]) -> Iterator[tuple[dict[str, Any], str, Any]]:
    """Where `torch.ops` has kept these operators: a namespace's variables, a name and a value."""
    spaces = namespace(namespace(sys.modules.get("torch._ops")).get("ops"))
    for space, _, name in (full_name.partition("::") for full_name in names):
        variables = namespace(spaces.get(space))
        if name in variables:
            yield variables, name, variables[name]


def guard_lookup() -> None:
    """Makes `torch.ops` refuse the `hidden` operators."""
    native = namespace(sys.modules["torch._C"])
    look_up = native["_jit_get_operation"]

    @functools.wraps(look_up)
    def unless_hidden(name: str) -> Any:
        if name in hidden:
            raise RuntimeError(f"No such operator {name}")
        return look_up(name)

    if not hasattr(look_up, "__wrapped__"):
        native["_jit_get_operation"] = unless_hidden
