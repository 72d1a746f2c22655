"""Modules import each other one way, in the order that docs/architecture.md gives."""

import pytest

from support import layers
from support.imports import Crate, python_imports
from support.paths import PYTHON_PACKAGE, REPOSITORY

CRATES = {source.parent.name: source for source in sorted(REPOSITORY.glob("crates/*/src"))}


@pytest.fixture(scope="module")
def binary():
    return Crate(CRATES["gpu-test"])


@pytest.mark.parametrize("crate", CRATES)
def test_no_crate_has_an_import_cycle(crate):
    assert layers.cycles(Crate(CRATES[crate]).imports) == []


def test_the_python_package_has_no_import_cycle():
    imports = python_imports(PYTHON_PACKAGE)
    assert layers.between_children(imports)
    assert layers.cycles(imports) == []


@pytest.mark.parametrize(
    ("name", "heading"),
    [("gpu-test", "## The binary's layers"), ("gpu-test-runner", "## The runner's layers")],
)
def test_a_module_imports_only_from_the_layers_below_it(name, heading):
    crate = Crate(CRATES[name])
    rows = layers.rows_under(heading, (REPOSITORY / "docs/architecture.md").read_text())
    assert layers.against_table(crate.imports, crate.top_level, rows) == []


def test_the_binary_has_at_most_14_top_level_modules(binary):
    assert len(binary.top_level) <= 14, sorted(binary.top_level)


def test_no_command_imports_another_except_action(binary):
    assert ("commands", "action") in binary.modules
    assert layers.between_siblings(binary.imports, "commands", exempt="action") == []


def test_no_stage_imports_another(binary):
    assert "stages" in binary.top_level
    assert layers.between_siblings(binary.imports, "stages") == []


@pytest.mark.parametrize("module", ["cli", "config"])
def test_only_settings_and_commands_see_the_flags_and_the_yaml(binary, module):
    importers = {
        importer: location
        for (importer, imported), location in layers.between_children(binary.imports).items()
        if imported == module
    }
    assert importers.pop("settings")
    importers.pop("commands", None)
    assert importers == {}
