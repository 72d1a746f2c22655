"""One session of pytest or unittest, as the supervisor sees it."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import importlib
import itertools
import os
import sys
from typing import Any, Iterable

from gpu_test import _environment, _coverage
from gpu_test._protocol.channel import encodable, read_settings
from gpu_test._protocol.messages import AttachedChannel

_SETTINGS_VARIABLE = "GPU_TEST_ATTACH"
# Set by an xdist controller, for its workers.
XDIST_RUN = "GPU_TEST_XDIST_RUN"
_numbers = itertools.count()


def adapt(adapter: str, module: Any) -> None:
    """Called once pytest's or unittest's `module` has been imported."""
    if adapter == "in_unittest":
        importlib.import_module("gpu_test._attach.in_unittest").adapt(module)
        return
    plain = module.get_config

    # Unlike `-p` or PYTEST_PLUGINS, this cannot be overwritten, and is not inherited.
    def get_config(*args: Any, **options: Any) -> Any:
        config = plain(*args, **options)
        version = getattr(sys.modules["_pytest"], "__version__", "0.0")
        try:
            if [int(part) for part in version.split(".")[:2]] < [6, 2]:
                raise ImportError(f"pytest {version} is older than 6.2")
            importlib.import_module("gpu_test._attach.in_pytest").attach(config)
        except Exception as error:
            print(f"gpu-test cannot report on this pytest's tests: {error}", file=sys.stderr)
        return config

    module.get_config = get_config


class Visit:
    _latest: Visit | None = None

    @classmethod
    def begin(cls) -> Visit | None:
        """Returns None within another visit, and where the supervisor is out of reach."""
        if _SETTINGS_VARIABLE not in os.environ or (cls._latest and not cls._latest._is_over):
            return None
        try:
            visit = cls(os.environ[_SETTINGS_VARIABLE])
        except OSError:
            return None
        if cls._latest:
            cls._latest.channel.close()
        cls._latest = visit
        return visit

    def __init__(self, settings_file: str) -> None:
        self.settings = read_settings(settings_file)
        stem = f"{settings_file}.{os.getpid()}.{next(_numbers)}"
        self.capture = {"stdout": f"{stem}.out", "stderr": f"{stem}.err"}
        self._faults_path = f"{stem}.faults"
        self._faults = os.open(self._faults_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self.channel = AttachedChannel(self.settings["socket"])
        self._hidden: dict[str, str | None] = {}
        self._is_over = False
        self._owner = os.getpid()

    def join(self, *, captures_output: bool, xdist_run: str | None = None) -> None:
        wanted = self.settings["launcher_variables"]
        joined = {
            "variables": {name: os.environ[name] for name in wanted if name in os.environ},
            "xdist_run": xdist_run,
            "captures_output": captures_output,
            "capture": self.capture,
            "fault_file": self._faults_path,
        }
        self.channel.joined(joined)
        self.catch_faults()
        atexit.register(self.end)

    def catch_faults(self) -> None:
        """This process is not the supervisor's child, so only Python can name a fatal signal."""
        faulthandler.enable(self._faults)

    def hide(self) -> None:
        """Whatever the tests start is their own business, and gets the script's environment."""
        site = os.path.join(os.path.dirname(os.environ.get(_SETTINGS_VARIABLE, "")), "site")
        path = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        changes: dict[str, str | None] = {_SETTINGS_VARIABLE: None, XDIST_RUN: None}
        changes["PYTHONPATH"] = os.pathsep.join(entry for entry in path if entry != site) or None
        if os.environ.get("BASH_ENV", "").startswith(site):
            changes["BASH_ENV"] = os.environ.get("GPU_TEST_OWN_BASH_ENV") or None
        self._hidden = {name: os.environ.get(name) for name in changes}
        _environment.apply(changes)

    def announce(self, ids: Iterable[str]) -> list[str]:
        """Returns the names that the tests go by."""
        names: dict[str, None] = {}
        for id in map(encodable, ids):
            repeats = (f"{id} #{count}" for count in itertools.count(2))
            names[next(name for name in itertools.chain([id], repeats) if name not in names)] = None
        _coverage.checkpoint()
        self.channel.announced(list(names))
        return list(names)

    def finish(self, last: dict[str, object], earlier: list[dict[str, object]]) -> None:
        _coverage.checkpoint()
        failed = last["outcome"] in ("failed", "error")
        if failed:
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
        self.channel.finished(last, earlier)
        self.channel.flush()
        if failed:
            # What comes after a failure is for the supervisor to say.
            self.channel.receive()

    def end(self, code: int = 0, *, is_leaving: bool = False) -> None:
        if self._is_over or os.getpid() != self._owner:
            return
        self._is_over = True
        self.catch_faults()
        _environment.apply(self._hidden)
        if is_leaving:
            self.channel.will_exit()
        self.channel.done(code)
