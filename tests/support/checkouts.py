"""Runs `gpu-test checkout` against a git server, as a person or as a GitHub job."""

import base64
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from support.git_server import TOKEN, git
from support.run import WAIT_LIMIT, wait_for

SECRETS = [TOKEN, base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode().rstrip("=")]


@dataclass
class Outcome:
    code: int
    stdout: str
    log: str


class Machine:
    """A home folder and a directory to check out into, with none of this machine's settings."""

    def __init__(self, folder, server):
        self.folder = folder
        self.server = server
        self.home = folder / "home"
        self.dir = folder / "work space"
        self.home.mkdir(parents=True)
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "GIT_CONFIG_NOSYSTEM": "1"}

    def join_job(self, repository, ref="refs/heads/main", sha=None, event="push", payload=None):
        file = self.folder / "event.json"
        file.write_text(
            json.dumps({"repository": {"full_name": repository.name}, **(payload or {})})
        )
        self.env.update(
            GITHUB_ACTIONS="true",
            GITHUB_SERVER_URL=self.server.url,
            GITHUB_API_URL=self.server.url,
            GITHUB_REPOSITORY=repository.name,
            GITHUB_WORKSPACE=str(self.dir),
            GITHUB_REF=ref,
            GITHUB_SHA=sha or repository.head,
            GITHUB_EVENT_NAME=event,
            GITHUB_EVENT_PATH=str(file),
            GITHUB_TOKEN=TOKEN,
        )

    def start(self, *args, env=None, cwd=None):
        command = [os.path.abspath(os.environ["GPU_TEST_BINARY"]), "checkout", *map(str, args)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(
            command, cwd=cwd or self.folder, env=self.env | (env or {}), **pipes
        )

    def finish(self, process):
        """Waits for a checkout, and asserts that it left no process and no trace of the token."""
        try:
            stdout, log = process.communicate(timeout=WAIT_LIMIT)
        finally:
            process.kill()
        print(log)
        wait_for(lambda: not self.command_lines())
        written = [path.read_bytes() for path in self.folder.rglob("*") if path.is_file()]
        everything = b"".join([*written, stdout.encode(), log.encode()])
        assert not [secret for secret in SECRETS if secret.encode() in everything]
        return Outcome(process.returncode, stdout, log)

    def run(self, *args, **options):
        return self.finish(self.start(*args, **options))

    def checkout(self, repository, *args, **options):
        return self.run(repository.url, self.dir, *args, **options)

    def git(self, *args, within=".", **options):
        return git(self.dir / within, *args, **options)

    def write(self, files):
        for name, text in files.items():
            (self.dir / name).parent.mkdir(parents=True, exist_ok=True)
            (self.dir / name).write_text(text)

    def command_lines(self):
        """The command lines of the processes whose current folder is in `dir`."""
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            try:
                if (entry / "cwd").readlink().is_relative_to(self.dir):
                    found.append((entry / "cmdline").read_text())
            except OSError:
                continue
        return found


def nested_submodules(server, private=False):
    """Creates `top`, its submodule `mid`, and that one's submodule `leaf`.

    Both submodules have a commit after the one that their parent records.
    """
    top = server.create("acme/top", private=private)
    mid = server.create("acme/mid", private=private)
    leaf = server.create("acme/leaf", private=private)
    leaf.commit({"leaf.txt": "recorded"})
    mid.link("leaf", leaf, url="../leaf")
    top.commit({".gitignore": "build/\n", "src/a.py": "a = 1\n"})
    top.link("libs/mid", mid, name="middle")
    for repository in (mid, leaf):
        repository.commit({"later.txt": "not recorded"})
    return top, mid, leaf


def contents(folder, with_git=False):
    """Every file, link and folder, with its mode and what it holds."""
    return {
        str(path.relative_to(folder)): (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
        if with_git or ".git" not in path.relative_to(folder).parts
    }
