"""`gpu-test changes` in CI: the right base for each event on each host, from a clone of depth 1."""

import base64
import os
import subprocess

import pytest

from support.changes import MISSING, ZEROS, Repository
from support.http_server import serving

OWN = ["src/early.py", "src/late.py"]


@pytest.fixture
def repo(project):
    repo = Repository(project)
    repo.diverge(padding=40)
    return repo


def test_a_pull_request_lists_only_its_own_changes_from_the_trial_merge(repo):
    merge = repo.trial_merge()
    repo.check_out(merge)
    repo.commit("made-by-a-step.py", cwd=repo.folder)
    repo.on_pull_request(merge, base=repo.first, head=repo.feature)
    answer = repo.changes()
    assert answer.paths == OWN
    assert "Deepening" not in answer.stderr


@pytest.mark.parametrize("base", ["main", "gone"])
def test_a_pull_requests_head_is_deepened_to_its_merge_base(repo, base):
    repo.check_out(repo.feature)
    base = repo.main if base == "main" else MISSING
    repo.on_pull_request(repo.trial_merge(), base=base, head=repo.feature)
    assert repo.changes().paths == OWN


def test_a_head_that_merged_the_base_is_not_taken_for_a_trial_merge(repo):
    repo.git("switch", "feature")
    repo.git("merge", "--message=update", "main")
    head = repo.git("rev-parse", "HEAD")
    repo.check_out(head)
    repo.on_pull_request(head, base=repo.main, head=head)
    assert repo.changes().paths == OWN


@pytest.mark.parametrize("args", [[], ["--base", "main"]])
def test_pull_request_target_does_not_look_at_what_is_checked_out(repo, args):
    repo.check_out(repo.main)
    repo.on_pull_request(repo.main, repo.main, repo.feature, "pull_request_target")
    assert repo.changes(*args).paths == OWN
    repo.on_github("pull_request_target", repo.main, "refs/heads/main")
    assert "last commit is not known" in repo.changes(*args).reason


def test_a_push_to_the_default_branch_is_compared_with_the_tip_before_it(repo):
    repo.check_out(repo.feature)
    (repo.folder / "untracked.py").write_text("left by a step")
    repo.on_github("push", repo.feature, "refs/heads/main", before=repo.earlier)
    assert repo.changes().paths == ["src/late.py"]
    assert repo.changes("--filter", "docs/**").paths == []
    assert (repo.scratch / "output").read_text() == "changed=true\nchanged=false\n"


def test_a_push_to_another_branch_lists_the_changes_of_its_earlier_pushes_too(repo):
    repo.check_out(repo.feature)
    repo.on_github("push", repo.feature, before=repo.earlier)
    assert repo.changes().paths == OWN


def test_a_forced_push_counts_what_it_took_away(repo):
    repo.check_out(repo.main)
    repo.git("branch", "--force", "feature", "main")
    repo.on_github("push", repo.main, "refs/heads/main", before=repo.feature, forced=True)
    assert repo.changes().paths == [*OWN, "theirs.py"]
    repo.on_github("push", repo.main, "refs/heads/main", before=MISSING, forced=True)
    assert f"cannot find {MISSING[:10]}" in repo.changes().reason


def test_a_new_branch_is_compared_with_the_default_branch(repo):
    repo.check_out(repo.feature)
    repo.on_github("push", repo.feature, before=ZEROS)
    answer = repo.changes()
    assert answer.paths == OWN
    assert ZEROS[:10] not in answer.stderr
    repo.git("branch", "--move", "trunk")
    assert "the server does not have main" in repo.changes().reason


def test_a_reused_workspace_does_not_go_by_its_old_record_of_the_default_branch(repo):
    repo.clone()
    repo.commit("more-of-theirs.py")
    repo.git("switch", "--create", "new")
    head = repo.commit("mine.py")
    repo.on_github("push", head, "refs/heads/new", before=ZEROS)
    assert repo.changes().paths == ["mine.py"]
    assert not (repo.folder / ".git/shallow").exists()
    repo.server.rename(repo.scratch / "gone")
    assert repo.changes().paths == ["mine.py", "more-of-theirs.py"]


def test_a_clone_with_no_server_goes_by_its_own_branches(repo):
    repo.folder = repo.server
    repo.on_github("push", repo.feature, before=ZEROS)
    assert repo.changes().paths == OWN


def test_a_pull_request_copied_to_a_branch_is_compared_with_a_named_base(repo):
    repo.check_out(repo.feature)
    repo.on_github("push", repo.feature, "refs/heads/pull-request/7", before=repo.earlier)
    assert repo.changes("--base", repo.earlier).paths == ["src/late.py"]
    assert repo.changes("--base", "").paths == OWN


def test_on_the_named_base_itself_the_push_decides(repo):
    repo.check_out(repo.main)
    repo.on_github("push", repo.main, "refs/heads/main", before=repo.first)
    assert repo.changes("--base", "origin/main").paths == ["theirs.py"]


def test_a_named_base_that_holds_the_commit_shows_nothing_about_it(repo):
    repo.check_out(repo.main)
    repo.env["CI"] = "true"
    assert "already part of main" in repo.changes("--base", "main").reason


@pytest.mark.parametrize("event", ["merge_group", "push"])
@pytest.mark.thorough
def test_an_entry_of_a_merge_queue_includes_the_entries_ahead_of_it(repo, event):
    repo.git("switch", "--create", "release/1", "feature")
    repo.git("switch", "--detach")
    ahead = repo.commit("ahead.py")
    own = repo.commit("own.py")
    reference = f"refs/heads/gh-readonly-queue/release/1/pr-2-{ahead}"
    repo.git("update-ref", reference, own)
    repo.check_out(own)
    group = {"base_sha": ahead, "head_sha": own, "base_ref": "refs/heads/release/1"}
    repo.on_github(event, own, reference, merge_group=group, before=ZEROS)
    assert repo.changes().paths == ["ahead.py", "own.py"]


def test_a_merge_train_includes_the_merge_requests_ahead(repo):
    repo.git("switch", "--detach", "main")
    ahead = repo.commit("ahead.py")
    repo.git("merge", "--no-ff", "--message=merge", "feature")
    repo.git("update-ref", "refs/merge-requests/7/train", "HEAD")
    head = repo.git("rev-parse", "HEAD")
    repo.check_out(head)
    repo.env.update(
        GITLAB_CI="true",
        CI_COMMIT_SHA=head,
        CI_MERGE_REQUEST_IID="7",
        CI_MERGE_REQUEST_EVENT_TYPE="merge_train",
        CI_MERGE_REQUEST_SOURCE_BRANCH_SHA=repo.feature,
        CI_MERGE_REQUEST_TARGET_BRANCH_NAME="main",
        CI_MERGE_REQUEST_TARGET_BRANCH_SHA=ahead,
    )
    assert repo.changes().paths == ["ahead.py", *OWN]


@pytest.mark.parametrize(
    ("event", "reference", "payload", "reason"),
    [
        ("push", "refs/heads/main", {"before": ZEROS}, "no earlier commit"),
        ("push", "refs/heads/release", {"before": ZEROS}, "already part of main"),
        ("push", "refs/heads/main", {"before": MISSING, "deleted": True}, "branch deletion"),
        ("push", "refs/tags/v1", {"before": ZEROS}, "a tag"),
        ("push", "refs/heads/main", {}, "no valid `before`"),
        ("schedule", "refs/heads/main", {}, "`schedule`"),
        ("workflow_dispatch", "refs/heads/main", {}, "`workflow_dispatch`"),
    ],
)
@pytest.mark.thorough
def test_an_event_with_no_base_runs_everything(repo, event, reference, payload, reason):
    repo.check_out(repo.main)
    repo.on_github(event, repo.main, reference, **payload)
    assert reason in repo.changes("--filter", "nothing").reason
    assert (repo.scratch / "output").read_text() == "changed=true\n"


def test_a_pull_request_with_a_damaged_payload_goes_by_the_variables(repo):
    merge = repo.trial_merge()
    repo.check_out(merge)
    repo.on_github("pull_request", merge, "refs/pull/7/merge")
    repo.env["GITHUB_BASE_REF"] = "main"
    (repo.scratch / "event.json").write_text('{"pull_request": {"num')
    assert repo.changes().paths == OWN


GITLAB = "GITLAB_CI=true CI_COMMIT_SHA={head} CI_DEFAULT_BRANCH=main CI_COMMIT_REF_NAME=feature "
AZURE = "TF_BUILD=True BUILD_SOURCEVERSION={head} BUILD_SOURCEBRANCH=refs/heads/feature "
BUILDKITE = "BUILDKITE=true BUILDKITE_COMMIT=HEAD BUILDKITE_PULL_REQUEST=false "
CIRCLECI = "CIRCLECI=true CIRCLE_SHA1={head} CIRCLE_BRANCH=feature "
JENKINS = "JENKINS_URL=x BUILD_ID=1 GIT_COMMIT={head} BRANCH_NAME=feature "


@pytest.mark.parametrize(
    ("variables", "head", "expected"),
    [
        (GITLAB + "CI_MERGE_REQUEST_IID=7 CI_MERGE_REQUEST_DIFF_BASE_SHA={first}", "feature", OWN),
        (
            GITLAB + "CI_MERGE_REQUEST_IID=7 CI_MERGE_REQUEST_DIFF_BASE_SHA={first} "
            "CI_MERGE_REQUEST_TARGET_BRANCH_SHA={main} CI_MERGE_REQUEST_SOURCE_BRANCH_SHA={feature}",
            "merge",
            OWN,
        ),
        (GITLAB + "CI_COMMIT_BEFORE_SHA={earlier}", "feature", OWN),
        (GITLAB + "CI_COMMIT_BEFORE_SHA={earlier} CI_COMMIT_REF_NAME=main", "feature", OWN[1:]),
        (GITLAB + f"CI_COMMIT_BEFORE_SHA={ZEROS}", "feature", OWN),
        (GITLAB + "CI_PIPELINE_SOURCE=schedule", "feature", "`schedule`"),
        (
            GITLAB + "CI_PIPELINE_SOURCE=external_pull_request_event "
            "CI_EXTERNAL_PULL_REQUEST_TARGET_BRANCH_SHA={main} CI_EXTERNAL_PULL_REQUEST_IID=7",
            "feature",
            OWN,
        ),
        (GITLAB + "CI_COMMIT_TAG=v1", "feature", "a tag"),
        (AZURE + "SYSTEM_PULLREQUEST_TARGETBRANCH=refs/heads/main", "merge", OWN),
        (AZURE + "BUILD_REASON=IndividualCI", "feature", OWN),
        (AZURE + "BUILD_SOURCEBRANCH=refs/heads/main", "main", "part of the default branch"),
        (AZURE + "BUILD_SOURCEBRANCH=refs/tags/v1", "feature", "a tag"),
        (
            BUILDKITE + "BUILDKITE_PULL_REQUEST=7 BUILDKITE_PULL_REQUEST_BASE_BRANCH=main",
            "feature",
            OWN,
        ),
        (BUILDKITE + "BUILDKITE_PIPELINE_DEFAULT_BRANCH=main", "feature", OWN),
        (BUILDKITE + "BUILDKITE_TAG=v1", "feature", "a tag"),
        (CIRCLECI + "CIRCLE_JOB=unit", "feature", OWN),
        (CIRCLECI + "CIRCLE_PULL_REQUEST=https://git.invalid/acme/demo/pull/7", "feature", OWN),
        (CIRCLECI + "CIRCLE_BRANCH=pull/7 CIRCLE_PR_NUMBER=7", "feature", OWN),
        (CIRCLECI + "CIRCLE_BRANCH=main", "main", "part of the default branch"),
        (CIRCLECI + "CIRCLE_TAG=v1", "feature", "a tag"),
        (JENKINS + "CHANGE_ID=7 CHANGE_TARGET=main", "merge", OWN),
        (JENKINS + "GIT_PREVIOUS_SUCCESSFUL_COMMIT={earlier}", "feature", OWN[1:]),
        (JENKINS + "TAG_NAME=v1", "feature", "a tag"),
        ("CI=true", "feature", "not recognised"),
    ],
    ids=lambda value: value.split()[-1] if isinstance(value, str) else "",
)
@pytest.mark.thorough
def test_other_hosts(repo, variables, head, expected):
    commits = {**vars(repo), "merge": repo.trial_merge()}
    repo.check_out(commits[head])
    words = variables.format(head=commits[head], **commits).split()
    repo.env.update(word.split("=") for word in words)
    answer = repo.changes()
    assert answer.paths == expected if isinstance(expected, list) else expected in answer.reason


def test_a_private_server_gets_the_token_and_a_second_chance(repo):
    token = "ghs_for_this_test_only"
    login = base64.b64encode(f"x-access-token:{token}".encode()).decode()

    def reply(request):
        if len(server.requests) == 1:
            return 503, {}, b""
        if request.headers.get_all("Authorization") != [f"Basic {login}"]:
            return 401, {"WWW-Authenticate": "Basic"}, b""
        path, _, query = request.path.removeprefix("/acme/demo").partition("?")
        cgi = {
            "GIT_PROJECT_ROOT": str(repo.server / ".git"),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": request.command,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "PATH_INFO": path,
            "QUERY_STRING": query,
        }
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        output = subprocess.check_output(["git", "http-backend"], input=body, env=repo.env | cgi)
        head, _, body = output.partition(b"\r\n\r\n")
        return 200, dict(line.split(": ") for line in head.decode().splitlines()), body

    repo.check_out(repo.feature)
    repo.on_github("push", repo.feature, before=ZEROS)
    with serving(reply) as server:
        repo.git("remote", "set-url", "origin", f"{server.url}/acme/demo", cwd=repo.folder)
        repo.env.update(GITHUB_SERVER_URL=server.url, GITHUB_TOKEN=token)
        answer = repo.changes()
    assert answer.paths == OWN
    assert "attempt 1 of 3 failed" in answer.stderr
    files = [path.read_bytes() for path in repo.folder.rglob("*") if path.is_file()]
    assert not any(secret.encode() in text for secret in [token, login] for text in files)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_a_workspace_of_another_user_is_read(repo):
    repo.check_out(repo.feature)
    subprocess.run(["chown", "-R", "12345", repo.folder], check=True)
    repo.on_github("push", repo.feature, "refs/heads/main", before=repo.earlier)
    repo.env["GITHUB_WORKSPACE"] = str(repo.folder)
    assert repo.changes(cwd="src").paths == ["src/late.py"]
