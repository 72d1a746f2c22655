"""`gpu-test coverage combine` on fragments the size of torch, against coverage.py and itself."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from devtools.benchmark.row import Context, FasterBy, Row, Sides, TimeAtMost
from devtools.benchmark.suites.interpreter import python
from devtools.benchmark.trial import Timing, Trial
from devtools.cache import filled
from devtools.commands import Command

_GENERATOR = Path(__file__).with_name("fragments.py")
_COUNT = 64


class _Fragments:
    def __init__(self, context: Context, kind: str) -> None:
        self.trial = Trial(context.scratch / "trial")
        self.version = self.trial.output_of([python(), _GENERATOR, "version"]).strip()
        self.folder = filled(f"bench-{kind}", _GENERATOR.read_text(), partial(self._fill, kind))
        self.megabytes = sum(file.stat().st_size for file in self.folder.glob(".coverage.*")) / 1e6

    def _fill(self, kind: str, folder: Path) -> None:
        folder.mkdir()
        self.trial.output_of([python(), _GENERATOR, kind, folder, str(_COUNT)])

    def combine(self, program: Command, folder: Path) -> Timing:
        output = self.trial.cwd / ".coverage"
        output.unlink(missing_ok=True)
        timing, _ = self.trial.capture([*program, "combine", "--keep", folder])
        digest = self.trial.output_of([python(), _GENERATOR, "digest", output]).strip()
        if digest != (self.folder / "digest").read_text():
            raise self.trial.failure(f"{program[0]} did not write the union of the fragments")
        return timing


@contextmanager
def _against_coverage(context: Context, kind: str) -> Iterator[Sides]:
    fragments = _Fragments(context, kind)
    own = partial(fragments.combine, [context.binary, "coverage"], fragments.folder)

    def peer() -> float:
        return fragments.combine([python(), "-m", "coverage"], fragments.folder).seconds

    # An untimed run warms the file system's cache for both sides.
    own()
    yield Sides(own, peer, f"{_COUNT} files, {fragments.megabytes:.0f} MB", fragments.version)


@contextmanager
def _against_itself(context: Context) -> Iterator[Sides]:
    fragments = _Fragments(context, "lines")
    many = fragments.trial.folder / "many"
    many.mkdir()
    for file in fragments.folder.glob(".coverage.*"):
        for copy in range(10):
            (many / f"{file.name}.{copy}").write_bytes(file.read_bytes())
    os.sync()
    combine = partial(fragments.combine, [context.binary, "coverage"])

    def peer() -> float:
        return sum(combine(fragments.folder).seconds for _ in range(10))

    size = f"{10 * _COUNT} files, {10 * fragments.megabytes:.0f} MB"
    yield Sides(partial(combine, many), peer, size, fragments.version)


_PEER = "`coverage combine --keep`"
ROWS = [
    Row("combine/64", partial(_against_coverage, kind="lines"), _PEER, FasterBy(4)),
    Row("combine/64-branches", partial(_against_coverage, kind="branches"), _PEER, FasterBy(4)),
    Row("combine/640", _against_itself, "gpu-test, 10 times on 64", TimeAtMost(1.1)),
]
