"""The container's image: a minimal Debian of this machine's release, from this machine's mirror."""

from __future__ import annotations

import platform
from pathlib import Path

from devtools import cache
from devtools.commands import Failure, output_of, run
from devtools.container.namespaces import PRIVATE

# The example compiles a library, and node needs the C++ runtime.
_PACKAGES = "git,gcc,libc6-dev,libstdc++6"


def root() -> Path:
    release = platform.freedesktop_os_release().get("VERSION_CODENAME", "")

    def install(folder: Path) -> None:
        options = ["--variant=minbase", f"--include={_PACKAGES}"]
        # debootstrap mounts /proc and /sys, which deleting the cache must never find there.
        run([*PRIVATE, "debootstrap", *options, release, folder, _mirror(release)])

    return cache.filled("container-image", f"{release} {_PACKAGES}", install)


def _mirror(release: str) -> str:
    wanted = ["Identifier: Packages", "Label: Debian", f"Codename: {release}"]
    mirrors = output_of(["apt-get", "indextargets", "--format=$(REPO_URI)", *wanted]).split()
    if not mirrors:
        raise Failure(
            f"apt knows no mirror of Debian `{release}`", "on Debian, run `apt-get update`"
        )
    return mirrors[0]
