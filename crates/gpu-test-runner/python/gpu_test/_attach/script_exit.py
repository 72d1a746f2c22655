"""What the file of a `script` suite reports as Python exits, whether or not it had a session."""

from __future__ import annotations

import contextlib
import os

from gpu_test._attach import SETTINGS_VARIABLE, unrun
from gpu_test._outside_files import OutsideFiles
from gpu_test._protocol.channel import read_settings
from gpu_test._protocol.messages import AttachedChannel


def report(file: str) -> None:
    unrun.report(file)
    with contextlib.suppress(KeyError, OSError):
        settings = read_settings(os.environ[SETTINGS_VARIABLE])
        channel = AttachedChannel(settings["socket"])
        OutsideFiles(settings["project_folders"][0], channel).report_after_tests([file])
