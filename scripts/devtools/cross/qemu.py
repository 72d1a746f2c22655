"""Runs a command in an environment where arm64 programs start under QEMU by themselves."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from devtools.commands import Command, run
from devtools.environments import QEMU

LIBRARIES = Path("/usr/aarch64-linux-gnu")

# The start of an arm64 ELF executable, and which of its bits count.
_MAGIC = r"\x7fELF\x02\x01\x01" + r"\x00" * 9 + r"\x02\x00\xb7\x00"
_MASK = r"\xff" * 7 + r"\x00" + r"\xff" * 8 + r"\xfe\xff\xff\xff"
_REGISTER = """
folder=/proc/sys/fs/binfmt_misc
mount -t binfmt_misc none $folder || { echo "hint: this needs Linux 6.7 or later" >&2; exit 1; }
printf %s "$0" > $folder/register && exec "$@"
"""


def run_with_arm64(command: Command, env: Mapping[str, str]) -> None:
    """Runs `command` with QEMU registered as the kernel's interpreter for arm64 programs.

    Starting gpu-test under QEMU would not be enough, because it starts copies of itself. QEMU is
    registered inside a new user namespace, so the rest of the machine is not affected.
    """
    rule = f":arm64:M::{_MAGIC}:{_MASK}:{QEMU.program('qemu-execve-aarch64')}:"
    private = ["unshare", "--user", "--map-root-user", "--mount"]
    run(
        [*private, "sh", "-c", _REGISTER, rule, *command],
        env={**env, "QEMU_LD_PREFIX": str(LIBRARIES)},
    )
