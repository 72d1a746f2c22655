"""gpu-test.yml, the flags and the choice of interpreter, right and wrong."""

import os
import shlex
import subprocess

import pytest

SHOW = """
    import os, sys
    def test():
        with open(os.environ["SEEN"], "a") as file:
            print(os.path.basename(os.getcwd()), *map(os.environ.get, "ABC"), file=file)
"""
CONFIG = """\
env: {SEEN: $WORKSPACE/seen, A: top, B: 1.10, C: "${UNSET:-é}$$"}
suites:
  one:
    pytest: test_it.py
  two:
    pytest:
    working-directory: sub
    env: {A: $A+two}
"""


@pytest.mark.parametrize(
    "saved",
    [CONFIG.encode(), CONFIG.replace("\n", " \r\n").encode("utf-8-sig"), CONFIG.encode("utf-16")],
    ids=["plain", "BOM and CRLF", "UTF-16"],
)
@pytest.mark.thorough
def test_each_suite_has_its_own_folder_and_variables(project, saved):
    project.write({"gpu-test.yml": saved, "test_it.py": SHOW, "sub/test_sub.py": SHOW})
    run = project.run("--job", "nightly", "--device", "h100")
    assert project.lines("seen") == ["project top 1.10 é$", "sub top+two 1.10 é$"]
    labels = [(suite["name"], suite["job"], suite["device"]) for suite in run.results["suites"]]
    assert labels == [("one", "nightly", "h100"), ("two", "nightly", "h100")]


def test_a_flag_outranks_the_suite_which_outranks_the_top_level(project):
    config = "retries: 1\nsuites: {a: {pytest: .}, b: {pytest: ., retries: 2}}"
    project.write({"gpu-test.yml": config, "test_it.py": "def test(): assert False"})

    def attempts(*args):
        return [suite["tests"][0]["attempts"] for suite in project.run(*args).results["suites"]]

    assert attempts() == [2, 3]
    assert attempts("--retries", "0") == [1, 1]


@pytest.mark.parametrize(
    ("args", "chosen"),
    [("-i d b", "bd"), ("-x a,c", "bd"), ("-f c", "cd"), ("-f b -l c -x c", "b")],
)
def test_suites_are_selected_and_keep_their_order(project, args, chosen):
    config = "suites:\n" + "".join(f"  {name}: {{run: 'true'}}\n" for name in "abcd")
    project.write({"gpu-test.yml": config})
    assert [suite["name"] for suite in project.run(*args.split()).results["suites"]] == [*chosen]


@pytest.mark.parametrize(("args", "second"), [([], "passed"), (["--fail-fast"], "skipped")])
def test_a_failed_suite_stops_the_next_only_with_fail_fast(project, args, second):
    config = "suites: {a: {pytest: -k bad}, b: {pytest: -k good}}"
    project.write(
        {"gpu-test.yml": config, "test_it.py": "def test_bad(): 1/0\ndef test_good(): pass"}
    )
    run = project.run(*args)
    assert (run.code, [suite["status"] for suite in run.results["suites"]]) == (
        1,
        ["failed", second],
    )


@pytest.mark.parametrize("chosen", ["flag", "file", "PYCMD", "VIRTUAL_ENV", "PATH"])
@pytest.mark.thorough
def test_the_interpreter_is_the_first_one_given(project, chosen):
    sources = ["flag", "file", "PYCMD", "VIRTUAL_ENV", "PATH"]
    given = {
        name: project.folder / name / "bin/python" for name in sources[sources.index(chosen) :]
    }
    for name, path in given.items():
        project.write({path: f'#!/bin/sh\nCHOSEN={name} exec {shlex.quote(project.python)} "$@"'})
        path.chmod(0o755)
    project.write(f"import os\ndef test(): assert os.environ['CHOSEN'] == '{chosen}'")
    env = {"PATH": f"{given['PATH'].parent}:{os.defpath}"}
    if "file" in given:
        project.write({"gpu-test.yml": f"python: {given['file']}"})
    if "PYCMD" in given:
        env["PYCMD"] = f"{given['PYCMD']} -X faulthandler"
    if "VIRTUAL_ENV" in given:
        env["VIRTUAL_ENV"] = str(project.folder / "VIRTUAL_ENV")
    flag = ["-p", given["flag"]] if "flag" in given else []
    project.run(*flag, python=False, env=env).assert_passed(1)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (
            "suites:\n  a:\n    pytest: .\n    timeot: 5",
            ["gpu-test.yml:4:5", "did you mean `timeout`?"],
        ),
        ("\nworkers: many", ["gpu-test.yml:2:10", "`many`", "expected auto, or a number"]),
        ("timeout: -3", ["gpu-test.yml:1:10", "such as 90s"]),
        ("retries: 1\nretries: 2", ["gpu-test.yml:2:1", "duplicate"]),
        ("suites:\n\ta: {pytest: .}", ["gpu-test.yml:2", "not tabs"]),
        ("env: {A: $NOT_SET}", ["gpu-test.yml:1:10", "$NOT_SET is not set"]),
        ("env: {A: [1]}", ["gpu-test.yml:1:10"]),
        ("env: {A B: 1}", ["`A B` cannot name a variable"]),
        ("suites: {a: {pytest: -k 'x}}", ["gpu-test.yml:1:22", "quote"]),
        ("suites:\n a:\n  pytest: >\n   a.py # quick\n   b.py\n", ["gpu-test.yml:", "would hide"]),
        ("suites: {a: {run: pytest, launcher: bash -lc}}", ["only the command's first word"]),
        ("suites: {a: {timeout: 1}}", ["suite `a` has nothing to run"]),
        ("suites: {../a: {pytest: .}}", ["cannot name a suite"]),
        ("working-directory: nowhere", ["gpu-test.yml:1:20", "no folder `nowhere`"]),
        ("a: " + "[" * 100_000, ["gpu-test.yml:1"]),
        ("#" * 2_000_000, ["limit of 1 MiB"]),
        (b"env: {A: \xe9}", ["not UTF-8"]),
    ],
    ids=lambda value: repr(value)[:30],
)
@pytest.mark.thorough
def test_a_wrong_config_is_refused_before_any_test(project, config, expected):
    project.write({"gpu-test.yml": config, "test_it.py": "open('imported', 'w')"})
    run = project.run()
    assert (run.code, run.results["status"]) == (2, "error")
    assert [text for text in expected if text not in run.console] == []
    assert not (project.root / "imported").exists()


@pytest.mark.oldest_python
@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ("--timeout soon", "such as 90s"),
        ("-j 0", "from 1 to"),
        ("--isolate class", "none, file or test"),
        ("-i defualt", "did you mean `default`?"),
        ("-x default", "no suite is left"),
        ("--config missing.yml", "cannot read missing.yml"),
        ("--python no-such-python", "--python: `no-such-python` is not a program"),
        ("--python true", "it must be Python 3.7 or later"),
        ("-- --no-such-option", "unrecognized arguments: --no-such-option"),
        ("-- missing.py", "not found: missing.py"),
        ("--isolate file -- missing.py", "not found: missing.py"),
        ("--isolate file -- test_it.py::missing", "not found"),
        pytest.param(
            "-- -n2 --dist each", "--dist each is not supported", marks=pytest.mark.plugins
        ),
    ],
)
@pytest.mark.thorough
def test_a_wrong_flag_is_refused(project, args, expected):
    project.write("def test(): pass")
    run = project.run(*args.split())
    assert run.code == 2
    assert expected in run.console


@pytest.mark.oldest_python
def test_a_comment_hides_only_the_rest_of_its_own_line(project):
    words = "|\n   test_a.py # quick\n   test_b.py --deselect 'x #y'\n   # slow\n"
    launcher = """bash -c 'exec "$@"' launcher"""
    project.write({"gpu-test.yml": f"suites:\n a:\n  launcher: {launcher}\n  pytest: {words}"})
    project.write({f"test_{name}.py": "def test(): pass" for name in "abc"})
    project.run().assert_passed(2)


def test_both_spellings_of_the_file_are_refused_unless_one_is_named(project):
    project.write({"gpu-test.yml": "", "gpu-test.yaml": "", "test_it.py": "def test(): pass"})
    done = project.call("run")
    assert done.returncode == 2
    assert "both a gpu-test.yml and a gpu-test.yaml" in done.stderr
    project.run("--config", "gpu-test.yaml").assert_passed(1)


def test_a_missing_pytest_is_named(project):
    subprocess.run(
        [project.python, "-m", "venv", "--without-pip", project.folder / "bare"], check=True
    )
    run = project.run("--python", project.folder / "bare/bin/python")
    assert run.code == 2
    assert "bare/bin/python cannot import pytest" in run.console
    assert "hint: install pytest" in run.console


def test_a_results_folder_that_cannot_be_written_stops_the_run_at_once(project):
    project.write({"taken": "", "test_it.py": "open('imported', 'w')"})
    run = project.run("--out", "taken/results")
    assert run.code == 2
    assert "cannot write results to taken/results" in run.console
    assert not (project.root / "imported").exists()


@pytest.mark.parametrize(
    "config",
    [
        "suites:\n  a:\n    run: ! true",
        "setup: [! true]",
        "setup:\n- ! true",
        "setup:\n- run: ! true",
    ],
)
def test_a_negation_that_yaml_would_drop_is_refused(project, config):
    project.write({"gpu-test.yml": config})
    run = project.run()
    assert (run.code, "would drop the `!`" in run.console) == (2, True)


@pytest.mark.parametrize(
    ("config", "error"),
    [
        ("env: &a {}\nsuites: {a: {run: 'true', env: {<<: *a, <<: *a}}}", "has `<<` twice"),
        ("suites:\n a:\n  pytest: >\n   -x\n     -q\n   a\n   # more\n   b", "would hide"),
        (
            "suites: {a: {script: '*.py', launcher: bash env.sh && env}}",
            "`&&` would be an argument",
        ),
    ],
)
def test_what_would_not_mean_what_it_seems_to_is_refused(project, config, error):
    project.write({"gpu-test.yml": config, "test_it.py": ""})
    run = project.run()
    assert (run.code, error in run.console) == (2, True)


def test_what_a_merge_key_brings_in_comes_where_it_stands(project):
    config = """
        platforms:
          other:
            env: &env {A: a, B: b, MERGED: $B, LIMIT: .inf}
            suites: &suites {first: {run: 'false'}, second: {run: echo second >> seen}}
        env: {<<: *env, OWN: "${A:-unset}", B: &own own}
        suites:
          <<: *suites
          third: {run: echo $OWN $MERGED $OLD >> seen, env: {OLD: $A, ALIAS: *own, A: a}}
          first: {run: echo first >> seen}
    """
    project.write({"gpu-test.yml": config})
    assert (project.run().code, project.lines("seen")) == (0, ["first", "second", "a own a"])


def test_a_negation_in_a_block_is_the_shells(project):
    project.write({"gpu-test.yml": "suites:\n  a:\n    run: |\n      : - ! text\n      ! true"})
    assert project.run().code == 1


def test_an_error_does_not_quote_a_secret_that_the_file_defines(project):
    project.write({"gpu-test.yml": "env: {MY_TOKEN: s3cret-value}\ntimeout: $MY_TOKEN"})
    run = project.run()
    assert "invalid value `***`" in run.console
    assert "s3cret" not in run.console + run.results["reason"]


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ({"REF": "v1"}, "add `checkout: true`"),
        ({"CHECKOUT": "yes"}, "input `checkout`"),
        ({"SUBMODULES": "recursive"}, "input `submodules` is set, but whatever is in the"),
        ({"CHECKOUT": "true", "FETCH-DEPTH": "all"}, "input `fetch-depth`"),
        ({"COMMAND": "chekout"}, "did you mean `checkout`?"),
        ({"ARGS": "--depth 2"}, "--checkout"),
        ({"ARGS": "--timeout 5m # as on main --coverage"}, "input `args`: a `#` would hide"),
        ({"ENV-JSON": '{"A": []}'}, "`A` has a nested value"),
    ],
    ids=str,
)
def test_a_wrong_input_of_the_action_is_named(project, inputs, expected):
    done = project.call("action", "main", env={f"INPUT_{name}": inputs[name] for name in inputs})
    assert done.returncode == 2
    assert expected in done.stderr


def test_a_run_that_skips_every_suite_needs_no_temporary_folder(project):
    project.write({"gpu-test.yml": "{skip-on-os: linux, suites: {a: {run: 'true'}}}"})
    run = project.run(env={"TMPDIR": str(project.root / "missing")})
    assert (run.code, run.results["status"]) == (0, "skipped")


def test_a_suite_that_removes_the_current_folder_stops_the_run_as_a_fault_of_the_machine(project):
    project.write({"gpu-test.yml": "suites: {a: {run: rm -r $PWD}, b: {run: 'true'}}"})
    done = project.call("run", "--out", project.folder / "out")
    assert done.returncode == 3 and "cannot find the current folder" in done.stderr
