"""The targets, with the commands that check, build and test each one from Linux."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from devtools import paths
from devtools.commands import Failure, run
from devtools.cross import qemu, wine
from devtools.environments import CROSS_RUST, PORTABLE, ZIG

_FOLDER = paths.REPOSITORY / "target/cross"
_ARM = "aarch64-unknown-linux-gnu"
_GNU = "x86_64-pc-windows-gnu"
_MSVC = "x86_64-pc-windows-msvc"
_MACOS = "aarch64-apple-darwin"
_CLIPPY = ("--workspace", "--all-targets", "--", "-D", "warnings")
_PYTEST = (
    "-m",
    "pytest",
    "-q",
    "-p",
    "no:cacheprovider",
    "--confcutdir",
    "tests/portable",
    "tests/portable",
)
# conda-forge has no git for Windows.
_NEED_GIT = ("gpu-test-git", "gpu-test-changes")


@dataclass(frozen=True)
class Target:
    triple: str
    check: Callable[[], None]
    build: Callable[[], None] | None = None
    run: Callable[[], None] | None = None
    # Each Debian package, with a program or a file that it installs.
    debian: Mapping[str, str | Path] = field(default_factory=dict)


def require_debian_packages(targets: Iterable[Target]) -> None:
    needed = {package: file for target in targets for package, file in target.debian.items()}
    lacking = [name for name, file in needed.items() if not shutil.which(file, os.F_OK)]
    if lacking:
        raise Failure("some Debian packages are missing", f"apt-get install {' '.join(lacking)}")


def _cargo(program: str, verb: str, triple: str, *rest: str, **variables: str) -> None:
    tools = [CROSS_RUST.prefix() / "bin", ZIG.prefix() / "bin", os.environ["PATH"]]
    zig_cache = str(paths.cache() / "zig-cache")
    environment = {
        "PATH": os.pathsep.join(map(str, tools)),
        "CARGO_TARGET_DIR": str(_FOLDER),
        "CARGO_PROFILE_DEV_DEBUG": "0",
        "CARGO_ZIGBUILD_CACHE_DIR": zig_cache,
        "ZIG_GLOBAL_CACHE_DIR": zig_cache,
        # -Zbuild-std needs this. It is set for every target, so that all share their build scripts.
        "RUSTC_BOOTSTRAP": "1",
    }
    run([program, verb, "--locked", "--target", triple, *rest], env=environment | variables)


def _check_msvc() -> None:
    """Runs clippy. Nothing is linked, so MinGW can compile the C dependencies in place of MSVC."""
    librarian = _FOLDER / "llvm-lib"
    _FOLDER.mkdir(parents=True, exist_ok=True)
    librarian.unlink(missing_ok=True)
    librarian.symlink_to(next(CROSS_RUST.prefix().glob("lib/rustlib/*/bin/llvm-ar")))
    tools = {"CC_x86_64_pc_windows_msvc": wine.MINGW, "AR_x86_64_pc_windows_msvc": str(librarian)}
    _cargo("cargo", "clippy", _MSVC, *_CLIPPY, **tools)


def _run_arm() -> None:
    binary = _FOLDER / _ARM / "debug/gpu-test"
    # An emulated program cannot read the stack of an x86-64 Python.
    tests = [*_PYTEST, "-k", "not test_a_hang_is_ended_with_its_stack"]
    qemu.run_with_arm64([PORTABLE.program("python"), *tests], {"GPU_TEST_BINARY": str(binary)})


def _run_windows() -> None:
    with wine.started(_FOLDER / "wine") as windows:
        binary = wine.path_of(_FOLDER / _GNU / "debug/gpu-test.exe")
        windows.python(_PYTEST, {"GPU_TEST_BINARY": binary})
        excluded = [f"--exclude={name}" for name in _NEED_GIT]
        tests = ["-Zbuild-std", "--workspace", *excluded, "--tests", "--no-fail-fast", "--quiet"]
        runner = {"CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER": str(wine.LOADER)}
        _cargo("cargo", "test", _GNU, *tests, **windows.variables, **runner)


_MINGW = {"gcc-mingw-w64-x86-64-win32": wine.MINGW}
_ALL = (
    Target(
        _ARM,
        check=lambda: _cargo("cargo-zigbuild", "clippy", f"{_ARM}.2.17", *_CLIPPY),
        build=lambda: _cargo("cargo-zigbuild", "build", f"{_ARM}.2.17", "--workspace"),
        run=_run_arm,
        debian={"libc6-arm64-cross": qemu.LIBRARIES / "lib/libc.so.6"},
    ),
    Target(_MSVC, check=_check_msvc, debian=_MINGW),
    Target(
        _GNU,
        check=lambda: _cargo("cargo", "clippy", _GNU, "-Zbuild-std", *_CLIPPY),
        build=lambda: _cargo("cargo", "build", _GNU, "-Zbuild-std", "--workspace"),
        run=_run_windows,
        debian={**_MINGW, "wine": "wineserver", "wine64": wine.LOADER},
    ),
    # macOS is only checked, because linking needs Apple's SDK.
    Target(_MACOS, check=lambda: _cargo("cargo-zigbuild", "clippy", _MACOS, *_CLIPPY)),
)
TARGETS = {target.triple: target for target in _ALL}
