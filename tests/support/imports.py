"""Finds which modules import which, in a Rust crate and in a Python package.

The Rust side reads tokens and does not compile, so it also sees the code for other systems.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# A module's names from the root down, such as ("stages", "select"). The root is ().
ModulePath = tuple[str, ...]

RUST_TOKEN = re.compile(
    r"""
      (?P<ignored> //[^\n]* | /\*.*?\*/
        | \b[bc]?r(?P<hashes>\#*)".*?"(?P=hashes)
        | "(?:\\.|[^"\\])*"
        | '(?:\\.[^']*|[^'\\])' )
    | :: | \w+ | \S
    """,
    re.VERBOSE | re.DOTALL,
)
PATH_ATTRIBUTE = re.compile(r'path = "([^"]+\.rs)"\)?\](?=[^;]*?\bmod (\w+);)')


@dataclass(frozen=True, order=True)
class Import:
    importer: ModulePath
    imported: ModulePath
    # The file and the line.
    location: str


class Crate:
    """The modules under a crate's `src` folder, and their imports of each other."""

    def __init__(self, source: Path) -> None:
        self.modules: set[ModulePath] = set()
        # For each module, the paths that its `use` declarations bind to names, and its globs.
        self._bindings: dict[ModulePath, dict[str, list[str]]] = defaultdict(dict)
        self._globs: dict[ModulePath, list[list[str]]] = defaultdict(list)
        self._identifiers: dict[ModulePath, set[str]] = defaultdict(set)
        self._paths: list[tuple[ModulePath, list[str], str]] = []
        for file, module in _modules_by_file(source).items():
            self._read(file, module, file.relative_to(source))

    @property
    def top_level(self) -> set[str]:
        return {module[0] for module in self.modules if module}

    @property
    def imports(self) -> list[Import]:
        return sorted(
            {
                Import(module, imported, location)
                for module, path, location in self._paths
                for imported in self._resolve(module, path)
            }
        )

    def _read(self, file: Path, module: ModulePath, name: Path) -> None:
        text = file.read_text()
        matches = [match for match in RUST_TOKEN.finditer(text) if not match["ignored"]]
        tokens = [*(match[0] for match in matches), "", ""]
        self.modules.add(module)
        # The module that is current inside each open brace.
        scopes = [module]
        index = 0
        while index < len(matches):
            token = tokens[index]
            module = scopes[-1]
            self._identifiers[module].add(token)
            is_use = token == "use"
            if is_use or (token.isidentifier() and tokens[index + 1] == "::"):
                line = text.count("\n", 0, matches[index].start()) + 1
                paths, index = _path_tree(tokens, index + is_use)
                for path, bound_name in paths:
                    self._paths.append((module, path, f"{name}:{line}"))
                    if is_use and bound_name == "*":
                        self._globs[module].append(path[:-1])
                    elif is_use:
                        self._bindings[module][bound_name] = path
                continue
            if token == "{":
                if tokens[index - 2] == "mod":
                    module = (*module, tokens[index - 1])
                    self.modules.add(module)
                scopes.append(module)
            elif token == "}":
                scopes.pop()
            index += 1

    def _resolve(self, importer: ModulePath, path: list[str]) -> Iterator[ModulePath]:
        """Yields the module that `path` leads into, if it is in this crate.

        A name that the importer or one of its ancestors only re-exports counts as an import from
        the module that it comes from.
        """
        pending = [(importer, tuple(path))]
        seen = set()
        while pending:
            module, rest = state = pending.pop()
            if state in seen:
                continue
            seen.add(state)
            is_ancestor = importer[: len(module)] == module
            name, rest = (rest[0], rest[1:]) if rest else ("", ())
            binding = self._bindings[module].get(name, [name])
            if name in ("crate", "super", "self"):
                pending.append(({"crate": (), "super": module[:-1], "self": module}[name], rest))
            elif (*module, name) in self.modules:
                pending.append(((*module, name), rest))
            elif not is_ancestor:
                yield module
            elif name == "*":
                pending += [(module, (word,)) for word in self._glob_names(importer, module)]
            elif binding[0] != name:
                pending.append((module, (*binding, *rest)))
            elif module != importer and name:
                # The ancestor defines the name itself, or one of its globs brings it in.
                for glob in self._globs[module]:
                    pending.append((module, (*glob, name)))

    def _glob_names(self, importer: ModulePath, ancestor: ModulePath) -> set[str]:
        """The names that `use ancestor::*` gives the importer, and that the importer mentions."""
        children = {module[-1] for module in self.modules if module and module[:-1] == ancestor}
        own_paths = {path[0] for module, path, _ in self._paths if module == importer and path}
        return (children & own_paths) | (
            set(self._bindings[ancestor]) & self._identifiers[importer]
        )


def _modules_by_file(source: Path) -> dict[Path, ModulePath]:
    modules = {}
    for file in sorted(source.rglob("*.rs")):
        names = file.relative_to(source).with_suffix("").parts
        is_folders_own = names[-1] == "mod" or names in [("lib",), ("main",)]
        modules[file] = names[:-1] if is_folders_own else names
    # A `path` attribute makes a file such as `system/unix.rs` the module `system` itself.
    for file, module in list(modules.items()):
        for path, name in PATH_ATTRIBUTE.findall(file.read_text()):
            modules[file.parent / path] = (*module, name)
    return modules


def _path_tree(tokens: list[str], index: int) -> tuple[list[tuple[list[str], str]], int]:
    """Reads `a::{b, c::d as e}`. Returns each path with the name that it binds, and the next index."""
    prefix: list[str] = []
    while tokens[index].isidentifier() or tokens[index] == "*":
        prefix.append(tokens[index])
        index += 1
        if tokens[index] != "::":
            name = tokens[index + 1] if tokens[index] == "as" else prefix[-1]
            return [(prefix, name)], index
        index += 1
    if tokens[index] != "{":
        return ([(prefix, prefix[-1])] if prefix else []), index
    paths = []
    index += 1
    while tokens[index] != "}":
        branch, end = _path_tree(tokens, index)
        paths += [(prefix + path, prefix[-1] if name == "self" else name) for path, name in branch]
        index = end + 2 * (tokens[end] == "as")
        if tokens[index] != "}":
            index += 1
    return paths, index + 1


def python_imports(package: Path) -> list[Import]:
    """Includes the imports inside functions, and those that only a type checker follows."""
    found = []
    for file in sorted(package.rglob("*.py")):
        name = file.relative_to(package)
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                paths = [alias.name.split(".") for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = [package.name, *name.parts][: -node.level] if node.level else []
                base += node.module.split(".") if node.module else []
                paths = [[*base, alias.name] for alias in node.names]
            else:
                continue
            for root, *rest in paths:
                if root == package.name and rest:
                    is_module = (package / rest[0]).is_dir() or (package / f"{rest[0]}.py").exists()
                    imported = tuple(rest) if is_module else ("__init__",)
                    location = f"{name}:{node.lineno}"
                    found.append(Import(name.with_suffix("").parts, imported, location))
    return found
