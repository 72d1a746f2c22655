"""Variables, interpreters and set-up steps, in each system's own spelling."""

import json
import os
import subprocess
import sys

import pytest

from support.portable import IS_WINDOWS

SHOW = "import json, os; json.dump(dict(os.environ), open('seen.json', 'w'))"


def gpu_test(project, *args):
    options = {"cwd": project.root, "env": project.env, "encoding": "utf-8", "input": ""}
    return subprocess.run([project.binary, *args], capture_output=True, check=False, **options)


def variables(project, *args, python=sys.executable):
    done = gpu_test(project, "env", *args, "--", python, "-c", SHOW)
    assert done.returncode == 0, done.stderr
    return json.loads((project.root / "seen.json").read_bytes())


@pytest.mark.oldest_python
def test_lists_and_built_in_variables_reach_a_command(project):
    project.write({"gpu-test.yml": "prepend: {PATH: [$WORKSPACE/tools]}\nenv: {MINE: $HOME}"})
    seen = variables(project, "--python", project.python)
    assert os.path.samefile(seen["WORKSPACE"], project.root)
    assert not seen["WORKSPACE"].startswith("\\\\?\\")
    folders = seen["PATH"].split(os.pathsep)
    assert seen["WORKSPACE"] + "/tools" in folders
    assert set(project.env["PATH"].split(os.pathsep)) <= set(folders)
    assert seen["MINE"] == (project.env.get("HOME") or project.env["USERPROFILE"])
    assert seen["SITE_PACKAGES"].endswith("-packages")


def test_a_commands_exit_code_is_passed_on_whole(project):
    code = 70_000 if IS_WINDOWS else 70
    done = gpu_test(project, "env", "--", sys.executable, "-c", f"raise SystemExit({code})")
    assert done.returncode == code
    assert (
        "cannot run `no-such-program`" in gpu_test(project, "env", "--", "no-such-program").stderr
    )


@pytest.mark.oldest_python
def test_a_virtual_environment_is_activated(project):
    make = [project.python, "-m", "venv", "--without-pip", project.root / "venv"]
    subprocess.run(make, check=True, capture_output=True, input=b"")
    project.write({"gpu-test.yml": "venv: venv"})
    seen = variables(project, python="python")
    assert os.path.samefile(seen["VIRTUAL_ENV"], project.root / "venv")
    assert seen["SITE_PACKAGES"].startswith(seen["VIRTUAL_ENV"])


def test_a_conda_prefix_is_activated_with_its_scripts(project):
    project.write(
        {
            "envs/a/conda-meta/state": '{"env_vars": {"OWN": "yes"}}',
            "envs/a/etc/conda/activate.d/a.sh": 'export SCRIPT="$OWN $CONDA_PREFIX"',
            "envs/a/etc/conda/activate.d/a.bat": 'set "SCRIPT=%OWN% %CONDA_PREFIX%"\r\n',
        }
    )
    seen = variables(project, "--conda", os.path.join("envs", "a"), "--python", project.python)
    assert os.path.samefile(seen["CONDA_PREFIX"], project.root / "envs/a")
    assert seen["SCRIPT"] == "yes " + seen["CONDA_PREFIX"]
    programs = os.path.join(seen["CONDA_PREFIX"], "Scripts" if IS_WINDOWS else "bin")
    assert programs in seen["PATH"].split(os.pathsep)


def test_a_step_hands_variables_to_the_tests(project):
    shell, file = ("cmd", "%GITHUB_ENV%") if IS_WINDOWS else ("bash", "$GITHUB_ENV")
    step = {"shell": shell, "run": f'echo HANDED=on>>"{file}"'}
    project.write({"gpu-test.yml": json.dumps({"setup": [step]})})
    project.write("import os\ndef test_it(): assert os.environ['HANDED'] == 'on'")
    assert project.run().outcomes == {"test_it": "passed"}


def test_requirements_are_checked_in_the_interpreter(project):
    project.write({"gpu-test.yml": "require: {imports: [json, no_such_module]}"})
    done = gpu_test(project, "check", "--python", project.python)
    assert done.returncode != 0
    assert "`no_such_module` is not installed" in done.stderr


def test_a_probe_finds_no_fault_with_or_without_a_driver(project):
    done = gpu_test(project, "probe", "--json")
    assert done.returncode == 0, done.stderr
    assert not json.loads(done.stdout).get("fault")


def test_a_history_is_written_and_replaced(project):
    for name in ("first", "second"):
        project.write({f"test_{name}.py": "def test_it(): pass"})
        assert project.run("--history", "history.json").code == 0
        assert f"test_{name}.py" in (project.root / "history.json").read_text("utf-8")
