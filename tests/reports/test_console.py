"""The console's main outputs, whole. Each is compared with its file in `snapshots/`."""

import json
import re
import shutil
from pathlib import Path

import pytest

from support.fake_gpus import GIB
from support.history import HISTORY, write_history
from support.paths import REPOSITORY
from support.snapshots import without_machine

PASSING = """
    import pytest
    def test_passes(): pass
    @pytest.mark.skip(reason="needs Hopper")
    def test_skipped(): pass
    @pytest.mark.xfail(reason="known")
    def test_expected(): assert False
"""
FAILING = """
    import pytest
    @pytest.fixture
    def device(): raise OSError("no device")
    def test_passes(): pass
    def test_scale():
        print("loss 0.5")
        assert 6 * 7 == 41
    def test_set_up(device): pass
"""
CRASHING = """
    import os, signal
    def launch(): os.kill(os.getpid(), signal.SIGSEGV)
    def test_crashes():
        print("last words")
        launch()
    def test_after(): pass
"""
HANGING = """
    import time, pytest
    def wait_for_gpu(): time.sleep(600)
    @pytest.mark.timeout(1, method="thread")
    def test_hangs(): wait_for_gpu()
    def test_after(): pass
"""
FLAKY = """
    import os
    def test_flaky():
        was_tried = os.path.exists("tried")
        open("tried", "w").close()
        assert was_tried, "the first attempt"
    def test_broken(): assert False
"""
SEVERAL_SUITES = """
    quarantine: ["*::test_set_up"]
    suites:
      unit: {pytest: test_passing.py}
      kernels: {pytest: test_failing.py}
      files: {script: check.py, variants: {backend: {gloo: , mpi: {skip-on-os: linux}}}}
      qa: {run: echo building; exit 3}
"""
SET_UP = """
    env: {MODE: fast, HUB_TOKEN: not-to-be-shown}
    setup:
      - echo compiling with $HUB_TOKEN
      - {name: Export the architecture, run: echo ARCH=90 >> $GITHUB_ENV}
    suites:
      unit: {pytest: ., setup: echo for $ARCH alone}
"""
UNMET = """
    require: {gpus: 2, free-memory: 20GiB}
    suites:
      unit: {pytest: .}
      kernels: {pytest: ., require: {gpus: 1, compute-capability: 10.0}}
"""
SUITE_FILES = {
    "gpu-test.yml": SEVERAL_SUITES,
    "test_passing.py": PASSING,
    "test_failing.py": FAILING,
    "check.py": "print('checked')",
}
# Each snapshot's name, with the project's files and the flags of its run.
RUNS = {
    "green": (PASSING, []),
    "green-verbose": (PASSING, ["-v"]),
    "failure": (FAILING, []),
    "crash": (CRASHING, []),
    "timeout": (HANGING, []),
    "retry": (FLAKY, ["--retries", "1"]),
    "fail-fast": (FAILING, ["--fail-fast"]),
    "shard": (PASSING, ["--shard", "1/2"]),
    "no-tests": ("", []),
    "several-suites": (SUITE_FILES, []),
    "set-up": ({"gpu-test.yml": SET_UP, "test_it.py": PASSING}, []),
    "failed-set-up": ({"gpu-test.yml": "setup: echo no compiler; exit 9"}, []),
    "skipped": ({"gpu-test.yml": "skip-on-os: linux"}, []),
    "unknown-key": ({"gpu-test.yml": "suites:\n  unit:\n    pytest: .\n    timeot: 5"}, []),
    "wrong-value": ({"gpu-test.yml": "workers: many"}, []),
    "unmet-hardware": ({"gpu-test.yml": UNMET}, []),
    "unmet-package": ({"gpu-test.yml": "require: {imports: [absent], symbols: ['os:cube']}"}, []),
}


@pytest.fixture(autouse=True)
def fixed_machine(project, gpus):
    """One fake GPU and a fake torch, and tracebacks that show none of pytest's own frames."""
    gpus.plug(1)
    project.env.pop("CUDA_HOME", None)
    project.write({"pytest.ini": "[pytest]\naddopts = --tb=short"})
    project.install({"torch/__init__.py": "", "torch/version.py": "__version__ = '2.5.1'"})


def without_timing(text):
    """Replaces times and process ids, and drops the list of the tests that happened to be slow."""
    text = re.sub(r"\nSlowest\n(  .*\n)+", "", text)
    text = re.sub(r"\b\d+\.\d+s\b", "<time>", text)
    text = re.sub(r"0x[0-9a-f]{8,}", "<address>", text)
    text = re.sub(r"PYTHONHASHSEED=\d+", "PYTHONHASHSEED=<seed>", text)
    return re.sub(r"(?i)\b(pid|process|thread) \d+", r"\1 <id>", text)


def transcript(project, code, console):
    """Replaces what depends on the interpreter, the machine or chance, and adds the exit code."""
    text = without_machine(project, console).replace(project.env["PATH"], "<inherited>")
    text = text.replace(str(Path(project.python).parents[1]), "<prefix>")
    text = re.sub(r"(?m)^platform linux -- .*", "platform <versions>", text)
    text = re.sub(r"(?m)^  (FREE_PORT|TEMP_DIR)=.*", r"  \1=<new>", text)
    text = re.sub(r"(?m)^  CUDA_HOME=.*\n", "", text)
    return f"{text}[exit code {code}]\n"


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.thorough
def test_a_run(project, snapshot, name):
    files, flags = RUNS[name]
    project.write(files)
    run = project.run(*flags)
    snapshot(f"{name}.txt", transcript(project, run.code, without_timing(run.console)))


def test_a_run_on_github_has_log_groups_and_annotations(project, snapshot):
    project.write({**SUITE_FILES, "gpu-test.yml": SEVERAL_SUITES + "    setup: echo compiling"})
    run = project.run(env={"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(project.root)})
    snapshot("github.txt", transcript(project, run.code, without_timing(run.console)))


@pytest.mark.parametrize(("name", "parts"), [("merge", "shards"), ("merge-incomplete", "shards/1")])
def test_a_merge(project, snapshot, name, parts):
    # These shards were recorded once, so their times are the same in every run.
    release = REPOSITORY / "tests/compatibility/released/0.1.0"
    shutil.copytree(release / "project", project.root, dirs_exist_ok=True)
    shutil.copytree(release / "shards", project.root / "shards")
    run = project.finish(project.spawn(["merge", parts, "--python", project.python]))
    snapshot(f"{name}.txt", transcript(project, run.code, run.console))


def test_a_plan(project, snapshot):
    suites = {"unit": {"pytest": "."}, "qa": {"run": "true"}, "new": {"pytest": "."}}
    config = {"shards": {"target": "10m", "max": 6}, "suites": suites}
    project.write({"gpu-test.yml": json.dumps(config)})
    write_history(project, unit={f"test_{n}": 60 for n in range(25)}, qa={"true": 900})
    run = project.finish(project.spawn(["plan", *HISTORY]))
    snapshot("plan.txt", transcript(project, run.code, run.console))


def test_a_probe(project, gpus, snapshot):
    gpus.plug(3)
    # Process 1 always exists, and its id is as wide on every machine.
    gpus.hold(1, 70 * GIB, pid=1)
    gpus.fail(2, "ecc")
    run = project.finish(project.spawn(["probe"]))
    console = re.sub(r"/dev/shm [\d.]+ \w+", "/dev/shm <size>", run.console)
    snapshot("probe.txt", transcript(project, run.code, console))
