"""The jobs, and what must hold after each. `scripts/check-container` runs this in its namespaces.

All jobs use one workspace, so each also meets what the one before it has left.
"""

from __future__ import annotations

import io
import json
import os
import sys
import zipfile
from contextlib import ExitStack
from pathlib import Path
from signal import SIGCONT
from xml.etree import ElementTree

from devtools import results
from devtools.commands import Failure, exit_after, run, say
from devtools.container.example import GPUS, Example
from devtools.container.namespaces import has_come
from devtools.container.runner import Job, Step

_REPORTS = ("junit.xml", "report.html", "results.json", "summary.md")
# How long `post` waits after each of its two signals, for a run that it takes to be alive.
_GRACE_SECONDS = 7

_USES_GIT = """

def test_git_accepts_the_workspace():
    import subprocess
    for folder in (".", "third_party/tiles"):
        subprocess.run(["git", "-C", folder, "status"], check=True)
"""
_CRASHES = """
import ctypes, mmap, subprocess

def test_before():
    pass

def test_segfault():
    subprocess.run("trap '' TERM; setsid sleep 3600 &", shell=True, check=True)
    ctypes.string_at(0)

def test_out_of_shared_memory():
    with open("/dev/shm/batch", "w+b") as file:
        file.truncate(100 << 20)
        mmap.mmap(file.fileno(), 0).write(bytes(100 << 20))

def test_after():
    pass

def test_the_largest():
    pass
"""
_HANGS = """
import os, subprocess, time

def test_before():
    pass

def test_hangs(capfd):
    subprocess.run("trap '' TERM; setsid sleep 3600 &", shell=True, check=True)
    open(f"/tmp/hanging-{os.environ.get('RANK', 0)}", "w").close()
    while not os.path.exists("/tmp/speak"):
        time.sleep(0.05)
    with capfd.disabled():
        print("more than a pipe holds\\n" * 10_000, flush=True)
    open("/tmp/spoken", "w").close()
    time.sleep(3600)

def test_after():
    pass
"""
_INTERRUPTED = {
    "test_before": "passed",
    "test_hangs": "unfinished",
    "test_after": "unfinished",
}


class Checks:
    """Goes on after a check has failed, so that one run shows all that is wrong."""

    def __init__(self, example: Example) -> None:
        self._example = example
        self._out = example.work.workspace / "gpu-test-results"
        self.count = 0
        self.failed = 0

    def expect(self, what: str, actual: object, expected: object) -> None:
        self.count += 1
        if actual != expected:
            self.failed += 1
            say(f"  FAILED {what}: expected {expected!r}, got {actual!r}")

    def imitation(self) -> None:
        say("the container itself")
        with self._example.job("pytorch_debug", {}) as job:
            said = job.shell("id -u; stat -c %u . ~; df -m --output=size /dev/shm | tail -1").log
            self.expect("user, owners and /dev/shm", said.split(), ["0", "1001", "1001", "64"])
            self.expect("network devices", job.shell("ls /sys/class/net").log.split(), ["lo"])
            job.shell("sleep 3600 &")
            [orphan] = job.container.processes()
            job.shell(f"kill {orphan.pid}")
            has_come(lambda: not _live(job))
            states = [process.is_zombie for process in job.container.processes()]
            self.expect("its zombie stays", states, [True])

    def passing(self, suite: str, changes: dict[str, str], tests: list[str]) -> None:
        say(f"{suite}, passing")
        with self._example.job(suite, changes) as job:
            main = job.main().finish()
            self._ended(job, main, 0, "passed", dict.fromkeys(tests, "passed"))
            [found] = json.loads((self._out / "results.json").read_bytes())["suites"]
            self.expect("GPUs", len(found["gpus"]), GPUS)

            git = "git rev-parse HEAD; git -C third_party/tiles ls-files"
            said = job.shell(git).log.split()
            self.expect("git in a later step", said, [self._example.commit, "README"])
            refusal = job.shell("env -i git status").log
            self.expect("git refuses without our variables", "dubious ownership" in refusal, True)
            self._idle_post(job, main)

    def crashing(self) -> None:
        say("pytorch_unittest, crashing")
        with self._example.job("pytorch_unittest", {"tests/test_scaling.py": _CRASHES}) as job:
            main = job.main().finish()
            outcomes = dict.fromkeys(["test_the_largest", "test_before", "test_after"], "passed")
            crashes = {"test_segfault": "SIGSEGV", "test_out_of_shared_memory": "SIGBUS"}
            self._ended(job, main, 1, "failed", {**outcomes, **dict.fromkeys(crashes, "failed")})
            errors = [line for line in main.log.splitlines() if line.startswith("::error ")]
            tests = {_short(id): test for id, test in results.tests_in(self._out).items()}
            for name, signal in crashes.items():
                test = tests.get(name, {})
                self.expect(f"cause of {name}", test.get("cause"), "crash")
                self.expect(f"{signal} in its message", signal in test.get("message", ""), True)
                self.expect(f"{name} is annotated", any(name in line for line in errors), True)
                self.expect(f"{name} is in the summary", name in main.summary, True)
            self._idle_post(job, main)

    def cancelled(self, suite: str, file: str, ranks: int, *, prints: bool) -> None:
        say(f"{suite}, cancelled{' and then printing' if prints else ''}")
        with self._example.job(suite, {file: _HANGS}) as job:
            main = _start_hanging(job, ranks)
            main.leave()
            if prints:
                job.shell("touch /tmp/speak")
                has_come(lambda: _exists(job, "spoken") or main.process.poll() is not None)
                self.expect("a closed log lets the test go on", _exists(job, "spoken"), True)
            self.expect("exit code before post", main.process.poll(), None)
            self._finishing_post(job, main)
            self.expect("exit code", _exit_code(main), 143)
            self._left_nothing(job)
        self._runner_can_go_on()

    def killed(self) -> None:
        say("pytorch_debug, killed and not reaped")
        with self._example.job("pytorch_debug", {"tests/test_debug.py": _HANGS}) as job:
            main = _start_hanging(job, 1)
            processes = job.container.processes()
            launcher = min(p.pid for p in processes if p.command.endswith("index.js"))
            binary = min(p.pid for p in processes if p.command.endswith("action main"))
            # A stopped launcher reaps nothing, so `post` finds the run as a zombie.
            job.shell(f"kill -STOP {launcher}; kill -KILL {binary}")
            main.leave()
            post = self._finishing_post(job, main)
            self.expect("post does not wait for the zombie", post.seconds < _GRACE_SECONDS, True)
            job.shell(f"kill -CONT {launcher}")
            # nsenter stops when its child does.
            os.killpg(main.process.pid, SIGCONT)
            self.expect("exit code", _exit_code(main), 137)
            # With the run gone, its keepers end the tests in their own time.
            has_come(lambda: not _live(job), _GRACE_SECONDS)
            self._left_nothing(job)
        self._runner_can_go_on()

    def _ended(
        self, job: Job, main: Step, code: int, status: str, outcomes: dict[str, str]
    ) -> None:
        self.expect("exit code", main.process.returncode, code)
        if main.process.returncode != code:
            say(main.log[-4000:])
        self._reported(main, status, outcomes)
        self._left_nothing(job)
        left = [path.name for path in (job.container.root / "tmp").glob("gpu-test-*")]
        self.expect("temporary folders", left, [])
        written = {name: _read(self._out / name) for name in ("results.json", "coverage.json")}
        uploaded = [zipfile.ZipFile(io.BytesIO(archive)) for archive in self._example.artifacts]
        same = [archive.read("results.json") == written["results.json"] for archive in uploaded]
        self.expect("the artifact has the results", same, [True])
        if status == "passed":
            same = [sent == written["coverage.json"] for sent in self._example.metrics]
            self.expect("FlagCICD has the coverage", same, [True])

    def _reported(self, step: Step, status: str, outcomes: dict[str, str]) -> None:
        missing = [name for name in _REPORTS if not _read(self._out / name)]
        if missing:
            raise Failure(f"no {', '.join(missing)}; the step said:\n{step.log[-4000:]}")
        found = json.loads((self._out / "results.json").read_bytes())
        self.expect("commit", found["commit"], self._example.commit)
        self.expect("status", found["status"], status)
        tests = results.tests_in(self._out)
        self.expect("outcomes", {_short(id): t["outcome"] for id, t in tests.items()}, outcomes)
        cases = ElementTree.parse(self._out / "junit.xml").iter("testcase")
        passed = {case.get("name"): not _has_verdict(case) for case in cases}
        self.expect("passes in junit.xml", passed, {n: o == "passed" for n, o in outcomes.items()})
        self.expect("the journal stays", (self._out / "journal.jsonl").exists(), False)
        summary = (self._out / "summary.md").read_text()
        self.expect("the step has the summary", step.summary.strip() == summary.strip(), True)
        self.expect("output `status`", step.outputs.get("status"), status)
        out = f"/__w/{self._out.relative_to(self._example.work.path)}"
        self.expect("output `results-dir`", step.outputs.get("results-dir"), out)

    def _idle_post(self, job: Job, main: Step) -> None:
        post = job.post(main)
        did = (post.process.returncode, post.log, post.summary)
        self.expect("post's exit code, log and summary", did, (0, "", ""))
        self._runner_can_go_on()

    def _finishing_post(self, job: Job, main: Step) -> Step:
        post = job.post(main)
        self.expect("post's exit code", post.process.returncode, 0)
        self._reported(post, "cancelled", _INTERRUPTED)
        return post

    def _left_nothing(self, job: Job) -> None:
        self.expect("live processes", _live(job), [])
        # `batch` is the crashing test's own.
        left = set(os.listdir(job.container.root / "dev/shm")) - {"batch"}
        self.expect("files in /dev/shm", sorted(left), [])

    def _runner_can_go_on(self) -> None:
        work = self._example.work
        self.expect("files that the runner cannot read", work.unreadable(), [])
        self.expect("files that the runner cannot delete", work.empty_temp(), [])


def _start_hanging(job: Job, ranks: int) -> Step:
    main = job.main()
    names = [f"hanging-{rank}" for rank in range(ranks)]
    main.run_until("the test hangs", lambda: all(_exists(job, name) for name in names))
    return main


def _exit_code(step: Step) -> int | None:
    has_come(lambda: step.process.poll() is not None, 2 * _GRACE_SECONDS)
    return step.process.poll()


def _exists(job: Job, name: str) -> bool:
    return (job.container.root / "tmp" / name).exists()


def _live(job: Job) -> list[str]:
    return [process.command for process in job.container.processes() if not process.is_zombie]


def _read(file: Path) -> bytes:
    return file.read_bytes() if file.exists() else b""


def _short(id: str) -> str:
    return id.rpartition("::")[2]


def _has_verdict(case: ElementTree.Element) -> bool:
    return any(child.tag in ("failure", "error", "skipped") for child in case)


def main() -> None:
    binary, image, folder = map(Path, sys.argv[1:])
    os.umask(0o022)
    run(["ip", "link", "set", "lo", "up"])
    with ExitStack() as stack:
        example = Example(stack, binary, image, folder)
        checks = Checks(example)
        checks.imitation()
        debug = "tests/test_debug.py"
        checks.passing(
            "pytorch_debug",
            {debug: example.files[debug] + _USES_GIT},
            ["test_values_out_of_range_are_found", "test_git_accepts_the_workspace"],
        )
        checks.crashing()
        checks.cancelled("pytorch_debug", debug, 1, prints=True)
        checks.passing(
            "pytorch_unittest",
            {},
            ["test_the_largest_may_be_negative", "test_values_fill_the_range"],
        )
        checks.cancelled("pytorch_distributed_unittest", "tests/test_ranks.py", 2, prints=False)
        checks.killed()
        checks.passing("pytorch_distributed_unittest", {}, ["test_all_ranks_use_one_scale"])
    if checks.failed:
        raise Failure(
            f"{checks.failed} of {checks.count} checks failed", "`--keep` keeps each job's log"
        )
    say(f"All {checks.count} checks passed.")


if __name__ == "__main__":
    exit_after(main)
