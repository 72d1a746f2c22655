"""The binaries in `dist/`, and the manifest that ties them to their sources."""

from __future__ import annotations

import hashlib
import json
import platform
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from devtools.commands import Failure, run
from devtools.paths import REPOSITORY

DIST = REPOSITORY / "dist"
# The one platform whose binary a branch carries.
PLATFORM = "linux-x64"
ARCHIVE = DIST / f"gpu-test-{PLATFORM}.br"
_MANIFEST = DIST / "manifest.json"

_SOURCES = (
    "Cargo.toml",
    "Cargo.lock",
    "crates/*/Cargo.toml",
    "crates/*/build.rs",
    # A library includes its README, so the compiler reads it.
    "crates/gpu-test-*/README.md",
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
_DECOMPRESS = """
const fs = require("fs"), zlib = require("zlib"), [from, to] = process.argv.slice(1);
fs.writeFileSync(to, zlib.brotliDecompressSync(fs.readFileSync(from)), { mode: 0o755 });
"""


def sources() -> list[Path]:
    """The files that go into the binary. A change to tests or docs/ calls for no rebuild."""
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


def write(binaries: Mapping[str, Path], built_from: str, folder: Path = DIST) -> None:
    """Packs each platform's binary, and writes a manifest that lists just these."""
    for name, binary in binaries.items():
        run(["node", "-e", _COMPRESS, binary, folder / f"gpu-test-{name}.br"])
    entries = {name: {"sha256": _sha256(file.read_bytes())} for name, file in binaries.items()}
    manifest = {"sources": built_from, "binaries": entries}
    (folder / _MANIFEST.name).write_text(json.dumps(manifest, indent=2) + "\n")


def unpack(archive: Path, binary: Path) -> None:
    run(["node", "-e", _DECOMPRESS, archive, binary])


def is_current() -> bool:
    return _MANIFEST.is_file() and json.loads(_MANIFEST.read_bytes())["sources"] == sources_hash()


def fits_this_machine() -> bool:
    """node is needed to unpack the binary."""
    is_glibc = platform.libc_ver()[0] == "glibc"
    return is_glibc and platform.machine() == "x86_64" and shutil.which("node") is not None


def require_current() -> None:
    rebuild = "run scripts/dist"
    if not _MANIFEST.is_file():
        raise Failure("dist/ holds no manifest", rebuild)
    if not is_current():
        raise Failure("the sources have changed since the binary in dist/ was built", rebuild)
    for name, entry in json.loads(_MANIFEST.read_bytes())["binaries"].items():
        archive = DIST / f"gpu-test-{name}.br"
        if not archive.is_file():
            raise Failure(f"dist/{archive.name} is missing", rebuild)
        with tempfile.TemporaryDirectory() as folder:
            binary = Path(folder, "gpu-test")
            unpack(archive, binary)
            if _sha256(binary.read_bytes()) != entry["sha256"]:
                raise Failure(f"dist/{archive.name} does not have the manifest's checksum", rebuild)


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
