"""The ways in which gpu-test runs a project. A new mode is a line in `MODES`."""

from __future__ import annotations

import json
import shlex
from dataclasses import dataclass

OUT = "gpu-test-results"
SCRIPT_COMMAND = "bash qa.sh"
# A suite that runs beside the project's, and holds a GPU.
NEIGHBOUR = "neighbour"
_LEASES = "--gpus-per-worker 1"
_PROGRAM = "import sys, pytest; sys.exit(pytest.main(sys.argv[1:]))"


@dataclass(frozen=True)
class Mode:
    name: str
    flags: str = ""
    pytest_flags: str = ""
    # Whether tests run in other processes or another order than in one pytest.
    divides: bool = False
    retries: bool = False
    # Whether the further attempt of `retries` is a second run, which resumes the first.
    resumes: bool = False
    # Whether the command line names the project's folder as its test.
    names_tests: bool = False
    quarantines: bool = False
    shards: int = 0
    # The text of a `run` suite's script, in which `{pytest}` stands for plain pytest's command,
    # and `{program}` for a Python program that calls pytest.
    script: str = ""
    # More keys of that suite.
    keys: tuple[tuple[str, object], ...] = ()
    has_neighbour: bool = False

    @property
    def has_leases(self) -> bool:
        return "--gpus-per-worker" in self.flags or "gpus-per-worker" in dict(self.keys)

    @property
    def is_watched(self) -> bool:
        """Whether the script's pytest runs its own loop, and so is not restarted."""
        return ("fork", False) in self.keys

    @property
    def isolates_files(self) -> bool:
        return "--isolate file" in self.flags or ("isolate", "file") in self.keys

    @property
    def controller_has_last_word(self) -> bool:
        """With isolation, a worker that collects everything decides on a suite with no tests."""
        is_parallel = "-j 2" in self.flags or ("workers", 2) in self.keys
        return bool(self.pytest_flags) or (is_parallel and not self.isolates_files)

    def files(self, plain_command: list[str], quarantine: list[str]) -> dict[str, str]:
        files = {}
        config: dict[str, object] = {}
        if quarantine:
            config["quarantine"] = quarantine
        if self.script:
            config["suites"] = {"qa": {"run": SCRIPT_COMMAND, **dict(self.keys)}}
            python, _, _, *arguments = plain_command
            program = shlex.join([python, "-c", _PROGRAM, *arguments])
            pytest = shlex.join(plain_command)
            files["qa.sh"] = self.script.format(pytest=pytest, program=program) + "\n"
        if self.has_neighbour:
            config["concurrent-suites"] = True
            neighbour = {"run": "sleep 0.5", "max-gpus": 1}
            config["suites"] = {NEIGHBOUR: neighbour, "qa": {"pytest": None}}
        if config:
            files["gpu-test.yml"] = json.dumps(config, ensure_ascii=False) + "\n"
        return files

    def commands(self, binary: str, python: str, arguments: list[str]) -> list[list[str]]:
        """The last command leaves the whole run's results in `OUT`."""
        tests = ["."] if self.names_tests else []
        run = [binary, "run", *tests, "--python", python, *self.flags.split()]
        if self.retries and not self.resumes:
            run += ["--retries", "1"]
        arguments = [*self.pytest_flags.split(), *arguments]
        rest = ["--", *arguments] if arguments and not self.script else []
        if self.resumes:
            return [[*run, *rest], [*run, "--resume", OUT, *rest]]
        if not self.shards:
            return [[*run, *rest]]
        folders = {f"{n}/{self.shards}": f"shard-{n}" for n in range(1, self.shards + 1)}
        shards = [[*run, "--shard", shard, "--out", out, *rest] for shard, out in folders.items()]
        return [*shards, [binary, "merge", *folders.values(), "--out", OUT]]


MODES = (
    Mode("default"),
    Mode("workers", "-j 2", divides=True),
    Mode("dash-n", pytest_flags="-n 1"),
    Mode("isolated-workers", "-j 2 --isolate file", divides=True),
    Mode("isolate-file", "--isolate file", divides=True),
    Mode("isolate-test", "--isolate test", divides=True),
    Mode("retries", retries=True),
    Mode("workers-retries", "-j 2", divides=True, retries=True),
    Mode("resumed", divides=True, retries=True, resumes=True),
    Mode("workers-resumed", "-j 2", divides=True, retries=True, resumes=True),
    Mode("named", names_tests=True),
    Mode("quarantine", quarantines=True),
    Mode("shards", divides=True, shards=2),
    Mode("parallel-shards", "-j 2", divides=True, shards=2),
    Mode("isolated-shards", "--isolate file", divides=True, shards=2),
    Mode("script", script="{pytest}"),
    Mode("script-goes-on", script="{pytest} || true"),
    Mode("script-quarantine", script="{pytest}", quarantines=True),
    Mode("script-workers", script="{pytest} || true", keys=(("workers", 2),), divides=True),
    Mode("script-isolate", script="{pytest}", keys=(("isolate", "file"),), divides=True),
    Mode("program-retries", script="{program}", retries=True),
    Mode("script-shards", script="{pytest}", keys=(("shard-by", "test"),), divides=True, shards=2),
    Mode("leases", f"{_LEASES} -j 2", divides=True),
    Mode("one-lease", f"{_LEASES} -j 1", divides=True),
    Mode("isolated-leases", f"{_LEASES} -j 2 --isolate file", divides=True),
    Mode("leased-shards", f"{_LEASES} -j 2", divides=True, shards=2),
    Mode("concurrent", f"{_LEASES} -j 2", divides=True, retries=True, has_neighbour=True),
    Mode(
        "script-leases",
        script="{pytest}",
        keys=(("workers", 2), ("gpus-per-worker", 1)),
        divides=True,
    ),
    Mode("watched", script="{pytest} || true", keys=(("fork", False),)),
)
