"""What each Python of a job reports as it exits, whether or not it had a session."""

from __future__ import annotations

import contextlib
import os
import sys

from gpu_test._attach import SETTINGS_VARIABLE
from gpu_test._outside_files import OutsideFiles
from gpu_test._protocol.channel import read_settings
from gpu_test._selection import is_suites_script


def report(first_folder: str) -> None:
    """`first_folder` is the one in which Python was started."""
    program = os.path.join(first_folder, sys.argv[0] if sys.argv else "")
    if is_suites_script(program):
        from gpu_test._attach import unrun

        unrun.report(program)
    with contextlib.suppress(KeyError, OSError):
        settings = read_settings(os.environ[SETTINGS_VARIABLE])
        files = OutsideFiles(settings["project_folders"][0])
        names = files.take_new([program] if program.endswith(".py") else [])
        if names:
            from gpu_test._protocol.messages import AttachedChannel

            AttachedChannel(settings["socket"]).outside_files(names)
