"""The Python that runs the suites, installed and warmed up when a row first asks for it."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from devtools.commands import output_of, run
from devtools.environments import BENCH

_COMPILE_LIBRARIES = """
import compileall, sysconfig
compileall.compile_dir(sysconfig.get_path("stdlib"), quiet=2)
"""

_VERSIONS = """
import importlib.metadata, platform
names = ("torch", "pytest", "pytest-xdist", "pytest-cov")
versions = (f"{name} {importlib.metadata.version(name)}" for name in names)
print(f"Python {platform.python_version()}", *versions, sep=", ")
"""


@cache
def python() -> Path:
    """Returns the interpreter, with all bytecode compiled so that the first run is no slower."""
    program = BENCH.program("python")
    run([program, "-I", "-W", "ignore", "-c", _COMPILE_LIBRARIES])
    # pytest rewrites its plugins when it loads them, and caches that apart from plain bytecode.
    output_of([program, "-I", "-m", "pytest", "-VV"], cwd=program.parent)
    run([program, "-I", "-c", "import torch"])
    return program


def versions() -> str:
    return output_of([python(), "-c", _VERSIONS])
