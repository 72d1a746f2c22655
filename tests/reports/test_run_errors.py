"""What fails a run outside its suites is named in every report."""

import pytest

from support.merging import assert_red


@pytest.mark.parametrize("body", ["pass", "assert 0"])
@pytest.mark.thorough
def test_a_threshold_that_is_missed_is_an_error_in_junit_too(project, body):
    project.write(
        {"lib.py": "def f():\n    return 1", "test_it.py": f"import lib\ndef test(): {body}"}
    )
    project.write({"gpu-test.yml": "coverage: {source: [lib], fail-under: 90}"})
    run = project.run()
    assert_red(run, "less than the required 90%")
    [error] = run.junit.findall("testsuite[@name='(run)']//error")
    assert [error.get("message")] == run.results["errors"]


def test_step_outputs_that_cannot_be_written_fail_the_run(project):
    project.write("def test(): pass")
    run = project.run(env={"GITHUB_ACTIONS": "true", "GITHUB_OUTPUT": "/dev/full"})
    assert_red(run, "cannot report to GitHub", code=3)


def test_junitxml_is_written_through_a_link(project):
    project.write({"test_it.py": "def test(): assert 0", "shared.xml": "<testsuites/>"})
    (project.root / "link.xml").symlink_to("shared.xml")
    project.run("--", "--junitxml=link.xml")
    assert "<failure" in (project.root / "shared.xml").read_text()


def test_no_report_says_passed_if_another_cannot_be_written(project):
    project.write("import os\ndef test(): os.makedirs('gpu-test-results/report.html/in-the-way')")
    assert_red(project.run(), "report.html", code=3)
