"""A container as GitHub's runner has Docker create one, made of namespaces and an overlay."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from devtools.commands import Failure

WAIT_SECONDS = 300

# With `--kill-child`, the kernel ends every process in the namespace once `unshare` is gone.
PRIVATE = ("unshare", "--mount", "--propagation=private", "--pid", "--kill-child")
# The prefix of a command that stands for the runner's machine. Its containers share its loopback.
MACHINE = (*PRIVATE, "--mount-proc", "--net")

_PACKAGES = {
    "unshare": "util-linux",
    "nsenter": "util-linux",
    "pivot_root": "util-linux",
    "mount": "mount",
    "ip": "iproute2",
    "debootstrap": "debootstrap",
    "node": "nodejs",
    "git": "git",
    "cc": "gcc",
}
# Docker's defaults. Without SYS_PTRACE, SYS_ADMIN and SYS_RESOURCE, root can do much less.
_CAPABILITIES = (
    "-all,+audit_write,+chown,+dac_override,+fowner,+fsetid,+kill,+mknod,+net_bind_service,"
    "+net_raw,+setfcap,+setgid,+setpcap,+setuid,+sys_chroot"
)
_START = """\
mount -t overlay -o lowerdir=layer:image,upperdir=upper,workdir=work overlay root
cd root
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys
mount -t tmpfs -o mode=755,size=64m tmpfs dev
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty dev
cp -P /dev/fd /dev/stdin /dev/stdout /dev/stderr dev
mkdir dev/shm dev/pts
mount -t tmpfs -o size=64m,nosuid,nodev,noexec shm dev/shm
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
echo '127.0.0.1 localhost container' > etc/hosts
echo container > proc/sys/kernel/hostname
{volumes}
pivot_root . mnt
umount --lazy /mnt
exec tail -f /dev/null
"""


def require() -> None:
    if sys.platform != "linux" or os.geteuid() != 0:
        raise Failure("making namespaces and mounts needs root on Linux", "use sudo")
    for name, package in _PACKAGES.items():
        if shutil.which(name) is None:
            raise Failure(f"`{name}` was not found", f"install {package}, or add it to PATH")
    tried = subprocess.run([*MACHINE, "true"], capture_output=True, text=True)
    if tried.returncode != 0:
        raise Failure(
            f"cannot make namespaces: {tried.stderr.strip()}",
            "root needs CAP_SYS_ADMIN, so use a virtual machine or a privileged container",
        )


def has_come(condition: Callable[[], bool], seconds: float = WAIT_SECONDS) -> bool:
    """Waits for `condition`, and returns whether it held in time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


@dataclass(frozen=True)
class Volume:
    source: Path
    target: str
    is_writable: bool = False


@dataclass(frozen=True)
class Process:
    """`pid` is the id inside the container."""

    pid: int
    command: str
    is_zombie: bool


class Container:
    def __init__(self, init: int) -> None:
        self._init = init
        self.root = Path(f"/proc/{init}/root")

    def start(
        self, command: Sequence[str], cwd: str, env: Mapping[str, str]
    ) -> subprocess.Popen[bytes]:
        """As `docker exec`: the parent is outside, there is no terminal, and output is a pipe."""
        enter = [str(shutil.which("nsenter")), f"--target={self._init}", "--mount", "--pid"]
        limit = ["setpriv", f"--bounding-set={_CAPABILITIES}", "--inh-caps=-all"]
        # No shell: dash would drop the inputs that have a hyphen in their name.
        return subprocess.Popen(
            [*enter, "--ipc", "--uts", *limit, "env", f"--chdir={cwd}", *command],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            umask=0o022,
        )

    def processes(self) -> list[Process]:
        """All but pid 1."""
        found = []
        for folder in (self.root / "proc").glob("[0-9]*"):
            with suppress(FileNotFoundError, ProcessLookupError):
                # A process whose main thread has ended shows as a zombie while others run.
                tasks = [(task / "stat").read_text() for task in (folder / "task").iterdir()]
                is_zombie = all(task.rpartition(") ")[2][0] in "ZX" for task in tasks)
                command = (folder / "cmdline").read_text(errors="replace").replace("\0", " ")
                found.append(Process(int(folder.name), command.strip()[:200], is_zombie))
        return [process for process in found if process.pid != 1]


@contextmanager
def container(
    folder: Path, image: Path, layer: Path, volumes: Sequence[Volume]
) -> Iterator[Container]:
    """Runs `image` with the files of `layer` added. What it writes outside volumes is in `folder`.

    Every mount is made in the container's own namespace, and goes when its pid 1 does.
    """
    for name in ("root", "upper", "work"):
        (folder / name).mkdir(mode=0o755, parents=True)
    # Links keep commas and colons in these paths out of the overlay's options.
    (folder / "image").symlink_to(image)
    (folder / "layer").symlink_to(layer)
    script = _START.format(volumes="\n".join(map(_mount, volumes)))
    command = [*PRIVATE, "--ipc", "--uts", "sh", "-ec", script]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as unshare:
        try:
            has_come(lambda: unshare.poll() is not None or _init_under(unshare.pid) is not None)
            init = _init_under(unshare.pid)
            if init is None:
                unshare.kill()
                raise Failure(
                    f"the container did not start: {unshare.communicate()[1].strip()}",
                    "it needs overlayfs, and a TMPDIR that is not itself on an overlay",
                )
            yield Container(init)
        finally:
            unshare.kill()


def _mount(volume: Volume) -> str:
    source, target = shlex.quote(str(volume.source)), shlex.quote(f".{volume.target}")
    create = f"mkdir -p {target}" if volume.source.is_dir() else f"install -D /dev/null {target}"
    return f"{create}\nmount --bind -o {'rw' if volume.is_writable else 'ro'} {source} {target}"


def _init_under(parent: int) -> int | None:
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            pid, name, _, its_parent = file.read_text().split()[:4]
            if (name, its_parent) == ("(tail)", str(parent)):
                return int(pid)
    return None
