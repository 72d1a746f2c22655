"""Creates a conda environment with py-rattler: `rattler_create.py PREFIX CACHE SPEC...`.

Runs as a program, in the venv that has py-rattler, on machines with no conda client.
"""

from __future__ import annotations

import asyncio
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve  # type: ignore[import-not-found]


async def create(prefix: Path, cache: Path, specs: list[str]) -> None:
    records = await solve(
        ["conda-forge"],
        specs,
        gateway=Gateway(cache_dir=cache / "repodata"),
        virtual_packages=VirtualPackage.detect(),
    )
    await install(records, prefix, cache_dir=cache / "packages", show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
