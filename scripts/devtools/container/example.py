"""The TransformerEngine example's jobs, with the tests' stand-in services and fake GPU driver."""

from __future__ import annotations

import importlib
import json
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from devtools.container import namespaces
from devtools.container.runner import Job, WorkFolder, input_variables

GPUS = 2


def _support(name: str) -> Any:
    """A module of `tests/support`, which has no types."""
    return importlib.import_module(f"support.{name}")


class Example:
    """Its services run until `stack` closes."""

    def __init__(self, stack: ExitStack, binary: Path, image: Path, folder: Path) -> None:
        self._folder = folder
        self._image = image
        self._runs = 0
        self.work = WorkFolder(folder / "work", binary)
        self._server = stack.enter_context(_support("git_server").GitServer(folder / "server"))
        self._service = stack.enter_context(_support("actions_service").ActionsService())
        self._recorder = stack.enter_context(_support("recorder").Recorder())

        # What a user's image adds to Debian: conda, with an environment, and the driver.
        self._layer = folder / "layer"
        opt = self._layer / "opt"
        examples = _support("examples")
        self._example = examples.Example(
            "transformer-engine", None, self._server, self._recorder, opt
        )
        self.files: dict[str, str] = self._example.files
        tiles = self._server.create("acme/tiles", private=True)
        self._example.repository.link("third_party/tiles", tiles)
        examples.environment(opt / "conda/envs/train")
        shutil.copy(self._example.env["MAMBA_EXE"], opt / "conda/bin")
        driver = _support("fake_gpus").build(opt / "gpus", GPUS)
        variables = {**self._example.env, **driver}
        self._image_env = {
            **{name: str(value).replace(str(opt), "/opt") for name, value in variables.items()},
            "MAMBA_EXE": "/opt/conda/bin/micromamba",
            "PATH": "/opt/conda/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        }
        self._user_id = examples.SECRETS["FLAGCICD_USER_ID"]

    @property
    def commit(self) -> str:
        return str(self._example.repository.head)

    @property
    def artifacts(self) -> list[bytes]:
        """The archives that the latest job has uploaded."""
        return [blob.content for blob in self._service.artifacts.values()]

    @property
    def metrics(self) -> list[bytes]:
        """The files that the latest job has sent to FlagCICD."""
        return [sent.parts["file"].get_payload(decode=True) for sent in self._recorder.requests]

    @contextmanager
    def job(self, suite: str, changes: Mapping[str, str]) -> Iterator[Job]:
        """Pushes the example with `changes`, and starts the container of the job for `suite`."""
        self._runs += 1
        self._service.blobs.clear()
        self._recorder.requests.clear()
        event = {"ref": "refs/heads/main", "before": self.commit}
        self._example.repository.commit({**self.files, **changes})
        env = {
            **self._image_env,
            "GITHUB_API_URL": self._server.url,
            "GITHUB_EVENT_NAME": "push",
            "GITHUB_JOB": "unit_test",
            "GITHUB_REF": "refs/heads/main",
            "GITHUB_REPOSITORY": "acme/demo",
            "GITHUB_RUN_ATTEMPT": "1",
            "GITHUB_RUN_ID": str(self._runs),
            "GITHUB_SERVER_URL": self._server.url,
            "GITHUB_SHA": self.commit,
            "GITHUB_WORKFLOW": "Unit tests",
        }
        # The environments under /opt/conda take their packages from this interpreter's.
        python = namespaces.Volume(Path(sys.prefix), os.path.abspath(sys.prefix))
        volumes = [*self.work.prepare_job(json.dumps(event)), python]
        folder = self._folder / f"job-{self._runs}"
        with namespaces.container(folder, self._image, self._layer, volumes) as container:
            yield Job(self.work, container, folder / "log", env, self._action_env(suite))

    def _action_env(self, suite: str) -> dict[str, str]:
        """What `.github/workflows/unit-tests.yml` makes of the example's call."""
        inputs = {
            "command": "run",
            "token": self._server.token,
            "matrix": json.dumps({"suite": suite}, indent=2),
            "checkout": "true",
            "fetch-depth": "0",
            "submodules": "recursive",
            "platform": "cuda",
            "device": "a100",
            "setup-script": "ci/build.sh",
            "env-json": '{"LOWBIT_ARCHS": "80;90", "CFLAGS": "-O2 -Wall"}',
            "suites": suite,
        }
        return {
            **input_variables(inputs),
            **self._service.env(),
            "JOB_LABEL": f"cuda-a100-{suite}",
            "FLAGCICD_USER_ID": self._user_id,
        }
