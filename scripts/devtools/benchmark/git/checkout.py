"""`gpu-test checkout` of a project with slow submodules, against git fetching them in turn."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from devtools.benchmark.git import repository
from devtools.benchmark.git.repository import commit_of, git_version, source_text
from devtools.benchmark.git.server import serving
from devtools.benchmark.row import Context, FasterBy, Row, Sides
from devtools.benchmark.trial import Timing, Trial

_SUBMODULES = {f"third_party/library_{number}": f"library_{number}.git" for number in range(8)}
_SECONDS_PER_REQUEST = 0.25
_FILES_EACH = 100


@contextmanager
def _prepare(context: Context) -> Iterator[Sides]:
    served = Trial(context.scratch / "served")
    commits = _publish(served)
    with serving(served.cwd, dict.fromkeys(_SUBMODULES.values(), _SECONDS_PER_REQUEST)) as root:
        url = f"{root}/project.git"

        def own() -> Timing:
            trial = Trial(context.scratch / "trial")
            timing, _ = trial.capture(
                [context.binary, "checkout", url, "clone", "--submodules", "recursive"]
            )
            _check(trial, "gpu-test", commits)
            return timing

        def peer() -> float:
            trial = Trial(context.scratch / "trial")
            update = ["submodule", "update", "--init", "--recursive", "--depth=1", "--jobs=1"]
            calls = [["clone", "--depth=1", url, "clone"], ["-C", "clone", *update]]
            seconds = sum(trial.capture(["git", *arguments])[0].seconds for arguments in calls)
            _check(trial, "git", commits)
            return seconds

        yield Sides(own, peer, f"{len(_SUBMODULES)} submodules", git_version())


def _publish(served: Trial) -> dict[str, str]:
    """Creates the repositories, and returns the commit that belongs at each path of a clone."""

    def create(name: str, *edits: str) -> str:
        paths = [f"src/unit_{number}.py" for number in range(_FILES_EACH)]
        files = [repository.write(path, source_text(f"{name}/{path}")) for path in paths]
        repository.create(served, served.cwd / name, files, edits)
        return commit_of(served, Path(name))

    # Each submodule is pinned at its tip. Any other commit would cost git a second fetch.
    commits = {path: create(name) for path, name in _SUBMODULES.items()}
    modules = "".join(
        f'[submodule "{path}"]\n\tpath = {path}\n\turl = ../{name}\n'
        for path, name in _SUBMODULES.items()
    )
    pins = [repository.pin_submodule(path, commit) for path, commit in commits.items()]
    return {".": create("project.git", repository.write(".gitmodules", modules), *pins), **commits}


def _check(trial: Trial, who: str, commits: dict[str, str]) -> None:
    for path, expected in commits.items():
        actual = commit_of(trial, Path("clone", path))
        if actual != expected:
            raise trial.failure(f"{who} left `{path}` at {actual}, not at {expected}")
    status = trial.output_of(["git", "-C", "clone", "status", "--porcelain"])
    if status:
        raise trial.failure(f"{who} left files that differ from their commits:\n{status}")


ROWS = [Row("checkout", _prepare, "`git clone`, `git submodule update --jobs 1`", FasterBy(2))]
