"""Builds the gpu-test binary for this machine."""

from __future__ import annotations

import json
from pathlib import Path

from devtools.commands import Failure, output_of


def build(profile: str) -> Path:
    """Returns the path that cargo reports, since its config can move the target folder."""
    command = ["cargo", "build", "--locked", "--package", "gpu-test", "--profile", profile]
    for line in output_of([*command, "--message-format", "json-render-diagnostics"]).splitlines():
        message = json.loads(line)
        if message.get("executable") and message["target"]["name"] == "gpu-test":
            return Path(message["executable"])
    raise Failure("cargo built no binary named gpu-test")
