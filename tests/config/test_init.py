"""`gpu-test init`. pip is real, and has no index to download from."""

import os
import subprocess
from pathlib import Path

import pytest

from support import tools
from support.git_server import git
from support.project import Project

WORKFLOW = ".github/workflows/gpu-test.yml"
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
PASSES = "def test(): pass"
FAILS = "def test(): assert False"
USES_BOTH = "def test(): import tiles, needed"
# A package to depend on, which pip builds from its folder.
NEEDED = {
    "../needed/pyproject.toml": "[project]\nname = 'needed'\nversion = '1'",
    "../needed/needed.py": "",
}
PROJECT = "[project]\nname = 'tiles'\nversion = '1'\n"
URL = "needed @ file://FOLDER/needed"

LAYOUTS = {
    "extra": {
        "pyproject.toml": f"{PROJECT}optional-dependencies.test = ['{URL}']",
        "src/tiles.py": "",
        "tests/test_a.py": USES_BOTH,
        "examples/test_model.py": FAILS,
    },
    "group": {
        "pyproject.toml": f"{PROJECT}[dependency-groups]\r\ndev = ['{URL}']\r\n",
        "src/tiles.py": "",
        "test/test_a.py": USES_BOTH,
    },
    "setup.py": {
        "setup.py": f"""
            from setuptools import setup
            setup(name="tiles", package_dir={{"": "lib"}}, extras_require={{'tests': ['{URL}']}})
        """,
        "lib/tiles.py": "",
        "lib/tests/test_a.py": USES_BOTH,
    },
    "setup.cfg": {
        "pyproject.toml": "[build-system]\nrequires = ['setuptools']",
        "setup.cfg": f"[metadata]\nname = tiles\n[options.extras_require]\ntesting =\n  {URL}",
        "src/tiles.py": "",
        "tests/test_a.py": USES_BOTH,
    },
    "requirements": {
        "requirements/test.txt": URL,
        "src/tiles.py": "",
        "tox.ini": "[pytest]\ntestpaths = checks",
        "checks/test_a.py": USES_BOTH,
        "tests/test_old.py": FAILS,
    },
}


@pytest.fixture
def project(project):
    (project.root / "pytest.ini").unlink()
    project.env.update(OFFLINE)
    return project


def init(project, files):
    project.write(
        {name: text.replace("FOLDER", str(project.folder)) for name, text in files.items()}
    )
    done = project.call("init")
    assert done.returncode == 0
    return done.stderr


def lint(workflow):
    subprocess.run(
        [tools.on_path("actionlint"), "-shellcheck=", "-pyflakes=", workflow], check=True
    )
    return workflow.read_text()


def venv_in(folder):
    """Creates a venv that sees the pip, setuptools and pytest of the interpreter under test."""
    command = [os.environ["GPU_TEST_PYTHON"], "-m", "venv", "--system-site-packages"]
    subprocess.run([*command, "--without-pip", folder], check=True)
    return str(folder / "bin/python")


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.thorough
def test_the_written_config_installs_the_project_and_runs_its_tests(project, layout):
    project.python = venv_in(project.folder / "venv")

    init(project, {**NEEDED, **LAYOUTS[layout]})

    project.run().assert_passed(1)
    assert "runs-on: ubuntu-latest" in lint(project.root / WORKFLOW)


@pytest.mark.parametrize("name", ["it's $HOME: #1 `id`", "-k", "@a", "no", "1.10", "é\u2028\t\\"])
@pytest.mark.thorough
def test_a_folders_name_stays_text(project, name):
    init(project, {f"{name}/test_a.py": PASSES, "venv/pyvenv.cfg": "", "venv/test_b.py": FAILS})

    assert list(project.run().outcomes.values()) == ["passed"]


def test_uv_makes_the_environment_that_the_tests_run_in(project):
    venv_in(project.folder / "synced")
    uv = '#!/bin/sh\necho "$@" >> calls; test -e .venv || mv ../synced .venv'
    project.install({"uv": uv})
    (project.libraries / "uv").chmod(0o755)
    pyproject = f"{PROJECT}optional-dependencies.test = []\n[dependency-groups]\ndev = []"
    test = "import sys\ndef test(): assert sys.prefix.endswith('.venv')"

    init(project, {"pyproject.toml": pyproject, "uv.lock": "", "tests/test_a.py": test})

    path = f"{project.libraries}:{os.environ['PATH']}"
    project.run(python=False, env={"PATH": path}).assert_passed(1)
    assert project.lines("calls")[0] == "sync --frozen --inexact --extra test --group dev"
    assert "astral-sh/setup-uv" in lint(project.root / WORKFLOW)


def test_a_conda_project_with_a_torch_extension_asks_for_a_gpu(project):
    environment = "name: my $env\ndependencies: [pytorch]"

    message = init(project, {"environment.yml": environment, "setup.py": "import torch"})

    shown = project.call("run", "--dry-run").stdout
    assert "that of the conda environment my $env" in shown
    assert "pip install --no-build-isolation -e ." in shown
    workflow = lint(project.root / WORKFLOW)
    assert "conda env update --name='my $env' --file environment.yml" in workflow
    assert "runs-on: [self-hosted, linux]" in workflow
    assert "the labels of your GPU runner" in message


def test_a_subfolders_workflow_goes_to_the_root_and_follows_the_repository(project):
    top = project.root
    git(top, "init", "--initial-branch=feature")
    git(top, "symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/c++/next")
    project.write({".gitmodules": '[submodule "a"]', "py/${{ a.b }}/test_a.py": PASSES})
    project.root = top / "py/${{ a.b }}"

    init(project, {})

    workflow = lint(top / ".github/workflows/gpu-test-py-a-b.yml")
    assert """working-directory: "py/${{ '${{' }} a.b }}"\n""" in workflow
    assert r'- "c\\+\\+/next"' in workflow
    assert "submodules: recursive" in workflow
    project.run().assert_passed(1)


@pytest.mark.parametrize("is_link", [False, True])
@pytest.mark.parametrize("extension", [".yml", ".yaml"])
@pytest.mark.parametrize(("kept", "new"), [("gpu-test.yml", WORKFLOW), (WORKFLOW, "gpu-test.yml")])
def test_init_writes_only_the_file_that_is_missing(project, kept, new, extension, is_link):
    kept = (project.root / kept).with_suffix(extension)
    kept.parent.mkdir(parents=True, exist_ok=True)
    if is_link:
        kept.symlink_to("nowhere")
    else:
        kept.write_text("mine")

    message = init(project, {})

    assert {path for path in project.root.rglob("*") if not path.is_dir()} == {
        kept,
        project.root / new,
    }
    assert kept.readlink() == Path("nowhere") if is_link else kept.read_text() == "mine"
    assert f"Kept {kept.relative_to(project.root)}" in message


def test_a_broken_pyproject_is_named_and_nothing_is_written(project):
    project.write({"pyproject.toml": "[project]\nname = tiles"})

    done = project.call("init")

    assert (done.returncode, os.listdir(project.root)) == (2, ["pyproject.toml"])
    assert done.stderr.startswith("error: pyproject.toml:2: ")


@pytest.mark.action
def test_the_workflow_runs_under_act(tmp_path, act):
    project = Project(tmp_path / "drafted")
    git(project.root, "init", "--initial-branch=main")
    top = project.root
    project.root = project.root / "my app"
    test = "import os, tiles\ndef test(): open(os.environ['KEPT'] + '/ran', 'w').close()"
    init(project, {"pyproject.toml": PROJECT, "src/tiles.py": "", "tests/test_a.py": test})
    written = [path for path in top.rglob("*") if path.is_file() and ".git" not in path.parts]

    files = {str(file.relative_to(top)): file.read_text() for file in written}
    run = act.isolated_workflow(files, OFFLINE, programs=Path(project.python).parent)

    assert run.exit_code == 0
    assert (act.kept / "ran").exists()
