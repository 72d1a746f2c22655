"""Takes the supervisor's requests: a module to preload, or a worker to fork."""

from __future__ import annotations

import gc
import importlib
import json
import os
import select
import signal
import sys
import time
from typing import Any

from _pytest.config import default_plugins

from gpu_test import _coverage
from gpu_test._origin import Origins
from gpu_test._protocol.channel import Channel
from gpu_test._snapshot import fast_exit, hazards, keeper
from gpu_test._snapshot.entropy import Entropy
from gpu_test._snapshot.preload import Preload
from gpu_test._snapshot.preloaded import PreloadedModules
from gpu_test._snapshot.requests import Requests


class Server:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.preloaded = PreloadedModules()
        self._origins = Origins(settings["project_folders"])
        self._import_limit: float = settings["import_limit_seconds"]
        self._entropy = Entropy()
        self._tried: set[str] = set()
        # The subpackages that hold an unsafe module, each with a dot at its end.
        self._unsafe_packages: tuple[str, ...] = ()
        self._channel = Channel(settings["socket"])

    def serve(self) -> tuple[str, int]:
        """Returns only in a forked worker, with its settings file and the pipe for its output."""
        # Collecting garbage would only slow imports, and copy pages that workers could share.
        gc.disable()
        for name in default_plugins:
            importlib.import_module(f"_pytest.{name}")
        hazard = hazards.before_imports()
        if hazard is not None:
            self._send_note(f"workers start cold: {hazard}")
            os._exit(0)
        _coverage.preload()
        ending = fast_exit.Ending(self.preloaded)
        requests = Requests(self._channel.fileno())
        while True:
            request = requests.receive() or os._exit(0)
            if "preload" in request:
                self._follow_hint(request["preload"])
                continue
            lifeline, output = requests.take_descriptors()
            ending.look_for_leak_checks()
            gc.freeze()
            if keeper.fork_worker(lifeline, output, requests.close):
                self._entropy.reseed()
                ending.begin_worker()
                gc.enable()
                return request["fork"]["settings_file"], output

    def _send_note(self, text: str) -> None:
        self._channel.send("note", {"text": text}, from_any_process=True)

    def _follow_hint(self, hint: dict[str, Any]) -> None:
        name = hint["module"]
        if name in self._tried or name in sys.modules or name in self.preloaded:
            return
        if name.startswith(self._unsafe_packages):
            return
        env = dict(pair for pair in hint["env"].items() if not self.preloaded.wrote(*pair))
        # Variables that one file or test set for its own import would be wrong for other workers.
        if not any(key in env or key not in hint["env"] for key in hint["local_env"]):
            self._preload(name, env, hint["file"])

    def _preload(self, name: str, env: dict[str, str | None], file: str | None) -> None:
        """Imports in a fork of this process, which takes its place only if it is still safe.

        An import that starts CUDA, crashes or hangs therefore loses none of the earlier preloads.
        """
        self._tried.add(name)
        reader, writer = os.pipe()
        trial = os.fork()
        if trial == 0:
            os.close(reader)
            start = time.monotonic()
            preload = Preload(self.preloaded, self._origins, self._entropy)
            hazard = preload.run(name, env, file)
            os.write(writer, json.dumps([hazard, preload.libraries[:200]]).encode())
            if hazard is not None:
                os._exit(0)
            os.close(writer)
            fast_exit.disown_finalizers()
            seconds = time.monotonic() - start
            with_env = f", with {', '.join(sorted(env))} as the suite sets it" if env else ""
            self._send_note(f"preloaded {name} in {seconds:.2f}s{with_env}")
            return

        os.close(writer)
        if select.select([reader], [], [], self._import_limit)[0]:
            answer = os.read(reader, 1 << 16)
        else:
            answer = json.dumps([f"importing it took over {self._import_limit:g}s", []]).encode()
        hazard, libraries = json.loads(answer or '["importing it crashed",[]]')
        if hazard is None:
            os._exit(0)  # The trial process is now the snapshot.
        os.close(reader)
        os.kill(trial, signal.SIGKILL)
        self._send_note(f"{name} is imported cold in each worker: {hazard}")
        # Its neighbours are mostly unsafe too. `torch.compile` imports dozens of those,
        # and each trial would hold up the next worker for seconds.
        package = name.rpartition(".")[0]
        if "." in package:
            self._unsafe_packages += (f"{package}.",)
        # The libraries that the module imports, such as torch, may still be safe to preload.
        for library in libraries:
            if library not in self._tried and library not in self.preloaded:
                self._preload(library, env, None)
