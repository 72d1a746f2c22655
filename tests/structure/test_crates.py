"""The workspace has the shape that crates/README.md describes."""

import re
import tomllib

import pytest

from support.paths import REPOSITORY

CRATES = REPOSITORY / "crates"
TABLE = dict(re.findall(r"^\| \[`(.+?)`\].*\|(.*)\|$", (CRATES / "README.md").read_text(), re.M))


def dependencies(crate: str, kind: str = "dependencies") -> set[str]:
    manifest = tomllib.loads((CRATES / crate / "Cargo.toml").read_text())
    sections = [manifest, *manifest.get("target", {}).values()]
    return {name for section in sections for name in section.get(kind, {})}


def test_the_table_lists_every_crate():
    assert set(TABLE) == {manifest.parent.name for manifest in CRATES.glob("*/Cargo.toml")}


@pytest.mark.parametrize("crate", [name for name in TABLE if name != "gpu-test"])
def test_a_library_uses_just_the_crates_that_the_table_says_and_only_those_above_it(crate):
    used = dependencies(crate) & set(TABLE)
    assert used == {f"gpu-test-{name}" for name in re.findall(r"\w+", TABLE[crate])}
    assert used <= set(list(TABLE)[: list(TABLE).index(crate)])


@pytest.mark.parametrize("crate", TABLE)
def test_every_dependency_is_used(crate):
    folder = CRATES / crate
    for kind, patterns in [
        ("dependencies", ["src/**/*.rs"]),
        ("dev-dependencies", ["**/*.rs", "README.md"]),
    ]:
        code = "".join(file.read_text() for pattern in patterns for file in folder.glob(pattern))
        named = set(re.findall(r"(\w+)::", code))
        assert [
            name for name in dependencies(crate, kind) if name.replace("-", "_") not in named
        ] == []
