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

# In quotes, since scripts/check-gpu has to load on Python 3.9.
Command = Sequence["str | Path"]


class Failure(Exception):
    """Something the person at the terminal has to fix; a traceback would not help them."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(f"{message}\nhint: {hint}" if hint else message)


def say(message: str) -> None:
    """Reports progress on stderr, which keeps stdout for a script's result."""
    print(message, file=sys.stderr, flush=True)


def run(
    command: Command,
    *,
    cwd: Path = REPOSITORY,
    env: Mapping[str, str] | None = None,
    exit_codes: Sequence[int] = (0,),
) -> None:
    """Runs `command`, with `env` added to the environment and its output on stderr.

    Fails unless the command exits with one of `exit_codes`.
    """
    _complete(command, cwd, env, sys.stderr.fileno(), exit_codes)


def output_of(
    command: Command, *, cwd: Path = REPOSITORY, env: Mapping[str, str] | None = None
) -> str:
    """Runs `command` and returns its stdout, without the white space at its ends."""
    return _complete(command, cwd, env, subprocess.PIPE, (0,)).stdout.strip()


def _complete(
    command: Command,
    cwd: Path,
    env: Mapping[str, str] | None,
    stdout: int,
    exit_codes: Sequence[int],
) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    try:
        done = subprocess.run(
            words, cwd=cwd, env={**os.environ, **(env or {})}, stdout=stdout, text=True
        )
    except FileNotFoundError:
        raise Failure(f"`{words[0]}` was not found", "install it, or add it to PATH") from None
    if done.returncode not in exit_codes:
        raise Failure(f"`{shlex.join(words)}` exited with {done.returncode}")
    return done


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
