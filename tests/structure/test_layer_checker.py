"""The checker behind test_layers.py finds what it should, in tiny made-up crates."""

import pytest

from support import layers
from support.imports import Crate, python_imports
from support.run import write_files

# `b` imports `a`, so any import of `b` by `a` closes a cycle.
ONE_WAY = {
    "lib.rs": "mod a; mod b; pub use b::{Thing, Other as Renamed}; pub use crate::b::deep::Deep;",
    "a/mod.rs": "mod inner;",
    "a/inner.rs": "",
    "b.rs": "use crate::a::Item;",
}
TABLE = """
## Layers

| module | job |
|---|---|
| `main.rs` | calls `top` |
| `top/` | uses `base` |
| `left/`, `right.rs` | |
| `base/` | |

| `in_a_second_table` | |

## Another table

| `other` | |
"""


def crate(folder, files):
    write_files(folder, files)
    return Crate(folder)


@pytest.mark.parametrize(
    ("file", "code"),
    [
        ("a/mod.rs", "use crate::b::Thing;"),
        ("a/mod.rs", "use crate::{a::inner, b::{self, Thing}};"),
        ("a/mod.rs", "use {std::fmt as format, crate::b};"),
        ("a/mod.rs", "fn f<'a>(x: &'a str) { let c = '\"'; crate::b::call::<u8>(\"\"); }"),
        ("a/mod.rs", "macro_rules! m { () => { $crate::b::call() } }"),
        ("a/mod.rs", "use super::b;"),
        ("a/inner.rs", "use super::super::b::*;"),
        ("a/mod.rs", "mod tests { use super::super::b; }"),
        ("a/mod.rs", "mod tests { } use super::b;"),
        ("a/mod.rs", "use crate::Thing;"),
        ("a/mod.rs", "use crate::{Renamed};"),
        ("a/mod.rs", "fn f(deep: crate::Deep) {}"),
        ("a/mod.rs", "use crate::*; fn f(thing: Thing) {}"),
        ("a/mod.rs", "use super::*; fn f() { b::call() }"),
    ],
)
def test_each_way_to_import_closes_a_cycle(tmp_path, file, code):
    assert layers.cycles(crate(tmp_path, {**ONE_WAY, file: f"\n{code}"}).imports) == [
        f"{file}:2: `a` imports `b`, which leads back to it",
        "b.rs:1: `b` imports `a`, which leads back to it",
    ]


@pytest.mark.parametrize(
    ("file", "code"),
    [
        ("a/mod.rs", "// use crate::b;\n/// [`crate::b`]\n/* crate::b\n*/"),
        ("a/mod.rs", 'const A: &str = "\\" crate::b"; const B: &str = r#"" crate::b"#;'),
        ("a/inner.rs", "use super::b;"),
        ("a/mod.rs", "mod tests { use super::b; use super::*; }"),
        ("a/mod.rs", "use other_crate::b; pub(crate) fn f() { b::call() }"),
        ("a/mod.rs", "use crate::DefinedInTheRoot;"),
    ],
)
def test_what_only_looks_like_an_import_closes_none(tmp_path, file, code):
    assert layers.cycles(crate(tmp_path, {**ONE_WAY, file: code}).imports) == []


def test_a_glob_in_the_root_re_exports_too(tmp_path):
    files = {**ONE_WAY, "lib.rs": "pub use b::*;", "a/mod.rs": "use crate::Thing;"}
    assert len(layers.cycles(crate(tmp_path, files).imports)) == 2


def test_a_path_attribute_says_which_module_a_file_is(tmp_path):
    files = {
        "lib.rs": '#[cfg_attr(unix, path = "os/unix.rs")]\n#[path = "os/other.rs"]\nmod os; mod b;',
        "os/unix.rs": "use super::b;",
        "os/other.rs": "",
        "b.rs": "use crate::os;",
    }
    assert len(layers.cycles(crate(tmp_path, files).imports)) == 2


def test_a_long_cycle_is_named_without_what_only_leads_into_it(tmp_path):
    files = {f"{one}.rs": f"use crate::{other};" for one, other in ["ab", "bc", "ca", "da"]}
    found = layers.cycles(crate(tmp_path, files).imports)
    assert [line.partition(":")[0] for line in found] == ["a.rs", "b.rs", "c.rs"]


def test_only_a_lower_row_may_be_imported_and_the_table_must_be_whole(tmp_path):
    files = {
        "main.rs": "use top::run;",
        "top/mod.rs": "use crate::{left, right};",
        "left/mod.rs": "use crate::right;",
        "right.rs": "use crate::top;",
        "new.rs": "",
    }
    made_up = crate(tmp_path, files)
    rows = layers.rows_under("## Layers", TABLE)
    assert layers.against_table(made_up.imports, made_up.top_level, rows) == [
        "`new` is not in the table",
        "`base` is in the table, but is no module",
        "left/mod.rs:1: `left` imports `right`, which is not below it",
        "right.rs:1: `right` imports `top`, which is not below it",
    ]


@pytest.mark.parametrize(
    "code",
    [
        "use super::plan;",
        "use crate::commands::plan::Plan;",
        "use super::Plan;",
        "use crate::commands; fn f() { commands::plan::call() }",
    ],
)
def test_only_the_exempt_child_may_import_a_sibling(tmp_path, code):
    files = {
        "commands/mod.rs": "pub use plan::Plan;",
        "commands/plan.rs": "",
        "commands/action.rs": code,
        "commands/run/mod.rs": code,
    }
    assert layers.between_siblings(crate(tmp_path, files).imports, "commands", "action") == [
        "commands/run/mod.rs:1: `commands/run` imports its sibling `plan`"
    ]


@pytest.mark.parametrize(
    ("code", "count"),
    [
        ("import package.b", 2),
        ("from package import b", 2),
        ("from ..b import name", 2),
        ("def f():\n    from .. import b", 2),
        ("from package import Exported", 3),
        ("from . import b\nimport b\n# import package.b", 0),
    ],
)
def test_a_cycle_in_a_python_package(tmp_path, code, count):
    files = {
        "__init__.py": "from .b import Exported",
        "a/inner.py": code,
        "b.py": "from . import a",
    }
    write_files(tmp_path / "package", files)
    assert len(layers.cycles(python_imports(tmp_path / "package"))) == count
