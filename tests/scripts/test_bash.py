"""A bash script does what it does without gpu-test's trap."""

import subprocess

import pytest

SCRIPTS = [
    "readonly mark=1 end=1 handler=1 own=1; ulimit -n 64; trap 'exit $code' EXIT; code=3",
    """trap 'echo "+ $BASH_COMMAND"' DEBUG; test "$(echo 2)" = 2""",
    "set -T; trap 'echo in $FUNCNAME' RETURN; f() { :; }; f",
    "f() { :; }; trap 'echo back' 'RETURN'; f; echo end",
    '[[ $_ == "$0" ]] && echo main',
    "set -e; trap '(echo $?); exit' EXIT; false",
    "set -e; trap 'echo warning' ERR; trap 'set +e; false; echo done; exit' EXIT; (exit 3)",
    "set -e; \\trap 'echo done; exit' EXIT; false",
    """set -e; f() { trap "$@"; }; f 'echo done; exit' EXIT; false""",
    "set -e; builtin trap -- 'echo done; exit' EXIT; false",
    "set -e; trap '\n  (echo done)\n  exit\n' EXIT; false",
    """set -- $TESTS; trap 'echo "+ $BASH_COMMAND"' DEBUG; test "$(echo 2)" = 2""",
    """export SHELLOPTS; bash -c 'trap "echo +" DEBUG; test "$(echo 2)" = 2'""",
    "trap 'echo failed' ERR; trap ERR; false",
    'exec 9>"lock${PYTHONPATH:+}"; echo locked >&9; cat lock',
    "test_a() { :; }; compgen -A function | grep test",
    "PYTHONPATH=src printenv PWD 2>&-",
]


@pytest.mark.parametrize("script", SCRIPTS)
def test_its_output_and_its_exit_code_are_the_same(shell, script):
    command = "./test.sh > seen || echo $? >> seen"
    project = shell(f"#!/bin/bash\n{script}", command)
    (project.root / "test.sh").chmod(0o755)
    subprocess.run(["bash", "-c", command], cwd=project.root, env=project.env, check=True)
    plain = project.lines("seen")
    project.run()
    assert project.lines("seen") == plain != []


@pytest.mark.parametrize(
    ("line", "has_trap"),
    [
        ("true", False),
        ("true; . /dev/null", True),
        (": $PYTHONPATH", True),
        ("export A=1", False),
        ("export A=1 $(true)", True),
    ],
)
def test_only_a_script_that_may_change_pythonpath_gets_the_trap(shell, line, has_trap):
    project = shell("")
    project.write({"test.sh": f"{line}; trap -p > traps"})
    project.run().assert_passed(1)
    assert bool(project.lines("traps")) == has_trap
