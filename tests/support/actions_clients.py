"""Fixtures for artifacts and caches: the strict service, and GitHub's own clients."""

import json
import subprocess
import textwrap

import pytest

from support import tools
from support.actions_service import ActionsService, token_of


def with_clients(script):
    """Makes `script` an ES module in which `artifact`, `cache` and `glob` are GitHub's packages."""
    modules = f"{tools.from_variable('GPU_TEST_ACTIONS_CLIENTS')}/node_modules/@actions"
    return (
        f"import artifact from {json.dumps(f'{modules}/artifact/lib/artifact.js')};\n"
        f"import * as cache from {json.dumps(f'{modules}/cache/lib/cache.js')};\n"
        f"import * as glob from {json.dumps(f'{modules}/glob/lib/glob.js')};\n"
    ) + textwrap.dedent(script)


def assert_no_secret(text):
    assert token_of("job-uuid") not in text
    assert "s3cr3t" not in text


def tree(folder):
    """The content of each file, by its path from `folder`."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.fixture
def service(project):
    """Starts the stand-in, and gives the project an Action's variables and a home folder."""
    with ActionsService() as service:
        (project.folder / "home").mkdir()
        project.env.update(service.env(), HOME=str(project.folder / "home"), NO_PROXY="127.0.0.1")
        yield service


@pytest.fixture
def official(project, service):
    """Runs a script with GitHub's clients in the project, and returns its last line."""

    def run(script):
        folders = {"GITHUB_WORKSPACE": str(project.root), "RUNNER_TEMP": str(project.folder)}
        done = subprocess.run(
            ["node", "--input-type=module", "--eval", with_clients(script)],
            cwd=project.root,
            env={**project.env, **folders},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.splitlines()[-1]

    return run
