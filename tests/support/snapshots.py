"""Compares an output with a file in the `snapshots/` folder beside its test.

`--update-snapshots` writes the files instead; read `git diff` before you commit them.

A plugin such as syrupy is not used, because the interpreter that runs these tests is also the one
under test, and every pytest that a test starts would find the plugin too.
"""

import difflib
import re

import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--update-snapshots", action="store_true", help="write each snapshot instead of comparing"
    )


@pytest.fixture
def snapshot(request):
    """Returns a function that compares a text with `snapshots/NAME`."""

    def compare(name, actual):
        file = request.path.parent / "snapshots" / name
        if request.config.getoption("update_snapshots"):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(actual.encode())
        expected = file.read_bytes().decode() if file.exists() else ""
        if actual != expected or not file.exists():
            lines = [text.splitlines(keepends=True) for text in (expected, actual)]
            difference = "".join(difflib.unified_diff(*lines, str(file), "this run"))
            hint = "hint: if the change is meant, run this test with --update-snapshots"
            pytest.fail(f"{difference}\n{hint}", pytrace=False)

    return compare


def without_machine(project, text):
    """Replaces what differs between machines: the test's own paths, and the processor's name."""
    text = text.replace(project.python, "<python>")
    text = text.replace(str(project.root), "<project>")
    text = text.replace(str(project.folder), "<folder>")
    return re.sub(r"(?<=gpu-test-linux-)(x86_64|aarch64)", "<arch>", text)
