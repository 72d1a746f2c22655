"""The Chromium that report.html is tested in. conda-forge has none."""

from __future__ import annotations

import os
import shutil

from devtools.commands import Failure, run, say

NAMES = ("chromium", "chromium-browser", "google-chrome")


def find_or_install() -> str:
    """Returns Chromium's path, or an empty string. Without it, tests skip, or fail if CI is set."""
    found = _find()
    if not found and shutil.which("apt-get") and os.geteuid() == 0:
        say("installing Chromium with apt-get")
        try:
            run(["apt-get", "update", "-qq"])
            install = ["apt-get", "install", "-qq", "--no-install-recommends", "chromium"]
            run(install, env={"DEBIAN_FRONTEND": "noninteractive"})
        except Failure as failure:
            say(f"warning: {failure}")
        found = _find()
    if not found:
        say("WARNING: there is no Chromium, so report.html is NOT TESTED")
        say("hint: install Chromium or Chrome, or name its program in GPU_TEST_CHROMIUM")
    return found


def _find() -> str:
    on_path = next(filter(None, map(shutil.which, NAMES)), "")
    return os.environ.get("GPU_TEST_CHROMIUM") or on_path
