"""`--pdb`, `--trace` and `breakpoint()`, in a real terminal."""

import os
import pty
import select
import shutil
import subprocess
import time

import pytest

from support.run import WAIT_LIMIT, exit_code_of

FAILS = """
    import os
    def test_a(): pass
    def test_b():
        size = int(os.environ.get("SIZE", 3))
        assert size == 4
    def test_c(): pass
"""
BREAKS = "def test_a(): pass\ndef test_b():\n    size = 3\n    breakpoint()\n    assert size"


class Terminal:
    """Runs the binary as the foreground job of a terminal of its own."""

    def __init__(self, project, *args):
        self._keyboard, theirs = pty.openpty()
        self.screen = ""
        name = os.ttyname(theirs)
        self.process = project.start(
            *args,
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
            preexec_fn=lambda: os.close(os.open(name, os.O_RDWR)),
            env={"TERM": "xterm"},
        )
        os.close(theirs)

    def expect(self, text):
        deadline = time.monotonic() + WAIT_LIMIT
        while text not in self.screen:
            assert select.select([self._keyboard], [], [], deadline - time.monotonic())[0]
            more = os.read(self._keyboard, 1 << 16).decode(errors="replace")
            print(more, end="")
            self.screen += more
        self.screen = self.screen.partition(text)[2]

    def answer(self, line):
        self.expect("(Pdb) ")
        os.write(self._keyboard, f"{line}\n".encode())

    def finish(self):
        self.expect("Reports are in")
        code = exit_code_of(self.process)
        os.close(self._keyboard)
        return code


@pytest.mark.oldest_python
@pytest.mark.parametrize("keys", ["pytest: ", "run: python -m pytest", "pytest: , isolate: test"])
@pytest.mark.thorough
def test_one_command_leads_from_a_results_folder_to_a_prompt_at_the_failure(project, keys):
    config = f"suites: {{unit: {{{keys}, workers: 2, retries: 1, env: {{SIZE: 7}}}}}}"
    project.write({"test_it.py": FAILS, "gpu-test.yml": config})
    shutil.move(project.run().out, project.folder / "downloaded")
    project.root = project.root.rename(project.folder / "laptop")

    terminal = Terminal(project, "--only-failed", "../downloaded", "--", "--pdb")

    terminal.expect("assert 7 == 4")
    terminal.answer("p size * 111")
    terminal.expect("777")
    terminal.answer("c")
    assert terminal.finish() == 1


@pytest.mark.oldest_python
@pytest.mark.parametrize("args", [[], ["-j", "2"]], ids=" ".join)
@pytest.mark.thorough
def test_a_breakpoint_has_the_terminal_and_no_time_limit(project, args):
    project.write(BREAKS)
    terminal = Terminal(project, "--timeout", "2", *args)

    terminal.answer("import time; time.sleep(3); size * 111")
    terminal.expect("333")
    terminal.answer("c")
    assert terminal.finish() == 0


def test_quitting_the_debugger_is_never_green(project):
    project.write(FAILS)
    terminal = Terminal(project, "test_it.py::test_a", "--", "--trace")

    terminal.answer("q")
    assert terminal.finish() != 0


def test_the_debugger_reads_a_pipe(project):
    project.write(FAILS)

    done = project.call("run", "-p", project.python, "--", "--pdb", input=b"p size * 111\nc\n")

    assert (done.returncode, "333" in done.stdout) == (1, True)


@pytest.mark.parametrize("options", [{}, {"env": {"CI": "true"}}, {"stdin": subprocess.DEVNULL}])
@pytest.mark.thorough
def test_with_no_keyboard_a_breakpoint_fails_its_test_alone(project, options):
    project.write(BREAKS + "\ndef test_c(): pass")

    run = project.run(**options)

    assert list(run.outcomes.values()) == ["passed", "failed", "passed"]
    assert "no keyboard" in run.tests["test_b"]["message"]


def test_a_rank_says_how_to_debug_it(project):
    project.write("""
        from gpu_test import DistributedTest
        class TestRanks(DistributedTest):
            init_distributed = False
            backend = "gloo"
            def test(self): breakpoint()
    """)

    run = project.run()

    assert "debugpy" in run.tests["TestRanks::test"]["message"]
    assert "BdbQuit" not in run.console


def test_a_launcher_is_refused_a_debugger_before_set_up(project):
    project.write({"gpu-test.yml": "setup: touch built\nsuites: {a: {pytest: , launcher: env}}"})

    run = project.run("--", "--pdb")

    assert (run.code, "debugpy" in run.console) == (2, True)
    assert not (project.root / "built").exists()
