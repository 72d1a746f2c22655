"""The commands of the recipes in docs/guides/other-ci.md, with each host's variables."""

import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from support import manual
from support.github_job import commit_all
from support.paths import REPOSITORY

PAGE = REPOSITORY / "docs/guides/other-ci.md"
# The variables of each job, with {commit} and {root}, and those of the shard numbered n from 1.
HOSTS = {
    "GitLab CI": (
        {"GITLAB_CI": "true", "CI_COMMIT_SHA": "{commit}", "CI_PROJECT_DIR": "{root}"},
        lambda n: {"CI_NODE_INDEX": n, "CI_NODE_TOTAL": 4},
    ),
    "Azure Pipelines": (
        {"TF_BUILD": "True", "BUILD_SOURCEVERSION": "{commit}", "BUILD_SOURCESDIRECTORY": "{root}"},
        lambda n: {"SYSTEM_JOBPOSITIONINPHASE": n, "SYSTEM_TOTALJOBSINPHASE": 4},
    ),
    "Buildkite": (
        {"BUILDKITE": "true", "BUILDKITE_COMMIT": "{commit}", "BUILDKITE_BRANCH": "main"},
        lambda n: {"BUILDKITE_PARALLEL_JOB": n - 1, "BUILDKITE_PARALLEL_JOB_COUNT": 4},
    ),
    "CircleCI": (
        {"CIRCLECI": "true", "CIRCLE_SHA1": "{commit}", "CIRCLE_BRANCH": "main"},
        lambda n: {"CIRCLE_NODE_INDEX": n - 1, "CIRCLE_NODE_TOTAL": 4},
    ),
    "Jenkins": (
        {"JENKINS_URL": "http://ci.invalid/", "GIT_COMMIT": "{commit}", "WORKSPACE": "{root}"},
        lambda n: {"SHARD": n},
    ),
}
TESTS = """
    import pytest

    @pytest.mark.parametrize("n", range(8))
    def test_it(n): assert n != 5
"""


def test_each_recipe_is_tested():
    assert re.findall(r"(?m)^## (.*)", PAGE.read_text()) == list(HOSTS)


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.thorough
def test_four_shards_merge_into_the_junit_file_that_the_recipe_publishes(project, host):
    recipe = PAGE.read_text().partition(f"## {host}\n")[2].partition("\n## ")[0]
    commands = [command for code in manual.code_in(PAGE, recipe) for command in code.commands]
    run, merge = (f"gpu-test {command}" for command in commands)
    project.write(TESTS)
    (project.libraries / "gpu-test").symlink_to(project.binary)
    commit = commit_all(project)
    of_job, of_shard = HOSTS[host]
    env = {name: text.format(commit=commit, root=project.root) for name, text in of_job.items()}
    env |= {"PATH": f"{project.libraries}:{project.env['PATH']}", "PYCMD": project.python}

    def shell(command, more):
        variables = project.env | env | {name: str(value) for name, value in more.items()}
        return subprocess.run(["sh", "-c", command], cwd=project.root, env=variables).returncode

    codes = []
    for number in range(1, 5):
        codes.append(shell(run, of_shard(number)))
        if host == "Azure Pipelines":
            # Azure downloads each artifact to a folder of that name.
            shutil.move(project.root / "gpu-test-results", project.root / f"parts/part-{number}-1")
    assert (sorted(codes), shell(merge, {})) == ([0, 0, 0, 1], 1)

    [published] = set(re.findall(r"[\w/-]+/junit\.xml", recipe))
    cases = list(ElementTree.parse(project.root / published).iter("testcase"))
    assert sorted(case.get("name") for case in cases) == [f"test_it[{n}]" for n in range(8)]
    assert [case.get("name") for case in cases if case.find("failure") is not None] == [
        "test_it[5]"
    ]
