"""Notices that the file of a `script` suite defines tests, and has no way to run them."""

from __future__ import annotations

import ast
import inspect
import sys
from typing import Iterator

from gpu_test._attach.session import AttachedSession

# With these, a file can call functions that it does not name.
_REFLECTION = {"globals", "locals", "vars", "dir", "getmembers", "eval", "exec"}


def report(file: str) -> None:
    """Call as Python exits. An empty session is an error if nothing else has given a result."""
    if AttachedSession.has_begun():
        return
    try:
        with open(file, "rb") as source:
            tree = ast.parse(source.read())
    except (OSError, SyntaxError, ValueError):
        return  # Python has failed for the same reason.
    # A file may run another's tests with settings of its own.
    imports_all = any(isinstance(it, ast.alias) and it.name == "*" for it in ast.walk(tree))
    base = getattr(sys.modules.get("unittest"), "TestCase", ())
    own = {
        name: value
        for name, value in vars(sys.modules["__main__"]).items()
        if isinstance(value, type) or inspect.isfunction(value)
        if value.__module__ == "__main__"
        or hasattr(value, "__wrapped__")
        or (imports_all and isinstance(value, type) and issubclass(value, base))
    }
    classes = {name: value for name, value in own.items() if isinstance(value, type)}
    cases = [value for value in classes.values() if issubclass(value, base)]
    holders = [*cases, *(classes[name] for name in classes if name.startswith("Test"))]
    methods = (name for it in holders for name in dir(it) if callable(getattr(it, name, None)))
    names = [*(own.keys() - classes), *methods]
    tests = {name for name in names if name.startswith("test")}
    if not tests:
        return
    used = set(_names_outside_tests(tree))
    if used.isdisjoint(tests) and (cases or used.isdisjoint(_REFLECTION)):
        session = AttachedSession.begin()
        if session is not None:
            session.join(captures_output=False)
            session.announce([])
            session.end()


def _names_outside_tests(node: ast.AST) -> Iterator[str]:
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)) and node.name.startswith("test"):
        return
    if isinstance(node, ast.Name):
        yield node.id
    elif _is_own_module(node):
        yield "globals"
    # `model.eval()` is no reflection.
    elif isinstance(node, ast.Attribute) and node.attr in ("eval", "exec", "dir"):
        yield f"{getattr(node.value, 'id', '')}.{node.attr}"
    elif isinstance(node, ast.Attribute):
        yield node.attr
    for child in ast.iter_child_nodes(node):
        yield from _names_outside_tests(child)


def _is_own_module(node: ast.AST) -> bool:
    """As in `sys.modules[__name__]`, or `sys.modules.get("__main__")`."""
    if isinstance(node, ast.Subscript):
        table, key = node.value, ast.dump(node.slice)
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.args:
        table, key = node.func.value, ast.dump(node.args[0])
    else:
        return False
    is_modules = getattr(table, "attr", getattr(table, "id", "")) == "modules"
    return is_modules and ("'__name__'" in key or "'__main__'" in key)
