"""`--resume` reuses nothing unless the files, settings, packages and GPUs are the same."""

import json
import subprocess

import pytest

from support.github_job import commit_all, git
from support.rerunning import COVERAGE, covering, noting, reused


def test_another_clone_resumes_and_a_commit_with_the_same_files_does_too(project, noted):
    project.write(
        {**covering("abc"), "gpu-test.yml": COVERAGE + "env: {DATA: $WORKSPACE/$FREE_PORT}"}
    )
    commit_all(project)
    noted.first()
    git(project, "commit", "--allow-empty", "--message=Again")
    project.root = project.root.rename(project.folder / "other")

    run = noted.resume()

    assert (run.code, noted.take(), run.results["coverage"]["total"]) == (0, "b", 100)


def install(project, version="1.0", commit="a"):
    origin = {"url": "https://example.invalid/tiny", "vcs_info": {"commit_id": commit}}
    project.install(
        {
            "tiny.dist-info/METADATA": f"Name: tiny\nVersion: {version}",
            "tiny.dist-info/direct_url.json": json.dumps(origin),
        }
    )


def move_main(project):
    project.write({"data.txt": "new"})
    git(project, "commit", "--all", "--message=Move")


def change_submodule(project):
    project.write({"vendor/kernel.cu": "new"})


CHANGES = {
    "tiny (1.0 then, 1.1 now)": lambda project: install(project, version="1.1"),
    "the source of tiny": lambda project: install(project, commit="b"),
    "the committed files": move_main,
    "the file data.txt": lambda project: project.write({"data.txt": "odd"}),
    "the file new/conftest.py": lambda project: project.write({"new/conftest.py": ""}),
    "the file vendor/kernel.cu": change_submodule,
    "the code outside the project": lambda project: project.install({"helper.py": "A = 1"}),
    "the variable NCCL_ALGO": lambda project: project.env.update(NCCL_ALGO="ring"),
    "the variable MODE": lambda project: project.env.update(GIVEN="other"),
}


@pytest.mark.parametrize("difference", CHANGES)
@pytest.mark.thorough
def test_nothing_is_reused_if_anything_differs(project, noted, difference):
    project.write({"test_it.py": noting("abc"), "data.txt": "old", "vendor/kernel.cu": "old"})
    project.write({"gpu-test.yml": "env: {MODE: $GIVEN}"})
    project.env["GIVEN"] = "one"
    git(project, "-C", "vendor", "init")
    git(project, "-C", "vendor", "add", ".")
    git(project, "-C", "vendor", "commit", "--message=Vendor")
    commit_all(project)
    install(project)
    noted.first()
    CHANGES[difference](project)

    run = noted.resume()

    assert (run.code, noted.take(), reused(run)) == (0, "abc", "")
    assert difference in run.console


@pytest.mark.parametrize(
    ("args", "difference"),
    [
        (["--", "-k", "test"], "its arguments"),
        (["-j", "2"], "`workers`"),
        (["--no-setup"], "set-up"),
    ],
)
@pytest.mark.thorough
def test_nothing_is_reused_under_other_flags(project, noted, args, difference):
    project.write(noting("abc"))
    noted.first()

    assert difference in noted.resume(*args).console
    assert sorted(noted.take()) == list("abc")


def test_what_set_up_writes_counts(project, noted):
    project.write({"test_it.py": noting("ab"), "gpu-test.yml": "setup: echo $$ > generated.py"})
    noted.first()

    assert "the file generated.py" in noted.resume().console


def test_what_a_suite_that_always_runs_writes_counts(project, noted):
    suites = "suites: {a: {run: 'cat ../input > made.py', resume: false}, b: {pytest: }}"
    project.write({"test_it.py": noting("ab"), "gpu-test.yml": suites, "../input": "1"})
    commit_all(project)
    noted.first()
    (project.root / "made.py").unlink()
    project.write({"../input": "2"})
    assert "made.py" in noted.resume().console


@pytest.mark.thorough
def test_the_kind_of_gpu_counts_but_not_which_card(project, noted, gpus):
    gpus.plug(3)
    project.write(noting("abc"))
    noted.first("--out", "../red", env={"CUDA_VISIBLE_DEVICES": "0"})

    project.run("--resume", "../red", env={"CUDA_VISIBLE_DEVICES": "1"})
    assert noted.take() == "b"
    run = project.run("--resume", "../red", env={"CUDA_VISIBLE_DEVICES": "1,2"})
    assert (noted.take(), "the GPUs (1 " in run.console) == ("abc", True)


def test_no_value_from_outside_is_in_the_identity(project, noted):
    project.write({"test_it.py": noting("b"), "gpu-test.yml": "env: {URL: $GIVEN}"})

    run = noted.first(env={"GIVEN": "from-outside", "NCCL_X": "from-outside"})

    assert "from-outside" not in json.dumps(run.results)


@pytest.mark.parametrize("way", ["link", "pythonpath", "late import", "configuration"])
@pytest.mark.thorough
def test_code_outside_the_project_counts(project, noted, way):
    use = "def test_c(): import lib" if way == "late import" else "import lib"
    project.write(
        {"../other/lib.py": "", "../other/pytest.ini": "", "test_it.py": noting("ab", use)}
    )
    args = ["--", "-c", "../other/pytest.ini", "--rootdir=."] if way == "configuration" else []
    if way in ("link", "configuration"):
        (project.root / "lib.py").symlink_to("../other/lib.py")
    else:
        project.write({"pytest.ini": "[pytest]\npythonpath = ../other"})
    noted.first(*args)
    assert "a" in reused(noted.resume(*args))

    changed = "pytest.ini" if args else "lib.py"
    project.write({f"../other/{changed}": "# changed"})
    run = noted.resume(*args)
    assert (reused(run), f"{changed}\n" in run.console) == ("", True)


@pytest.mark.parametrize("way", ["ignored", "skip-worktree", "sparse", "old results", "mode"])
@pytest.mark.thorough
def test_a_change_that_git_does_not_show_counts(project, noted, way):
    project.write({"app/test_it.py": noting("ab"), "app/lib/helper.py": ""})
    project.write({".gitignore": "app" if way == "ignored" else ""})
    if way in ("ignored", "skip-worktree", "sparse"):
        commit_all(project)
    if way == "skip-worktree":
        git(project, "update-index", "--skip-worktree", "app/lib/helper.py")
    project.root /= "app"
    if way == "old results":
        project.run("--out", "lib")
    noted.first()
    assert reused(noted.resume()) == "a"

    helper = project.root / "lib/helper.py"
    helper.chmod(0o755) if way == "mode" else helper.write_text("# changed")
    if way == "sparse":
        git(project, "update-index", "--skip-worktree", "lib/helper.py")
        helper.unlink()
    assert reused(noted.resume()) == ""


def test_a_copy_of_the_project_that_is_installed_anew_counts(project, noted):
    project.write(noting("ab"))
    origin = json.dumps({"url": project.root.as_uri(), "dir_info": {}})
    files = {"METADATA": "Name: lib\nVersion: 1", "direct_url.json": origin}
    project.install({f"lib-1.dist-info/{name}": text for name, text in files.items()})
    noted.first()
    project.install({"lib-1.dist-info/RECORD": "lib.py,sha256=new,1"})
    assert "the source of lib" in noted.resume().console


def test_a_package_with_no_record_of_its_files_counts(project, noted):
    project.write(noting("ab"))
    files = {"PKG-INFO": "Name: lib\nVersion: 1", "SOURCES.txt": "", "top_level.txt": "lib"}
    project.install({f"lib.egg-info/{name}": text for name, text in files.items()})
    project.install({"lib/__init__.py": ""})
    noted.first()
    project.install({"lib/__init__.py": "# changed"})
    assert "the source of lib" in noted.resume().console


def test_an_import_counts_although_a_later_test_kills_its_process(project, noted):
    tests = "def test_a(): import lib\ndef test_b(): os.abort()"
    project.write({"../other/lib.py": "", "pytest.ini": "[pytest]\npythonpath = ../other"})
    project.write(noting("", tests))
    noted.first()
    project.write({"../other/lib.py": "assert False"})
    assert noted.resume().outcomes["test_a"] == "failed"


def test_a_short_value_counts_although_it_is_masked(project, noted):
    project.write(noting("ab"))
    noted.first('--env-json={"PAD_TOKEN": "<pad_token>"}')
    run = noted.resume('--env-json={"PAD_TOKEN": "<eos_token>"}')
    assert "the variable PAD_TOKEN" in run.console


def test_a_variable_that_the_command_names_counts(project, noted):
    command = f"{project.python} -m pytest ${{FILE}}"
    project.write({"gpu-test.yml": f"suites: {{qa: {{run: '{command}'}}}}"})
    project.write({"test_a.py": noting("a"), "test_b.py": noting("b")})
    project.run(env={"FILE": "test_a.py", "FILES": "1"})
    noted.resume(env={"FILE": "test_a.py", "FILES": "2"})
    assert noted.take() == "a"
    assert "the variable FILE" in noted.resume(env={"FILE": "test_b.py"}).console
    assert noted.take() == "b"


@pytest.mark.oldest_python
@pytest.mark.parametrize("changed", ["lib.py", "check.py"])
@pytest.mark.parametrize(
    "end",
    ["", "import unittest\nclass T(unittest.TestCase):\n def test(self): pass\nunittest.main()"],
    ids=["plain", "unittest"],
)
@pytest.mark.thorough
def test_a_scripts_code_outside_the_project_counts(project, noted, changed, end):
    files = {"lib.py": "", "check.py": noting("", "import lib\nran('a')\n") + end}
    project.write({f"../other/{name}": text for name, text in files.items()})
    project.write({"gpu-test.yml": "suites: {checks: {script: ../other/check.py}}"})
    project.run()
    assert (noted.resume().code, noted.take()) == (0, "a")
    project.write({f"../other/{changed}": files[changed] + "\n# changed"})
    assert (noted.resume().code, noted.take()) == (0, "a")


def test_a_variable_that_a_step_names_counts_unless_it_is_the_ci_jobs(project, noted):
    config = "setup: echo $AGENT_MODEL $CI_JOB_ID"
    project.write({"gpu-test.yml": config, "test_it.py": noting("a")})
    project.run(env={"AGENT_MODEL": "x", "CI_JOB_ID": "1"})
    assert reused(noted.resume(env={"AGENT_MODEL": "x", "CI_JOB_ID": "2"})) == "a"
    assert reused(noted.resume(env={"AGENT_MODEL": "y", "CI_JOB_ID": "2"})) == ""


@pytest.mark.parametrize("changed", ["test.sh", "driver.py", "lib.py"])
@pytest.mark.thorough
def test_a_commands_scripts_outside_the_project_count(project, noted, changed):
    files = {
        "test.sh": f"{project.python} ../other/driver.py",
        "driver.py": noting("", "import lib, sys\nsys.path.pop(0)\nos.chdir('/')\nran('a')"),
        "lib.py": "",
    }
    project.write({f"../other/{name}": text for name, text in files.items()})
    project.write({"gpu-test.yml": "suites: {qa: {run: bash ../other/test.sh}}"})
    project.run()
    assert (noted.resume().code, noted.take()) == (0, "a")
    project.write({f"../other/{changed}": files[changed] + "\n# changed"})
    assert (noted.resume().code, noted.take()) == (0, "a")


@pytest.mark.parametrize("word", ["-c ../other/file.ini --rootdir .", "@../other/file.ini"])
def test_a_file_of_options_outside_the_project_counts_in_a_watched_call(project, noted, word):
    config = f"suites: {{qa: {{run: '{project.python} -m pytest {word}', fork: false}}}}"
    project.write({"gpu-test.yml": config, "test_it.py": noting("a"), "../other/file.ini": ""})
    project.run()
    assert (noted.resume().code, noted.take()) == (0, "a")
    project.write({"../other/file.ini": "-q" if "@" in word else "[pytest]"})
    assert (noted.resume().code, noted.take()) == (0, "a")


@pytest.mark.parametrize(("is_built_by_setup", "then_reused"), [(False, ""), (True, "a")])
def test_an_extension_outside_the_project_counts_unless_setup_builds_it(
    project, noted, is_built_by_setup, then_reused
):
    source = """
        #include <Python.h>
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "kernel", BUILD};
        PyMODINIT_FUNC PyInit_kernel(void) { return PyModule_Create(&module); }
    """
    include = f"$({project.python} -c 'import sysconfig; print(sysconfig.get_path(\"include\"))')"
    build = f'cc -shared -fPIC -I"{include}" -DBUILD=\\"$$\\" kernel.c -o ../other/kernel.so'
    project.write({"kernel.c": source, "build.sh": build, "../other/kernel.so": ""})
    project.write({"test_it.py": noting("ab", "import kernel")})
    project.write({"pytest.ini": "[pytest]\npythonpath = ../other"})
    project.write({"gpu-test.yml": "setup: sh build.sh" if is_built_by_setup else "timeout: 5m"})
    subprocess.run(["sh", "build.sh"], cwd=project.root, check=True)
    noted.first()
    subprocess.run(["sh", "build.sh"], cwd=project.root, check=True)
    assert reused(noted.resume()) == then_reused


def test_a_linked_doctest_outside_the_project_counts(project, noted):
    project.write({"../other/test_it.txt": ">>> 1\n1\n"})
    (project.root / "shared").symlink_to("../other")
    assert project.run().code == 0
    project.write({"../other/test_it.txt": ">>> 1\n2\n"})
    assert noted.resume().code == 1


def test_a_script_behind_a_link_counts(project, noted):
    project.write({"../other/t.sh": "true", "gpu-test.yml": "suites: {qa: {run: bash ci/t.sh}}"})
    (project.root / "ci").symlink_to("../other")
    assert project.run().code == 0
    assert "reused" in noted.resume().tests["bash ci/t.sh"]
    project.write({"../other/t.sh": "false"})
    assert noted.resume().code == 1
