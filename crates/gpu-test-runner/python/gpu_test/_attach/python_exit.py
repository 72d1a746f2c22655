"""What each Python of a job reports as it exits, whether or not it had a session."""

from __future__ import annotations

import contextlib
import os
import sys

from gpu_test._attach import SETTINGS_VARIABLE
from gpu_test._outside_files import OutsideFiles
from gpu_test._protocol.channel import read_settings
from gpu_test._protocol.messages import AttachedChannel


def report(first_folder: str) -> None:
    """`first_folder` is the one in which Python was started."""
    program = os.path.join(first_folder, sys.argv[0] if sys.argv else "")
    script = os.environ.get("GPU_TEST_SCRIPT")
    if script is not None and os.path.realpath(program) == os.path.realpath(script):
        from gpu_test._attach import unrun

        unrun.report(script)
    with contextlib.suppress(KeyError, OSError):
        settings = read_settings(os.environ[SETTINGS_VARIABLE])
        files = OutsideFiles(settings["project_folders"][0], AttachedChannel(settings["socket"]))
        files.report([program] if program.endswith(".py") else [])
