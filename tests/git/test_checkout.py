"""What a checkout fetches, and how it copes with the network and with credentials."""

import os
import shutil
import signal
import threading
from functools import partial

import pytest

from support import tools
from support.checkouts import SECRETS, Machine, contents, nested_submodules
from support.git_server import TOKEN, GitServer, git
from support.run import wait_for

WITH_TOKEN = {"GPU_TEST_TOKEN": TOKEN}


@pytest.fixture
def machine(tmp_path, server):
    return Machine(tmp_path / "machine", server)


def test_every_kind_of_ref_leads_to_its_commit(server, machine):
    demo = server.create("acme/demo")
    old, tagged, topic, pull, tip = (demo.commit({"n": str(n)}) for n in range(5))
    demo.git("tag", "--annotate", "--message=One", "v1", tagged)
    demo.git("branch", "feature/x", topic)
    demo.git("update-ref", "refs/pull/7/merge", pull)
    demo.git("branch", "--move", "trunk")
    for ref, commit, branch in [
        ("", tip, "trunk"),
        ("feature/x", topic, "feature/x"),
        ("refs/heads/trunk", tip, "trunk"),
        ("v1", tagged, ""),
        ("refs/pull/7/merge", pull, ""),
        ("pull/7/merge", pull, ""),
        (old, old, ""),
        (tagged[:9], tagged, ""),
    ]:
        outcome = machine.checkout(demo, "--ref", ref)
        assert (outcome.code, outcome.stdout) == (0, f"{commit}\n"), ref
        assert machine.git("rev-parse", "HEAD") == commit
        assert machine.git("branch", "--show-current") == branch
        assert machine.git("status", "--porcelain", "--ignored") == ""
    assert machine.git("describe") == "v1"


def test_depth_is_what_was_asked_whatever_was_there(server, machine):
    demo = server.create("acme/demo")
    demo.git("tag", "first")
    for n in range(4):
        demo.commit({"n": str(n)})
    for depth, commits in [(1, 1), (3, 3), (0, 5), (2, 2), (1, 1)]:
        assert machine.checkout(demo, "--depth", depth).code == 0
        assert machine.git("rev-list", "--count", "HEAD") == str(commits)
        assert machine.git("rev-parse", "--is-shallow-repository") == str(depth > 0).lower()
        assert machine.git("tag") == ("" if depth else "first")
    assert machine.git("rev-parse", "--abbrev-ref", "@{upstream}") == "origin/main"


@pytest.mark.parametrize("depth", [0, 1])
def test_a_job_gets_its_own_commit_though_the_branch_has_moved_on(server, machine, depth):
    demo = server.create("acme/demo", private=True)
    machine.join_job(demo)
    demo.commit({"pushed": "later"})
    assert machine.run("--depth", depth).code == 0
    assert machine.git("rev-parse", "HEAD") == machine.env["GITHUB_SHA"]
    assert machine.git("branch", "--show-current") == "main"


def test_a_gitlab_job_uses_the_login_in_its_repository_url(server, machine):
    demo = server.create("acme/demo", private=True)
    machine.env.update(
        GITLAB_CI="true",
        CI_PROJECT_DIR=str(machine.dir),
        CI_REPOSITORY_URL=demo.url.replace("://", f"://gitlab-ci-token:{TOKEN}@"),
        CI_COMMIT_SHA=demo.head,
    )
    assert machine.run().stdout == f"{demo.head}\n"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("BUILDKITE_BRANCH=stranger:main BUILDKITE_COMMIT={head}", "head"),
        ("BUILDKITE_BRANCH=stranger:main BUILDKITE_COMMIT=HEAD", "head"),
        ("BUILDKITE_BRANCH=main BUILDKITE_PULL_REQUEST_REPO=git@x:stranger/demo.git", "head"),
        ("BUILDKITE_PULL_REQUEST_USING_MERGE_REFSPEC=true BUILDKITE_COMMIT={head}", "merge"),
    ],
)
@pytest.mark.thorough
def test_a_buildkite_job_gets_its_pull_request_and_no_branch_of_that_name(
    server, machine, variables, expected
):
    demo = server.create("acme/demo")
    base = demo.head
    commits = {name: demo.commit({"n": name}) for name in ("head", "merge")}
    for name, commit in commits.items():
        demo.git("update-ref", f"refs/pull/7/{name}", commit)
    demo.git("reset", "--hard", base)
    machine.env.update(word.split("=") for word in variables.format(**commits).split())
    machine.env.update(
        BUILDKITE="true",
        BUILDKITE_BUILD_CHECKOUT_PATH=str(machine.dir),
        BUILDKITE_PULL_REQUEST="7",
        BUILDKITE_REPO=demo.url,
    )
    assert machine.run().stdout == f"{commits[expected]}\n"


def test_a_circleci_job_checks_out_into_its_working_directory_unless_that_is_home(server, machine):
    demo = server.create("acme/demo")
    machine.env.update(
        CIRCLECI="true", CIRCLE_BRANCH="main", CIRCLE_REPOSITORY_URL=demo.url, CIRCLE_SHA1=demo.head
    )
    assert machine.run(env={"CIRCLE_WORKING_DIRECTORY": "~/"}).code == 2
    assert machine.run(env={"CIRCLE_WORKING_DIRECTORY": "~/project"}).code == 0
    assert git(machine.home / "project", "rev-parse", "HEAD") == demo.head


@pytest.mark.parametrize("lagging", ["commit", "token"])
@pytest.mark.thorough
def test_a_job_waits_for_what_was_made_for_it_to_reach_the_server(server, machine, lagging):
    demo = server.create("acme/demo")
    elsewhere = server.create("acme/elsewhere")
    machine.join_job(demo, sha=elsewhere.head)
    arrive = partial(demo.git, "fetch", elsewhere.path, "main:later")
    server.inject(demo, 403 if lagging == "token" else None, arrive, on="refs")
    outcome = machine.run()
    assert (outcome.stdout, "attempt 1 of 5 failed" in outcome.log) == (f"{elsewhere.head}\n", True)


def test_a_jobs_commit_that_never_arrives_is_named(server, machine):
    machine.join_job(server.create("acme/demo"), sha="1" * 40)
    outcome = machine.run("--attempts", 2)
    assert (outcome.code, "was not found" in outcome.log) == (3, True)


@pytest.mark.parametrize(
    ("version", "problem"), [(None, "git is not installed"), ("2.17.1", "2.18 or later is needed")]
)
def test_a_missing_or_old_git_is_named_with_a_way_out(server, machine, version, problem):
    machine.join_job(server.create("acme/demo"))
    if version:
        script = f'[ "$1" = --version ] && echo git version {version} || {shutil.which("git")} "$@"'
        (machine.home / "git").write_text(f"#!/bin/sh\n{script}\n")
        (machine.home / "git").chmod(0o755)
    outcome = machine.run(env={"PATH": str(machine.home)})
    assert (outcome.code, server.requests) == (3, [])
    assert problem in outcome.log and "actions/checkout" in outcome.log


def test_a_sha256_repository_is_checked_out(server, machine):
    demo = server.create("acme/demo", object_format="sha256")
    assert machine.checkout(demo).stdout == f"{demo.head}\n"


def test_a_relative_path_is_a_repository_too(server, machine):
    top = server.create("top")
    top.link("sub", server.create("sub"), url="../sub")
    assert machine.run("../server/top", "new/dir", "--submodules", "true").code == 0
    assert (machine.folder / "new/dir/sub/README").read_text() == "sub"


@pytest.mark.thorough
def test_submodules_end_as_git_itself_leaves_them(server, machine, tmp_path):
    top, _, _ = nested_submodules(server)
    top.link("unwanted", server.create("acme/unwanted"))
    top.git("config", "--file=.gitmodules", "submodule.unwanted.update", "none")
    top.git("commit", "--message=Leave it out", ".gitmodules")
    oracle = tmp_path / "oracle"
    git(tmp_path, "clone", top.url, oracle)
    for mode, flags in [("true", []), ("recursive", ["--recursive"])]:
        git(oracle, "submodule", "update", "--init", *flags)
        assert machine.checkout(top, "--submodules", mode, "--depth", 0).code == 0
        assert contents(machine.dir) == contents(oracle)
        status = ["submodule", "status", "--recursive"]
        assert machine.git(*status).count("\n ") == git(oracle, *status).count("\n ")
        assert machine.git("status", "--porcelain") == ""

    moved = machine.dir.rename(tmp_path / "as a container sees it")
    assert git(moved / "libs/mid/leaf", "rev-parse", "--show-toplevel") == f"{moved}/libs/mid/leaf"


def test_the_last_entry_of_a_path_counts_and_a_submodule_with_none_is_an_error(server, machine):
    top = server.create("acme/top")
    sub = server.create("acme/sub")
    top.link("lib", sub)
    top.git("config", "--file=.gitmodules", "submodule.new.path", "lib")
    top.git("config", "--file=.gitmodules", "submodule.new.url", sub.url)
    top.git("commit", "--message=Add it again", ".gitmodules")
    assert machine.checkout(top, "--submodules", "true").code == 0
    assert (machine.dir / "lib/README").exists()

    top.git("rm", ".gitmodules")
    top.git("commit", "--message=Lose the entry")
    run = machine.checkout(top, "--submodules", "true")
    assert run.code == 3 and "`lib` has no entry in .gitmodules" in run.log


def test_eight_submodules_are_fetched_at_once(server, machine):
    top = server.create("acme/top")
    together = threading.Barrier(8, timeout=30)
    for n in range(8):
        sub = server.create(f"acme/sub{n}")
        top.link(f"sub{n}", sub)
        server.inject(sub, together.wait)
    assert machine.checkout(top, "--submodules", "true", "--attempts", 1).code == 0
    assert not together.broken


@pytest.mark.thorough
def test_a_nested_private_submodule_is_retried_alone_with_growing_waits(server, machine):
    top, mid, leaf = nested_submodules(server, private=True)
    server.inject(leaf, 503, "reset")
    outcome = machine.checkout(top, "--submodules", "recursive", env=WITH_TOKEN)
    assert outcome.code == 0
    assert "libs/mid/leaf: attempt 1 of 5 failed, retrying in 1." in outcome.log
    assert "libs/mid/leaf: attempt 2 of 5 failed, retrying in 2." in outcome.log
    assert machine.git("rev-parse", "HEAD", within="libs/mid") == mid.git("rev-parse", "HEAD^")
    assert machine.git("rev-parse", "HEAD", within="libs/mid/leaf") == leaf.git(
        "rev-parse", "HEAD^"
    )
    once = len(server.seen(top, "pack"))
    assert len(server.seen(mid, "pack")) == once < len(server.seen(leaf, "pack"))


@pytest.mark.parametrize(
    ("fault", "flag", "reason"),
    [
        ("stall", "--stall-limit", "the transfer stalled for 2s"),
        ("trickle", "--stall-limit", "the transfer stalled for 2s"),
        ("trickle", "--attempt-limit", "the transfer was not done after 2s"),
    ],
)
@pytest.mark.thorough
def test_a_transfer_that_never_ends_is_ended_and_retried(server, machine, fault, flag, reason):
    top, _, leaf = nested_submodules(server, private=True)
    server.inject(leaf, fault)
    outcome = machine.checkout(top, "--submodules", "recursive", flag, 2, env=WITH_TOKEN)
    assert (outcome.code, reason in outcome.log) == (0, True)
    assert (machine.dir / "libs/mid/leaf/leaf.txt").read_text() == "recorded"


def test_a_server_that_stays_down_is_given_up_and_the_next_run_resumes(server, machine):
    top, _, leaf = nested_submodules(server)
    top.commit({"weights": os.urandom(100_000).hex()})
    server.inject(leaf, 429, 502, on="refs")
    outcome = machine.checkout(top, "--submodules", "recursive", "--attempts", 2)
    assert outcome.code == 3
    assert "submodule `libs/mid/leaf`" in outcome.log
    assert "gave up after 2 attempts" in outcome.log and "502" in outcome.log

    assert machine.checkout(top, "--submodules", "recursive").code == 0
    assert len([request for request in server.seen(top, "pack") if request.size > 50_000]) == 1


def test_a_permanent_error_is_named_and_not_retried(server, machine):
    demo = server.create("acme/demo")
    secret = server.create("acme/secret", private=True)
    banned = server.create("acme/banned")
    server.inject(banned, 403, on="refs")
    for url, ref, token, words in [
        (secret.url, "", "", "authentication failed"),
        (secret.url, "", "a-token-that-expired", "authentication failed"),
        (banned.url, "", TOKEN, "authentication failed"),
        (f"{server.url}/acme/none", "", TOKEN, "the repository was not found"),
        (demo.url, "mian", "", "ref `mian` was not found"),
        (demo.url, "refs/pull/9/merge", "", "ref `refs/pull/9/merge` was not found"),
        (demo.url, "1" * 40, "", f"ref `{'1' * 40}` was not found"),
        (demo.url, "1234567", "", "ref `1234567` was not found"),
    ]:
        outcome = machine.run(url, machine.dir, "--ref", ref, env={"GPU_TEST_TOKEN": token})
        assert (outcome.code, words in outcome.log, "retrying" in outcome.log) == (3, True, False)
        assert "hint:" in outcome.log and not list(machine.dir.iterdir())


def test_bad_usage_is_refused_before_anything_is_fetched(server, machine):
    demo = server.create("acme/demo")
    (machine.folder / "file").write_text("kept")
    for args, words in [
        ([demo.url, "dir", "--ref=--upload-pack=x"], "not a valid name"),
        ([demo.url, "dir", "--ref", "main:other"], "not a valid name"),
        (["--", "--upload-pack=x", "dir"], "not the URL"),
        ([demo.url, "file", "--force"], "not a directory"),
        ([demo.path, demo.path, "--force"], "the repository to fetch from"),
        ([demo.url, "dir", "--attempts", 0], "from 1 to 100"),
        ([demo.url], "<DIR>"),
        ([], "not a CI job"),
    ]:
        outcome = machine.run(*args)
        assert (outcome.code, words in outcome.log) == (2, True), args
    assert not server.requests


@pytest.mark.parametrize("name", ["../../outside", "ok/hooks"])
def test_a_submodule_cannot_put_its_repository_elsewhere(server, machine, name):
    top = server.create("acme/top")
    sub = server.create("acme/sub")
    top.link("ok", sub)
    top.link("odd", sub, name=name)
    assert machine.checkout(top, "--submodules", "true").code == 3
    assert not server.seen(sub, "refs") and not (machine.dir / "outside").exists()


def test_the_token_is_in_no_argv_and_cancelling_ends_git(server, machine):
    demo = server.create("acme/demo", private=True)
    server.inject(demo, "stall")
    process = machine.start(demo.url.replace("://", f"://x-access-token:{TOKEN}@"), machine.dir)
    wait_for(lambda: server.seen(demo, "pack"))
    lines = "".join(machine.command_lines())
    process.send_signal(signal.SIGTERM)
    assert machine.finish(process).code == 128 + signal.SIGTERM
    assert "remote-http" in lines and not [secret for secret in SECRETS if secret in lines]
    assert not list(machine.dir.iterdir())


def test_credentials_in_the_url_serve_submodules_too_and_are_not_stored(server, machine):
    top, _, leaf = nested_submodules(server, private=True)
    top.link("by-ssh", leaf, url="git@127.0.0.1:acme/leaf.git")
    top.link("by-certificate", leaf, url="org-123@127.0.0.1:acme/leaf.git")
    url = top.url.replace("://", f"://me:{TOKEN}@")
    env = {"GIT_SSH_COMMAND": "false", "GIT_TRACE": str(machine.home / "trace")}
    assert machine.run(url, machine.dir, "--submodules", "recursive", env=env).code == 0
    assert machine.git("config", "remote.origin.url") == top.url


def test_a_jobs_token_goes_to_no_other_server(server, machine, tmp_path):
    top = server.create("acme/top", private=True)
    with GitServer(tmp_path / "elsewhere") as elsewhere:
        library = elsewhere.create("other/library")
        top.link("library", library)
        machine.join_job(top)
        assert machine.run("--submodules", "true").code == 0
        assert machine.run(library.url, "library").code == 0
    assert elsewhere.requests and not any(request.authorization for request in elsewhere.requests)


def test_the_token_follows_a_moved_repository_only_on_its_own_server(server, machine, tmp_path):
    renamed = server.create("acme/renamed", private=True)
    with GitServer(tmp_path / "elsewhere") as elsewhere:
        emigrated = elsewhere.create("other/emigrated")
        for repository in (renamed, emigrated):
            server.moved["acme/old"] = repository.url
            args = [f"{server.url}/acme/old", machine.dir, "--force", "--attempts", 1]
            assert machine.run(*args, env=WITH_TOKEN).stdout == f"{repository.head}\n"
    assert not any(request.authorization for request in elsewhere.requests)


def test_a_server_that_hands_out_nothing_by_id_still_yields_the_commit(server, machine):
    top, _, _ = nested_submodules(server)
    server.protocol_2 = False
    assert machine.checkout(top, "--submodules", "recursive").code == 0
    assert (machine.dir / "libs/mid/leaf/leaf.txt").read_text() == "recorded"
    assert not (machine.dir / "libs/mid/later.txt").exists()


def test_a_runners_stored_credentials_are_neither_used_nor_changed(server, machine):
    demo = server.create("acme/demo", private=True)
    asked = machine.home / "asked"
    config = f"""
        [credential]
        helper = "!touch {asked}; true"
        [http "{server.url}/"]
        extraheader = Authorization: Basic c3RhbGU6c3RhbGU=
    """
    (machine.home / ".gitconfig").write_text(config)
    machine.join_job(demo)
    machine.env["GIT_ASKPASS"] = str(askpass := machine.home / "askpass")
    askpass.write_text(f"#!/bin/sh\ntouch {asked}\n")
    askpass.chmod(0o755)
    assert machine.run().code == 0
    for token in ("wrong-token", ""):
        outcome = machine.run("--attempts", 1, env={"GITHUB_TOKEN": token})
        assert "authentication failed" in outcome.log
    assert not asked.exists() and (machine.home / ".gitconfig").read_text() == config


def test_a_person_without_a_token_is_served_by_their_own_helper(server, machine):
    demo = server.create("acme/demo", private=True)
    helper = "!echo username=me; echo password=$IN_THE_KEYRING; true"
    (machine.home / ".gitconfig").write_text(f'[credential]\nhelper = "{helper}"\n')
    assert machine.checkout(demo, env={"IN_THE_KEYRING": TOKEN}).code == 0


def test_inherited_variables_cannot_send_git_to_another_repository(server, machine):
    (top, _, _) = nested_submodules(server)
    other = server.create("acme/other")
    before = contents(other.path, with_git=True)
    there = other.path / ".git"
    env = {"GIT_DIR": there, "GIT_WORK_TREE": other.path, "GIT_INDEX_FILE": there / "index"}
    assert machine.checkout(top, "--submodules", "recursive", env=env).code == 0
    assert contents(other.path, with_git=True) == before
    assert machine.git("status", "--porcelain") == ""


@pytest.mark.parametrize("event", ["pull_request_target", "workflow_run"])
@pytest.mark.thorough
def test_a_forks_code_is_kept_from_secrets_unless_asked_for(server, machine, event):
    demo = server.create("acme/demo")
    fork = server.create("stranger/demo")
    base = demo.head
    earlier = demo.commit({"a": "1"})
    head = demo.commit({"a": "2"})
    demo.git("update-ref", "refs/pull/7/head", head)
    demo.git("reset", "--hard", base)
    source = {"full_name": fork.name}
    payload = {
        "pull_request": {"number": 7, "head": {"sha": head, "repo": source}},
        "workflow_run": {"event": "pull_request", "head_sha": head, "head_repository": source},
    }
    machine.join_job(demo, event=event, payload=payload)
    refs = ["refs/pull/7/head", "pull/7/merge", head, head[:8].upper(), earlier]
    for args in [*(["--ref", ref] for ref in refs), [f"{fork.url}.git", machine.dir]]:
        outcome = machine.run(*args)
        assert (outcome.code, "--allow-fork-code" in outcome.log) == (2, True), args
    assert not server.requests
    assert machine.run().stdout == f"{base}\n"
    assert machine.run("--ref", head, "--allow-fork-code").stdout == f"{head}\n"


@pytest.mark.thorough
def test_large_files_arrive_when_asked_for_and_are_fetched_once(server, machine):
    tools.on_path("git-lfs")
    top = server.create("acme/top", private=True)
    sub = server.create("acme/sub", private=True)
    weights = os.urandom(50_000)
    data = os.urandom(50_000)
    sub.commit_large("data.bin", data)
    top.commit_large("weights.bin", weights)
    top.link("sub", sub)
    machine.join_job(top)
    assert machine.run().code == 0
    assert (machine.dir / "weights.bin").read_text().startswith("version https://git-lfs")

    server.inject(top, 500, "reset", on="lfs")
    for damaged in (False, False, True):
        if damaged:
            for stored in (machine.dir / ".git/lfs/objects").glob("*/*/*"):
                stored.write_bytes(bytes(50_000))
        assert machine.run("--lfs", "--submodules", "true").code == 0
        assert (machine.dir / "weights.bin").read_bytes() == weights
        assert (machine.dir / "sub/data.bin").read_bytes() == data
        assert machine.git("status", "--porcelain", "--ignored") == ""
    assert len(server.seen(sub, "lfs")) == 1
