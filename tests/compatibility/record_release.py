"""Has a release's binary write the files that every later build must open.

Copy the latest `released/VERSION/project` to a folder for the new version, and then, in `tests/`:

    GPU_TEST_BINARY=... python -m compatibility.record_release VERSION

The interpreter needs pytest and coverage.py. Never record an older version again.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from support.actions_service import ActionsService
from support.project import Project

RESULT_FILES = ["results.json", "measured.json", ".coverage", "logs/unit.log"]


def record(project, release):
    shutil.copytree(release / "project", project.root, dirs_exist_ok=True)
    # Through this link, the results name no path outside the temporary folder.
    (project.root / ".venv").symlink_to(sys.prefix)
    project.python = ".venv/bin/python"

    project.run()
    project.run()
    shutil.copy(project.root / "history.json", release)
    project.write({"plan.json": project.call("plan", "--json").stdout})
    shutil.copy(project.root / "plan.json", release)
    for shard in "12":
        run = project.run("--plan", "plan.json", "--shard", f"{shard}/2")
        (release / "shards" / shard / "logs").mkdir(parents=True)
        for name in RESULT_FILES:
            shutil.copy(run.out / name, release / "shards" / shard / name)

    with ActionsService() as service:
        project.env.update(service.env())
        project.write({"wheels/tiles.whl": "a wheel", "wheels/é/tool": "#!/bin/sh"})
        (project.root / "wheels/é/tool").chmod(0o755)
        (project.root / "wheels/latest").symlink_to("tiles.whl")
        project.call("cache", "save")
        # With no `history` key, the history goes to the cache service.
        (project.root / "gpu-test.yml").unlink()
        project.run("--retries", "1", "--", "-k", "flaky")
        (release / "caches").mkdir()
        entries = []
        for name, blob in zip(["wheels.tar.gz", "history.tar.gz"], service.caches, strict=True):
            (release / "caches" / name).write_bytes(blob.content)
            entries.append({"key": blob.name, "version": blob.version, "archive": name})
        (release / "caches/entries.json").write_text(json.dumps(entries, indent=2) + "\n")


if __name__ == "__main__":
    os.environ["GPU_TEST_PYTHON"] = sys.executable
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        record(Project(Path(folder)), Path(__file__).with_name("released") / sys.argv[1])
