"""Runs `gpu-test changes` in clones of a small repository, as a person or as a CI job."""

import json
import subprocess
from dataclasses import dataclass

ZEROS = "0" * 40
MISSING = "1234567890" * 4


@dataclass
class Answer:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.code == 0
        return json.loads(self.stdout)

    @property
    def paths(self):
        answer = self.json
        assert (answer["reason"], answer["changed"]) == (None, bool(answer["files"]))
        return [file["path"] for file in answer["files"]]

    @property
    def reason(self):
        """Why the changes are unknown. Also asserts that they then count as changed."""
        answer = self.json
        assert (answer["changed"], answer["files"]) == (True, [])
        assert answer["reason"] in self.stderr
        return answer["reason"]


class Repository:
    """Commits are made in `server`. The binary runs in `folder`, which is the latest clone if any."""

    def __init__(self, project):
        self.scratch = project.folder
        self.binary = project.binary
        # Only these variables, to keep out this machine's CI job, proxies, tokens and git settings.
        self.env = {
            "PATH": project.env["PATH"],
            "HOME": str(self.scratch),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CEILING_DIRECTORIES": str(self.scratch),
        }
        (self.scratch / ".gitconfig").write_text("[user]\nname = A\nemail = a@example.invalid\n")
        self.server = self.scratch / "server"
        self.folder = project.root
        self.git("init", "--initial-branch=main", self.server, cwd=self.scratch)
        self.first = self.commit("README.md", "src/gemm.py")

    def git(self, *args, cwd=None, stdin=None):
        options = {"cwd": cwd or self.server, "env": self.env, "input": stdin, "text": True}
        done = subprocess.run(["git", *args], stdout=subprocess.PIPE, check=True, **options)
        return done.stdout.strip()

    def commit(self, *paths, cwd=None):
        """Adds a line to each path, and commits that with whatever else has changed."""
        for name in paths:
            path = (cwd or self.server) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a") as file:
                file.write(f"a line of {name!a}\n")
        self.git("add", "--all", cwd=cwd)
        self.git("commit", "--allow-empty", "--message=work", cwd=cwd)
        return self.git("rev-parse", "HEAD", cwd=cwd)

    def pad(self, count):
        """Adds empty commits to the server's current branch."""
        branch = self.git("symbolic-ref", "HEAD")
        commit = f"commit {branch}\ncommitter A <a@b> now\ndata 0\n"
        stream = f"{commit}from {branch}^0\n" + commit * (count - 1)
        self.git("fast-import", "--quiet", "--date-format=now", stdin=stream)

    def diverge(self, padding=1):
        """`feature` changes two files in two commits, and `main` moves on with a third."""
        self.git("switch", "--create", "feature")
        self.earlier = self.commit("src/early.py")
        self.pad(padding)
        self.feature = self.commit("src/late.py")
        self.git("switch", "main")
        self.pad(padding)
        self.main = self.commit("theirs.py")

    def trial_merge(self):
        self.git("switch", "--detach", "main")
        self.git("merge", "--no-ff", "--message=merge", "feature")
        self.git("update-ref", "refs/pull/7/merge", "HEAD")
        self.git("switch", "main")
        return self.git("rev-parse", "refs/pull/7/merge")

    def check_out(self, commit):
        """Makes `folder` a clone as CI hosts make it, with one commit and no branch."""
        self.folder = self.scratch / "workspace"
        self.git("init", "--quiet", self.folder)
        self.git("remote", "add", "origin", self.server.as_uri(), cwd=self.folder)
        self.git("fetch", "--quiet", "--depth=1", "origin", commit, cwd=self.folder)
        self.git("switch", "--detach", commit, cwd=self.folder)

    def clone(self, *options):
        self.folder = self.scratch / "clone"
        self.git("clone", "--quiet", *options, self.server.as_uri(), self.folder)

    def on_github(self, event, commit, reference="refs/heads/feature", **payload):
        """Sets the variables of a GitHub job, except GITHUB_SERVER_URL, so that no API is asked."""
        payload["repository"] = {"full_name": "acme/demo", "default_branch": "main"}
        (self.scratch / "event.json").write_text(json.dumps(payload))
        self.env.update(
            GITHUB_ACTIONS="true",
            GITHUB_EVENT_NAME=event,
            GITHUB_EVENT_PATH=str(self.scratch / "event.json"),
            GITHUB_REF=reference,
            GITHUB_SHA=commit,
            GITHUB_REPOSITORY="acme/demo",
            GITHUB_OUTPUT=str(self.scratch / "output"),
        )

    def on_pull_request(self, commit, base, head, event="pull_request", **fields):
        pull = {"number": 7, "base": {"ref": "main", "sha": base}, "head": {"sha": head}, **fields}
        reference = "refs/pull/7/merge" if event == "pull_request" else "refs/heads/main"
        self.on_github(event, commit, reference, pull_request=pull)

    def plain(self, *args, cwd="."):
        options = {"cwd": self.folder / cwd, "env": self.env, "text": True, "timeout": 120}
        done = subprocess.run([self.binary, "changes", *args], capture_output=True, **options)
        print(done.stdout[:2000], done.stderr)
        return Answer(done.returncode, done.stdout, done.stderr)

    def changes(self, *args, cwd="."):
        return self.plain("--json", *args, cwd=cwd)
