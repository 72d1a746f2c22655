"""The connection and the lifetime of a watched session, for pytest and unittest alike."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import itertools
import os
import signal
import zlib
from typing import Iterable

from gpu_test import _coverage, _environment, _preloadable
from gpu_test._attach import SETTINGS_VARIABLE
from gpu_test._protocol.channel import flush_output, read_settings
from gpu_test._protocol.messages import AttachedChannel, unique_ids
from gpu_test._selection import Selection

# Set by an xdist controller, for its workers.
XDIST_RUN = "GPU_TEST_XDIST_RUN"
_session_numbers = itertools.count()


def hide_from_children() -> _environment.Changes:
    """Restores the script's environment, so that processes that tests start do not attach.

    Returns the changes that undo this.
    """
    site = os.path.join(os.path.dirname(os.environ.get(SETTINGS_VARIABLE, "")), "site")
    path = os.environ.get("PYTHONPATH")
    changes: dict[str, str | None] = {SETTINGS_VARIABLE: None, XDIST_RUN: None, "PYTHONPATH": path}
    if _coverage.VARIABLE in os.environ:
        # Those processes are still to be measured.
        changes["PYTHONPATH"] = os.pathsep.join(filter(None, [site, path]))
    elif os.environ.get("BASH_ENV", "").startswith(site):
        changes["BASH_ENV"] = os.environ.get("GPU_TEST_OWN_BASH_ENV") or None
    if os.environ.get("GPU_TEST_CALLS_SEED", "none") == os.environ.get("PYTHONHASHSEED"):
        changes["PYTHONHASHSEED"] = None
    if os.environ.get("PYTHONUNBUFFERED") == "01":
        changes["PYTHONUNBUFFERED"] = None
    hidden = {name: os.environ.get(name) for name in changes}
    _environment.apply(changes)
    return hidden


def obey_interrupts() -> None:
    """What a script starts with `&` ignores SIGINT, and would be killed with no clean-up."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        with contextlib.suppress(ValueError):  # Only the main thread may do this.
            signal.signal(signal.SIGINT, signal.default_int_handler)


class AttachedSession:
    # How many failures outside the quarantine unittest has reported in this process.
    unittest_failures = 0
    _latest: AttachedSession | None = None

    @classmethod
    def latest(cls) -> AttachedSession | None:
        return cls._latest

    @classmethod
    def has_begun(cls) -> bool:
        return Selection.has_had_a_call or cls.is_running()

    @classmethod
    def is_running(cls) -> bool:
        return cls._latest is not None and not (cls._latest._is_over or cls._latest.is_loading)

    @classmethod
    def for_unittest(cls) -> AttachedSession | None:
        """Takes the session that is waiting for a runner, or else begins and joins one."""
        session = cls._latest
        if session and session.is_loading and session._is_own():
            session.is_loading = False
            return session
        session = cls.begin()
        if session is not None:
            session.join(captures_output=False)
        return session

    @classmethod
    def end_loading(cls) -> None:
        """Call as another session begins, in the place of the one that unittest was to run."""
        if cls._latest and cls._latest.is_loading:
            cls._latest.end()

    @classmethod
    def begin(cls) -> AttachedSession | None:
        """Returns None inside another attached session, or if the supervisor is out of reach."""
        if SETTINGS_VARIABLE not in os.environ or cls.is_running():
            return None
        try:
            session = cls(os.environ[SETTINGS_VARIABLE])
        except OSError:
            return None
        cls.end_loading()
        if cls._latest:
            cls._latest.channel.close()
        cls._latest = session
        return session

    def __init__(self, settings_file: str) -> None:
        self.settings = read_settings(settings_file)
        self.selection = Selection(self.settings, is_worker=False)
        _preloadable.packages.update(self.settings["preload"])
        stem = f"{settings_file}.{os.getpid()}.{next(_session_numbers)}"
        self.capture = {"stdout": f"{stem}.out", "stderr": f"{stem}.err", "stack": f"{stem}.stack"}
        self._faults_path = f"{stem}.faults"
        self._faults = os.open(self._faults_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self.channel = AttachedChannel(self.settings["socket"])
        # What the session's end reports. It is set ahead, since Python may exit at any moment.
        self.exit_code = 0
        # Whether unittest has yet to run what it loads. Any other session may then take over.
        self.is_loading = False
        self._hidden_variables: _environment.Changes = {}
        self._is_over = False
        self._owner_pid = os.getpid()

    def join(self, *, captures_output: bool, xdist_run: str | None = None) -> None:
        wanted = self.settings["launcher_variables"]
        info = {
            "variables": {name: os.environ[name] for name in wanted if name in os.environ},
            "xdist_run": xdist_run,
            "captures_output": captures_output,
            "capture": self.capture,
            "fault_file": self._faults_path,
        }
        self.channel.joined(info)
        self.catch_faults()
        atexit.register(self.end)
        obey_interrupts()

    def catch_faults(self) -> None:
        """This process is not the supervisor's child, so only Python can name a fatal signal."""
        faulthandler.enable(self._faults)

    def hide_from_children(self) -> None:
        self._hidden_variables = hide_from_children()

    def is_for_this_shard(self, ids: Iterable[str]) -> bool:
        """A watched session runs whole, on the one shard that all its ranks and shards agree on."""
        names = unique_ids(ids)
        if self.settings["shard"] is None or not names:
            return True
        number, count = self.settings["shard"]
        files = sorted({name.partition("::")[0] for name in names})
        owner = zlib.crc32("\0".join(files).encode()) % count + 1
        self.channel.assigned(names, owner)
        return bool(owner == number)

    def announce(self, ids: Iterable[str]) -> list[str]:
        """Tells the supervisor which tests will run. Returns their ids, made unique."""
        names = unique_ids(ids)
        _coverage.checkpoint()
        self.channel.announced(names)
        return names

    def finish(self, last: dict[str, object], earlier: list[dict[str, object]]) -> None:
        _coverage.checkpoint()
        failed = last["outcome"] in ("failed", "error")
        if failed:
            flush_output()
        self.channel.finished(last, earlier)
        self.channel.flush()
        if failed:
            # Wait while the supervisor reads the output and decides whether the run goes on.
            self.channel.wait_for_resume()

    def end_again(self, code: int) -> None:
        """Corrects the exit status of a session that has ended, if its process now fails."""
        if code and self._is_own():
            self.channel.done(code, will_exit=True)

    def end(self, *, will_exit: bool = False) -> None:
        if self._is_over or not self._is_own():
            return
        Selection.has_had_a_call |= not self.is_loading
        self._is_over = True
        self.is_loading = False
        self.catch_faults()
        _environment.apply(self._hidden_variables)
        self.channel.done(self.exit_code, will_exit=will_exit)

    def _is_own(self) -> bool:
        return os.getpid() == self._owner_pid
