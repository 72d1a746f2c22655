"""The Action in whole workflows."""

import json

import pytest

from support.act import Job

pytestmark = pytest.mark.action

GREEN = """
    def test_one():
        assert 1 + 1 == 2

    def test_two():
        assert 2 * 2 == 4
"""

CRASHING = """\
    import ctypes

    def test_before():
        assert 1 + 1 == 2

    def test_crash():
        ctypes.string_at(0)

    def test_after():
        assert 2 * 2 == 4
"""


def counts(job: Job) -> list[str]:
    return [job.outputs[name] for name in ("status", "passed", "failed", "flaky")]


def test_a_green_project_passes(act):
    run = act.run({"test_green.py": GREEN})

    assert run.exit_code == 0
    assert run.step_results("Main") == run.step_results("Post") == ["success"]
    assert run.commands("error") == []
    [job] = run.jobs
    assert counts(job) == ["passed", "2", "0", "0"]
    assert job.results["suites"][0]["job"] is None


def test_a_crash_fails_the_job_with_an_annotation_a_summary_and_outputs(act):
    run = act.run({"tests/test_native.py": CRASHING})

    assert run.exit_code != 0
    assert run.step_results("Main") == ["failure"]
    assert run.step_results("Post") == ["success"]
    [job] = run.jobs
    assert counts(job) == ["failed", "2", "1", "0"]

    [annotation] = [each for each in run.commands("error") if "file" in each["kvPairs"]]
    assert annotation["kvPairs"]["file"] == "tests/test_native.py"
    assert annotation["kvPairs"]["line"] == "7"
    assert "SIGSEGV" in annotation["arg"]

    [summary] = run.commands("summary")
    # Markdown may escape the underscore.
    assert "test_crash" in summary["content"].replace("\\", "")
    assert "SIGSEGV" in summary["content"]


def test_the_matrix_values_are_the_default_job_label(act):
    run = act.run({"test_green.py": GREEN}, matrix="{gpu: [a100, h100]}")

    assert run.exit_code == 0
    first, second = sorted(job.results["suites"][0]["job"] for job in run.jobs)
    assert "a100" in first and "h100" not in first
    assert "h100" in second and "a100" not in second


def test_the_default_label_does_not_repeat_the_suite_the_platform_or_the_device(act):
    inputs = {"suites": "default", "platform": "cuda", "device": "h100"}
    matrix = "{group: [default], vendor: [cuda], card: [h100], torch: [nightly]}"
    [job] = act.run({"test_green.py": GREEN}, inputs, matrix).jobs

    assert job.results["suites"][0]["job"] == "nightly"


def test_every_input_reaches_the_run(act):
    config = """
        suites:
          unit: {pytest: test_unit.py}
          kernels: {pytest: test_kernels.py}
          native: {pytest: test_native.py}
    """
    files = {
        "library/ci.yml": config,
        "library/test_unit.py": GREEN,
        "library/test_kernels.py": GREEN,
        "library/test_native.py": CRASHING,
    }
    inputs = {
        "working-directory": "library",
        "config": "ci.yml",
        "suites": "unit, kernels",
        "device": "cpu",
        "job": "nightly",
        "args": "--timeout 60s -- -k 'not two'",
    }
    run = act.run(files, inputs, matrix="{gpu: [a100]}")

    assert run.exit_code == 0
    [job] = run.jobs
    labels = [(suite["name"], suite["job"], suite["device"]) for suite in job.results["suites"]]
    assert labels == [("unit", "nightly", "cpu"), ("kernels", "nightly", "cpu")]
    assert job.outcomes == {
        "test_unit.py::test_one": "passed",
        "test_kernels.py::test_one": "passed",
    }


WHOLE_JOB = {
    "checkout": True,
    "submodules": "recursive",
    "working-directory": "lib",
    "platform": "cuda",
    "env-json": json.dumps({"GIVEN": "a 'b'\n$(c)"}),
    "setup-script": "ci/setup.sh",
}
PROJECT = {
    "lib/gpu-test.yml": """
        platforms: {cuda: {env: {VENDOR: nvidia}}}
        when-changed: [lib/**, "!**/*.md"]
        setup: ['echo "$FROM_SCRIPT $VENDOR" > built']
    """,
    "lib/ci/setup.sh": "printf 'FROM_SCRIPT<<END\\none\\nEOF\\nEND\\n' >> $GITHUB_ENV",
    "lib/test_it.py": """
import os
def test():
    assert open("built").read() == "one\\nEOF nvidia\\n"
    assert open("../kernels/README").read() == "acme/kernels"
    assert os.environ["GIVEN"] == "a 'b'\\n$(c)"
    assert not [name for name in os.environ if name.startswith("INPUT_")]
""",
}


def private_project(server):
    repository = server.create("acme/demo", PROJECT, private=True)
    repository.link("kernels", server.create("acme/kernels", private=True))
    return repository


def test_one_step_checks_out_sets_up_and_tests(act, server):
    repository = private_project(server)
    before = repository.head
    repository.commit({"lib/gemm.py": ""})
    server.inject(server.repositories["acme/kernels"], 503)
    later_step = """test "$FROM_SCRIPT" = "$(printf 'one\\nEOF')\""""
    run = act.push(server, repository, before, WHOLE_JOB, after=later_step)

    assert run.exit_code == 0
    [job] = run.jobs
    assert (job.outputs["run"], counts(job)) == ("true", ["passed", "1", "0", "0"])
    assert job.results["commit"] == repository.head
    assert job.results["suites"][0]["platform"] == "cuda"


def test_a_change_to_the_docs_alone_skips_the_set_up_and_the_tests(act, server):
    repository = private_project(server)
    before = repository.head
    repository.commit({"lib/README.md": "", "docs/index.rst": ""})
    run = act.push(server, repository, before, WHOLE_JOB, after="test ! -e lib/built")

    assert run.exit_code == 0
    [job] = run.jobs
    assert (job.outputs["run"], counts(job)) == ("false", ["skipped", "0", "0", "0"])
    assert "when-changed: lib/**" in job.results["reason"]


def test_the_checkout_command_does_nothing_else(act, server):
    repository = private_project(server)
    inputs = {"command": "checkout", "fetch-depth": 0}
    later_step = 'test "$(git rev-list --count HEAD)" = 2 && git config --get-all safe.directory | grep -x "$PWD"'
    run = act.push(server, repository, repository.head, inputs, after=later_step)

    assert run.exit_code == 0
    [job] = run.jobs
    assert (job.outputs, job.results) == ({"status": "passed"}, None)
