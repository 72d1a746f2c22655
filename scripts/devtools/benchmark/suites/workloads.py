"""The test suites that are timed: two real ones from PyPI, and generated ones."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from devtools import cache
from devtools.commands import Failure, run
from devtools.environments import BENCH


@dataclass(frozen=True)
class Workload:
    """A project folder, which is copied for each run, and the arguments to give pytest there."""

    folder: Path
    files: tuple[str, ...]
    options: tuple[str, ...] = ("-q",)
    # Each test's expected outcome in a generated suite. For a real suite, plain pytest decides.
    outcomes: tuple[tuple[str, str], ...] | None = None

    @property
    def arguments(self) -> list[str]:
        return [*self.options, *self.files]


def linear_operator() -> Workload:
    folder = _source_of("linear_operator", "0.6.1")
    operators = ("dense", "diag", "identity", "zero", "permutation", "triangular", "toeplitz")
    files = _matching(
        folder,
        "test/functions/test_*.py",
        "test/utils/test_*.py",
        "test/test_settings.py",
        *(f"test/operators/test_{name}_linear_operator.py" for name in operators),
    )
    return Workload(folder, files)


def pytorch_optimizer() -> Workload:
    folder = _source_of("pytorch_optimizer", "4.1.0")
    topics = (
        "gradients",
        "create_optimizer",
        "loss_functions",
        "lr_schedulers",
        "wrapper_optimizers",
    )
    files = _matching(
        folder,
        "tests/optimizers/test_[a-k]*.py",
        "tests/utils/test_*.py",
        *(f"tests/test_{topic}.py" for topic in topics),
    )
    return Workload(folder, files, ("-q", "--no-cov", "-k", "not compile"))


def crashing() -> Workload:
    """200 small torch tests in 10 files. Every tenth one segfaults."""
    multiply = "assert (torch.ones(8, 8) @ torch.ones(8, 8)).sum() == 512"
    segfault = "ctypes.string_at(0)"
    tests = [(segfault, "failed") if n % 10 == 5 else (multiply, "passed") for n in range(20)]
    return _generated("crashing", 10, "import ctypes\n\nimport torch\n", tests)


def trivial(count: int) -> Workload:
    """Tests that do nothing, 100 to a file, so that only the runner's own cost is left."""
    return _generated(f"trivial-{count}", count // 100, "", [("pass", "passed")] * 100)


def _generated(name: str, file_count: int, imports: str, tests: list[tuple[str, str]]) -> Workload:
    """Generates identical test files. `tests` has the body and outcome of each test in a file."""
    files = tuple(f"test_{number:03}.py" for number in range(file_count))
    text = imports + "".join(
        f"\n\ndef test_{number}():\n    {body}\n" for number, (body, _) in enumerate(tests)
    )
    contents = {"pytest.ini": "[pytest]\n", **dict.fromkeys(files, text)}

    def write(folder: Path) -> None:
        folder.mkdir()
        for file, content in contents.items():
            (folder / file).write_text(content)

    outcomes = tuple(
        (f"{file}::test_{number}", outcome)
        for file in files
        for number, (_, outcome) in enumerate(tests)
    )
    folder = cache.filled(f"workloads/{name}", f"{file_count}\n{text}", write)
    return Workload(folder, files, outcomes=outcomes)


def _source_of(package: str, version: str) -> Path:
    """The unpacked source release, with bytecode for the library but none for its tests."""
    release = f"{package}-{version}"

    def fetch(folder: Path) -> None:
        folder.mkdir()
        python = BENCH.program("python")
        options = ["--quiet", "--no-binary=:all:", "--no-deps", "--no-build-isolation"]
        run([python, "-I", "-m", "pip", "download", *options, f"{package}=={version}"], cwd=folder)
        run(["tar", "--no-same-owner", "-xzf", f"{release}.tar.gz"], cwd=folder)
        run([python, "-I", "-m", "compileall", "-q", f"{release}/{package}"], cwd=folder)

    return cache.filled(f"workloads/{package}", "\n".join([release, *BENCH.conda]), fetch) / release


def _matching(folder: Path, *patterns: str) -> tuple[str, ...]:
    files: list[str] = []
    for pattern in patterns:
        matches = sorted(str(file.relative_to(folder)) for file in folder.glob(pattern))
        if not matches:
            raise Failure(f"nothing in {folder} matches {pattern}", "delete that folder's parent")
        files += matches
    return tuple(files)
