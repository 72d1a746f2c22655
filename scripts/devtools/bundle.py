"""The binary in `dist/`, and the manifest that ties it to its sources."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path

from devtools.commands import Failure, output_of, run
from devtools.paths import REPOSITORY

_PLATFORM = "linux-x64"
ARCHIVE = REPOSITORY / "dist" / f"gpu-test-{_PLATFORM}.br"
_MANIFEST = REPOSITORY / "dist/manifest.json"

_SOURCES = (
    "Cargo.toml",
    "Cargo.lock",
    "crates/*/Cargo.toml",
    "crates/*/build.rs",
    "crates/*/src/**/*",
    "crates/*/python/**/*.py",
)
_ONLY_FOR_TESTS = {"tests", "tests.rs", "snapshots"}

# Python has no brotli of its own, and node's is the one that has to read the result.
_COMPRESS = """
const fs = require("fs"), zlib = require("zlib"), [from, to] = process.argv.slice(1);
const params = { [zlib.constants.BROTLI_PARAM_LGWIN]: zlib.constants.BROTLI_MAX_WINDOW_BITS };
fs.writeFileSync(to, zlib.brotliCompressSync(fs.readFileSync(from), { params }));
"""
_CHECKSUM_UNPACKED = """
const binary = require("zlib").brotliDecompressSync(require("fs").readFileSync(process.argv[1]));
console.log(require("crypto").createHash("sha256").update(binary).digest("hex"));
"""


def sources() -> list[Path]:
    """The files that go into the binary. A change to tests or docs calls for no rebuild."""
    return sorted(
        file
        for pattern in _SOURCES
        for file in REPOSITORY.glob(pattern)
        if file.is_file()
        and not file.name.startswith(".")
        and _ONLY_FOR_TESTS.isdisjoint(file.relative_to(REPOSITORY).parts)
    )


def sources_hash() -> str:
    listing = "".join(
        f"{_sha256(file.read_bytes())}  {file.relative_to(REPOSITORY).as_posix()}\n"
        for file in sources()
    )
    return _sha256(listing.encode())


def write(binary: Path, built_from: str) -> None:
    run(["node", "-e", _COMPRESS, binary, ARCHIVE])
    manifest = {
        "sources": built_from,
        "binaries": {_PLATFORM: {"sha256": _sha256(binary.read_bytes())}},
    }
    _MANIFEST.write_text(json.dumps(manifest, indent=2) + "\n")


def require_current() -> None:
    rebuild = "run scripts/dist"
    if not (_MANIFEST.is_file() and ARCHIVE.is_file()):
        raise Failure("dist/ holds no binary", rebuild)
    manifest = json.loads(_MANIFEST.read_bytes())
    if manifest["sources"] != sources_hash():
        raise Failure("the sources have changed since the binary in dist/ was built", rebuild)
    checksum = output_of(["node", "-e", _CHECKSUM_UNPACKED, ARCHIVE])
    if checksum != manifest["binaries"][_PLATFORM]["sha256"]:
        raise Failure(f"dist/{ARCHIVE.name} does not have the manifest's checksum", rebuild)


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
