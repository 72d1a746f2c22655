"""What workers that run one after another share, as the tests of one pytest would."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path
from typing import Any, Iterator

import pytest

# The options in which pytest-randomly and pytest-random-order keep the seed that they have drawn.
_SEEDS = ("randomly_seed", "random_order_seed")


class Succession:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._number: int = settings["number"]
        self._seeds = Path(settings["shared_folder"], "seeds")
        self._basetemp = Path(settings["shared_folder"], "basetemp")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: Any) -> Iterator[None]:
        with contextlib.suppress(OSError, ValueError):
            vars(config.option).update(json.loads(self._seeds.read_bytes()))
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: Any) -> None:
        config = session.config
        seeds = {name: getattr(config.option, name) for name in _SEEDS if name in config.option}
        if seeds and not self._seeds.exists():
            self._seeds.write_text(json.dumps(seeds))
        is_later = self._number > 0 and not hasattr(config, "workerinput")
        if is_later and hasattr(config, "_tmp_path_factory"):
            # If there is no room for the folder, only the tests that need it are to fail.
            with contextlib.suppress(OSError):
                self._share_temporary_folder(config)

    def _share_temporary_folder(self, config: Any) -> None:
        """pytest keeps three sessions' folders, and empties the one that `--basetemp` names."""
        factory = config._tmp_path_factory
        if config.option.basetemp:
            shared = Path(os.path.abspath(config.option.basetemp))
            shared.mkdir(exist_ok=True)
        elif self._basetemp.exists():
            shared = Path(os.fsdecode(self._basetemp.read_bytes()))
            shared.mkdir(0o700, exist_ok=True)
            # With this file, other sessions leave the folder alone.
            (shared / ".lock").touch()
            config.add_cleanup(lambda: _remove(shared / ".lock"))
        else:
            shared = factory.getbasetemp()
            self._basetemp.write_bytes(os.fsencode(shared))
        factory._basetemp = None
        factory._given_basetemp = shared / f"worker-{self._number}"


def _remove(file: Path) -> None:
    with contextlib.suppress(OSError):
        file.unlink()
