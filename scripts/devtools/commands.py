"""Runs other programs, and turns their failure into a message and an exit code."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from devtools.paths import REPOSITORY

Command = Sequence[str | Path]


class Failure(Exception):
    """Something the person at the terminal has to fix; a traceback would not help them."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(f"{message}\nhint: {hint}" if hint else message)


def say(message: str) -> None:
    """Reports progress on stderr, which keeps stdout for a script's result."""
    print(message, file=sys.stderr, flush=True)


def run(command: Command, *, cwd: Path = REPOSITORY, env: Mapping[str, str] | None = None) -> None:
    """Runs `command`, with `env` added to the environment and its output on stderr."""
    _complete(command, cwd, env, stdout=sys.stderr.fileno())


def output_of(
    command: Command, *, cwd: Path = REPOSITORY, env: Mapping[str, str] | None = None
) -> str:
    """Runs `command` and returns its stdout, without the white space at its ends."""
    return _complete(command, cwd, env, stdout=subprocess.PIPE).stdout.strip()


def _complete(
    command: Command, cwd: Path, env: Mapping[str, str] | None, stdout: int
) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    try:
        return subprocess.run(
            words, cwd=cwd, env={**os.environ, **(env or {})}, stdout=stdout, text=True, check=True
        )
    except FileNotFoundError:
        raise Failure(f"`{words[0]}` was not found", "install it, or add it to PATH") from None
    except subprocess.CalledProcessError as error:
        raise Failure(f"`{shlex.join(words)}` exited with {error.returncode}") from None


def exit_after(main: Callable[[], None]) -> NoReturn:
    """The entry point of every script."""
    try:
        main()
    except Failure as failure:
        say(f"error: {failure}")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    sys.exit(0)
