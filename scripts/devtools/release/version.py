"""The version that is being released, and its tags."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable

from devtools.commands import output_of

_STABLE_TAG = re.compile(r"v(\d+)\.(\d+)\.(\d+)")


def tag() -> str:
    """Returns the release's tag: `v` and the version in Cargo.toml."""
    metadata = json.loads(output_of(["cargo", "metadata", "--no-deps", "--format-version=1"]))
    versions = {package["name"]: package["version"] for package in metadata["packages"]}
    return f"v{versions['gpu-test']}"


def is_prerelease(tag: str) -> bool:
    return not _STABLE_TAG.fullmatch(tag)


def moving_tag(tag: str, released: Iterable[str]) -> str | None:
    """Returns the major tag, such as `v1`, if this is the newest stable release under it."""
    if is_prerelease(tag):
        return None
    others = (old for old in released if not is_prerelease(old) and _major(old) == _major(tag))
    return None if any(_numbers(old) > _numbers(tag) for old in others) else _major(tag)


def _major(tag: str) -> str:
    # The Action is `v1` from its first release on, also while the crates are at 0.x.
    return f"v{max(1, _numbers(tag)[0])}"


def _numbers(tag: str) -> list[int]:
    return [int(part) for part in tag[1:].split(".")]
