"""The set-up script and `setup` steps."""

import signal
import subprocess

import pytest

PASSING = "def test(): pass"


def test_steps_run_at_every_level_in_order(project):
    config = """
        setup:
          - echo top >> order
          - {run: 'echo "$WHO in ${PWD##*/}" >> ../order', env: {WHO: map}, working-directory: sub}
          - run: open("order", "a").write("python\\n")
            shell: python
        platforms:
          cuda: {setup: echo platform >> order}
          metax: {setup: echo other >> order}
        suites:
          a: {pytest: ., setup: ['echo "a ${WHO:-alone}" >> order']}
          b: {pytest: ., setup: [true, echo b >> order]}
          c: {pytest: ., setup: [echo c >> order]}
    """
    test = "def test(): open('order', 'a').write('test\\n')"
    project.write({"gpu-test.yml": config, "test_it.py": test, "sub/x": ""})
    args = ["--platform", "cuda", "--setup-script", "echo script >> order"]
    assert project.run(*args, "-x", "c").code == 0
    shared = ["script", "top", "map in sub", "python", "platform"]
    assert project.lines("order") == [*shared, "a alone", "test", "b", "test"]

    (project.root / "order").unlink()
    assert project.call("setup", "--python", project.python, *args).returncode == 0
    assert project.lines("order") == shared


EXPORTING = """
    env: {SIZE: 1, FIXED: file}
    setup:
      - |
        mkdir tools made && printf '#!/bin/sh\\necho tool' > tools/tool && chmod +x tools/tool
        echo "$PWD/tools" >> "$GITHUB_PATH"
        printf 'TEXT<<END\\none\\nEOF\\n$(two)\\nEND\\nSIZE=3\\nFIXED=step\\n' >> "$GITHUB_ENV"
      - echo "FOUND=$(tool)-$SIZE" >> "$GITHUB_ENV"
    suites:
      a:
        setup: [cp test_it.py made, echo CHOSEN=test_it.py >> $GITHUB_ENV]
        working-directory: made
        pytest: $CHOSEN
        env: {WORLD: $SIZE}
"""
EXPORTED = """
    import os, shutil
    def test():
        names = ["TEXT", "FOUND", "WORLD", "FIXED"]
        assert [os.environ[name] for name in names] == ["one\\nEOF\\n$(two)", "tool-3", "3", "flag"]
        assert shutil.which("tool")
"""


def test_exports_reach_later_steps_and_suites_on_any_host(project):
    project.write({"gpu-test.yml": EXPORTING, "test_it.py": EXPORTED})
    project.run("--env-json", '{"FIXED": "flag"}').assert_passed(1)


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_variants_exports_do_not_reach_its_siblings(project, is_shared):
    step = """setup: 'if [ "$FUSED" ]; then echo MODE=fused >> $GITHUB_ENV; fi',"""
    shared, own = (step, "") if is_shared else ("", step)
    kinds = f"variants: {{kind: {{fused: {{{own} env: {{FUSED: 1}}}}, plain: {{}}}}}}"
    run = "run: 'echo ${MODE:-plain} >> modes'"
    config = f"""
        suites:
          a: {{{shared} {run}, {kinds}}}
          b: {{{run}, variants: {{kind: {{fused: , plain: }}}}}}
    """
    project.write({"gpu-test.yml": config})
    assert (project.run().code, project.lines("modes")) == (0, ["fused", "plain"] * 2)


def test_a_shell_that_would_read_no_script_is_refused(project):
    for shell in ["python -", "/bin/bash -eo pipefail -s"]:
        project.write({"gpu-test.yml": f"setup: [{{run: exit(1), shell: {shell}}}]"})
        run = project.run()
        assert (run.code, "from its input" in run.console) == (2, True)


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_variant_gets_the_exports_of_an_earlier_suites_matching_variant(project, is_shared):
    step = "setup: 'echo LIB=lib-$KIND >> $GITHUB_ENV',"
    shared, own = (step, "") if is_shared else ("", step)
    kinds = f"{{debug: {{{own} env: {{KIND: debug}}}}, fast: {{{own} env: {{KIND: fast}}}}}}"
    config = f"""
        suites:
          build: {{{shared} run: 'true', variants: {{kind: {kinds}, gpus: {{one: }}}}}}
          test:
            setup: echo LIB=$LIB >> $GITHUB_ENV
            run: echo $LIB >> used
            variants: {{kind: {{debug: , fast: }}, gpus: {{{"one" if is_shared else "two"}: }}}}
    """
    project.write({"gpu-test.yml": config})
    assert (project.run().code, project.lines("used")) == (0, ["lib-debug", "lib-fast"])


@pytest.mark.parametrize(
    ("exported", "expected"),
    [("/new:$LIB_PATH", "/new:/top"), ("$LIB_PATH:/new", "/top:/new"), ("/new", "/new")],
)
def test_the_scripts_list_outranks_only_the_top_levels_env(project, exported, expected):
    config = """
        env: {LIB_PATH: /top}
        suites:
          a: {run: echo $LIB_PATH >> lists}
          b: {run: echo $LIB_PATH >> lists, env: {LIB_PATH: /own}}
          c: {run: echo $LIB_PATH >> lists, env: {LIB_PATH: /own:$LIB_PATH}}
    """
    project.write({"gpu-test.yml": config})
    run = project.run("--setup-script", f"echo LIB_PATH={exported} >> $GITHUB_ENV")
    assert (run.code, project.lines("lists")) == (0, [expected, "/own", f"/own:{expected}"])


def test_a_requirement_is_checked_again_after_a_command_has_run(project):
    config = """
        suites:
          a: {run: rm needed.py}
          b: {run: 'true', require: {imports: needed}}
    """
    project.write({"gpu-test.yml": config, "needed.py": ""})
    run = project.run()
    assert [suite["status"] == "passed" for suite in run.results["suites"]] == [True, False]


def test_on_github_exports_reach_the_workflow_whatever_lines_they_hold(project):
    project.write({"gpu-test.yml": EXPORTING, "test_it.py": EXPORTED})
    files = {name: str(project.root / name) for name in ("GITHUB_ENV", "GITHUB_PATH")}
    project.run("--env-json", '{"FIXED": "flag"}', env={"GITHUB_ACTIONS": "true", **files})
    first, *rest = project.lines("GITHUB_ENV")
    name, end = first.split("<<")
    assert (name, rest[: rest.index(end)]) == ("TEXT", ["one", "EOF", "$(two)"])
    assert project.lines("GITHUB_PATH") == [str(project.root / "tools")]


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (
            "seq 1000; echo '<b>no</b> compiler' >&2; exit 9",
            ["exit code 9", "1000", "no</b> compiler"],
        ),
        ("false | cat; echo went on", ["exit code 1"]),
        ("{run: 'false; echo went on', shell: bash -l}", ["exit code 1"]),
        ("{run: 'false; echo went on', shell: 'sh {0}'}", ["exit code 1"]),
        ("{run: 'false; echo went on', shell: env A=1 timeout 1h bash}", ["exit code 1"]),
        ("kill -SEGV $$", ["SIGSEGV"]),
        ("{run: 'echo building; setsid sleep 600', deadline: 1s}", ["within 1s", "building"]),
        ("echo stray >> $GITHUB_ENV", ["line 1 of $GITHUB_ENV"]),
    ],
    ids=lambda value: repr(value)[:24],
)
@pytest.mark.thorough
def test_a_failed_step_stops_the_run_and_every_report_says_why(project, step, expected):
    config = f"setup:\n  - {step}\n  - touch later\nsuites: {{a: {{pytest: .}}}}"
    project.write({"gpu-test.yml": config, "test_it.py": PASSING})
    run = project.run()
    assert (run.code, run.results["status"], run.tests) == (1, "failed", {})
    assert not (project.root / "later").exists()
    assert "went on" not in run.console.splitlines()
    log = (run.out / "logs/_setup.log").read_text()
    for report in (run.results["reason"], run.junit.find(".//error").text, run.console, log):
        assert [text for text in expected if text not in report] == []
    summary = (run.out / "summary.md").read_text()
    assert expected[0] in summary
    assert "<b>" not in summary


def test_a_suites_failed_step_keeps_the_results_before_it(project):
    config = "suites: {a: {pytest: .}, b: {pytest: ., setup: [exit 1]}, c: {pytest: .}}"
    project.write({"gpu-test.yml": config, "test_it.py": PASSING})
    run = project.run()
    assert run.code == 1
    assert [len(suite["tests"]) for suite in run.results["suites"]] == [1, 0, 0]


def test_a_step_is_retried_and_a_failed_attempt_exports_nothing(project):
    step = "echo try >> tries; test -e once || { touch once; echo BAD=1 >> $GITHUB_ENV; exit 1; }"
    test = "import os\ndef test(): assert 'BAD' not in os.environ"
    project.write({"gpu-test.yml": f"setup: [{{run: '{step}', retries: 3}}]", "test_it.py": test})
    run = project.run()
    run.assert_passed(1)
    assert project.lines("tries") == ["try", "try"]
    assert "trying again" in run.console


def test_the_runs_deadline_bounds_a_step(project):
    project.write({"gpu-test.yml": "setup: [{run: sleep 600, retries: 5}]"})
    run = project.run("--deadline", "1s")
    assert run.code == 1
    assert "the run's deadline passed" in run.results["reason"]


def test_a_cancelled_step_is_ended_and_reported(project):
    project.write({"gpu-test.yml": "setup: ['trap \"\" TERM INT; touch started; sleep 600']"})
    process = project.start()
    project.wait_for("started")
    process.send_signal(signal.SIGINT)
    run = project.finish(process)
    assert (run.code, run.results["status"]) == (130, "cancelled")


def test_a_server_that_a_step_started_lasts_until_the_run_ends(project):
    server = "while echo alive; do test -e ask && touch answer; sleep 0.02; done &"
    test = """
        import os, time
        def test():
            open("ask", "w").close()
            while not os.path.exists("answer"):
                time.sleep(0.02)
    """
    project.write({"gpu-test.yml": f"setup: ['{server}']", "test_it.py": test})
    project.run("--timeout", "60").assert_passed(1)


def test_a_login_shell_reads_its_profile_and_keeps_what_was_added_to_path(project):
    config = """
        prepend: {PATH: /ours}
        setup: [{run: 'echo "$GREETING $PATH" > seen', shell: "bash -l {0}"}]
    """
    profile = "false; GREETING=hello; PATH=/profile:/usr/bin:/bin"
    project.write({"gpu-test.yml": config, ".bash_profile": profile})
    env = {"HOME": str(project.root), "PATH": "/earlier:/usr/bin:/bin"}
    assert project.call("setup", env=env).returncode == 0
    greeting, path = project.lines("seen")[0].split()
    assert (greeting, path.split(":")[:2]) == ("hello", ["/ours", "/profile"])
    assert "/earlier" in path.split(":")


def test_steps_install_for_the_interpreter_that_runs_the_tests(project):
    subprocess.run([project.python, "-m", "venv", "--without-pip", project.root / "v"], check=True)
    project.write({"gpu-test.yml": "python: v\nsetup: [command -v python > seen]"})
    assert project.call("setup").returncode == 0
    assert project.lines("seen") == [str(project.root / "v/bin/python")]


def test_setup_activates_the_environment_even_with_no_steps(project):
    assert project.call("setup", "--venv", "absent").returncode == 2


def test_a_steps_output_is_text_and_holds_no_secret(project):
    script = """
        echo "::set-env name=A::b"; echo "##[error]no"; echo "$HUB_TOKEN ${INPUT_TOKEN:-withheld}"
        echo "::add-mask::$(echo pw-1 | rev)"; echo pw-1 | rev; exit 1
    """
    project.write({"s.sh": script})
    env = {"GITHUB_ACTIONS": "true", "HUB_TOKEN": "hub-0123456789", "INPUT_TOKEN": "x"}
    run = project.run("--setup-script", "s.sh", env=env)
    lines = run.console.splitlines()
    assert "*** withheld" in lines
    assert [line for line in lines if "1-wp" in line] == ["::add-mask::1-wp"]
    texts = [line for line in lines if not line.startswith("::error")]
    assert [line for line in texts if "::set-env" in line or "##[" in line] == []
    for report in run.out.rglob("*.*"):
        assert "1-wp" not in report.read_text()
        assert "hub-0123456789" not in report.read_text()


@pytest.mark.parametrize(
    ("config", "args", "expected"),
    [
        ("suites: {a: {pytest: ., workers: many}}", [], "`many`"),
        ("suites: {a: {pytest: ., setup: [{run: x, retries: -1}]}}", [], "`-1`"),
        ("suites: {a: {pytest: ., setup: [{run: x, sehll: sh}]}}", [], "did you mean `shell`?"),
        ("suites: {a: {pytest: ., setup: [{env: {A: b}}]}}", [], "`run`"),
        ("env: {A: $MISTYPED}", [], "$MISTYPED is not set"),
        ("", ["--setup-script", "ci/missing.sh"], "no file `ci/missing.sh`"),
    ],
    ids=lambda value: repr(value)[-24:],
)
def test_a_mistake_does_not_wait_for_the_build(project, config, args, expected):
    project.write({"gpu-test.yml": f"setup: [touch built]\n{config}"})
    run = project.run(*args)
    assert run.code == 2
    assert expected in run.console
    assert not (project.root / "built").exists()


@pytest.mark.parametrize(
    ("first_line", "code"),
    [("#!/bin/bash", 0), ("#!/bin/bash -xe", 1), ("#!/usr/bin/env -S bash -o errexit", 1)],
)
def test_a_script_stops_at_a_failure_if_its_first_line_says_so(project, first_line, code):
    project.write({"setup.sh": f"{first_line}\nfalse\ntrue", "test_it.py": "def test(): pass"})
    assert project.run("--setup-script", "setup.sh").code == code


def test_a_script_with_windows_line_ends_is_refused_and_not_half_run(project):
    project.write({"setup.sh": b"echo A=1 >> $GITHUB_ENV\r\n"})
    done = project.call("setup", "--setup-script", "setup.sh")
    assert done.returncode == 2
    assert "Windows line ends" in done.stderr


def test_a_path_exported_earlier_does_not_undo_a_suites_activation(project):
    subprocess.run([project.python, "-m", "venv", "--without-pip", project.root / "v"], check=True)
    config = """
        setup: ['echo "PATH=/exported:$PATH" >> "$GITHUB_ENV"']
        suites: {a: {pytest: ., venv: v}}
    """
    test = """
        import os
        def test():
            assert os.environ["PATH"].split(":")[:2] == [os.path.abspath("v/bin"), "/exported"]
    """
    project.write({"gpu-test.yml": config, "test_it.py": test})
    project.run().assert_passed(1)
