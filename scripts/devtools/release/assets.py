"""The files of a release: a wheel and a bare binary for each platform, and their checksums."""

from __future__ import annotations

import hashlib
import shutil
import tempfile
import zipfile
from pathlib import Path

from devtools import portable
from devtools.commands import Failure, run
from devtools.environments import MATURIN

# The Rust target of each platform. Platforms have node's names, which the launcher looks up.
TARGETS = {
    "linux-x64": "x86_64-unknown-linux-gnu",
    "linux-arm64": "aarch64-unknown-linux-gnu",
    "win32-x64": "x86_64-pc-windows-msvc",
    "darwin-arm64": "aarch64-apple-darwin",
    "darwin-x64": "x86_64-apple-darwin",
}


def binary_in(folder: Path, platform: str) -> Path:
    return folder / platform / f"gpu-test-{platform}{_suffix(platform)}"


def build(platform: str, folder: Path) -> Path:
    """Builds the wheel and takes the binary from it, so that both hold the same program."""
    command = [str(MATURIN.program("maturin")), "build", "--profile=dist"]
    command += [f"--target={TARGETS[platform]}"]
    env = {}
    if platform.startswith("linux"):
        # manylinux2014 means glibc 2.17. maturin refuses a binary that needs a later glibc.
        command += ["--zig", "--compatibility=manylinux2014"]
        env = portable.zig_variables()
    elif platform.startswith("win32"):
        # Link the Visual C++ runtime statically, because a new Windows installation lacks it.
        env = {"RUSTFLAGS": "-C target-feature=+crt-static"}

    binary = binary_in(folder, platform)
    if binary.parent.exists():
        raise Failure(f"{binary.parent} exists", "remove it, or name another folder")
    with tempfile.TemporaryDirectory() as built:
        run([*command, "--out", built], env=env)
        [wheel] = Path(built).glob("*.whl")
        binary.parent.mkdir(parents=True)
        shutil.copy(wheel, binary.parent)
        with zipfile.ZipFile(wheel) as archive:
            ending = f".data/scripts/gpu-test{_suffix(platform)}"
            [member] = (name for name in archive.namelist() if name.endswith(ending))
            binary.write_bytes(archive.read(member))
    binary.chmod(0o755)
    return binary


def gather(folder: Path) -> list[Path]:
    """Writes the checksums file, and returns every file to publish."""
    files = []
    for platform in TARGETS:
        binary = binary_in(folder, platform)
        wheels = list(binary.parent.glob("*.whl"))
        if not binary.is_file() or len(wheels) != 1:
            raise Failure(
                f"{binary.parent} must hold {binary.name} and one wheel",
                f"run `scripts/release build {platform}` on that system",
            )
        files += [binary, *wheels]
    checksums = folder / "SHA256SUMS"
    checksums.write_text(
        "".join(f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in files)
    )
    return [*files, checksums]


def _suffix(platform: str) -> str:
    return ".exe" if platform.startswith("win32") else ""
