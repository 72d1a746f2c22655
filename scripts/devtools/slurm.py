"""A one-node Slurm on loopback, with its configuration, key, state and ports in one folder."""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from devtools.commands import Command, Failure, say

_WAIT_SECONDS = 60
_CONFIGURATION = """\
ClusterName=check
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=localhost Default=YES MaxTime=15 State=UP
"""


def require() -> None:
    if os.geteuid() != 0:
        raise Failure("slurmd has to run as root", "use a container, or sudo")
    for name in ("munged", "slurmctld", "slurmd", "sbatch", "sinfo", "squeue", "scancel"):
        if shutil.which(name) is None:
            raise Failure(f"`{name}` was not found", "run `apt-get install slurm-wlm munge`")


@contextmanager
def cluster(folder: Path) -> Iterator[dict[str, str]]:
    """Yields the variables that point Slurm's commands at the running cluster."""
    for name in ("state", "spool"):
        (folder / name).mkdir(parents=True)
    key = folder / "munge.key"
    key.touch(mode=0o600)
    key.write_bytes(os.urandom(128))
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ports = {"controller_port": a.getsockname()[1], "node_port": b.getsockname()[1]}
    host = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(_CONFIGURATION.format(host=host, folder=folder, **ports))
    env = {"PATH": os.environ["PATH"], "SLURM_CONF": str(folder / "slurm.conf")}
    daemons: dict[Path, subprocess.Popen[bytes]] = {}

    def ask(*command: str) -> str:
        return subprocess.run(command, env=env, capture_output=True, text=True).stdout.strip()

    def has_a_daemon_ended() -> bool:
        return any(daemon.poll() is not None for daemon in daemons.values())

    def wait_until(what: str, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _WAIT_SECONDS
        while not condition():
            if time.monotonic() > deadline or has_a_daemon_ended():
                logs = (f"{log.stem}:\n{log.read_text()[-1500:]}" for log in daemons)
                raise Failure("\n".join([f"gave up waiting until {what}", *logs]))
            time.sleep(0.2)

    def cancel_jobs() -> None:
        ask("scancel", "--partition=all")
        wait_until("the jobs have ended", lambda: not ask("squeue", "--noheader"))

    with ExitStack() as stack:

        def start(*command: str) -> None:
            log = folder / f"{command[0]}.log"
            daemons[log] = stack.enter_context(_daemon(command, env, log))

        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        # munged would refuse a folder that other users cannot enter, and only root uses this one.
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_until("munged listens", (folder / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "localhost")
        wait_until("the node is idle", lambda: ask("sinfo", "--noheader", "--format=%T") == "idle")
        stack.callback(cancel_jobs)
        say(f"{ask('sinfo', '--version')} is up, on port {ports['controller_port']}")
        yield env


@contextmanager
def _daemon(command: Command, env: dict[str, str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("wb") as output:
        # In a session of its own, so that it outlives a Ctrl-C for long enough to end its jobs.
        process = subprocess.Popen(
            command,
            cwd=log.parent,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(_WAIT_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
