"""Tags a commit that carries every binary, and makes its GitHub release.

A run that failed halfway can be repeated with the same files.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

from devtools import bundle
from devtools.commands import Failure, output_of, run, say
from devtools.release import assets, version

_REMOTE = "origin"


def require_unreleased() -> None:
    tag = version.tag()
    if tag in _remote_tags():
        raise _already_released(tag)
    say(f"{tag} has not been released")


def publish(folder: Path) -> None:
    if output_of(["git", "status", "--porcelain", "--untracked-files=no"]):
        raise Failure("the checkout has changes, which the release would lack", "commit them")
    tag = version.tag()
    released = _remote_tags()
    files = assets.gather(folder)
    commit = _commit_with_binaries(folder, tag)
    if released.get(tag, commit) != commit:
        raise _already_released(tag)

    run(["git", "push", _REMOTE, f"{commit}:refs/tags/{tag}"])
    moving = version.moving_tag(tag, released)
    listing = ["gh", "release", "list", "--exclude-drafts", "--json=tagName", "--jq=.[].tagName"]
    if tag not in output_of(listing).splitlines():
        flags = ["--verify-tag", "--generate-notes", f"--title={tag}"]
        if version.is_prerelease(tag):
            flags.append("--prerelease")
        run(["gh", "release", "create", tag, *flags, *files])
    # Move the major tag last, because that step changes what users' workflows run.
    if moving:
        run(["git", "push", "--force", _REMOTE, f"{commit}:refs/tags/{moving}"])
    say(f"released {tag}" + (f", and moved {moving} to it" if moving else ""))


def _commit_with_binaries(folder: Path, tag: str) -> str:
    """Commits the binaries on top of HEAD, on no branch, and returns the commit's id.

    The commit takes HEAD's date, so that the same files always give the same commit.
    """
    with tempfile.TemporaryDirectory() as scratch:
        dist = Path(scratch, "dist")
        dist.mkdir()
        binaries = {platform: assets.binary_in(folder, platform) for platform in assets.TARGETS}
        bundle.write(binaries, bundle.sources_hash(), dist)

        env = {"GIT_INDEX_FILE": str(Path(scratch, "index"))}
        date = output_of(["git", "show", "--no-patch", "--format=%cI", "HEAD"])
        for role in ("AUTHOR", "COMMITTER"):
            env[f"GIT_{role}_NAME"] = "gpu-test release"
            env[f"GIT_{role}_EMAIL"] = "release@gpu-test.invalid"
            env[f"GIT_{role}_DATE"] = date

        def git(*args: str | Path) -> str:
            return output_of(["git", *args], env=env)

        git("read-tree", "HEAD")
        for file in dist.iterdir():
            blob = git("hash-object", "-w", "--no-filters", file)
            git("update-index", "--add", "--cacheinfo", f"100644,{blob},dist/{file.name}")
        message = f"Add the binaries of {tag}"
        return git("commit-tree", "--no-gpg-sign", "-p", "HEAD", "-m", message, git("write-tree"))


def _remote_tags() -> dict[str, str]:
    lines = output_of(["git", "ls-remote", "--tags", "--refs", _REMOTE]).splitlines()
    return {name.removeprefix("refs/tags/"): commit for commit, name in map(str.split, lines)}


def _already_released(tag: str) -> Failure:
    return Failure(f"{tag} has been released already", "raise the version in Cargo.toml")
