"""The files that pytest's collectors and tests belong to, in any version of pytest."""

from __future__ import annotations

from typing import Any

import pytest

from gpu_test._protocol.channel import encodable, encode_path


def location_of(collector: Any) -> dict[str, str] | None:
    """The file or folder to leave out if this collector kills the process."""
    node = next(filter(is_file, collector.listchain()), collector)
    if node is node.session:
        return None
    path = encode_path(path_of(node))
    return {"path": path, "id": encodable(node.nodeid) or path}


def is_file(collector: object) -> bool:
    return isinstance(collector, pytest.File) and not isinstance(collector, pytest.Package)


def path_of(node: Any) -> str:
    return str(getattr(node, "path", None) or node.fspath)
