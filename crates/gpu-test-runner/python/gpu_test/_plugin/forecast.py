"""Tells which listed packages the tests will import, before any worker has collected them.

The first worker would otherwise import torch by itself. It would then scan torch's objects in each
garbage collection and destroy them as it exits, which a fork of the snapshot does not.
"""

from __future__ import annotations

import contextlib
import itertools
import re
from pathlib import Path
from typing import Any, Iterator

from gpu_test import _preloadable

_FILES_READ = 10
_IMPORT = re.compile(rb"^(?:import|from) (\w+)", re.MULTILINE)


def likely_imports(config: Any) -> list[str]:
    found: set[str] = set()
    with contextlib.suppress(OSError, ValueError):
        for file in itertools.islice(_test_files(config), _FILES_READ):
            found.update(name.decode() for name in _IMPORT.findall(file.read_bytes()))
    return sorted(filter(_preloadable.includes, found))


def _test_files(config: Any) -> Iterator[Path]:
    """Looks only near the top, since a walk of the whole tree may take long."""
    for arg in config.args:
        path = Path(config.invocation_params.dir, str(arg).partition("::")[0])
        patterns = ("test_*.py", "test*/test_*.py", "test*/*/test_*.py")
        below = itertools.chain.from_iterable(map(path.glob, patterns))
        yield from filter(Path.is_file, itertools.chain([path], below))
