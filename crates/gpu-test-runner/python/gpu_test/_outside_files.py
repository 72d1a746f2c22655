"""Finds the modules that are neither the project's nor installed, on which a pass depends too."""

from __future__ import annotations

import functools
import os
import re
import sys
from types import ModuleType
from typing import Sequence

from gpu_test._protocol.channel import encodable

_MOST_FILES = 2000
# Generated modules, which another machine need not have.
_COMPILER_CACHE = re.compile(r"torchinductor_|[/\\]\.(cache|triton|cupy)[/\\]")


class OutsideFiles:
    def __init__(self, root: str) -> None:
        self._root = os.path.join(root, "")
        self._seen: set[str] = set()
        own = os.path.abspath(os.path.join(__file__, "..", ".."))
        self._installed = tuple(os.path.join(it, "") for it in (sys.prefix, sys.base_prefix, own))
        self._real_folder = functools.lru_cache(maxsize=None)(os.path.realpath)

    def take_new(self, others: Sequence[str] = ()) -> list[str]:
        """Names the modules that are loaded by now, and `others`. None is named twice."""
        files = [*_module_files(), *others]
        new = [it for it in files if it not in self._seen and not it.startswith(self._installed)]
        self._seen.update(files)
        return [self._name(file) for file in new if self._is_outside(file)][:_MOST_FILES]

    def _is_outside(self, file: str) -> bool:
        if f"-packages{os.sep}" in file or _COMPILER_CACHE.search(file):
            return False
        is_link = os.path.islink(file)
        real = os.path.realpath(file) if is_link else self._real_folder(os.path.dirname(file))
        return not os.path.join(real, "").startswith(self._root)

    def _name(self, file: str) -> str:
        """A neighbour of the project moves with it."""
        parent = os.path.join(os.path.dirname(self._root[:-1]), "")
        file = os.path.abspath(file)
        return encodable(os.path.relpath(file, self._root) if file.startswith(parent) else file)


def _module_files() -> list[str]:
    # A lazy module would be loaded by any ordinary access.
    modules = (it for it in list(sys.modules.values()) if issubclass(type(it), ModuleType))
    files = (ModuleType.__getattribute__(it, "__dict__").get("__file__") for it in modules)
    return [
        file for file in files if isinstance(file, str) and file.endswith((".py", ".so", ".pyd"))
    ]
