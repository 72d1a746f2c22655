"""`gpu-test changes` with 50 patterns, against the git commands that only list the files."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from devtools.benchmark.git.monorepo import Change, monorepo
from devtools.benchmark.git.repository import commit_of, git_version
from devtools.benchmark.row import Context, Row, Sides, TimeAtMost
from devtools.benchmark.trial import Timing, Trial

_PATTERNS = r"""
    core/**  kernels/**  models/*/src/**  models/*/tests/**  data/*/src/**/*.py
    train/optim/**  train/graph/**  serve/**/*.py  eval/**/tests/**  tools/*/src/part_[0-4]/*
    **/*.cu  **/*.cuh  **.cpp  **/csrc/**/*.h  **/*.pyi?  **/*.ya?ml  **/gemm/**  **/attn/src/**
    **/quant/*src/**  **/new_[0-9]+.json
    *.toml  *.cfg  setup.py  requirements*.txt  **/conftest.py  **/CMakeLists.txt  **/*.cmake
    .github/workflows/*.yml  docker/**  **/Dockerfile*  scripts/ci/**  **/*.lock
    !**/*.md  !**/*.rst  !**/docs/**  !**/*.svg  !vendor/**  !labs/*/tests/**  !attic/**
    !**/audio/**/*.json  !**/part_9/*.hpp  !**/README*  !**/LICENSE  !**/.gitignore
    !tools/vision/**  !**/benchmarks/**
    vendor/gemm/csrc/**  vendor/attn/csrc/**/*.cuh?  core/*/docs/**/*.txt  labs/sparse/tests/**
""".split()  # noqa: SIM905
# `?`, `+` and `[..]` mean the same in a regular expression.
_AS_REGEX = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", ".": r"\."}

_Item = TypeVar("_Item", str, Change)


@contextmanager
def _prepare(context: Context, *, with_work_tree: bool) -> Iterator[Sides]:
    trial = Trial(context.scratch / "trial")
    repository = monorepo(trial)
    trial.cwd = repository.folder
    base, head = (commit_of(trial, repository.folder, name) for name in ("HEAD~", "HEAD"))
    if with_work_tree:
        changes = repository.committed + repository.uncommitted
        revisions = ["--base", base]
        git_calls = [["diff", "--name-only", base], ["ls-files", "--others", "--exclude-standard"]]
    else:
        changes = repository.committed
        revisions = ["--base", base, "--head", head]
        git_calls = [["diff", "--name-only", base, head]]
    filters = [f"--filter={pattern}" for pattern in _PATTERNS]
    matching = _matching(changes)

    def own() -> Timing:
        timing, output = trial.capture([context.binary, "changes", *revisions, *filters, "--json"])
        answer = json.loads(output)
        files = [Change(f["path"], f["status"], f.get("from") or "") for f in answer["files"]]
        _require_same(trial, "gpu-test", matching, files)
        if answer["changed"] is not True:
            raise trial.failure("gpu-test listed changed files, yet said that none had changed")
        return timing

    def peer() -> float:
        calls = [trial.capture(["git", *arguments]) for arguments in git_calls]
        paths = [path for _, output in calls for path in output.splitlines()]
        _require_same(trial, "git", [change.path for change in changes], paths)
        return sum(timing.seconds for timing, _ in calls)

    # An untimed run warms the file system's cache for both sides.
    peer()
    size = f"{len(changes):,} of {repository.files:,} files"
    yield Sides(own, peer, size, git_version())


def _matching(changes: list[Change]) -> list[Change]:
    """Applies the patterns by GitHub's rules, with no code of gpu-test's."""
    last_first = [(_regex(p.removeprefix("!")), not p.startswith("!")) for p in _PATTERNS[::-1]]

    def is_included(path: str) -> bool:
        return next((includes for regex, includes in last_first if regex.fullmatch(path)), False)

    return [each for each in changes if is_included(each.path) or is_included(each.old_path)]


def _regex(pattern: str) -> re.Pattern[str]:
    return re.compile(re.sub(r"\*\*/|\*\*|\*|\.", lambda token: _AS_REGEX[token[0]], pattern))


def _require_same(trial: Trial, who: str, expected: list[_Item], actual: list[_Item]) -> None:
    missing = sorted({*expected} - {*actual})
    extra = sorted({*actual} - {*expected})
    if missing or extra or len(actual) != len(expected):
        raise trial.failure(
            f"{who} listed {len(actual)} files, and {len(expected)} were expected\n"
            f"  first missing: {missing[:3]}\n  first unexpected: {extra[:3]}"
        )


ROWS = [
    Row(
        "changes/commits",
        partial(_prepare, with_work_tree=False),
        "`git diff --name-only A B`",
        TimeAtMost(2),
        repeats=21,
    ),
    Row(
        "changes/work-tree",
        partial(_prepare, with_work_tree=True),
        "`git diff --name-only A`, `git ls-files --others`",
        TimeAtMost(2),
        repeats=7,
    ),
]
