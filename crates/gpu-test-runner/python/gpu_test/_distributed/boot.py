"""The script that pytest's process starts: `python boot.py snapshot|cold FD…`."""

from __future__ import annotations

import importlib
import os
import sys

# These lines also run in a process that a rank spawns, where the test's module imports `gpu_test`.
_HERE = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if entry not in (_HERE, os.path.realpath(_HERE))]
sys.path.insert(0, os.path.dirname(os.path.dirname(_HERE)))
importlib.import_module("gpu_test")
del sys.path[0]


def main(role: str, *fds: int) -> None:
    inherited = dict(os.environ)
    for fd in fds:
        os.set_inheritable(fd, False)
    if role == "snapshot":
        from gpu_test._distributed import server

        # `serve` returns only in a forked rank.
        control = server.serve(*fds)
    else:
        lifeline, output, control = fds
        if sys.platform == "linux":
            from gpu_test._snapshot import keeper

            if not keeper.fork_worker(lifeline, output, lambda: None):
                os._exit(0)
            keeper.redirect_output(output)
        else:
            from gpu_test._distributed import group_keeper

            if not group_keeper.fork_worker(lifeline, output):
                os._exit(0)

    from gpu_test._distributed import rank

    rank.serve(control, inherited)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
