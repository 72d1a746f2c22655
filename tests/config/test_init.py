"""`gpu-test init`. pip is real, and has no index to download from."""

import os
import subprocess
import zipfile
from pathlib import Path

import pytest

from support import tools
from support.git_server import git
from support.project import Project

WORKFLOW = ".github/workflows/gpu-test.yml"
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
PASSES = "def test(): pass"
FAILS = "def test(): assert False"
SITE_PACKAGES = "import pytest, os; print(os.path.dirname(pytest.__path__[0]))"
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


def wheel(folder, name, version, files, entry_points=""):
    info = f"{name}-{version}.dist-info"
    files = {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": entry_points,
    }
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for path, text in {**files, f"{info}/RECORD": "".join(f"{it},,\n" for it in files)}.items():
            archive.writestr(path, text)


def test_the_real_uv_installs_the_extra_with_torch_and_tests_find_its_commands(project, gpus):
    wheels = project.folder / "wheels"
    packages = subprocess.check_output([project.python, "-c", SITE_PACKAGES], text=True).strip()
    wheel(wheels, "pytest", "9", {"borrowed.pth": packages})
    wheel(
        wheels, "tool", "1", {"tool.py": "main = int"}, "[console_scripts]\ntiles-train = tool:main"
    )
    for version, count in (("2.5.0", 0), ("2.5.1", 1)):
        cuda = f"class cuda:\n  is_available = lambda: True\n  device_count = lambda: {count}"
        wheel(wheels, "torch", version, {"torch/__init__.py": f"__version__ = '{version}'\n{cuda}"})
    pyproject = f"""{PROJECT}requires-python = '>=3.7'
        optional-dependencies = {{cpu = ['torch==2.5.0'], cu128 = ['torch==2.5.1']}}
        [dependency-groups]
        dev = ['pytest', 'tool']
        [tool.uv]
        conflicts = [[{{extra = 'cpu'}}, {{extra = 'cu128'}}]]
        no-index = true
        find-links = ['{wheels}']
    """
    test = "import subprocess\ndef test(): subprocess.run(['tiles-train'], check=True)"
    project.write({"pyproject.toml": pyproject, "tests/test_a.py": test})
    uv = Path(tools.from_variable("GPU_TEST_SCRIPT_TOOLS"), "uv")
    (project.libraries / "uv").symlink_to(uv)
    project.env.update(UV_OFFLINE="1", UV_PYTHON=project.python, UV_NO_CACHE="1")
    project.env["PATH"] = f"{project.libraries}:{os.environ['PATH']}"
    subprocess.run([uv, "lock"], cwd=project.root, env=project.env, check=True)
    gpus.plug(1)

    assert "put one of cpu in its place" in init(project, {})

    run = project.run(python=False)
    run.assert_passed(1)
    assert run.results["suites"][0]["packages"]["torch"] == "2.5.1"
    assert "astral-sh/setup-uv" in lint(project.root / WORKFLOW)


@pytest.mark.parametrize(
    ("dependencies", "code"), [("'jax[cuda12]', 'torch'", 0), ("'jax'", 0), ("'torch'", 2)]
)
@pytest.mark.thorough
def test_a_gpu_is_required_but_only_a_torch_project_needs_torch_to_see_it(
    project, gpus, dependencies, code
):
    init(
        project,
        {"pyproject.toml": f"{PROJECT}dependencies = [{dependencies}]", "test_a.py": PASSES},
    )
    project.install({"torch/__init__.py": "__version__ = '2.5.0+cpu'"})

    assert project.run("--no-setup").code == 2
    gpus.plug(1)
    assert project.run("--no-setup").code == code


@pytest.mark.parametrize(
    "files",
    [
        {".pytest.toml": "[pytest]\ntestpaths = ['checks']"},
        {"pyproject.toml": "[tool.pytest]\nini_options.testpaths = ['checks']"},
        {"setup.cfg": "[tool:pytest]\npython_files = test_check.py", "pyproject.toml": ""},
    ],
    ids=lambda files: next(iter(files)),
)
@pytest.mark.thorough
def test_the_suite_has_the_tests_that_pytests_configuration_gives(project, files):
    init(project, {**files, "checks/test_check.py": PASSES, "tests/test_old.py": FAILS})

    assert list(project.run("--no-setup").outcomes) == ["checks/test_check.py::test"]


def test_the_suite_has_every_folder_of_tests_and_other_test_files_are_named(project):
    files = ["pkg/tests/test_a.py", "tests/test_b.py", "tests_gpu/test_c.py"]
    message = init(project, dict.fromkeys([*files, "tools/test_net.py"], PASSES))

    assert sorted(project.run("--no-setup").outcomes) == [f"{file}::test" for file in files]
    assert "more test files in tools, which the suite leaves out" in message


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
@pytest.mark.thorough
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


def test_a_setup_script_that_imports_its_torch_package_builds_with_torch(project):
    setup = "from tiles import __version__\nsetup(install_requires=['torch'])"
    init(project, {"setup.py": setup, "tiles/__init__.py": "import torch"})
    assert "--no-build-isolation -e ." in project.call("run", "--dry-run").stdout
