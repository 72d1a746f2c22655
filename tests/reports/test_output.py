"""What people see, on a terminal and on GitHub, whatever the tests print."""

import contextlib
import fcntl
import os
import pty
import re
import struct
import termios
import textwrap

import pytest


@pytest.fixture
def github(project):
    files = {name: project.folder / name for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
    project.env.update({name: str(path) for name, path in files.items()})
    project.env.update(GITHUB_ACTIONS="true", GITHUB_WORKSPACE=str(project.root))
    return files


def commands(console):
    """The lines that GitHub's runner would obey."""
    lines = re.split(r"[\r\n]", console)
    return [line for line in lines if line.lstrip().startswith("::") or "##[" in line]


@pytest.mark.oldest_python
def test_the_console_of_a_failed_run(project):
    project.write("""
        import time
        def test_slow(): time.sleep(0.3)
        def test_scale():
            print("loss 0.5")
            assert 6 * 7 == 41
    """)
    console = project.run("--", "--tb=short", env={"PYTHONHASHSEED": "7"}).console
    console = re.sub(r" +\d+\.\d+s  test_it.py::test_scale\n", "", console)
    assert re.sub(r"\d+\.\d+s", "T", console) == textwrap.dedent("""\
        Suite default

        FAILED test_it.py::test_scale (T)
            test_it.py:6: in test_scale
                assert 6 * 7 == 41
            E   assert (6 * 7) == 41
            ---- Captured stdout call ----
            loss 0.5
            rerun: PYTHONHASHSEED=7 gpu-test run test_it.py::test_scale -- --tb=short

        Slowest
           T  test_it.py::test_slow

        FAILED test_it.py::test_scale: assert (6 * 7) == 41
        Reports are in gpu-test-results
        FAILED: 1 failed, 1 passed in T
    """)


@pytest.mark.parametrize(("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_shows_the_running_test(project, env, coloured):
    project.write(
        "import os, time\ndef test_waits():\n    while not os.path.exists('go'): time.sleep(0.01)"
    )
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    process = project.start("--timeout", "60", stdout=terminal, env={"TERM": "xterm", **env})
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as reader:
        while True:
            shown += reader.read(4096)
            if b"0/1" in shown and b"test_waits" in shown:
                project.write({"go": ""})
    project.finish(process).assert_passed(1)
    assert bool(re.search(rb"\x1b\[[\d;]*m", shown)) == coloured


@pytest.mark.oldest_python
def test_uncaptured_output_warnings_and_live_logs_are_shown(project):
    project.write("""
        import logging, warnings
        def test(): print("step", 1); logging.warning("epoch %d", 2); warnings.warn("old" * 2)
    """)
    console = project.run("--", "-s", "--log-cli-level=INFO").console
    assert [text for text in ("step 1", "epoch 2", "oldold") if text not in console] == []


@pytest.mark.thorough
def test_github_gets_an_annotation_a_summary_and_outputs(project, github):
    project.write(
        {
            "gpu-test.yml": "suites: {unit: {pytest: ., working-directory: tests, retries: 1}}",
            "tests/test_it.py": """
            import os
            def test_passes(): pass
            def test_flaky(): os.path.exists("tried") or open("tried", "w").fail()
            def test_fails():
                assert 1 == 2
        """,
        }
    )
    run = project.run()
    (error,) = [line for line in commands(run.console) if line.startswith("::error")]
    assert ",file=tests/test_it.py,line=6::assert 1 == 2" in error
    assert "::warning title=FLAKY" in run.console
    groups = "".join(line[2] for line in commands(run.console) if "group::" in line)
    assert re.fullmatch("(ge)+", groups)
    assert github["GITHUB_STEP_SUMMARY"].read_text() == (run.out / "summary.md").read_text()
    assert "gpu-test run --only-failed DIR" in (run.out / "summary.md").read_text()
    assert github["GITHUB_OUTPUT"].read_text().splitlines() == [
        "status=failed",
        "run=true",
        f"results-dir={run.out}",
        *["passed=1", "failed=1", "flaky=1"],
    ]


@pytest.mark.parametrize("args", [[], ["-s"]], ids=["captured", "uncaptured"])
@pytest.mark.thorough
def test_output_is_never_a_workflow_command_or_markup(project, github, args):
    project.write(r"""
        import warnings, pytest
        TEXT = "\n::add-mask::x\n  ::stop-commands::x\r::notice::x\nx ##[" + "warning]x\n</pre><h1>x"
        def test_prints(): print(TEXT); warnings.warn(TEXT); assert False
        def test_skips(): pytest.skip(TEXT)
    """)
    run = project.run("-v", "--", "-rs", *args)
    assert "add-mask" in run.console
    obeyed = {line.split("::")[1].split()[0] for line in commands(run.console) if line[:2] == "::"}
    assert obeyed == {"group", "endgroup", "error"}
    assert [line for line in commands(run.console) if line[:2] != "::"] == []
    assert "<h1>" not in github["GITHUB_STEP_SUMMARY"].read_text()


@pytest.mark.slow
@pytest.mark.thorough
def test_many_failures_stay_within_githubs_limits(project, github):
    project.write("""
        import pytest
        @pytest.mark.parametrize("n", range(400))
        def test(n): print("word " * 20000); pytest.fail(f"cause_{n}", pytrace=False)
    """)
    run = project.run()
    assert run.console.count("\n::error ") == 10
    summary = github["GITHUB_STEP_SUMMARY"].read_text()
    assert "cause_399" in summary and 400_000 < len(summary) <= 1 << 20
    assert len(run.tests) == 400
    assert (run.out / "results.json").stat().st_size < 18_000_000


@pytest.mark.parametrize("end", ["assert False", "os.abort()"])
@pytest.mark.parametrize("args", [[], ["-s"]], ids=["captured", "uncaptured"])
@pytest.mark.thorough
def test_a_flood_keeps_its_head_and_tail(project, args, end):
    project.write(f"""
        import os
        def test():
            print("first", 1)
            for _ in range(30): print("x" * 1_000_000, end="")
            print("\\nlast", 2, flush=True)
            {end}
    """)
    run = project.run("--", *args)
    output = run.tests["test"]["output"]
    assert re.search(r"(?s)first 1.* (29\d{6}) (bytes|characters) cut.*last 2", output)
    assert len(output) < 70_000
    assert len(run.console) < 5_000_000


@pytest.mark.oldest_python
def test_bytes_that_are_not_text_spoil_no_report(project):
    project.write(r"""
        import os
        def test():
            noise = b"\x00\x1b[31m\xff\xef\xbf\xbf]]> tail"
            os.write(1, noise)
            raise ValueError(noise.decode("utf-8", "surrogateescape"))
    """)
    run = project.run()
    assert "]]> tail" in run.junit.find(".//failure").get("message")
    assert not re.search("[\x00\x1b]", run.console)


def test_secrets_are_masked_everywhere_and_the_actions_own_are_withheld(project, github):
    project.write("""
        import os, subprocess, pytest
        def test_withheld(): assert not {"INPUT_TOKEN", "ACTIONS_RUNTIME_TOKEN"} & set(os.environ)
        @pytest.mark.parametrize("token", [os.environ["HF_TOKEN"]])
        def test_leaks(token):
            subprocess.Popen(["sh", "-c", "sleep 600; :", token])
            print(token)
            assert not token
    """)
    env = {"HF_TOKEN": "hf_hunter2", "INPUT_TOKEN": "a", "ACTIONS_RUNTIME_TOKEN": "b"}
    run = project.run("-v", "--", "-s", env=env)
    assert run.outcomes == {"test_withheld": "passed", "test_leaks[***HF_TOKEN***]": "failed"}
    files = [*filter(os.path.isfile, run.out.rglob("*")), *github.values()]
    assert "hunter2" not in run.console + "".join(path.read_text() for path in files)


def test_a_closed_stdout_does_not_cost_the_reports(project):
    project.write("def test(): pass")
    reader, writer = os.pipe()
    os.close(reader)
    process = project.start(stdout=writer)
    os.close(writer)
    project.finish(process).assert_passed(1)
