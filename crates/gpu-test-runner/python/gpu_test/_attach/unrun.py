"""Notices that the file of a `script` suite defines tests, and has no way to run them."""

from __future__ import annotations

import ast
import inspect
import re
import sys

from gpu_test._attach.session import AttachedSession

# With these, a file can call functions that it does not name.
_REFLECTING_NAMES = {"globals", "locals", "vars", "dir", "getmembers", "eval", "exec"}
# Not `eval`, because of `model.eval()`.
_REFLECTING_ATTRIBUTES = _REFLECTING_NAMES - {"dir", "eval", "exec"}


def report(file: str) -> None:
    """Call as Python exits. An empty session is an error if nothing else has given a result."""
    if AttachedSession.has_begun():
        return
    try:
        with open(file, "rb") as source:
            tree = ast.parse(source.read())
    except (OSError, SyntaxError, ValueError):
        return  # Python has failed for the same reason.
    session = AttachedSession.for_unittest() if _leaves_tests_unrun(tree) else None
    if session is not None:
        session.announce([])
        session.end()


def _leaves_tests_unrun(tree: ast.AST) -> bool:
    own = _own_definitions(tree)
    classes = {name: value for name, value in own.items() if isinstance(value, type)}
    cases = list(filter(_is_test_case, classes.values()))
    holders = [*cases, *(classes[name] for name in classes if name.startswith("Test"))]
    methods = (name for it in holders for name in dir(it) if callable(getattr(it, name, None)))
    # Beside a `TestCase`, a function such as `test_device` is a helper.
    functions = () if cases else own.keys() - classes
    tests = {name for name in (*functions, *methods) if name.startswith(("test", "runTest"))}

    nodes = _reachable_nodes(tree)
    names_a_test = not tests.isdisjoint(map(_name_in, nodes))
    # A `TestCase` is run by unittest, which would have begun a session.
    may_find_tests = not cases and any(map(_is_reflection, nodes))
    return bool(tests) and not names_a_test and not may_find_tests


def _own_definitions(tree: ast.AST) -> dict[str, object]:
    """The functions and classes of the file. By `import *` it may take over another's tests."""
    imports_all = any(isinstance(it, ast.alias) and it.name == "*" for it in ast.walk(tree))
    return {
        name: value
        for name, value in vars(sys.modules["__main__"]).items()
        if isinstance(value, type) or inspect.isfunction(value)
        if value.__module__ == "__main__"
        or hasattr(value, "__wrapped__")
        or (imports_all and _is_test_case(value))
    }


def _is_test_case(value: object) -> bool:
    base = getattr(sys.modules.get("unittest"), "TestCase", ())
    return isinstance(value, type) and issubclass(value, base)


def _reachable_nodes(tree: ast.AST) -> list[ast.AST]:
    """Leaves out the tests, and each plain function that no reachable code names."""
    nodes = [tree]
    unnamed: dict[str, list[ast.AST]] = {}
    names = set()
    for node in nodes:
        # A string may name a function too, as in `timeit("main()")`.
        text = getattr(node, "value" if sys.version_info >= (3, 8) else "s", None)
        for name in re.findall(r"\w+", text) if isinstance(text, str) else [_name_in(node)]:
            names.add(name)
            nodes += unnamed.pop(name, [])
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            is_plain = node in getattr(tree, "body", ()) and not node.decorator_list
            if node.name.startswith("test"):
                continue
            if is_plain and node.name not in names:
                unnamed[node.name] = children
                continue
        elif isinstance(node, ast.If) and _is_misspelt_guard(node.test):
            children = list(node.orelse)
        elif isinstance(node, ast.Expr) and isinstance(node.value, (ast.Name, ast.Constant)):
            continue  # A call that lacks its parentheses, or a docstring.
        nodes += children
    return nodes


def _name_in(node: ast.AST) -> str:
    return getattr(node, "id", getattr(node, "attr", ""))


def _is_misspelt_guard(test: ast.AST) -> bool:
    """As in `__name__ == "main"`."""
    if not (isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Eq)):
        return False
    sides = [test.left, *test.comparators]
    return "__name__" in map(_name_in, sides) and "'__main__'" not in ast.dump(test)


def _is_reflection(node: ast.AST) -> bool:
    if isinstance(node, ast.Name):
        return node.id in _REFLECTING_NAMES
    if isinstance(node, ast.Attribute):
        return node.attr in _REFLECTING_ATTRIBUTES
    return _is_own_module(node)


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
