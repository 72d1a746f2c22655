"""`gpu-test changes` with no clone, against a loopback stand-in for GitHub's API."""

import ssl
import subprocess
import time
from urllib.parse import parse_qs, urlsplit

import pytest

from support.changes import MISSING, ZEROS, Repository
from support.http_server import serving

TOKEN = "ghs_for_this_test_only"
BASE = "b" * 40
HEAD = "c" * 40


class GitHub:
    """Replies with each of `faults` first, and then pages and truncates its lists as GitHub does."""

    def __init__(self):
        self.faults = []
        self.status = "ahead"
        self.change(1)

    def change(self, count):
        self.files = [{"filename": f"f{n:04}", "status": "modified"} for n in range(count)]

    def __call__(self, request):
        if self.faults:
            return self.faults.pop(0)
        url = urlsplit(request.path)
        if url.path.startswith("/api/v3/repos/acme/demo/compare/"):
            return 200, {}, {"status": self.status, "files": self.files[:300]}
        if url.path != "/api/v3/repos/acme/demo/pulls/7/files":
            return 404, {}, {"message": "Not Found"}
        query = {name: int(value) for name, [value] in parse_qs(url.query).items()}
        size = min(query.get("per_page", 30), 100)
        page = query.get("page", 1)
        files = self.files[:3000]
        link = f'<{self.url}{url.path}?per_page={size}&page={page + 1}>; rel="next"'
        headers = {"Link": link} if page * size < len(files) else {}
        return 200, headers, files[(page - 1) * size : page * size]


@pytest.fixture
def github():
    github = GitHub()
    with serving(github) as server:
        github.url = server.url
        github.requests = server.requests
        yield github


@pytest.fixture
def repo(project, github):
    repo = Repository(project)
    repo.on_pull_request(MISSING, BASE, HEAD)
    repo.env.update(
        GITHUB_SERVER_URL=github.url, GITHUB_API_URL=f"{github.url}/api/v3", GITHUB_TOKEN=TOKEN
    )
    return repo


def test_every_page_of_a_pull_request_is_read(repo, github):
    github.change(247)
    github.files += [
        {"filename": "x/added", "status": "added"},
        {"filename": "x/removed", "status": "removed"},
        {"filename": "y/new", "status": "renamed", "previous_filename": "x/old"},
    ]
    repo.on_pull_request(MISSING, BASE, HEAD, changed_files=250)
    repo.env["GITHUB_TOKEN"] = f"{TOKEN}\n"
    assert repo.changes("--filter", "x/*").json["files"] == [
        {"path": "x/added", "status": "added", "from": None},
        {"path": "x/removed", "status": "deleted", "from": None},
        {"path": "y/new", "status": "renamed", "from": "x/old"},
    ]
    assert [request.headers["Authorization"] for request in github.requests] == [
        f"Bearer {TOKEN}"
    ] * 3
    assert all(request.headers["User-Agent"] for request in github.requests)


@pytest.mark.parametrize(
    ("count", "stated", "reason"),
    [(3001, None, "at most 3000"), (3001, 3001, "at most 3000"), (5, 6, "had 6"), (3000, 3000, "")],
)
def test_a_pull_requests_list_is_believed_only_if_it_is_whole(repo, github, count, stated, reason):
    github.change(count)
    repo.on_pull_request(MISSING, BASE, HEAD, changed_files=stated)
    answer = repo.changes()
    assert reason in answer.reason if reason else len(answer.paths) == count


def test_a_push_is_compared_unless_forced_or_cut_off(repo, github):
    repo.on_github("push", HEAD, "refs/heads/main", before=BASE)
    github.change(299)
    assert len(repo.changes().paths) == 299
    assert f"/compare/{BASE}...{HEAD}" in github.requests[0].path
    github.change(300)
    assert "at most 300 files" in repo.changes().reason
    github.change(1)
    github.status = "diverged"
    assert "no ancestor" in repo.changes().reason


def test_a_submodule_is_told_from_a_file(repo, github):
    github.files = [
        {"filename": "ext/added.cpp", "status": "added", "patch": "@@\n+Subproject commit b"},
        {"filename": "ext/logo.png", "status": "added", "blob_url": "https://example.invalid"},
        {"filename": "ext/LICENSE", "status": "modified", "patch": "@@\n-a\n+b"},
        {"filename": "ext/no-patch.cpp", "status": "removed", "blob_url": None},
    ]
    assert repo.changes("--filter", "ext/**/*.h").paths == ["ext/added.cpp", "ext/no-patch.cpp"]


def test_a_branch_and_a_merge_group_are_compared_with_what_they_merge_into(repo, github):
    repo.on_github("push", HEAD, before=BASE)
    assert repo.changes().paths == ["f0000"]
    group = {"base_sha": BASE, "head_sha": HEAD, "base_ref": "refs/heads/release"}
    repo.on_github("merge_group", HEAD, merge_group=group)
    assert repo.changes().paths == ["f0000"]
    asked = [urlsplit(request.path).path.partition("/compare/")[2] for request in github.requests]
    assert asked == [f"main...{HEAD}", f"release...{HEAD}"]


def test_a_new_branch_or_a_named_base_is_compared_by_name(repo, github):
    repo.on_github("push", HEAD, before=ZEROS)
    github.status = "diverged"
    assert repo.changes().paths == repo.changes("--base", "origin/fix/#1").paths == ["f0000"]
    assert "only compare named" in repo.changes("--base", "HEAD~1").reason
    asked = [urlsplit(request.path).path.partition("/compare/")[2] for request in github.requests]
    assert asked == [f"main...{HEAD}", f"fix/%231...{HEAD}"]
    github.status = "behind"
    assert "already part of main" in repo.changes().reason


def test_the_clone_and_the_api_stand_in_for_each_other(repo, github):
    repo.diverge()
    repo.check_out(repo.main)
    repo.on_pull_request(repo.main, repo.main, repo.feature, "pull_request_target")
    assert repo.changes().paths == ["f0000"]
    github.faults = [(403, {}, {"message": "Resource not accessible by integration"})]
    assert repo.changes().paths == ["src/early.py", "src/late.py"]

    repo.on_pull_request(repo.feature, repo.main, repo.feature)
    assert repo.changes().paths == ["src/early.py", "src/late.py"]
    repo.on_pull_request(MISSING, repo.main, MISSING)
    assert repo.changes().paths == ["f0000"]


@pytest.mark.parametrize(
    "fault", [None, (502, {}, b"<html>"), (200, {"Content-Length": 99}, b"[")], ids=str
)
@pytest.mark.thorough
def test_a_transient_failure_is_retried(repo, github, fault):
    github.faults = [fault]
    assert repo.changes().paths == ["f0000"]


@pytest.mark.parametrize("header", ["Retry-After", "x-ratelimit-reset"])
@pytest.mark.thorough
def test_a_short_rate_limit_is_waited_out(repo, github, header):
    end = int(time.time()) + 2
    value = 2 if header == "Retry-After" else end
    github.faults = [(403, {header: value, "x-ratelimit-remaining": 0}, {"message": "Slow down"})]
    assert repo.changes().paths == ["f0000"]
    assert time.time() >= end


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ((403, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": 2**33}, {}), "rate limit lifts"),
        ((403, {}, {"message": "You have exceeded a secondary rate limit"}), "lifts in 60 s"),
        ((429, {"Retry-After": 3600}, {}), "429"),
        ((401, {}, {"message": f"Bad credentials: {TOKEN}"}), "Bad credentials: ***"),
        ((404, {}, {"message": "Not Found"}), "can the token read"),
        ((200, {}, b"<html>Sign in"), "cannot read GitHub's reply"),
        ((200, {}, {"files": []}), "cannot read GitHub's reply"),
    ],
)
def test_a_permanent_failure_runs_everything_at_once(repo, github, fault, reason):
    github.faults = [fault]
    answer = repo.changes()
    assert reason in answer.reason
    assert len(github.requests) == 1
    assert TOKEN not in answer.stdout + answer.stderr


def test_a_server_that_keeps_failing_is_given_up_on_and_its_first_page_forgotten(repo, github):
    first_page = (200, {"Link": f'<{github.url}>; rel="next"'}, github.files)
    github.faults = [first_page] + [(500, {}, b"")] * 9
    assert "500" in repo.changes().reason
    assert len(github.requests) == 5


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("GITHUB_TOKEN", "two\nlines", "odd character"),
        ("GITHUB_API_URL", "127.0.0.1", "not an HTTP address"),
        ("SSL_CERT_FILE", "missing.pem", "SSL_CERT_FILE is set"),
    ],
)
def test_a_bad_setting_is_named(repo, github, name, value, reason):
    repo.env[name] = value
    assert reason in repo.changes().reason
    assert not github.requests


def test_a_redirect_to_another_server_does_not_take_the_token(repo, github):
    with serving(github) as other:
        moved = f"{other.url}/api/v3/repos/acme/demo/pulls/7/files"
        github.faults = [(301, {"Location": moved}, b"")]
        assert repo.changes().paths == ["f0000"]
    assert [request.headers["Authorization"] for request in other.requests] == [None]


def test_a_proxy_is_used_unless_the_server_is_exempt(repo, github):
    with serving(github) as proxy:
        repo.env["http_proxy"] = proxy.url
        assert repo.changes().paths == ["f0000"]
        assert proxy.requests[0].path.startswith(github.url) and not github.requests
        repo.env["NO_PROXY"] = "127.0.0.1"
        assert repo.changes().paths == ["f0000"]
        assert len(proxy.requests) == len(github.requests) == 1


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"])
def test_a_companys_certificate_is_trusted_only_when_named(repo, github, variable):
    certificate = repo.scratch / "certificate.pem"
    key = repo.scratch / "key.pem"
    command = (
        "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    )
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serving(github, tls) as server:
        repo.env["GITHUB_API_URL"] = f"{server.url}/api/v3"
        repo.env["NODE_EXTRA_CA_CERTS"] = "missing.pem"
        assert "certificate" in repo.changes().reason
        assert tls.session_stats()["accept"] == 1, "a refused certificate was tried again"
        repo.env[variable] = str(certificate)
        assert repo.changes().paths == ["f0000"]
