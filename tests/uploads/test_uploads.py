"""The upload stage of `gpu-test run`, and FlagCICD. Every service is a loopback recorder."""

import io
import json
import signal
import threading
import zipfile

import pytest

from support.github_job import enter_pull_request, enter_push
from support.recorder import SIGNATURE, STALL, Recorder, inflated
from support.run import WAIT_LIMIT, wait_for

PASSES = "def test_it(): pass"
FAILS = "def test_it(): assert False"
SECRETS = {"CODECOV_TOKEN": "c0dec0v", "FLAGCICD_USER_ID": "us3r", "FLAGCICD_TOKEN": "fl4g"}


@pytest.fixture(autouse=True)
def job(project, recorder):
    project.write({"test_it.py": PASSES, "cov.xml": "<coverage/>", "cov.json": '{"files": {}}\r\n'})
    project.env.update(SECRETS)
    enter_push(project, recorder)


def configure(project, recorder, rest=None, **services):
    usual = {
        "codecov": {"url": recorder.url, "files": "cov.xml"},
        "flagcicd": {"url": f"{recorder.url}/metrics/", "file": "cov.json"},
    }
    upload = {name: {**usual[name], **keys} for name, keys in services.items()}
    project.write({"gpu-test.yml": json.dumps({"upload": upload, **(rest or {})})})


def test_flagcicd_gets_its_parts_in_order_and_past_any_proxy(project, recorder):
    enter_pull_request(project, recorder)
    configure(project, recorder, flagcicd={"name": "coverage-cuda.json"})
    with Recorder() as proxy:
        project.env.update(HTTP_PROXY=proxy.url, all_proxy=proxy.url)
        assert project.call("upload", "flagcicd").returncode == 0
        assert proxy.requests == []
        # Codecov shows that the proxy is otherwise obeyed.
        project.call("upload", "codecov", "--url", recorder.url, "--file", "cov.xml")
        assert proxy.kinds == ["coverage", "put"]

    [post] = recorder.requests
    assert (post.method, post.path) == ("POST", "/metrics/")
    assert (post.headers["x-user-id"], post.headers["Authorization"]) == ("us3r", "Bearer fl4g")
    assert [(name, part.get_payload(decode=True)) for name, part in post.parts.items()] == [
        ("file_format", b"json"),
        ("file_type", b"pytest"),
        ("is_zipped", b"false"),
        ("git_project_name", b"acme/demo"),
        ("workflow_name", b"Tests"),
        ("job_name", b"unit"),
        ("pr_id", b"7"),
        ("run_id", b"42"),
        ("file", b'{"files": {}}\r\n'),
    ]
    file = post.parts["file"]
    assert file.get_filename() == "coverage-cuda.json"
    assert file["Content-Type"] == "application/octet-stream"


def test_flagcicd_leaves_out_missing_fields_and_flags_outrank_the_file(project, recorder):
    del project.env["FLAGCICD_TOKEN"]
    configure(project, recorder, flagcicd={"job": "$EXPORTED_BY_A_STEP"})
    assert project.call("upload", "flagcicd", "--job", "qa", "--file", "cov.xml").returncode == 0
    [post] = recorder.requests
    assert "Authorization" not in post.headers
    assert "pr_id" not in post.parts
    assert post.parts["job_name"].get_payload() == "qa"
    assert post.parts["file"]["Content-Type"] == "application/xml"


def test_flagcicd_is_retried_and_follows_no_redirect(project, recorder):
    configure(project, recorder, flagcicd={})
    recorder.script["other"] = [502, 307]
    done = project.call("upload", "flagcicd")
    assert (done.returncode, [request.path for request in recorder.requests]) == (
        3,
        ["/metrics/"] * 2,
    )
    assert "redirects are not followed" in done.stderr


def test_a_missing_user_id_is_a_mistake_unless_the_job_is_a_forks(project, recorder):
    configure(project, recorder, flagcicd={})
    project.env["FLAGCICD_USER_ID"] = ""
    assert project.call("upload", "flagcicd").returncode == 2
    enter_pull_request(project, recorder, source="stranger/demo")
    done = project.call("upload", "flagcicd")
    assert (done.returncode, recorder.requests) == (0, [])
    assert done.stderr == "FlagCICD: skipped, since FLAGCICD_USER_ID is not set\n"


@pytest.mark.parametrize(
    ("command", "when", "is_sent"),
    [
        ("true", None, True),
        ("false", None, True),
        ("true", "success", True),
        ("false", "success", False),
        ("true", "failure", False),
        ("false", "failure", True),
    ],
)
@pytest.mark.thorough
def test_when_chooses_by_the_verdict(project, recorder, command, when, is_sent):
    configure(project, recorder, {"suites": {"a": {"run": command}}}, flagcicd={"when": when})
    assert project.run().code == (command == "false")
    assert len(recorder.requests) == is_sent


def test_settings_merge_with_the_platforms_and_use_what_set_up_exported(project, recorder):
    own = {"codecov": {"name": "on $GPU_COUNT", "test-results": False}}
    rest = {
        "setup": ['echo TORCH_VERSION=2.10 >> "$GITHUB_ENV"'],
        "platforms": {"cuda": {"upload": {**own, "flagcicd": {"when": "never"}}}},
    }
    codecov = {"flags": ["gpu,pytest", "torch${TORCH_VERSION}"], "name": "outranked"}
    configure(project, recorder, rest, codecov=codecov, flagcicd={})
    project.run("--platform", "cuda", env={"CUDA_VISIBLE_DEVICES": ""}).assert_passed(1)
    assert recorder.kinds == ["coverage", "put"]
    notice = recorder.only("coverage").json
    assert (notice["flags"], notice["name"]) == (["gpu", "pytest", "torch2.10"], "on 0")


@pytest.mark.parametrize(
    ("services", "message"),
    [
        ({"codecov": {"flags": "a/b"}}, "a flag is 1 to 45"),
        ({"codecov": {"flag": "gpu"}}, "did you mean `flags`?"),
        ({"codecov": {"token": "abc"}}, "unknown key `token`"),
        ({"codecov": {"when": "sometimes"}}, "expected always, success, failure or never"),
        ({"flagcicd": {"url": None}}, "FlagCICD has no default URL"),
        ({"flagcicd": {"url": "ftp://127.0.0.1/"}}, "expected an http:// or https:// URL"),
    ],
)
@pytest.mark.thorough
def test_a_mistake_is_refused_before_set_up(project, recorder, services, message):
    configure(project, recorder, {"setup": ["touch began"]}, **services)
    run = project.run()
    assert (run.code, recorder.requests) == (2, [])
    assert message in run.console
    assert not (project.root / "began").exists()


@pytest.mark.parametrize(
    ("test", "required", "code", "status"),
    [(PASSES, False, 0, "passed"), (PASSES, True, 3, "error"), (FAILS, True, 1, "failed")],
)
def test_a_failed_upload_decides_only_if_required_and_first(
    project, recorder, test, required, code, status
):
    project.write({"test_it.py": test, "outputs": "", "summary": ""})
    for name, file in {"GITHUB_OUTPUT": "outputs", "GITHUB_STEP_SUMMARY": "summary"}.items():
        project.env[name] = str(project.root / file)
    configure(project, recorder, codecov={}, flagcicd={"required": required})
    recorder.script["other"] = [400]
    run = project.run()
    assert (run.code, run.results["status"]) == (code, status)
    assert f"{'error' if required else 'warning'}: FlagCICD: the upload failed" in run.console
    assert "Codecov: sent cov.xml, junit.xml" in run.console
    assert status in "".join(project.lines("outputs")[:2])
    for summary in (run.out / "summary.md", project.root / "summary"):
        assert f"gpu-test {status}" in summary.read_text()
        assert ("answered 400" in summary.read_text()) == required


def test_uploads_run_at_the_same_time(project, recorder):
    configure(project, recorder, codecov={"required": True}, flagcicd={"required": True})
    all_three = threading.Barrier(3, timeout=WAIT_LIMIT / 4)

    def meet():
        all_three.wait()

    recorder.script.update(coverage=[meet], tests=[meet], other=[meet])
    project.run().assert_passed(1)
    assert not all_three.broken


@pytest.mark.parametrize(
    ("rest", "code"), [({"setup": ["exit 9"]}, 1), ({"skip-on-os": ["linux"]}, 0)]
)
def test_a_run_without_tests_has_nothing_for_these_services(project, recorder, rest, code):
    codecov = {"required": True, "flags": "torch$NEVER_EXPORTED"}
    configure(project, recorder, rest, codecov=codecov, flagcicd={"required": True})
    run = project.run()
    assert (run.code, recorder.requests) == (code, [])
    assert "upload failed" not in run.console


def test_a_cancelled_run_uploads_nothing(project, recorder):
    project.write("import time\ndef test_it(): open('began', 'w'); time.sleep(600)")
    configure(project, recorder, codecov={}, flagcicd={})
    process = project.start()
    project.wait_for("began")
    process.terminate()
    assert (project.finish(process).code, recorder.requests) == (128 + signal.SIGTERM, [])


def test_a_signal_ends_a_stalled_upload_and_leaves_the_reports(project, recorder):
    configure(project, recorder, flagcicd={"deadline": 0})
    recorder.script["other"] = [STALL]
    process = project.start()
    wait_for(lambda: recorder.requests)
    process.terminate()
    run = project.finish(process)
    assert (run.code, run.outcomes) == (128 + signal.SIGTERM, {"test_it": "passed"})
    assert run.results["reason"] == "cancelled by SIGTERM during the uploads"
    assert len(list(run.junit.iter("error"))) == 1


def test_each_secret_reaches_its_own_service_and_nothing_else(project, recorder):
    secrets = {**SECRETS, "INPUT_CODECOV-TOKEN": "1nput"}
    project.write({"../leaked": " ".join(secrets.values())})
    project.write("""
        import os

        def test_it():
            open("seen", "a").write(str(os.environ))
            print(open("../leaked").read())
            assert not open("../leaked").read()
    """)
    rest = {"setup": ["env > seen; cat ../leaked"]}
    configure(project, recorder, rest, codecov={"required": True}, flagcicd={})
    recorder.script.update(coverage=[403], other=[403])
    run = project.run(env=secrets)

    assert "*** *** *** ***" in run.console
    files = [path for path in [project.root / "seen", *run.out.rglob("*")] if path.is_file()]
    for text in [run.console, *(path.read_text() for path in files)]:
        assert not [secret for secret in [*secrets.values(), SIGNATURE] if secret in text]
    carried = {
        request.kind: [
            secret for secret in secrets.values() if secret in f"{request.headers}{request}"
        ]
        for request in recorder.requests
    }
    expected = {"coverage": ["1nput"], "tests": ["1nput"], "put": [], "other": ["us3r", "fl4g"]}
    assert carried == expected


def test_the_coverage_of_a_failed_run_is_what_goes_by_default(project, recorder):
    project.write(FAILS)
    configure(project, recorder, codecov={"files": None}, flagcicd={"file": None})
    run = project.run("--coverage")
    assert run.code == 1
    stored = [
        request.json.get("coverage_files", [])
        for request in recorder.requests
        if request.kind == "put"
    ]
    sent = [inflated(entry) for entries in stored for entry in entries]
    assert sent == [(run.out / "coverage.xml").read_bytes()]
    posted = recorder.only("other").parts["file"].get_payload(decode=True)
    assert posted == (run.out / "coverage.json").read_bytes()


def artifacts(service):
    """The names of each artifact's files."""
    blobs = service.artifacts.items()
    return {name: zipfile.ZipFile(io.BytesIO(blob.content)).namelist() for name, blob in blobs}


@pytest.mark.parametrize(
    ("rest", "code", "file"),
    [
        ("", 0, "logs/default.log"),
        ("setup: [exit 9]", 1, "logs/_setup.log"),
        ("skip-on-os: linux", 0, "results.json"),
    ],
)
def test_a_bare_artifact_key_keeps_the_results_of_any_run(project, service, rest, code, file):
    project.write({"gpu-test.yml": f"upload:\n  artifact:\n{rest}"})
    assert project.run("--device", "h100").code == code
    [(name, files)] = artifacts(service).items()
    assert "-h100-" in name
    assert file in files


def test_a_failed_set_up_is_kept_though_it_was_to_name_the_artifact(project, service):
    keys = "{when: failure, name: logs-$NEVER_EXPORTED}"
    project.write({"gpu-test.yml": f"upload: {{artifact: {keys}}}\nsetup: [exit 9]"})
    assert project.run().code == 1
    [files] = artifacts(service).values()
    assert "logs/_setup.log" in files


def test_an_artifact_alone_has_the_files_settings_under_its_flags(project, service):
    project.write({"gpu-test.yml": "upload: {artifact: {name: cov, paths: cov.*, retention: 3d}}"})
    project.call("upload", "artifact")
    project.call("upload", "artifact", "cov.xml", "--name", "xml")
    assert artifacts(service) == {"cov": ["cov.json", "cov.xml"], "xml": ["cov.xml"]}
    assert all(blob.expires_at for blob in service.artifacts.values())


def test_a_required_artifact_needs_a_file_and_in_ci_a_service(project, service):
    project.write({"gpu-test.yml": "upload: {artifact: {required: true, paths: '*.core'}}"})
    run = project.run()
    assert (run.code, run.results["status"]) == (3, "error")
    del project.env["ACTIONS_RUNTIME_TOKEN"]
    run = project.run()
    assert (run.code, run.results["status"]) == (2, "error")
    assert "a required upload was not made" in run.results["reason"]
    assert project.call("upload", "artifact").returncode == 2
    del project.env["GITHUB_ACTIONS"]
    project.run().assert_passed(1)


@pytest.mark.parametrize(
    "service", [{"flagcicd": {}}, {"codecov": {"files": [], "test-results": False}}], ids=str
)
@pytest.mark.thorough
def test_a_required_upload_is_never_left_out_silently(project, recorder, service):
    [(name, keys)] = service.items()
    configure(project, recorder, **{name: {**keys, "required": "${REQUIRED:-true}"}})
    del project.env["FLAGCICD_USER_ID"]
    enter_pull_request(project, recorder, source="stranger/demo")
    assert (project.run().code, recorder.requests) == (2, [])
    assert project.call("upload", name).returncode == 2
    project.run(env={"REQUIRED": "false"}).assert_passed(1)


def test_set_up_may_decide_that_an_upload_is_due_and_required(project, recorder):
    setup = "printf 'WHEN=always\\nREQUIRED=true\\n' >> $GITHUB_ENV"
    keys = {"when": "${WHEN:-never}", "required": "${REQUIRED:-false}"}
    configure(project, recorder, {"setup": setup}, flagcicd=keys)
    del project.env["FLAGCICD_USER_ID"]
    enter_pull_request(project, recorder, source="stranger/demo")
    assert project.run().code == 2


def test_a_merge_must_know_of_the_required_upload_that_was_left_to_it(project, recorder):
    configure(project, recorder, codecov={"required": True})
    project.write("def test_a(): pass\ndef test_b(): pass")
    for shard in "12":
        assert project.run("--shard", f"{shard}/2", "--out", f"parts/{shard}").code == 0
    assert project.call("merge", "parts").returncode == 0
    assert "coverage" in recorder.kinds
    configure(project, recorder, codecov={"required": False, "files": "absent.xml"})
    done = project.call("merge", "parts")
    assert (done.returncode, "Codecov: the upload failed" in done.stderr) == (3, True)
    configure(project, recorder, codecov={"required": True, "when": "failure"})
    assert project.call("merge", "parts").returncode == 2
    (project.root / "gpu-test.yml").unlink()
    done = project.call("merge", "parts")
    assert (done.returncode, "leave Codecov to `merge`" in done.stderr) == (2, True)
