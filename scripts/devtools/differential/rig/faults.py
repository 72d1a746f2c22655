"""What generated tests call to misbehave. Each function notes in the log what it does.

A crash, a hang or `pytest.exit` would keep plain pytest from the later tests. So with `STAND_INS`
in the environment these only raise, and the note says what would have happened.
"""

from __future__ import annotations

import os
import signal
import time
import zlib

import pytest

from . import log

STAND_INS = "DIFFERENTIAL_STAND_INS"


class StandIn(Exception):
    pass


def _announce(note: str) -> None:
    log.note(note)
    if STAND_INS in os.environ:
        raise StandIn(note)


def kill(name: str) -> None:
    _announce("crash")
    os.kill(os.getpid(), getattr(signal, name))


def end_process(code: int) -> None:
    _announce("crash")
    os._exit(code)


def hang() -> None:
    _announce("timeout")
    time.sleep(600)


def end_session(code: int) -> None:
    _announce(f"exit {code}")
    pytest.exit("enough", returncode=code)


def fail_shared_teardown(fixture: str) -> None:
    log.note(f"shared-error {fixture}")
    raise OSError(f"{fixture} leaked")


def crash_shared_teardown(fixture: str) -> None:
    log.note(f"shared-crash {fixture}")
    if STAND_INS not in os.environ:
        os.abort()


def _is_first_attempt() -> bool:
    test = zlib.crc32(os.fsencode(os.environ["PYTEST_CURRENT_TEST"]))
    marker = os.path.join(log.PROJECT, log.STATE, f"tried-{test}")
    if os.path.exists(marker):
        return False
    open(marker, "w").close()
    return True


def fail_once() -> None:
    log.note("flaky")
    if _is_first_attempt():
        raise OSError("only this time")


def crash_once() -> None:
    log.note("flaky")
    if _is_first_attempt():
        kill("SIGKILL")


def fail_then_raise(outcome: type[BaseException]) -> None:
    log.note("never-passes")
    if _is_first_attempt():
        raise OSError("only this time")
    raise outcome("not this time")
