"""The examples that replace a workflow, each under act and through the launcher."""

import json
from xml.etree import ElementTree

import pytest

from support.examples import SECRETS, WORKFLOW, Example, environment, failed_tests
from support.recorder import inflated

pytestmark = [pytest.mark.action, pytest.mark.conda, pytest.mark.torch, pytest.mark.slow]

# Without the containers, only one entry of the matrix has its torch.
OUR_TORCH = "--matrix=torch:2.13"
GROUPS = ["pytorch_debug", "pytorch_distributed_unittest", "pytorch_unittest"]


@pytest.fixture
def conda(act, server, recorder, tmp_path):
    return Example("lightning-conda", act, server, recorder, tmp_path)


@pytest.fixture
def slow(act, server, recorder, tmp_path):
    return Example("lightning-slow", act, server, recorder, tmp_path)


@pytest.fixture
def engine(act, server, recorder, tmp_path):
    example = Example("transformer-engine", act, server, recorder, tmp_path)
    example.repository.link("third_party/tiles", server.create("acme/tiles", private=True))
    environment(example.base / "envs/train")
    # In CI, `gpus-per-worker` refuses a machine that has no GPU, as this one may.
    example.repository.commit(
        example.edited("gpu-test.yml", "\nrequire:\n", "\nrequire:\n  gpus: 0\n")
    )
    return example


def sent_to_codecov(recorder):
    """The request that announces the coverage, and the share of each file's lines that ran."""
    request = recorder.only("coverage")
    assert request.headers["Authorization"] == f"token {SECRETS['CODECOV_TOKEN']}"
    stored = [sent.json for sent in recorder.requests if sent.kind == "put"]
    [[report]] = [body["coverage_files"] for body in stored if "coverage_files" in body]
    files = ElementTree.fromstring(inflated(report)).iter("class")
    return request.json, {file.get("filename"): file.get("line-rate") for file in files}


@pytest.mark.thorough
def test_conda_passes_and_sends_the_coverage_of_both_suites(conda, recorder):
    run = conda.push({"tests/README": ""}, OUR_TORCH)

    assert (run.jobs, run.outputs("passed"), run.artifacts) == (["success"], ["3"], {})
    announced, covered = sent_to_codecov(recorder)
    assert (announced["flags"], announced["commitid"]) == (
        ["conda", "torch2.13"],
        conda.repository.head,
    )
    assert covered == {
        f"src/ember/{name}.py": "1" for name in ("__init__", "checkpoint", "schedule")
    }


@pytest.mark.thorough
def test_conda_fails_with_the_test_named_and_an_artifact_instead_of_coverage(conda, recorder):
    run = conda.push(conda.edited("src/ember/checkpoint.py", '"w" in', '"W" in'), OUR_TORCH)

    assert (run.jobs, recorder.requests) == (["failure"], [])
    artifact = run.results_artifact
    broken = "test_a_checkpoint_of_the_first_release_loads"
    assert failed_tests(artifact) == [f"tests/test_checkpoint.py::{broken}"]
    assert broken.encode() in artifact["junit.xml"]
    [(_, title)] = run.annotated
    assert broken in title


@pytest.mark.thorough
def test_conda_runs_only_the_failed_test_in_a_second_attempt(conda):
    heals = """
import os
def test_it_heals(): assert os.environ["GITHUB_RUN_ATTEMPT"] == "2"
"""
    assert conda.push({"tests/test_heals.py": heals}, OUR_TORCH).jobs == ["failure"]

    run = conda.run_again()

    assert (run.jobs, run.outputs("passed"), run.outputs("flaky")) == (["success"], ["3"], ["1"])
    assert "3 of these reused" in run.log


def test_conda_installs_and_sends_nothing_for_a_change_to_the_docs(conda, recorder):
    run = conda.push({"docs/it's $(a) guide.md": ""})

    assert (run.jobs, run.outputs("status")) == (["success"] * 2, ["skipped"] * 2)
    assert (recorder.requests, run.artifacts) == ([], {})
    assert not list(conda.base.glob("lib/*/site-packages/*"))


@pytest.mark.thorough
def test_slow_passes_and_then_fails_with_its_cache_restored(slow, recorder):
    # With no index, pip puts nothing there itself.
    run = slow.push({".cache/pip/wheel": "downloaded"})

    assert (run.jobs, run.outputs("passed"), run.artifacts) == (["success"], ["2"], {})
    announced, covered = sent_to_codecov(recorder)
    assert (announced["flags"], covered) == (
        ["slow", "torch2.13"],
        {"src/descent/__init__.py": "1"},
    )

    recorder.requests.clear()
    broken = slow.edited("core/descent_core.py", "1e-12", "1.0")
    shown = slow.edited(
        "gpu-test.yml", "setup:\n", "setup:\n  - grep downloaded .cache/pip/wheel\n"
    )
    run = slow.push({**broken, **shown, ".cache/pip/wheel": None})

    assert (run.jobs, recorder.requests) == (["failure"], [])
    artifact = run.results_artifact
    assert failed_tests(artifact) == ["tests/test_fit.py::test_it_converges"]
    assert [file for file, _ in run.annotated] == ["tests/test_fit.py"]


def test_slow_skips_a_draft(slow, recorder):
    run = slow.pull_request({"tests/README": ""}, draft=True)

    assert (run.jobs, run.outputs("status"), recorder.requests) == (["success"], ["skipped"], [])
    assert "draft" in run.log


def sent_to_flagcicd(recorder):
    assert {(request.path, request.headers["x-user-id"]) for request in recorder.requests} == {
        ("/metrics/", SECRETS["FLAGCICD_USER_ID"])
    }
    files = [request.parts["file"] for request in recorder.requests]
    return {file.get_filename(): file.get_payload(decode=True) for file in files}


@pytest.mark.thorough
def test_each_group_passes_on_cuda_and_sends_its_own_coverage(engine, server, recorder):
    server.inject(server.repositories["acme/tiles"], 503)
    inputs_arrived = """
import os, sys
def test_it_has_what_the_caller_asked_for():
    assert os.environ["LOWBIT_ARCHS"] == "80;90"
    assert sys.prefix.endswith("/envs/train") and os.environ["LOWBIT_LIB_PATH"] in sys.path
    assert os.path.exists("third_party/tiles/README") and not os.path.exists(".git/shallow")
"""
    run = engine.push({"tests/test_debug.py": engine.files["tests/test_debug.py"] + inputs_arrived})

    assert (run.run.exit_code, run.outputs("passed")) == (0, ["1", "2", "2"])
    artifacts = run.artifacts
    assert sorted(artifacts) == [f"coverage-cuda-a100-{group}" for group in GROUPS]
    reports = {f"{name}.json": files["coverage.json"] for name, files in artifacts.items()}
    assert sent_to_flagcicd(recorder) == reports
    totals = [json.loads(reports[name])["files"]["lowbit/scaling.py"] for name in sorted(reports)]
    assert [total["summary"]["percent_covered"] for total in totals] == [0, 100, 100]


@pytest.mark.thorough
def test_a_failure_that_the_script_swallows_fails_its_group_alone_on_metax(
    engine, server, recorder
):
    metax = 'platform: metax\n      suites: \'["pytorch_debug", "pytorch_unittest"]\''
    engine.workflows[WORKFLOW] = engine.workflows[WORKFLOW].replace("platform: cuda", metax)
    run = engine.push(engine.edited("csrc/kernels.c", "-values[i]", "0"))

    assert run.run.exit_code != 0
    assert {name: failed_tests(files) for name, files in run.artifacts.items()} == {
        "coverage-metax-a100-pytorch_debug": [],
        "coverage-metax-a100-pytorch_unittest": [
            "tests/test_scaling.py::test_the_largest_may_be_negative"
        ],
    }
    assert run.outputs("status") == ["failed", "passed"]
    assert sorted(sent_to_flagcicd(recorder)) == [f"{name}.json" for name in sorted(run.artifacts)]
    assert not server.seen(server.repositories["acme/tiles"], "refs")
