"""Activation by real conda, mamba and micromamba, of environments that they created."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support import tools

pytestmark = pytest.mark.conda

# An activation script of the kind that breaks a caller that uses `set -eu`.
ACTIVATE = """
    export SAVED_FLAGS=$FLAGS_THAT_ARE_NOT_SET
    false
    export FROM_SCRIPT="two
    lines" VENDOR_LIBRARY_PATH="$CONDA_PREFIX/lib:$VENDOR_LIBRARY_PATH" CHOICE=script
    unset STALE
    echo "toolkit ready"
"""


def client(name):
    return Path(tools.from_variable("GPU_TEST_CONDA_CLIENTS")) / name


@pytest.fixture
def prefix(project):
    """An empty environment named `train`, on a machine with no conda on its PATH."""
    home = project.folder / "home"
    home.mkdir()
    project.env.update(HOME=str(home), PATH=f"{project.libraries}:{os.defpath}")
    project.env = {name: value for name, value in project.env.items() if "MAMBA" not in name}
    project.env["CONDA_ENVS_PATH"] = str(home / "envs")
    create = ["create", "--offline", "--no-rc", "--yes", "--root-prefix", home, "--name", "train"]
    subprocess.run([client("micromamba"), *create], env=project.env, check=True)
    prefix = home / "envs/train"
    project.write(
        {
            prefix / "etc/conda/activate.d/toolkit.sh": ACTIVATE,
            prefix / "conda-meta/state": json.dumps({"env_vars": {"FROM_STATE": "1"}}),
        }
    )
    (prefix / "bin").mkdir(exist_ok=True)
    (prefix / "bin/python").symlink_to(project.python)
    return prefix


@pytest.mark.parametrize("by", ["name", "prefix"])
@pytest.mark.parametrize("program", ["conda", "mamba", "micromamba"])
@pytest.mark.thorough
def test_each_client_activates_on_top_of_what_is_inherited(project, prefix, program, by):
    (project.libraries / program).symlink_to(client(program))
    strict = {"SHELLOPTS": "errexit:nounset", "STALE": "1"}
    found = project.variables("--conda", "train" if by == "name" else prefix, env=strict)

    assert (found["CONDA_PREFIX"], found["CONDA_SHLVL"]) == (str(prefix), "1")
    assert (found["FROM_SCRIPT"], found["FROM_STATE"], "STALE" in found) == (
        "two\nlines",
        "1",
        False,
    )
    assert found["PATH"].startswith(f"{prefix}/bin:")
    assert found["PATH"].endswith(project.env["PATH"])


def test_a_prefix_needs_no_client(project, prefix):
    found = project.variables("--conda", prefix)
    assert (found["FROM_SCRIPT"], found["FROM_STATE"]) == ("two\nlines", "1")
    assert found["PATH"].startswith(f"{prefix}/bin:")


def test_an_installation_in_a_usual_folder_is_found(project, prefix):
    (project.folder / "home/miniforge3").symlink_to(client("conda").parents[1])
    assert project.variables("--conda", "train")["CONDA_PREFIX"] == str(prefix)


def test_an_installation_in_the_users_own_home_is_found_whatever_home_says(project, prefix):
    (project.folder / "own").mkdir()
    (project.folder / "own/miniconda3").symlink_to(client("conda").parents[1])
    source = """
        #include <pwd.h>
        int getpwuid_r(uid_t user, struct passwd *entry, char *_, size_t n, struct passwd **found) {
            *entry = (struct passwd){"user", "x", user, user, "", OWN, "/bin/sh"};
            *found = entry;
            return 0;
        }
    """
    project.compile("libusers.so", source, f'-DOWN="{project.folder}/own"')
    found = project.variables("--conda", "train", env={"LD_PRELOAD": "libusers.so"})
    assert found["CONDA_EXE"].endswith("/conda") and found["CONDA_PREFIX"] == str(prefix)


@pytest.mark.parametrize("has_client", [True, False])
def test_a_variable_that_was_unset_in_the_environment_is_not_set(project, prefix, has_client):
    if has_client:
        (project.libraries / "conda").symlink_to(client("conda"))
    state = {"env_vars": {"KEPT": "1", "GONE": "***unset***", "OF_PACKAGE": "***unset***"}}
    project.write(
        {
            prefix / "conda-meta/state": json.dumps(state),
            prefix / "etc/conda/env_vars.d/package.json": '{"OF_PACKAGE": "1"}',
        }
    )
    found = project.variables("--conda", prefix)
    assert [found.get(name) for name in state["env_vars"]] == ["1", None, None]


def test_given_values_outrank_a_script_which_may_still_extend_a_list(project, prefix):
    given = {"CHOICE": "flag", "VENDOR_LIBRARY_PATH": "/given", "STALE": "kept"}
    found = project.variables("--conda", prefix, "--env-json", json.dumps(given))
    assert [found[name] for name in given] == ["flag", f"{prefix}/lib:/given", "kept"]


def test_the_script_runs_outside_conda_and_steps_and_tests_inside(project, prefix):
    config = """
        platforms: {cuda: {conda: made}}
        setup: ['echo "step $CONDA_DEFAULT_ENV $CHOICE" >> order']
    """
    script = f"""
        echo "script ${{CONDA_PREFIX:-outside}}" >> order
        cp -a {prefix} {prefix.parent}/made
        echo "PATH=$PATH" >> "$GITHUB_ENV"
    """
    test = """
        import os, sys
        def test():
            assert sys.executable.endswith("made/bin/python") and os.environ["CHOICE"] == "script"
    """
    project.write({"gpu-test.yml": config, "ci/setup.sh": script, "test_it.py": test})
    args = ["--platform", "cuda", "--setup-script", "ci/setup.sh"]
    run = project.run(*args, python=False, env={"CONDA_EXE": str(client("conda"))})
    run.assert_passed(1)
    assert project.lines("order") == ["script outside", "step made script"]
    assert "toolkit ready" in run.console


@pytest.mark.parametrize("program", ["conda", "micromamba"])
def test_an_unknown_environment_is_named(project, prefix, program):
    (project.libraries / program).symlink_to(client(program))
    run = project.run("--conda", "trian")
    assert (run.code, run.results["status"]) == (2, "error")
    assert "cannot find the conda environment `trian`" in run.console


def test_a_script_that_exits_is_an_error_with_its_output(project, prefix):
    project.write({prefix / "etc/conda/activate.d/z.sh": "echo no licence server; exit 0"})
    done = project.call("env", "--conda", prefix, env={"CONDA_EXE": str(client("conda"))})
    assert (done.returncode, done.stdout) == (2, "")
    assert "cannot activate" in done.stderr
    assert "no licence server" in done.stderr


def test_an_environment_without_python_does_not_run_the_tests_on_another(project, prefix):
    (prefix / "bin/python").rename(project.libraries / "python")
    project.write("def test(): pass")
    run = project.run("--conda", prefix, python=False)
    assert run.code == 2
    assert "has no Python" in run.console


def python_that_runs(project, config, *args):
    tell = "import sys; print(sys.executable, file=open('found', 'w'))"
    project.write({"gpu-test.yml": config, "it.py": tell})
    assert project.run(*args, python=False).code == 0
    return Path(project.lines("found")[0])


def make_venv(project, *options):
    folder = project.root / "v"
    subprocess.run([project.python, "-m", "venv", "--without-pip", *options, folder], check=True)
    return folder / "bin/python"


@pytest.mark.parametrize(
    "top",
    [
        "venv: v",
        "python: v/bin/python",
        "setup: echo VIRTUAL_ENV=$PWD/v >> $GITHUB_ENV; echo $PWD/v/bin >> $GITHUB_PATH",
        "setup: echo CONDA_PREFIX=$PWD/v >> $GITHUB_ENV; echo $PWD/v/bin >> $GITHUB_PATH",
    ],
)
def test_a_suites_own_conda_environment_is_the_one_that_runs(project, prefix, top):
    make_venv(project, "--copies")
    config = f"{top}\nsuites: {{it: {{script: it.py, conda: {prefix}}}}}"
    assert python_that_runs(project, config) == prefix / "bin/python"


@pytest.mark.parametrize("key", ["venv", "python"])
def test_the_flag_conda_outranks_a_key_unless_it_has_no_python(project, prefix, key):
    other = make_venv(project, "--copies")
    config = f"{key}: v\nsuites: {{it: {{script: it.py}}}}"
    assert python_that_runs(project, config, "--conda", prefix) == prefix / "bin/python"

    (prefix / "bin/python").unlink()
    assert python_that_runs(project, config, "--conda", prefix) == other


@pytest.mark.parametrize("top", ["venv: v", "setup: echo VIRTUAL_ENV=$PWD/v >> $GITHUB_ENV"])
def test_a_venv_that_was_made_from_a_conda_environment_stays_on_top_of_it(project, prefix, top):
    made = make_venv(project)
    config = f"prepend: {{PATH: $WORKSPACE/v/bin}}\n{top}\nsuites: {{it: {{script: it.py, conda: {prefix}}}}}"
    assert python_that_runs(project, config) == made


@pytest.mark.parametrize("flags", [[], ["--venv", "v"]])
def test_tests_and_their_children_get_a_suites_venv_whatever_is_on_path(project, prefix, flags):
    python = make_venv(project)
    config = f"""
        conda: {prefix}
        setup: echo $CONDA_PREFIX/bin >> $GITHUB_PATH; echo VIRTUAL_ENV=$CONDA_PREFIX >> $GITHUB_ENV
        suites: {{it: {{pytest: ., venv: v}}}}
    """
    test = f"""
        import shutil, sys
        def test(): assert sys.executable == shutil.which("python") == "{python}"
    """
    project.write({"gpu-test.yml": config, "test_it.py": test})
    packages = {"PYTHONPATH": str(Path(pytest.__file__).parents[1])}
    project.run(*flags, python=False, env=packages).assert_passed(1)


def test_a_script_may_activate_another_environment_than_the_named_python(project, prefix):
    active = project.folder / "active"
    shutil.copytree(prefix, active, symlinks=True)
    project.write({"usr/python3.9": "#!/bin/sh\necho named"})
    (project.root / "usr/python3.9").chmod(0o755)
    (project.root / "usr/python3").symlink_to("python3.9")
    script = f"""
        python > found
        eval "$({client("conda")} shell.bash hook)"; conda activate {prefix}
        python -c 'import sys; print(sys.executable)' >> found
    """
    project.write({"gpu-test.yml": "{python: usr/python3, suites: {it: {run: bash it.sh}}}"})
    project.write({"it.sh": script})
    path = f"{active}/bin:{project.env['PATH']}"
    inherited = {"CONDA_PREFIX": str(active), "CONDA_SHLVL": "1", "PATH": path}
    project.run(python=False, env=inherited)
    assert project.lines("found") == ["named", f"{prefix}/bin/python"]


def test_one_name_may_mean_another_environment_in_each_suite(project, prefix):
    other = project.folder / "other/train"
    shutil.copytree(prefix, other, symlinks=True)
    config = f"""
        conda: train
        suites:
          a: {{run: echo $CONDA_PREFIX >> found}}
          b: {{run: echo $CONDA_PREFIX >> found, env: {{CONDA_ENVS_PATH: {other.parent}}}}}
    """
    project.write({"gpu-test.yml": config})
    project.run(env={"CONDA_EXE": str(client("conda"))})
    assert project.lines("found") == [str(prefix), str(other)]


def test_a_secret_that_a_script_exports_is_masked_in_its_own_output(project, prefix):
    script = "export LICENCE_KEY=hidden-value; echo using $LICENCE_KEY"
    project.write({prefix / "etc/conda/activate.d/z.sh": script})
    assert "using ***" in project.call("env", "--conda", prefix, "--", "true").stderr


def test_an_activation_that_failed_during_an_early_check_is_tried_again(project, prefix):
    project.write(
        {
            prefix / "etc/conda/activate.d/once.sh": "[ -e tried ] || { touch tried; exit 1; }",
            # Another vendor's GPUs are looked for before the steps, inside the environment.
            "gpu-test.yml": "{visibility-variable: NPU_DEVICES, suites: {a: {run: 'true'}}}",
        }
    )
    assert project.run("--conda", prefix).code == 0
    assert (project.root / "tried").exists()
