"""Checking out into a directory that has been used: a runner's workspace, or a person's clone."""

import os
import shutil
import subprocess

import pytest

from support.checkouts import Machine, contents, nested_submodules
from support.git_server import PLAIN_GIT, GitServer, git

RECURSIVE = ("--submodules", "recursive")
REPOSITORIES = (".", "libs/mid", "libs/mid/leaf")


@pytest.fixture(scope="session")
def origin(tmp_path_factory):
    """A server, its top repository, and a machine with a fresh checkout. No test changes them."""
    folder = tmp_path_factory.mktemp("origin")
    with GitServer(folder / "server") as server:
        top, _, _ = nested_submodules(server)
        fresh = Machine(folder / "fresh", server)
        assert fresh.checkout(top, *RECURSIVE).code == 0
        yield server, top, fresh


@pytest.fixture
def top(origin):
    return origin[1]


@pytest.fixture
def machine(origin, tmp_path):
    machine = Machine(tmp_path / "machine", origin[0])
    shutil.copytree(origin[2].dir, machine.dir, symlinks=True)
    return machine


def shell(machine, script):
    env = {"PATH": os.environ["PATH"], "HOME": str(machine.home), **PLAIN_GIT}
    subprocess.run(["sh", "-ec", script], cwd=machine.dir, env=env, check=True)


def state(machine):
    """The files, and what git says of each repository. The objects must be sound."""
    queries = ["for-each-ref", "config --local --list", "ls-files -v --stage", "log", "status"]
    answers = {}
    for within in REPOSITORIES:
        machine.git("fsck", within=within)
        answers[within] = [machine.git(*query.split(), within=within) for query in queries]
    bookkeeping = {
        str(path.relative_to(machine.dir))
        for path in machine.dir.glob(".git/**/*")
        if path.is_file() and ("objects" not in path.parts or path.suffix == ".lock")
    }
    return contents(machine.dir), answers, bookkeeping


LEFT_BEHIND = {
    "locks": """
        for d in .git .git/modules/middle .git/modules/middle/modules/leaf; do
            for f in index shallow packed-refs HEAD config refs/heads/main objects/maintenance; do
                touch $d/$f.lock
            done
        done""",
    "files": """
        for d in . libs/mid libs/mid/leaf; do echo x >> $d/README; echo x > $d/new; done
        mkdir -p build/ro/deep; chmod 555 build/ro; git init -q nested; chmod +x README
        rm -r src; mkdir ../precious; echo kept > ../precious/a.py; ln -s ../precious src""",
    "hidden changes": """
        git update-index --skip-worktree README; git update-index --assume-unchanged src/a.py
        echo x | tee README src/a.py secret; echo secret >> .git/info/exclude
        echo '* text eol=crlf' > .git/info/attributes""",
    "sparse": "git config core.sparseCheckout true; echo /src > .git/info/sparse-checkout; git read-tree -mu HEAD",
    "merge and rebase": """
        for d in . libs/mid; do (cd $d
            git branch theirs; echo 1 > README; git commit -qam Ours; git branch ours
            git checkout -q theirs; echo 2 > README; git commit -qam Theirs
        ); done
        ! git merge ours; ! git -C libs/mid rebase ours""",
    "refs": """
        git tag stale; git branch old/x; echo x > README; git stash -q
        git update-ref -d refs/remotes/origin/main; git update-ref refs/remotes/origin/main/x HEAD
        git replace HEAD:README $(echo forged | git hash-object -w --stdin)""",
    "config and hooks": """
        for d in .git .git/modules/middle; do
            printf '#!/bin/sh\\ntouch ~/ran\\n' > $d/hooks/post-checkout; chmod +x $d/hooks/post-checkout
            git config -f $d/config core.fsmonitor "touch ~/ran"
            git config -f $d/config core.autocrlf true
            git config -f $d/config url./nowhere/.insteadOf http://
            git config -f $d/config http.extraheader "Authorization: Basic c3RhbGU6c3RhbGU="
        done
        git config submodule.middle.url /nowhere; git config core.worktree "$HOME" """,
    "former submodules": """
        cp -r .git/modules/middle .git/modules/gone; mkdir gone
        echo 'gitdir: ../.git/modules/gone' > gone/.git
        rm -rf libs/mid/leaf; git init -q libs/mid/leaf""",
    "submodule's repository removed": "rm -rf .git/modules",
    "another origin": "rm -rf .git; git init -q; git add README; git commit -qm Other; git remote add origin /other",
    "unreadable repository": "echo '[' > .git/config; echo junk | tee .git/index .git/modules/middle/HEAD",
    "corrupt objects": """
        for pack in $(find .git -name '*.pack'); do
            chmod u+w $pack; printf junkjunk | dd of=$pack bs=1 seek=$(($(wc -c < $pack) - 30)) conv=notrunc
        done""",
    "missing objects": "rm .git/objects/pack/*.pack .git/modules/middle/shallow",
    "git directory elsewhere": "mv .git ../precious; ln -s ../precious .git",
    "no repository": "rm -rf .git",
}


@pytest.mark.parametrize("script", LEFT_BEHIND.values(), ids=LEFT_BEHIND)
@pytest.mark.thorough
def test_a_workspace_however_it_was_left_equals_a_fresh_clone(origin, top, machine, script):
    shell(machine, script)
    outside = contents(machine.folder / "precious", with_git=True)
    inode = machine.dir.stat().st_ino
    machine.join_job(top)
    assert machine.checkout(top, *RECURSIVE, cwd=machine.dir).code == 0
    assert state(machine) == state(origin[2])
    assert machine.dir.stat().st_ino == inode
    assert not list(machine.home.iterdir())
    assert contents(machine.folder / "precious", with_git=True) == outside


def test_submodules_that_are_no_longer_asked_for_go(top, machine):
    assert machine.checkout(top).code == 0
    assert not list((machine.dir / "libs/mid").iterdir())
    assert not (machine.dir / ".git/modules").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_a_workspace_of_another_user_is_reused_without_changing_the_config(top, machine):
    shell(machine, "chown -R 12345:12345 .")
    assert machine.git("rev-parse", "HEAD", check=False) == "", "git itself refuses it"
    outcome = machine.checkout(top, *RECURSIVE)
    assert (outcome.code, "afresh" in outcome.log) == (0, False)
    assert (machine.dir / "libs/mid/leaf/leaf.txt").read_text() == "recorded"
    assert not list(machine.home.iterdir())


COMMIT_ON_A_BRANCH = "git checkout -qb mine; git commit -q --allow-empty -m Mine; git checkout -q -"
UNSAVED = [
    ("echo x > README", "uncommitted changes: README"),
    ("git config status.showUntrackedFiles no; echo x > notes", "untracked files: notes"),
    ("mkdir build; echo x > build/model.pt", "ignored files: build"),
    ("git update-index --assume-unchanged README; echo x > README", "not to see: README"),
    ("echo x > README; git stash -q", "stashed changes"),
    (COMMIT_ON_A_BRANCH, "unpushed commits: "),
    ("git checkout -q --detach; git commit -q --allow-empty -m Mine", "unpushed commits: "),
    ("git tag -am Mine v2", "unpushed tags: refs/tags/v2"),
    ("git worktree add -q --detach ../linked", "linked work trees: linked"),
    ("git bisect start", "an unfinished operation: bisection"),
    ("echo x > libs/mid/leaf/notes", "untracked files: libs/mid/leaf/notes"),
    (f"cd libs/mid/leaf; {COMMIT_ON_A_BRANCH}", "commits in .git/modules/middle/modules/leaf"),
    (
        f"(cd libs/mid; {COMMIT_ON_A_BRANCH}); git submodule deinit -q -f --all",
        "unpushed commits in",
    ),
    ("git submodule deinit -q -f --all; echo x > libs/mid/notes", "libs/mid/notes"),
    ("git remote set-url origin /other", "a clone of another repository"),
    ("echo '[' > .git/config", "a repository that git cannot read"),
    ("rm -rf .git", "files that belong to no clone"),
]


@pytest.mark.parametrize(("script", "words"), UNSAVED, ids=[words for _, words in UNSAVED])
@pytest.mark.thorough
def test_unsaved_work_outside_the_workspace_is_named_and_left_alone(top, machine, script, words):
    shell(machine, script)
    before = contents(machine.dir, with_git=True)
    outcome = machine.checkout(top, *RECURSIVE)
    assert (outcome.code, words in outcome.log, "--force" in outcome.log) == (2, True, True)
    assert contents(machine.dir, with_git=True) == before


def test_a_job_discards_work_outside_its_workspace_only_by_force(origin, top, machine):
    machine.join_job(top)
    machine.env["GITHUB_WORKSPACE"] = str(machine.home)
    (machine.home / "link").symlink_to(machine.dir)
    machine.write({"notes": "mine"})
    assert machine.run(top.url, machine.home / "link").code == 2
    assert machine.checkout(top, *RECURSIVE, "--force").code == 0
    assert state(machine) == state(origin[2])


def test_a_failed_fetch_discards_nothing_even_by_force(top, machine):
    machine.write({"notes": "mine"})
    before = contents(machine.dir, with_git=True)
    assert machine.checkout(top, "--ref", "1" * 40, "--force").code == 3
    assert contents(machine.dir, with_git=True) == before


@pytest.mark.thorough
def test_a_persons_clean_clone_is_updated_and_keeps_their_settings(tmp_path):
    with GitServer(tmp_path / "server") as server:
        (top, _, _) = nested_submodules(server)
        machine = Machine(tmp_path / "machine", server)
        top.git("tag", "--annotate", "--message=One", "v1")
        git(machine.folder, "clone", "--recursive", f"{top.url}.git", machine.dir)
        machine.git("config", "user.email", "me@example.invalid")
        machine.write({".git/hooks/pre-push": "mine", ".git/info/exclude": "mine"})
        top.commit({"new": "file"})
        for _ in range(2):
            outcome = machine.checkout(top, *RECURSIVE, "--depth", 0)
            assert (outcome.stdout, "afresh" in outcome.log) == (f"{top.head}\n", False)
    assert machine.git("config", "user.email") == "me@example.invalid"
    assert machine.git("status", "--porcelain") == ""
    for name in ("hooks/pre-push", "info/exclude"):
        assert (machine.dir / ".git" / name).read_text() == "mine"
