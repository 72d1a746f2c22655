"""Makes git repositories quickly, with `git fast-import`."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from pathlib import Path

from devtools.benchmark.trial import Trial
from devtools.commands import output_of


def git_version() -> str:
    return output_of(["git", "--version"]).replace(" version", "")


def source_text(seed: str) -> str:
    """Twenty lines that no other seed gives, so that git never sees a false rename."""
    digest = hashlib.shake_128(seed.encode()).hexdigest(160)
    return "".join(f"value = 0x{digest[start : start + 16]}\n" for start in range(0, 320, 16))


def write(path: str, text: str) -> str:
    return f"M 100644 inline {path}\ndata {len(text.encode())}\n{text}\n"


def delete(path: str) -> str:
    return f"D {path}\n"


def rename(old: str, new: str) -> str:
    return f"R {old} {new}\n"


def pin_submodule(path: str, commit: str) -> str:
    return f"M 160000 {commit} {path}\n"


def create(trial: Trial, git_dir: Path, *commits: Iterable[str]) -> None:
    """Creates a repository, bare unless it is named `.git`, with these commits on `main`."""
    where = [git_dir.parent] if git_dir.name == ".git" else ["--bare", git_dir]
    trial.output_of(["git", "init", "--quiet", "--initial-branch=main", *where])
    header = "commit refs/heads/main\ncommitter Bench <bench@example.com> 0 +0000\ndata 5\nWork\n"
    stream = "".join(header + "".join(edits) for edits in commits)
    trial.output_of(["git", "-C", git_dir, "fast-import", "--quiet"], stdin=stream)


def commit_of(trial: Trial, repository: Path, revision: str = "HEAD") -> str:
    return trial.output_of(["git", "-C", repository, "rev-parse", "--verify", revision]).strip()
