"""Notices that the file of a `script` suite defines tests, and has no way to run them."""

from __future__ import annotations

import ast
import sys
from typing import Any

from gpu_test._attach.session import AttachedSession

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
# With these, a file can call functions that it does not name.
_REFLECTION = {"globals", "locals", "vars", "dir", "getmembers", "modules", "eval", "exec"}


def report(file: str) -> None:
    """Call as Python exits. An empty session is an error if nothing else has given a result."""
    with open(file, "rb") as source:
        tree = ast.parse(source.read())
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    used |= {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    test_cases = [node for node in classes if _is_test_case(node.name)]
    holders: list[Any] = [
        tree,
        *test_cases,
        *(node for node in classes if node.name.startswith("Test")),
    ]
    functions = (node for it in holders for node in it.body if isinstance(node, _FUNCTIONS))
    tests = {node.name for node in functions if node.name.startswith("test")}
    if tests and used.isdisjoint(tests) and (test_cases or used.isdisjoint(_REFLECTION)):
        session = AttachedSession.begin()
        if session is not None:
            session.join(captures_output=False)
            session.announce([])
            session.end()


def _is_test_case(name: str) -> bool:
    found = vars(sys.modules["__main__"]).get(name)
    base = getattr(sys.modules.get("unittest"), "TestCase", ())
    return isinstance(found, type) and issubclass(found, base)
