"""Runs the tests in `tests/`, with the interpreters and the outside programs that they need."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

from devtools import browser, cargo, paths
from devtools.commands import Failure, output_of, run
from devtools.environments import (
    ACTIONS_CLIENTS,
    CODECOV_CLI,
    CONDA_CLIENTS,
    FREE_THREADED,
    JSONSCHEMA,
    LIBRARIES,
    LINTERS,
    MATURIN,
    MPI,
    NEWEST,
    OLDEST,
    PLUGINS,
    PORTABLE,
    SCRIPT_TOOLS,
    TORCH,
    WORKFLOW_TOOLS,
)
from devtools.installers import Environment

_TESTS = paths.REPOSITORY / "tests"
# The variables that lead tests to outside programs, each with the program's path in its prefix.
_TOOLS = {
    "GPU_TEST_ACTIONS_CLIENTS": (ACTIONS_CLIENTS, ""),
    "GPU_TEST_CODECOV_CLI": (CODECOV_CLI, "bin/codecovcli"),
    "GPU_TEST_CONDA_CLIENTS": (CONDA_CLIENTS, "bin"),
    "GPU_TEST_FREE_THREADED_PYTHON": (FREE_THREADED, "bin/python"),
    "GPU_TEST_JSONSCHEMA": (JSONSCHEMA, "bin/python"),
    "GPU_TEST_LIBRARIES_PYTHON": (LIBRARIES, "bin/python"),
    "GPU_TEST_MATURIN": (MATURIN, "bin/maturin"),
    "GPU_TEST_MPI": (MPI, "bin"),
    "GPU_TEST_NEWEST_PYTHON": (NEWEST, "bin/python"),
    "GPU_TEST_PLUGINS_PYTHON": (PLUGINS, "bin/python"),
    "GPU_TEST_SCRIPT_TOOLS": (SCRIPT_TOOLS, "bin"),
}
# The folders that together touch every stage of a run, and need none of `_TOOLS`.
_QUICK = ("compatibility", "structure", "reports/test_console.py", "portable")
_NO_TESTS_SELECTED = 5


def folders() -> list[str]:
    return sorted({file.parent.name for file in _TESTS.glob("*/test_*.py")})


def locate(name: str) -> Path:
    """Accepts `runner` and `runner/test_faults.py`, with or without `tests/` before them."""
    path = _TESTS / name.removeprefix("tests/")
    if not path.exists():
        raise Failure(f"tests/ has no `{name}`", f"its folders are {', '.join(folders())}")
    return path


def install_in_background() -> None:
    """Downloads while cargo compiles. A step that needs a tool waits for it, or tries it again."""

    def install() -> None:
        tools = [tool for tool, _ in _TOOLS.values()]
        with contextlib.suppress(Failure):
            for environment in (LINTERS, TORCH, WORKFLOW_TOOLS, *tools, OLDEST):
                environment.prefix()

    threading.Thread(target=install).start()


def _tool_variables() -> dict[str, str]:
    return {name: str(tool.prefix() / path) for name, (tool, path) in _TOOLS.items()}


def on_torch(selected: Sequence[Path], pytest_args: Sequence[str]) -> None:
    env = _tool_variables()
    env["PATH"] = f"{WORKFLOW_TOOLS.prefix() / 'bin'}{os.pathsep}{os.environ['PATH']}"
    env["GPU_TEST_CHROMIUM"] = browser.find_or_install()
    _pytest(TORCH, [*(selected or [_TESTS]), *pytest_args], env)


def on_oldest(selected: Sequence[Path], pytest_args: Sequence[str]) -> None:
    # A folder, or the tests that `-k` selects, may have none with this mark.
    exit_codes = (0, _NO_TESTS_SELECTED) if selected or pytest_args else (0,)
    options = ["-m", "oldest_python and not torch", *pytest_args]
    _pytest(OLDEST, [*(selected or [_TESTS]), *options], _tool_variables(), exit_codes)


def quick(pytest_args: Sequence[str]) -> None:
    _pytest(TORCH, [*map(locate, _QUICK), "-m", "not slow", *pytest_args], {})


def portable(binary: Path | None, pytest_args: Sequence[str]) -> None:
    python = PORTABLE.program("python")
    env = _variables(binary.resolve() if binary else cargo.build("dev"), python)
    pytest = [str(python), "-m", "pytest", "-p", "no:cacheprovider"]
    run([*pytest, "tests/portable", "--confcutdir=tests/portable", *pytest_args], env=env)


def _pytest(
    under_test: Environment,
    arguments: Sequence[str | Path],
    env: dict[str, str],
    exit_codes: Sequence[int] = (0,),
) -> None:
    """The tests themselves always run in `TORCH`, and gpu-test drives `under_test`."""
    _cache_rewritten_plugins(under_test)
    pytest = [str(TORCH.program("python")), "-m", "pytest", "-p", "no:cacheprovider"]
    # Many tests wait for a timeout or a retry, so one worker for each core would leave cores idle.
    workers = len(os.sched_getaffinity(0)) * 3 // 2
    # Unlike `worksteal`, `loadgroup` hands out tests in the order in which conftest.py puts them,
    # and keeps the tests that share a slow fixture on one worker.
    pytest += [f"--numprocesses={workers}", "--dist=loadgroup"]
    with tempfile.TemporaryDirectory() as folder:
        # The tests of the wheel run maturin, which moves cargo's binary away for a moment.
        binary = Path(shutil.copy(cargo.build("dev"), folder))
        # With `CI`, a test that lacks a tool fails on every machine, and is not skipped on some.
        variables = {**_variables(binary, under_test.program("python")), "CI": "true"}
        run([*pytest, *arguments], env={**variables, **env}, exit_codes=exit_codes)


def _cache_rewritten_plugins(environment: Environment) -> None:
    """The tests write no bytecode, so each pytest would rewrite its plugins' assertions again."""
    command = [str(environment.program("python")), "-I", "-m", "pytest", "--help"]
    output_of(command, cwd=environment.prefix())


def _variables(binary: Path, python: Path) -> dict[str, str]:
    return {
        "GPU_TEST_BINARY": str(binary),
        "GPU_TEST_PYTHON": str(python),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
