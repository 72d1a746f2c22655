"""A private Wine prefix, with Python for Windows on its PATH."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from devtools.commands import run
from devtools.environments import WINDOWS_PYTHON

LOADER = Path("/usr/lib/wine/wine64")
MINGW = "x86_64-w64-mingw32-gcc"

# Rust's standard library needs this one function, and Wine 8 lacks its DLL.
_BCRYPTPRIMITIVES = """
#include <windows.h>
BOOLEAN NTAPI SystemFunction036(PVOID, ULONG);
__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE data, SIZE_T size) {
    return SystemFunction036(data, size);
}
"""
# Python cannot start with a Linux file as a standard stream.
_THROUGH_PIPES = ("bash", "-o", "pipefail", "-c", ': | "$@" 2>&1 | cat', "wine")


def path_of(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


@dataclass(frozen=True)
class Windows:
    variables: dict[str, str]

    def python(self, arguments: Sequence[str], env: Mapping[str, str]) -> None:
        python = WINDOWS_PYTHON.prefix() / "python.exe"
        run([*_THROUGH_PIPES, LOADER, python, *arguments], env={**self.variables, **env})


@contextmanager
def started(prefix: Path) -> Iterator[Windows]:
    """Sets up the Wine prefix. On leaving, ends the processes of this prefix and of no other."""
    python = WINDOWS_PYTHON.prefix()
    variables = {
        "WINEPREFIX": str(prefix),
        "WINEDEBUG": "-all",
        # Wine would offer to download .NET and Gecko, and its debugger would hang after a crash.
        # Its WMI lacks a function that `platform.platform()` calls, if it gets that far.
        "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe,wbemprox=",
        "WINEPATH": f"{path_of(python)};{path_of(python / 'Library/bin')}",
        # Wine reads the names of files in this encoding.
        "LC_ALL": "C.UTF-8",
    }
    try:
        library = prefix / "drive_c/windows/system32/bcryptprimitives.dll"
        if not library.exists():
            run([LOADER, "winecfg", "-v", "win10"], env=variables)
        if not library.exists():
            source = prefix / "bcryptprimitives.c"
            source.write_text(_BCRYPTPRIMITIVES)
            run([MINGW, "-shared", "-o", library, source, "-ladvapi32"])
        yield Windows(variables)
    finally:
        subprocess.run(["wineserver", "--kill"], env=os.environ | variables, check=False)
