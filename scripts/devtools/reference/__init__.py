"""Those pages of docs/reference/ that are made from the code that they describe."""

from __future__ import annotations

import json
import os
from pathlib import Path

from devtools import cargo, paths
from devtools.commands import Failure, output_of, say
from devtools.reference import action, cli, config

_FOLDER = paths.REPOSITORY / "docs/reference"


def write() -> None:
    _FOLDER.mkdir(exist_ok=True)
    for path, text in _stale().items():
        path.write_bytes(text.encode())
        say(f"wrote {path.relative_to(paths.REPOSITORY)}")


def check() -> None:
    names = [path.name for path in _stale()]
    if names:
        raise Failure(f"out of date in docs/reference: {', '.join(names)}", "run scripts/reference")


def _stale() -> dict[Path, str]:
    """Returns the correct text of each page that is out of date."""
    binary = Path(os.environ.get("GPU_TEST_BINARY") or cargo.build("dev")).resolve()
    pages = {
        "config.md": config.blocks(json.loads(output_of([binary, "schema"]))),
        "cli.md": cli.blocks(binary),
        "action.md": action.blocks((paths.REPOSITORY / "action.yml").read_text("utf-8")),
    }
    note = "<!-- scripts/reference writes this page. Edit the descriptions that it reads. -->"
    texts = {_FOLDER / name: "\n\n".join([note, *page]) + "\n" for name, page in pages.items()}
    return {
        path: text
        for path, text in texts.items()
        if not path.exists() or path.read_text("utf-8") != text
    }
