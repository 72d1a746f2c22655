"""Runs one project under plain pytest, and then under gpu-test in each mode that is asked for."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from devtools.differential import quarantine, record, rules, source
from devtools.differential.comparison import Difference, compare
from devtools.differential.modes import OUT, Mode
from devtools.differential.project import Project
from devtools.differential.rig import log

# All else is left out, so that no run takes itself for a part of the CI job that runs this script.
_INHERITED = ("PATH", "HOME", "LD_LIBRARY_PATH")
# The plugins, and the garbage collections of `unraisableexception`, would double a run's time.
VARIABLES = {
    "LC_ALL": "C.UTF-8",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "PYTEST_ADDOPTS": "-p no:unraisableexception",
}
_SECONDS_FOR_A_COMMAND = 120


@dataclass(frozen=True)
class Programs:
    binary: str
    python: str
    # The variables that lead to the fake GPUs.
    driver: dict[str, str]


@dataclass
class Run:
    """One project in one mode."""

    mode: Mode
    files: dict[str, str]
    commands: list[list[str]]
    differences: list[Difference]
    is_green: bool


def run(project: Project, modes: Sequence[Mode], programs: Programs) -> list[Run]:
    sources = source.files_of(project)
    arguments = project.words()
    pytest = [programs.python, "-m", "pytest", "--continue-on-collection-errors", *arguments]
    with _written(sources) as root:
        plain_code = _call(pytest, root, DIFFERENTIAL_STAND_INS="1")
        plain = record.read(root)

    runs = []
    for mode in modes:
        if mode.names_tests and project.testpaths:
            continue  # As for pytest, `.` would take the place of those.
        patterns = []
        if mode.quarantines:
            patterns = quarantine.patterns_for(rules.failures_in(plain), project.quarantine_by)
        files = sources | mode.files(pytest, patterns)
        commands = mode.commands(programs.binary, programs.python, arguments)
        with _written(files) as root:
            try:
                driver = programs.driver if mode.has_leases else {}
                codes = [_call(command, root, **driver) for command in commands]
                codes = codes[-1:] if mode.resumes else codes
            except subprocess.TimeoutExpired:
                runs.append(Run(mode, files, commands, [Difference("it never ended")], False))
                continue
            has_check = any(conftest.finish_session for conftest in project.conftests)
            right = rules.Rules(mode, plain, plain_code, record.read(root), patterns, has_check)
            differences = compare(right, codes, root / OUT)
        runs.append(Run(mode, files, commands, differences, not any(codes)))
    return runs


def write(files: dict[str, str], root: Path) -> None:
    rig = Path(__file__).with_name("rig")
    shutil.copytree(rig, root / "rig", ignore=shutil.ignore_patterns("__pycache__"))
    for name, text in {**files, f"{log.STATE}/CACHEDIR.TAG": ""}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")


@contextmanager
def _written(files: dict[str, str]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="differential-") as folder:
        root = Path(folder, "project")
        write(files, root)
        yield root


def _call(command: list[str], root: Path, **variables: str) -> int:
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    env |= {"TMPDIR": str(root.parent), "GIT_CEILING_DIRECTORIES": str(root.parent)}
    done = subprocess.run(
        command,
        cwd=root,
        env=env | VARIABLES | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        timeout=_SECONDS_FOR_A_COMMAND,
    )
    record.end_command(root)
    return done.returncode
