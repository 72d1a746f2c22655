"""The projects in examples/, run as their users would run them."""

import shutil
from pathlib import Path

import pytest

pytestmark = [pytest.mark.torch, pytest.mark.slow]

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


@pytest.fixture
def run_test(project):
    shutil.copytree(EXAMPLES / "pytorch-run-test", project.root, dirs_exist_ok=True)
    project.env["GLOO_SOCKET_IFNAME"] = "lo"
    return project


def test_a_cpp_extension_is_built_with_ninja_and_tested(run_test):
    run = run_test.run("-i", "cpp_extensions")
    run.assert_passed(1)
    assert "[1/1]" in (run.out / "logs/_setup.log").read_text()


def test_without_ninja_it_is_skipped_with_the_reason(run_test):
    run = run_test.run("-i", "cpp_extensions", env={"PATH": str(run_test.libraries)})
    assert (run.code, run.results["status"]) == (0, "skipped")
    assert run.results["reason"] == "the command `ninja` is not on PATH"
