"""`gpu-test upload artifact`, against a strict stand-in for GitHub's service."""

import io
import os
import random
import re
import signal
import zipfile
from datetime import UTC, datetime, timedelta

import pytest

from support.actions_clients import assert_no_secret, tree
from support.actions_service import RefusalError
from support.run import wait_for

THREE_BLOCKS = random.Random(1).randbytes(17 << 20)
FILES = ["out/a.log", "out/deep/b.log", "out/deep/c.tmp", "out/.coverage", "out/.git/config"]


def upload(project, *args, **env):
    done = project.call("upload", "artifact", *args, env=env)
    assert_no_secret(done.stdout + done.stderr)
    return done


def members(blob):
    with zipfile.ZipFile(io.BytesIO(blob.content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.action
@pytest.mark.thorough
def test_githubs_client_passes_against_the_stand_in_and_reads_our_artifact(
    project, service, official
):
    project.write({"out/big.bin": THREE_BLOCKS, "out/deep/é ü.txt": "text", "out/empty": ""})
    assert upload(project, "out", "--name=ours").returncode == 0

    refusal = official("""
        await artifact.uploadArtifact("theirs", ["out/big.bin"], "out");
        const {id, digest} = (await artifact.getArtifact("ours")).artifact;
        const got = await artifact.downloadArtifact(id, {path: "back", expectedHash: digest});
        if (got.digestMismatch) throw new Error("wrong digest");
        await artifact.uploadArtifact("ours", ["out/empty"], "out").catch(e => console.log(`${e}`));
    """)

    assert tree(project.root / "back") == tree(project.root / "out")
    assert members(service.artifacts["theirs"]) == {"big.bin": THREE_BLOCKS}
    assert "(409)" in refusal


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["out"], ["a.log", "deep/b.log", "deep/c.tmp"]),
        (["out/.coverage"], [".coverage"]),
        (["out/.cov*", "./out/*.log"], [".coverage", "a.log"]),
        (["**/*.log"], ["out/a.log", "out/deep/b.log"]),
        (["out/**", "!**/*.tmp"], ["a.log", "deep/b.log"]),
        (["out\r\n# a comment\r\n!out/deep\r\nout/deep/?.tmp\r\n"], ["a.log", "deep/c.tmp"]),
        (["out/deep/../a.log", "out/a.log", "missing"], ["out/a.log"]),
    ],
)
def test_patterns_choose_the_files(project, service, patterns, expected):
    project.write(dict.fromkeys(FILES, "text"))
    assert upload(project, *patterns, "--name=it").returncode == 0
    assert sorted(members(service.artifacts["it"])) == expected


def test_by_default_the_runs_own_files_go_and_hold_no_token(project, service):
    project.write("import os\ndef test_it(): raise ValueError(dict(os.environ))")
    assert_no_secret(project.run().console)
    own = tree(project.root / "gpu-test-results")
    project.write({"gpu-test-results/.coverage": "another step's"})

    upload(project)

    [blob] = service.artifacts.values()
    assert members(blob) == own
    assert b"ACTIONS_RESULTS_URL" in b"".join(members(blob).values())
    assert_no_secret(str(members(blob)))


def test_odd_names_and_links_do_not_cost_the_artifact(project, service):
    project.write({"out/a.py::test[fp8].log": "log", os.fsdecode(b"out/\xff"): "", "real": "real"})
    for name, original in {"link": "../real", "dangling": "gone", "loop": "."}.items():
        (project.root / "out" / name).symlink_to(original)
    os.mkfifo(project.root / "out/pipe")

    done = upload(project, "out", "--name=it")

    expected = {"a.py%3A%3Atest[fp8].log": b"log", "%FF": b"", "link": b"real"}
    assert members(service.artifacts["it"]) == expected
    assert "2 renamed" in done.stderr


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["logs"], ["7/train.log", "latest/train.log"]),
        (["logs/*/*.log", "!logs/7"], ["latest/train.log"]),
    ],
)
def test_the_files_of_a_linked_folder_go_under_the_links_name(project, service, patterns, expected):
    project.write({"runs/7/train.log": "loss", "runs/7/.token": "hidden"})
    (project.root / "logs").mkdir()
    for link in ("logs/7", "logs/latest"):
        (project.root / link).symlink_to("../runs/7")
    (project.root / "runs/7/back").symlink_to("../../logs")
    assert upload(project, *patterns, "--name=it").returncode == 0
    assert members(service.artifacts["it"]) == dict.fromkeys(expected, b"loss")


def test_a_full_quota_has_a_hint_and_is_not_retried(project, service):
    service.faults["CreateArtifact"] = [RefusalError(403, "insufficient usage to create artifact")]
    done = upload(project, "pytest.ini")
    assert (done.returncode, service.requests) == (3, ["CreateArtifact"])
    assert re.search(r"insufficient usage.*\nhint: the storage quota", done.stderr)


def test_nothing_matched_is_a_warning(project, service):
    done = upload(project, "logs/*.txt")
    assert (done.returncode, service.requests) == (0, [])
    assert re.search(r"warning: .*no file matches `logs/\*\.txt`", done.stderr)


@pytest.mark.parametrize("wrong", [["--name=a/b"], ["--name=a:b"], ["--name= "], ["*/[x"]])
def test_a_wrong_name_or_pattern_is_refused_before_any_request(project, service, wrong):
    done = upload(project, "pytest.ini", *wrong)
    assert (done.returncode, service.requests) == (2, [])
    assert f"`{wrong[0].removeprefix('--name=')}`" in done.stderr


def test_a_clash_names_the_name_and_is_not_retried(project, service):
    upload(project, "pytest.ini", "--name=logs")
    done = upload(project, "pytest.ini", "--name=logs", **service.env("other-job"))
    assert done.returncode == 2
    assert "already has an artifact named `logs`" in done.stderr
    assert service.requests.count("CreateArtifact") == 2


def test_default_names_differ_by_matrix_job_and_step_and_never_clash(project, service):
    job = {"GITHUB_JOB": "unit", "GITHUB_ACTION": "first", "INPUT_MATRIX": '{"shard": "1/2"}'}
    others = [{"INPUT_MATRIX": '{"shard": "2/2"}'}, {"GITHUB_ACTION": "next"}, {"GITHUB_JOB": "qa"}]
    for other in [{}, *others]:
        upload(project, "pytest.ini", **{**job, **other})
    assert service.requests.count("CreateArtifact") == 4

    assert upload(project, "pytest.ini", **job).returncode == 0

    first, *_, again = service.artifacts
    assert len(service.artifacts) == 5
    assert first.startswith("gpu-test-unit-")
    assert again.startswith(f"{first}-")


@pytest.mark.parametrize(("asked", "kept"), [(3, 3), (60, 30)])
def test_retention_is_capped_by_the_repositorys(project, service, asked, kept):
    upload(project, "pytest.ini", f"--retention-days={asked}", GITHUB_RETENTION_DAYS="30")
    [blob] = service.artifacts.values()
    left = datetime.fromisoformat(blob.expires_at) - datetime.now(UTC)
    assert round(left / timedelta(days=1)) == kept


@pytest.mark.slow
@pytest.mark.thorough
def test_transient_faults_leave_the_blocks_whole_and_in_order(project, service):
    project.write({"big.bin": THREE_BLOCKS})
    service.faults = {
        "CreateArtifact": [RefusalError(429, headers={"Retry-After": "1"})],
        "block": [None, "lost", None, "stall"],
        "blocklist": [503],
        "FinalizeArtifact": [RefusalError(502)],
    }

    assert upload(project, "big.bin", "--name=it", "--stall-limit=1").returncode == 0

    assert members(service.artifacts["it"]) == {"big.bin": THREE_BLOCKS}
    assert not any(service.faults.values())


@pytest.mark.parametrize(
    ("kind", "fault", "attempts", "cause"),
    [
        ("CreateArtifact", 401, 1, "401 Unauthorized"),
        ("CreateArtifact", RefusalError(429, headers={"Retry-After": "3600"}), 1, "429"),
        ("block", 403, 1, "403 Forbidden"),
        pytest.param("block", "lost", 4, "127.0.0.1", marks=pytest.mark.slow),
        pytest.param("block", "stall", 4, "nothing moved for 500ms", marks=pytest.mark.slow),
    ],
)
@pytest.mark.thorough
def test_a_permanent_fault_is_named_after_bounded_attempts(
    project, service, kind, fault, attempts, cause
):
    project.write({"big.bin": THREE_BLOCKS * 2})
    service.faults[kind] = [fault] * 10
    # The limit is also how long an outage is waited out, so it is short for a passing fault.
    limit = 0.5 if fault == "stall" else 2 if fault == "lost" else 60

    done = upload(project, "big.bin", f"--stall-limit={limit}")

    assert (done.returncode, service.requests.count(kind), service.artifacts) == (3, attempts, {})
    [line] = done.stderr.splitlines()
    assert cause in line


def test_a_signal_ends_an_upload(project, service):
    project.write({"big.bin": THREE_BLOCKS * 2})
    service.faults["block"] = ["stall"]
    process = project.spawn(["upload", "artifact", "big.bin"])
    wait_for(lambda: "block" in service.requests)
    process.send_signal(signal.SIGTERM)
    assert (project.finish(process).code, service.artifacts) == (143, {})


@pytest.mark.parametrize(
    ("env", "reason"), [({}, "not GitHub Actions"), ({"GITHUB_ACTIONS": "true"}, "`run:` step")]
)
def test_without_the_service_it_says_so_in_one_line(project, env, reason):
    done = upload(project, "pytest.ini", **env)
    [line] = done.stderr.splitlines()
    assert done.returncode == 0
    assert reason in line
