"""Builds an environment in the cache from conda-forge, PyPI and npm packages."""

from __future__ import annotations

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from devtools import cache, paths
from devtools.commands import run


@dataclass(frozen=True)
class Environment:
    """A prefix with a `bin` folder. Without conda packages it is a venv of this interpreter."""

    name: str
    conda: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    npm: tuple[str, ...] = ()

    def prefix(self) -> Path:
        """The environment's folder, installed first if it is missing or out of date."""
        # A venv stops working when the interpreter that it links to goes away.
        base = "conda-forge" if self.conda else f"{sys.base_prefix} {sys.version_info[:2]}"
        recipe = "\n".join([base, *self.conda, *self.pip, *self.npm])
        return cache.filled(self.name, recipe, self._install)

    def program(self, name: str) -> Path:
        return program_in(self.prefix(), name)

    def _install(self, prefix: Path) -> None:
        if self.conda:
            _create_from_conda_forge(prefix, self.conda)
        else:
            run([sys.executable, "-m", "venv", prefix])
        if self.pip:
            # Without -I, pip would count what the user's site folder has as installed.
            pip = [str(program_in(prefix, "python")), "-I", "-m", "pip"]
            run(
                [*pip, "install", "--quiet", "--no-warn-script-location", *self.pip],
                cwd=prefix,
                env={"PIP_ROOT_USER_ACTION": "ignore", "PIP_DISABLE_PIP_VERSION_CHECK": "1"},
            )
        if self.npm:
            run(["npm", "install", "--no-audit", "--no-fund", "--prefix", prefix, *self.npm])


def program_in(prefix: Path, name: str) -> Path:
    """The Windows path is a venv's, since the scripts use no conda environment on Windows."""
    return prefix / (f"Scripts/{name}.exe" if sys.platform == "win32" else f"bin/{name}")


@dataclass(frozen=True)
class WindowsPython:
    """A Python for Windows, installed without being run."""

    name: str
    version: str
    pip: tuple[str, ...]

    def prefix(self) -> Path:
        return cache.filled(self.name, "\n".join([self.version, *self.pip]), self._install)

    def _install(self, prefix: Path) -> None:
        _create_from_conda_forge(prefix, (f"python={self.version}",), "win-64")
        run(
            [
                *(_PIP.program("python"), "-I", "-m", "pip", "install", "--quiet"),
                *("--target", prefix / "Lib/site-packages", "--only-binary", ":all:"),
                *("--platform", "win_amd64", "--python-version", self.version, *self.pip),
            ]
        )


_PIP = Environment("pip")
_RATTLER = Environment("rattler", pip=("py-rattler==0.30.0",))


def _create_from_conda_forge(prefix: Path, specs: tuple[str, ...], platform: str = "") -> None:
    """Installs the packages for `platform`, such as `win-64`, or by default for this machine."""
    subdir = {"CONDA_SUBDIR": platform} if platform else {}
    packages = paths.cache() / "conda-packages"
    client = shutil.which("micromamba") or shutil.which("conda")
    if client:
        options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
        run(
            [client, "create", *options, "--prefix", prefix, *specs],
            env={"CONDA_PKGS_DIRS": str(packages), **subdir},
        )
    else:
        python = _RATTLER.program("python")
        script = Path(__file__).with_name("rattler_create.py")
        run([python, "-I", script, prefix, paths.cache() / "rattler-packages", *specs], env=subdir)
