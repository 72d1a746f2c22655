"""A 1 GB artifact, sent to the tests' strict stand-in for GitHub's service."""

from __future__ import annotations

import importlib
import io
import random
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from devtools import paths
from devtools.benchmark.row import Context, FasterBy, Row, Sides
from devtools.benchmark.trial import Timing, Trial
from devtools.commands import Command, output_of
from devtools.environments import ACTIONS_CLIENTS

_FILES = 10
_MEGABYTES_EACH = 100
# The compression level is the one that gpu-test uses, so that both sides do the same work.
_PEER = """
import {readdirSync} from "node:fs";
const [module, folder] = process.argv.slice(1);
const files = readdirSync(folder).map(name => `${folder}/${name}`);
await (await import(module)).default.uploadArtifact("it", files, folder, {compressionLevel: 2});
"""


def _generate(folder: Path) -> dict[str, int]:
    """Writes the files, half like checkpoints and half like logs. Returns each file's CRC-32."""
    folder.mkdir()
    rng = random.Random(1)
    lines = (f"step {step} loss {rng.random():.6f} ok\n" for step in range(50_000))
    text = "".join(lines).encode()[: 10**6]
    sums = {}
    for number in range(_FILES):
        content = (rng.randbytes(10**6) if number % 2 else text) * _MEGABYTES_EACH
        (folder / str(number)).write_bytes(content)
        sums[str(number)] = zlib.crc32(content)
    return sums


@contextmanager
def _upload(context: Context) -> Iterator[Sides]:
    sys.path.append(str(paths.REPOSITORY / "tests"))
    stand_in = importlib.import_module("support.actions_service").ActionsService
    module = ACTIONS_CLIENTS.prefix() / "node_modules/@actions/artifact/lib/artifact.js"
    folder = context.scratch / "artifact"
    sums = _generate(folder)

    def send(command: Command) -> Timing:
        trial = Trial(context.scratch / "trial")
        with stand_in() as service:
            timing = trial.run(command, env=service.env(), watch_memory=True)
        if timing.exit_code != 0 or "it" not in service.artifacts:
            raise trial.failure("the artifact was not stored")
        with zipfile.ZipFile(io.BytesIO(service.artifacts["it"].content)) as archive:
            stored = {entry.filename: entry.CRC for entry in archive.infolist()}
            if archive.testzip() or stored != sums:
                raise trial.failure("the artifact does not hold the files")
        service.blobs.clear()
        return timing

    yield Sides(
        lambda: send([context.binary, "upload", "artifact", "--name=it", folder]),
        lambda: send(["node", "--input-type=module", "--eval", _PEER, module, folder]).seconds,
        f"{_FILES * _MEGABYTES_EACH / 1000:g} GB",
        f"node {output_of(['node', '--version'])}, {ACTIONS_CLIENTS.npm[0]}",
    )


ROWS = [Row("upload", _upload, "`@actions/artifact`", FasterBy(1), memory_limit=100 * 10**6)]
