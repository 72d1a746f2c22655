"""The script that the supervisor starts: `python _boot.py worker|snapshot|plain SETTINGS`."""

import sys

# Python 3.6 has to get this far, so this file has no `from __future__ import annotations`.
if sys.version_info < (3, 7):  # noqa: UP036
    sys.exit("gpu-test needs Python 3.7 or later")

import os


def main(role: str, settings_file: str) -> None:
    package = os.path.dirname(os.path.abspath(__file__))
    sys.path.insert(0, os.path.dirname(package))
    from gpu_test import _bytecode, _coverage, _preloadable
    from gpu_test._protocol.channel import read_settings

    # From here on, imports see the path that `python -m pytest` would give them.
    del sys.path[0]
    if sys.path[0] in (package, os.path.realpath(package)):
        sys.path[0] = os.getcwd()

    settings = read_settings(settings_file)
    if settings["unset"] and tuple(settings["unset"]) in os.environ.items():
        del os.environ[settings["unset"][0]]
    _coverage.restore_variable()
    _preloadable.packages.update(settings["preload"])
    if role == "plain":
        from gpu_test._plugin import plain_entry

        return plain_entry.run(settings)
    try:
        with _bytecode.compiling_meanwhile(package):
            import pytest
    except ImportError as error:
        refuse(settings["socket"], f"{sys.executable} cannot import pytest: {error}")
    if tuple(int(part) for part in pytest.__version__.split(".")[:2]) < (6, 2):
        refuse(settings["socket"], f"{sys.executable} has pytest {pytest.__version__}")

    from gpu_test._plugin import worker_entry

    preloaded = None
    if role == "snapshot":
        from gpu_test._snapshot import keeper
        from gpu_test._snapshot.server import Server

        server = Server(settings)
        # `serve` returns only in a forked worker.
        settings_file, output = server.serve()
        keeper.redirect_output(output)
        settings = read_settings(settings_file)
        preloaded = server.preloaded
    worker_entry.run(settings, preloaded)


def refuse(socket: str, problem: str) -> None:
    """Tells the supervisor that this interpreter has no usable pytest, and exits."""
    from gpu_test._protocol.messages import WorkerChannel

    hint = f"install pytest 6.2 or later: {sys.executable} -m pip install -U pytest"
    WorkerChannel(socket).refused(problem, hint)
    sys.exit(4)


if __name__ == "__main__":
    main(*sys.argv[1:])
