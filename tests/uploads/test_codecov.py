"""`gpu-test upload codecov`, against a loopback recorder and beside the real codecov-cli."""

import os
import subprocess

import pytest

from support import tools
from support.github_job import commit_all, enter_pull_request, enter_push, git
from support.recorder import IDENTITY, SIGNATURE, STALL, inflated

TOKEN = "c0dec0v"
REPORT = "gpu-test-results/coverage.xml"


@pytest.fixture(autouse=True)
def sources(project):
    project.write({"src/gemm.py": "", "docs/a b.md": "", ".gitignore": "gpu-test-results\n"})
    project.write({REPORT: "<coverage>größe</coverage>\n"})
    project.env["CODECOV_TOKEN"] = TOKEN


def upload(project, recorder, *args):
    done = project.call("upload", "codecov", "--url", recorder.url, *args)
    for secret in (TOKEN, SIGNATURE, IDENTITY):
        assert secret not in done.stdout + done.stderr
    return done


def official(project, recorder, *args):
    """Runs codecov-cli with the same variables, and returns the requests that it sent."""
    recorder.requests.clear()
    command = [tools.from_variable("GPU_TEST_CODECOV_CLI"), "--disable-telem", "--enterprise-url"]
    options = ["--disable-search", "--plugin", "noop", "--fail-on-error"]
    subprocess.run(
        [*command, recorder.url, *args, *options], cwd=project.root, env=project.env, check=True
    )
    return comparable_requests(recorder)


def comparable_requests(recorder):
    """The two requests, without the fields that name the client, and with the reports inflated."""
    post, put = recorder.requests
    notice = post.json
    payload = put.json
    assert notice.pop("report_payload_bytes") == len(put.body)
    assert notice.pop("version")
    notice.pop("cli_args", None)
    for entry in payload.get("coverage_files") or payload["test_results_files"]:
        entry.update(data=inflated(entry), filename=os.path.basename(entry["filename"]))
    # codecov-cli's list ends with an empty name.
    payload["network_files"] = [name for name in payload.get("network_files", []) if name]
    heads = [
        (
            request.method,
            request.path,
            request.headers["Authorization"],
            request.headers["Content-Type"],
        )
        for request in (post, put)
    ]
    return heads, notice, payload


@pytest.mark.parametrize("enter", [enter_push, enter_pull_request])
def test_coverage_is_sent_as_codecov_cli_sends_it(project, recorder, enter):
    enter(project, recorder)
    done = upload(project, recorder, "--service", "github", "--flags", "cpu, torch1.11")
    assert done.returncode == 0
    assert f"Codecov: sent coverage.xml; see {recorder.url}/commit" in done.stderr
    flags = ["-F", "cpu", "-F", "torch1.11", "-f", REPORT, "--git-service", "github"]
    assert comparable_requests(recorder) == official(project, recorder, "upload-coverage", *flags)


def test_test_results_are_sent_as_codecov_cli_sends_them(project, recorder):
    project.write("def test_it(): pass")
    enter_pull_request(project, recorder)
    project.run().assert_passed(1)
    project.write({"gpu-test.yml": "upload: {codecov: {files: [], flags: gpu, service: github}}"})
    assert upload(project, recorder).returncode == 0
    flags = ["-F", "gpu", "-f", "gpu-test-results/junit.xml", "--git-service", "github"]
    ours = comparable_requests(recorder)
    # The server reads these four for test results, and codecov-cli does not send them.
    links = [ours[1].pop(name) for name in ("pr", "build", "buildUrl", "code")]
    assert links == ["7", "42", f"{recorder.url}/acme/demo/actions/runs/42", "Tests"]
    assert ours == official(project, recorder, "do-upload", "--report-type=test_results", *flags)


def test_a_gitlab_merge_request_is_sent_as_codecov_cli_sends_it(project, recorder):
    project.env.update(
        GITLAB_CI="true",
        CI_COMMIT_SHA=commit_all(project),
        CI_COMMIT_REF_NAME="fp8",
        CI_JOB_ID="99",
        CI_JOB_URL=f"{recorder.url}/jobs/99",
        CI_MERGE_REQUEST_IID="7",
        CI_MERGE_REQUEST_SOURCE_BRANCH_NAME="fp8",
        CI_PROJECT_PATH="acme/ml/demo",
        CI_REPOSITORY_URL=f"{recorder.url}/acme/ml/demo.git",
    )
    assert upload(project, recorder, "--name", "unit").returncode == 0
    flags = ["-f", REPORT, "-n", "unit", "--git-service", "gitlab_enterprise"]
    assert comparable_requests(recorder) == official(project, recorder, "upload-coverage", *flags)


def test_a_circleci_job_is_sent_as_codecov_cli_sends_it(project, recorder):
    project.env.update(
        CI="true",
        CIRCLECI="true",
        CIRCLE_BRANCH="pull/7",
        CIRCLE_BUILD_NUM="99",
        CIRCLE_BUILD_URL=f"{recorder.url}/jobs/99",
        CIRCLE_NODE_INDEX="0",
        CIRCLE_PR_NUMBER="7",
        CIRCLE_REPOSITORY_URL="git@127.0.0.1:acme/demo.git",
        CIRCLE_SHA1=commit_all(project),
    )
    assert upload(project, recorder, "--name", "unit", "--service", "github").returncode == 0
    flags = ["-f", REPORT, "-n", "unit", "--git-service", "github"]
    assert comparable_requests(recorder) == official(project, recorder, "upload-coverage", *flags)


def test_a_pull_requests_job_names_its_head_only_if_that_or_a_merge_of_it_was_tested(
    project, recorder
):
    head = enter_pull_request(project, recorder)
    git(project, "switch", "--quiet", "main")
    git(project, "commit", "--quiet", "--allow-empty", "--message=Another")
    other = git(project, "rev-parse", "HEAD")
    upload(project, recorder)
    git(project, "merge", "--quiet", "--no-ff", "--message=A later merge", head)
    upload(project, recorder)
    sent = [
        (request.json["commitid"], request.json["pullid"]) for request in recorder.requests[::2]
    ]
    assert sent == [(other, None), (head, "7")]


@pytest.mark.parametrize(
    ("reference", "branch"),
    [("refs/tags/v1", None), ("refs/heads/gh-readonly-queue/release/2/pr-7-abc", "release/2")],
)
def test_a_tag_has_no_branch_and_a_merge_queue_has_its_target_branch(
    project, recorder, reference, branch
):
    enter_push(project, recorder)
    project.env["GITHUB_REF"] = reference
    upload(project, recorder)
    assert recorder.only("coverage").json["branch"] == branch


def test_pull_request_target_names_the_head_only_if_it_was_checked_out(project, recorder):
    head = enter_pull_request(project, recorder)
    base = git(project, "rev-parse", "main")
    project.env.update(
        GITHUB_EVENT_NAME="pull_request_target", GITHUB_SHA=base, GITHUB_REF="refs/heads/main"
    )
    upload(project, recorder)
    git(project, "switch", "--quiet", "main")
    upload(project, recorder)
    sent = [
        (request.json["commitid"], request.json["pullid"]) for request in recorder.requests[::2]
    ]
    assert sent == [(head, "7"), (base, None)]


def test_files_are_listed_from_the_root_of_the_repository(project, recorder):
    enter_push(project, recorder)
    project.root /= "src"
    upload(project, recorder, "--out", "../gpu-test-results")
    listed = recorder.only("put").json["network_files"]
    assert listed == [".gitignore", "docs/a b.md", "pytest.ini", "src/gemm.py"]


def allow_oidc(project, recorder):
    project.env.update(
        CODECOV_TOKEN="",
        ACTIONS_ID_TOKEN_REQUEST_URL=f"{recorder.url}/oidc?api-version=2.0",
        ACTIONS_ID_TOKEN_REQUEST_TOKEN="bearer-for-the-issuer",
    )


def test_a_fork_without_a_token_sends_none_and_names_its_owner(project, recorder):
    head = enter_pull_request(project, recorder, source="stranger/demo")
    allow_oidc(project, recorder)
    assert upload(project, recorder).returncode == 0
    assert recorder.kinds == ["coverage", "put"]
    post = recorder.only("coverage")
    assert "Authorization" not in post.headers
    sent = [post.json[key] for key in ("branch", "pullid", "commitid")]
    assert sent == ["stranger:feature/fp8", "7", head]


def test_a_job_with_no_token_proves_itself_by_oidc(project, recorder):
    enter_push(project, recorder)
    allow_oidc(project, recorder)
    assert upload(project, recorder).returncode == 0
    sent = [(request.kind, request.headers["Authorization"]) for request in recorder.requests]
    assert sent == [
        ("oidc", "Bearer bearer-for-the-issuer"),
        ("coverage", f"token {IDENTITY}"),
        ("put", None),
    ]
    audience = f"http%3A%2F%2F127.0.0.1%3A{recorder.server_port}"
    assert recorder.only("oidc").path == f"/oidc?api-version=2.0&audience={audience}"

    recorder.script["coverage"] = [401]
    assert "token ***" in upload(project, recorder).stderr


def test_an_outage_is_retried_and_a_refused_put_starts_again(project, recorder):
    enter_push(project, recorder)
    recorder.script.update(coverage=[503], put=[403])
    assert upload(project, recorder).returncode == 0
    assert recorder.kinds == ["coverage", "coverage", "put", "coverage", "put"]
    assert recorder.requests[2].path != recorder.requests[4].path


def test_attempts_are_bounded_and_the_signed_url_is_not_shown(project, recorder):
    enter_push(project, recorder)
    recorder.script["put"] = [403] * 10
    done = upload(project, recorder)
    assert (done.returncode, recorder.kinds) == (3, ["coverage", "put"] * 4)
    assert "Codecov's storage answered 403" in done.stderr


@pytest.mark.parametrize(
    ("status", "message"),
    [(401, "that the token is for it"), (400, "answered 400: No:"), (200, "raw_upload_location")],
)
def test_a_permanent_failure_is_not_retried(project, recorder, status, message):
    enter_push(project, recorder)
    recorder.script["coverage"] = [status]
    done = upload(project, recorder)
    assert (done.returncode, recorder.kinds) == (3, ["coverage"])
    assert message in done.stderr


def test_a_stalled_request_is_given_up_and_tried_again(project, recorder):
    enter_push(project, recorder)
    recorder.script["put"] = [STALL]
    assert upload(project, recorder, "--deadline", "8s").returncode == 0
    assert recorder.kinds == ["coverage", "put"] * 2


def test_a_server_that_always_stalls_meets_the_deadline(project, recorder):
    enter_push(project, recorder)
    recorder.script["coverage"] = [STALL] * 10
    done = upload(project, recorder, "--deadline", "1s")
    assert done.returncode == 3
    assert "not done within 1s" in done.stderr


def test_a_laptop_uploads_only_with_a_token_and_asks_git_for_the_rest(project, recorder):
    commit = commit_all(project)
    assert "cannot tell the repository" in upload(project, recorder).stderr
    git(project, "remote", "add", "origin", f"{recorder.url}/acme/demo.git")
    assert upload(project, recorder, "--service", "bitbucket_server").returncode == 0
    post = recorder.only("coverage")
    assert post.path == "/upload/bitbucket_server/acme::::demo/upload-coverage"
    assert (post.json["commitid"], post.json["branch"]) == (commit, "main")

    del project.env["CODECOV_TOKEN"]
    done = upload(project, recorder)
    assert (done.returncode, len(recorder.requests)) == (0, 2)
    assert done.stderr == "Codecov: skipped, since this is no CI job and CODECOV_TOKEN is not set\n"


@pytest.mark.parametrize(
    ("args", "code", "message"),
    [
        (["--flags", "torch2.1+cu121"], 2, "a flag is 1 to 45"),
        (["--file", "missing.xml"], 3, "cannot read missing.xml"),
        (["--out", "elsewhere"], 3, "no coverage report in elsewhere"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_sent(project, recorder, args, code, message):
    enter_push(project, recorder)
    done = upload(project, recorder, *args)
    assert (done.returncode, recorder.requests) == (code, [])
    assert message in done.stderr
