"""Generates coverage data of torch's size, and computes the digest of a data file.

This script runs in the benchmark's interpreter, which has coverage.py.
"""

from __future__ import annotations

import hashlib
import random
import sys
from pathlib import Path

import coverage

_PACKAGE = "/opt/conda/envs/ci/lib/python3.12/site-packages/torch"
_FILES = 2285
_MEAN_LINES = 525
# The share of files that are imported, and of their lines that then run.
_IMPORTED = 0.5
_EXECUTED = 0.28

# The arcs of each file. Without branch coverage, line n is stored as the arc (n, n).
Data = dict[str, set[tuple[int, int]]]


def generate(folder: Path, count: int, *, branches: bool) -> None:
    rng = random.Random(0)
    whole: Data = {}
    for index in range(_FILES):
        path = f"{_PACKAGE}/part_{index % 90}/module_{index}.py"
        length = int(rng.expovariate(1 / _MEAN_LINES)) if rng.random() < _IMPORTED else 0
        lines = [line for line in range(1, length) if rng.random() < _EXECUTED]
        ends = [*lines[1:], -1] if branches else lines
        whole[path] = set(zip(lines, ends, strict=False))

    union: Data = {path: set() for path in whole}
    for number in range(count):
        part = {path: arcs for path, arcs in whole.items() if arcs and rng.random() < 0.9}
        part = {
            path: {a for a in sorted(arcs) if rng.random() < 0.9} for path, arcs in part.items()
        }
        data = coverage.CoverageData(str(folder / f".coverage.{number}"))
        if branches:
            data.add_arcs(part)
        else:
            data.add_lines({path: [line for line, _ in arcs] for path, arcs in part.items()})
        data.touch_files(whole)
        for path, arcs in part.items():
            union[path] |= arcs
    (folder / "digest").write_text(digest(union))


def read(file: str) -> Data:
    data = coverage.CoverageData(file)
    data.read()
    if data.has_arcs():
        return {path: set(data.arcs(path) or []) for path in data.measured_files()}
    return {path: {(n, n) for n in data.lines(path) or []} for path in data.measured_files()}


def digest(data: Data) -> str:
    listing = sorted((path, sorted(arcs)) for path, arcs in data.items())
    return hashlib.sha256(repr(listing).encode()).hexdigest()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["lines" | "branches" as kind, folder, count]:
            generate(Path(folder), int(count), branches=kind == "branches")
        case ["digest", file]:
            print(digest(read(file)))
        case ["version"]:
            print(f"coverage.py {coverage.__version__}")
        case _:
            sys.exit("usage: lines|branches FOLDER COUNT, digest FILE, or version")
