"""`gpu-test completions`."""

import os
import subprocess

import pytest

SHELLS = ["bash", "zsh", "fish", "powershell", "elvish"]
# Calls whichever function the script registered, as bash does at a Tab.
TAB = """
    source /dev/stdin
    COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
    function=$(complete -p gpu-test | sed 's/.*-F \\([^ ]*\\).*/\\1/')
    "$function" gpu-test "${COMP_WORDS[COMP_CWORD]}" "${COMP_WORDS[COMP_CWORD - 1]}"
    echo "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("pro", "probe"),
        ("ac", ""),
        ("run --dr", "--dry-run"),
        ("coverage co", "combine"),
        ("upload artifact --ret", "--retention-days"),
        ("completions z", "zsh"),
    ],
)
def test_bash_completes(project, typed, offered):
    script = project.call("completions", "bash").stdout
    command = ["bash", "-c", TAB, "bash", "gpu-test", *typed.split()]

    assert subprocess.check_output(command, input=script, text=True).strip() == offered


@pytest.mark.parametrize("shell", SHELLS)
def test_a_script_has_the_flags_and_no_hidden_command_in_ci_too(project, shell):
    script = project.call("completions", shell).stdout

    assert "gpus-per-worker" in script
    assert "probe-child" not in script
    assert project.call("completions", shell, env={"CI": "true"}).stdout == script


@pytest.mark.parametrize("words", [["completions", "bash"], ["schema"]])
def test_a_closed_pipe_is_no_error(project, words):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        done = subprocess.run([project.binary, *words], stdout=closed, stderr=subprocess.PIPE)

    assert (done.returncode, done.stderr) == (0, b"")
