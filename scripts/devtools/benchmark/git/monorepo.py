"""A checkout of 100,000 files, with 10,000 changed by its last commit and some work on top."""

from __future__ import annotations

import hashlib
import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from devtools import cache
from devtools.benchmark.git import repository
from devtools.benchmark.git.repository import source_text
from devtools.benchmark.trial import Trial

_GROUPS = ("core", "kernels", "models", "data", "train", "serve", "eval", "tools", "labs", "vendor")
_TOPICS = ("attn", "gemm", "conv", "norm", "quant", "sparse", "optim", "graph", "audio", "vision")
_AREAS = {
    "src": ("py", "py", "py", "pyi", "json"),
    "csrc": ("cu", "cuh", "cpp", "h", "hpp"),
    "tests": ("py", "py", "py", "yml", "yaml"),
    "docs": ("md", "md", "rst", "txt", "svg"),
}


@dataclass(frozen=True, order=True)
class Change:
    path: str
    status: str
    old_path: str = ""


@dataclass(frozen=True)
class Monorepo:
    """A generated repository. Its lists of changes come from the generator, not from `git diff`."""

    folder: Path
    files: int
    committed: list[Change]
    uncommitted: list[Change]


def monorepo(trial: Trial) -> Monorepo:
    paths = list(_paths())
    # Ordering by hash scatters the changes over the tree, the same way in every version of Python.
    pick = iter(sorted(paths, key=lambda path: hashlib.sha256(path.encode()).digest()))
    take = partial(itertools.islice, pick)
    # With over 1000 x 1000 pairs of added and deleted files, git looks for exact renames only.
    # With fewer it would compare contents, and be a much slower peer.
    committed = [
        *(Change(path, "modified") for path in take(7_000)),
        *(Change(path.replace("/unit_", "/new_"), "added") for path in take(1_500)),
        *(Change(path, "deleted") for path in take(1_100)),
        *(Change(f"attic/{path}", "renamed", path) for path in take(400)),
    ]
    uncommitted = [
        *(Change(path, "modified") for path in take(30)),
        *(Change(path.replace("/unit_", "/draft_"), "added") for path in take(20)),
    ]
    ignored = [f"{path}.o" for path in take(200)]

    def generate(folder: Path) -> None:
        tree = folder / "checkout"
        first = [repository.write(path, source_text(path)) for path in paths]
        first.append(repository.write(".gitignore", "*.o\n"))
        repository.create(trial, tree / ".git", first, map(_edit, committed))
        trial.output_of(["git", "-C", tree, "reset", "--quiet", "--hard"])
        for path in [*(change.path for change in uncommitted), *ignored]:
            (tree / path).write_text(_edited_text(path))
        # git always rereads a file that was modified in the same second as the index was written.
        time.sleep(1)
        trial.output_of(["git", "-C", tree, "update-index", "--force-write-index"])

    recipe = Path(__file__).read_text() + Path(repository.__file__).read_text()
    folder = cache.filled("workloads/monorepo", recipe, generate)
    return Monorepo(folder / "checkout", len(paths), committed, uncommitted)


def _paths() -> Iterator[str]:
    places = itertools.product(_GROUPS, _TOPICS, _AREAS, range(10), range(25))
    for number, (group, topic, area, part, _) in enumerate(places):
        yield f"{group}/{topic}/{area}/part_{part}/unit_{number}.{_AREAS[area][number % 5]}"


def _edit(change: Change) -> str:
    if change.status == "deleted":
        return repository.delete(change.path)
    if change.status == "renamed":
        return repository.rename(change.old_path, change.path)
    return repository.write(change.path, _edited_text(change.path))


def _edited_text(path: str) -> str:
    return source_text(path) + "edited = True\n"
