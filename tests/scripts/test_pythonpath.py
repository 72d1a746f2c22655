"""gpu-test's own entry in PYTHONPATH must not change what a script makes of that variable."""

import subprocess

import pytest

RECORDING = """
    import os
    def test():
        entries = os.getenv("PYTHONPATH", "unset").split(":")
        measuring = "GPU_TEST_COVERAGE" in os.environ
        print(":".join(entries[measuring:]), file=open("../seen", "a"))
"""


def compare_with_bash(project, *flags, inherited=None):
    project.write(RECORDING)
    del project.env["PYTHONPATH"]
    env = {**project.env, **(inherited or {})}
    subprocess.run(["bash", "test.sh"], cwd=project.root, env=env, check=True)
    run = project.run(*flags, env=inherited or {})
    plain, ours = project.lines("../seen")
    assert (run.code, ours) == (0, plain)
    return run


@pytest.mark.parametrize("inherited", [{}, {"PYTHONPATH": "given"}], ids=["unset", "set"])
@pytest.mark.parametrize(
    "start",
    [
        'export PYTHONPATH="${PYTHONPATH:-src}"\n',
        "export PYTHONPATH=src:$PYTHONPATH\n",
        ': "${PYTHONPATH:=src}"; export PYTHONPATH\n',
        'if [ -z "$PYTHONPATH" ]; then export PYTHONPATH=src; fi\n',
        "OWN=${PYTHONPATH-src}; export PYTHONPATH=$OWN\n",
        "PYTHONPATH=${PYTHONPATH:-src} ",
        "PYTHONPATH=src\n",
        "PYTHONPATH=src; true; export PYTHONPATH\n",
        "PYTHONPATH=${PYTHONPATH:-$(echo a b)}; export PYTHONPATH\n",
        "[[ -v PYTHONPATH ]] || export PYTHONPATH=src\n",
        'f() { "$@"; }; PYTHONPATH=${PYTHONPATH:-src} f ',
        "PYTHONPATH=${PYTHONPATH:-src} sh -c '\"$@\"' sh ",
        "env PYTHONPATH=src:$PYTHONPATH ",
        'set -u; export PYTHONPATH="${PYTHONPATH:-}"; PYTHONPATH="src:$PYTHONPATH"\n',
        "export PYTHONPATH; PYTHONPATH=src\n",
        "PYTHONPATH=src python -V; ",
        "f() { python -V; }; PYTHONPATH=src f; ",
        "f() { local PYTHONPATH=src; export PYTHONPATH; python -V; }; f; ",
        "for it in a b; do PYTHONPATH=$PYTHONPATH:$it python -V; done; ",
        "PYTHONPATH=`echo src` PORT=$((1 + 2)) NEEDS='torch>=2' command ",
        "ulimit -n 64; PYTHONPATH=src ",
        "none=' ' words=' env A=1'; PYTHONPATH=src $none $words ",
        'set -- env PYTHONPATH="${PYTHONPATH:-src}"; "$@" ',
        "list='8.0 9.0'; PYTHONPATH=src ARCHES=$list ",
        """set -eE; trap 'exit 9' ERR; : "${PYTHONPATH:-}"; """,
        "name=PYTHON''PATH; PYTHONPATH=src; export $name\n",
        'export PYTHONPATH=$(realpath -m "${PYTHONPATH:-src}")\n',
        'f() { "$@"; }; f env PYTHONPATH=${PYTHONPATH:-src} ',
        'f() { export "$1=${!1:-src}"; }; f PYTHONPATH\n',
        'bash -c "export PYTHONPATH=${PYTHONPATH:-src}; \\"\\$@\\"" bash ',
    ],
)
@pytest.mark.thorough
def test_a_script_reads_its_own_pythonpath(shell, start, inherited):
    compare_with_bash(shell(f"{start}python -m pytest"), inherited=inherited).assert_passed(1)


def test_measuring_coverage_leaves_a_default_alone(shell):
    project = shell('export PYTHONPATH="${PYTHONPATH:-src}"\npython -m pytest')
    compare_with_bash(project, "-c").assert_passed(1)


@pytest.mark.oldest_python
@pytest.mark.parametrize(
    "start",
    [
        "subprocess.run(words)",
        "subprocess.run(words, env=dict(os.environ))",
        "subprocess.run(words, close_fds=False)",
        "os.execv(words[0], words)",
        "os.waitpid(os.posix_spawnp(words[0], words, os.environ), 0) if sys.version_info > (3, 8) else subprocess.run(words)",
        "__import__('pytest').main([])",
    ],
)
@pytest.mark.thorough
def test_a_python_program_has_its_default(shell, start):
    program = f"""
        import os, subprocess, sys
        os.environ.setdefault("PYTHONPATH", "src")
        words = [sys.executable, "-m", "pytest"]
        {start}
    """
    project = shell("python driver.py")
    project.write({"driver.py": program})
    assert [*compare_with_bash(project).outcomes] == ["test"]


SH = 'export PYTHONPATH="${PYTHONPATH:-src}"\n'
RECIPE = "test:\n\tpython -m pytest\n"


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("make test", {"Makefile": "export PYTHONPATH ?= src\n" + RECIPE}),
        ("(make test)", {"Makefile": "export PYTHONPATH := $(PYTHONPATH):src\n" + RECIPE}),
        ("make -f Makefile.ci", {"Makefile.ci": "PYTHONPATH := src\n" + RECIPE}),
        ("make", {"Makefile": "-include a.mk\n" + RECIPE, "a.mk": "export PYTHONPATH?=src"}),
        ("cd a; cd b; make", {"a/b/Makefile": "PYTHONPATH += src\nall:\n\tcd ../..; pytest"}),
        ("sh -e ci/a.sh", {"ci/a.sh": f"#!/bin/bash\n{SH}python -m pytest"}),
        ("sh ci/a.sh", {"ci/a.sh": '. "$(dirname "$0")/b.sh"; python -m pytest', "ci/b.sh": SH}),
        ("sh -c 'PYTHONPATH=${PYTHONPATH:-src} python -m pytest'", {}),
        ("make -f ci.mak", {"ci.mak": "-include .env\n" + RECIPE, ".env": "PYTHONPATH=src"}),
        ("sh -c '\ntrue && . ./.env\npython -m pytest'", {".env": SH}),
        ("${MAKE:-make} \\\n -fci.mk>log", {"ci.mk": "PYTHONPATH += src\n" + RECIPE}),
        ("for it in qa/*.sh; do sh $it; done", {"qa/a.sh": SH + "python -m pytest"}),
        ("bash all", {"all": "make", "Makefile": "export PYTHONPATH ?= src\n" + RECIPE}),
        ("chmod +x a; $PWD/a", {"a": f"#!/bin/sh\n{SH}python -m pytest"}),
    ],
)
@pytest.mark.parametrize("inherited", [{}, {"PYTHONPATH": ""}], ids=["unset", "empty"])
@pytest.mark.thorough
def test_make_and_sh_find_the_variable_as_it_was(shell, command, files, inherited):
    project = shell(command)
    project.write(files)
    run = compare_with_bash(project, inherited=inherited)
    assert "uses PYTHONPATH in sh or make" in run.console


@pytest.mark.parametrize(
    "suite", ["{script: driver.py}", "{pytest: test_it.py, launcher: sh launch.sh}"]
)
def test_a_python_that_gpu_test_starts_is_reached_all_the_same(shell, suite):
    project = shell("sh launch.sh python -m pytest")
    # As in a virtual environment, the user base then reaches nothing.
    project.env["PYTHONNOUSERSITE"] = "1"
    driver = """
        import subprocess, unittest
        class It(unittest.TestCase):
            def test(self): pass
        subprocess.run(["sh", "launch.sh", "python", "-m", "pytest"])
        unittest.main()
    """
    project.write({"launch.sh": SH + 'exec "$@"', "driver.py": driver})
    project.write({"gpu-test.yml": f"suites: {{qa: {suite}}}"})
    assert any(name.endswith("test") for name in compare_with_bash(project).outcomes)


@pytest.mark.parametrize("suite", ["{pytest: }", "{run: python -m pytest}"])
def test_measuring_coverage_leaves_the_default_of_a_tests_script_alone(shell, suite):
    project = shell('test "${PYTHONPATH:-src}" = src')
    project.write("import subprocess\ndef test(): subprocess.run(['bash', 'test.sh'], check=True)")
    project.write({"gpu-test.yml": f"suites: {{qa: {suite}}}"})
    del project.env["PYTHONPATH"]
    project.run("-c").assert_passed(1)


@pytest.mark.parametrize("env", ["None", "dict(os.environ)"])
def test_the_children_of_a_python_are_reached_while_the_variable_is_left_alone(shell, env):
    base = subprocess.check_output(
        [shell("").python, "-c", "import sys; print(sys._base_executable)"]
    )
    project = shell("make")
    driver = f"import os, subprocess, sys; subprocess.run([sys.executable, 'it.py'], env={env})"
    case = "import unittest\nclass It(unittest.TestCase):\n def test(self): 1\nunittest.main()"
    makefile = f"PYTHONPATH ?= src\nall:\n\t{base.decode().strip()} driver.py"
    project.write({"Makefile": makefile, "driver.py": driver, "it.py": case})
    del project.env["PYTHONPATH"]
    assert project.run().outcomes == {"it.py::It::test": "passed"}


def test_a_makefile_that_leaves_it_alone_still_reports_each_test(shell):
    project = shell("make")
    project.write({"Makefile": f"# PYTHONPATH ?= src\n{RECIPE}"})
    run = compare_with_bash(project)
    assert (run.outcomes, "uses PYTHONPATH" in run.console) == ({"test": "passed"}, False)
