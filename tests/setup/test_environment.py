"""Variables from JSON and from the file, path lists, platforms, and `gpu-test env`."""

import json
import os
import subprocess
from pathlib import Path

import pytest

DUMP = """
    import json, os
    def test():
        with open(os.path.join(os.environ["WORKSPACE"], "seen"), "a") as file:
            print(json.dumps(dict(os.environ)), file=file)
"""
AWKWARD = {
    "QUOTES": 'it\'s "so" `id` \\n',
    "LINES": "one\nEOF\r\n\ttwo\n",
    "SIGNS": " a=b=c ;&|<> ",
    "CODE": "$(touch ran) $HOME ${X:-y} $$",
    "COMMANDS": "::error::x ##[error]y",
    "WIDE": "模型 é 🙂",
    "EMPTY": "",
}


def seen(project):
    return [json.loads(line) for line in project.lines("seen")]


@pytest.mark.parametrize("flag", ["--env-json", "--env-file"])
@pytest.mark.thorough
def test_values_reach_tests_commands_and_json_byte_for_byte(project, flag):
    text = json.dumps(AWKWARD)[:-1] + ', "TORCH": 1.10, "BIG": 1e3, "ON": true}'
    expected = {**AWKWARD, "TORCH": "1.10", "BIG": "1e3", "ON": "true"}
    project.write({"test_it.py": DUMP, "env.json": text.encode()})
    given = [flag, text if flag == "--env-json" else "env.json"]

    project.run(*given).assert_passed(1)
    listed = project.call("env", *given, "--", "env", "-0").stdout
    in_ci = project.call("env", *given, "--json", env={"GITHUB_ACTIONS": "true"}).stdout
    assert "##[" not in in_ci
    for found in (
        seen(project)[0],
        dict(entry.split("=", 1) for entry in listed.split("\0")[:-1]),
        json.loads(in_ci),
    ):
        assert {name: found[name] for name in expected} == expected
    assert not (project.root / "ran").exists()


def test_the_printed_environment_is_shell_syntax(project):
    project.env = {"PATH": os.defpath}
    printed = project.call("env", "--env-json", json.dumps(AWKWARD)).stdout
    script = printed + "".join(f'printf "%s\\0" "${name}"\n' for name in AWKWARD)
    values = subprocess.check_output(["sh", "-c", script], cwd=project.root).decode()
    assert values.split("\0")[:-1] == list(AWKWARD.values())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_json_file_reads_the_same_however_it_was_saved(project, encoding):
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    project.write(
        {"e.json": f'{mark}\r\n{{\r\n\t"A" : "é" ,\r\n\t"B": 1.0\r\n}}\r\n'.encode(encoding)}
    )
    found = project.variables("--env-file", "e.json")
    assert (found["A"], found["B"]) == ("é", "1.0")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"A": 1, "A": 2}', "`A` is a duplicate key"),
        ('{"A": {"B": 1}}', "`A` has a nested value"),
        ('{"A": ' + "[" * 400_000 + "]" * 400_000 + "}", "`A` has a nested value"),
        ('{"1A": 1}', "`1A` cannot name a variable"),
        ('{"A": "a\tb"}', "a tab or a line break"),
        ('{"A": "' + "x" * 200_000 + '"}', "`A` is longer than the system's limit"),
        ('{"A": 1}' + " " * 2_000_000, "limit of 1 MiB"),
        ("A=1", "expected a JSON object"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_wrong_json_is_refused_before_any_test(project, text, expected):
    project.write({"e.json": text.encode(), "test_it.py": "open('imported', 'w')"})
    run = project.run("--env-file", "e.json")
    assert (run.code, run.results["status"]) == (2, "error")
    assert "e.json" in run.console
    assert expected in run.console
    assert not (project.root / "imported").exists()


LEVELS = """
    env: {A: top, B: top, C: top, D: top, FOLLOWS: $B/x, OWN: one, LIB: $VENDOR/lib}
    prepend: {LIST: [/top], OTHER: [/a, $WORKSPACE]}
    platforms:
      cuda:
        env: {B: cuda, C: cuda, D: cuda, OWN: $OWN+two, VENDOR: /cuda}
        suites:
          unit: {env: {E: cuda}}
          extra: {pytest: .}
      metax:
    suites:
      unit:
        pytest: .
        env: {C: suite, D: suite, E: suite, OWN: $OWN+three}
        prepend: {LIST: /suite}
"""


def test_levels_merge_and_the_most_specific_wins(project):
    project.write({"gpu-test.yml": LEVELS, "test_it.py": DUMP})
    run = project.run("--platform", "cuda", "--env-json", '{"D": "$flag", "LIST": "/given"}')
    unit, extra = seen(project)
    assert [unit[name] for name in "ABCDE"] == ["top", "cuda", "suite", "$flag", "cuda"]
    assert (unit["FOLLOWS"], unit["OWN"], unit["LIB"]) == ("cuda/x", "one+two+three", "/cuda/lib")
    assert (unit["LIST"], unit["OTHER"]) == ("/suite:/given", f"/a:{project.root}")
    assert (extra["C"], extra["LIST"], "E" in extra) == ("cuda", "/top:/given", False)
    labels = [(suite["name"], suite["platform"]) for suite in run.results["suites"]]
    assert labels == [("unit", "cuda"), ("extra", "cuda")]
    assert project.variables("--platform", "cuda", "--suite", "unit")["OWN"] == unit["OWN"]


@pytest.mark.parametrize(
    ("config", "args", "expected"),
    [
        (LEVELS, ["--platform", "cdua"], "did you mean `cuda`?"),
        (LEVELS, ["--platform", "metax"], "$VENDOR is not set"),
        ("platforms: {a: {platforms: {b: }}}", [], "cannot have `platforms`"),
        ("platforms: {a: {cnoda: x}}", [], "did you mean `conda`?"),
        ("env: {A: $B}\nsuites: {s: {pytest: ., env: {B: $A}}}", [], "in terms of itself"),
        ("prepend: {A B: [x]}", [], "`A B` cannot name a variable"),
        ("env:\n" + "".join(f"  A{n + 1}: x$A{n}$A{n}\n" for n in range(40)), [], "128 KiB"),
        ("venv: nowhere", [], "gpu-test.yml:1:7: nowhere is not a virtual environment"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_wrong_environment_is_refused(project, config, args, expected):
    project.write({"gpu-test.yml": config})
    run = project.run(*args, env={"A0": "x"})
    assert run.code == 2
    assert expected in run.console


def test_built_in_variables_are_exported_and_some_are_fresh_for_each_suite(project):
    config = """
        env: {INIT: "file://$TEMP_DIR/init", LIB: $SITE_PACKAGES}
        suites: {a: {pytest: .}, b: {pytest: .}}
    """
    check = """
        import os, socket, pytest
        def test_them():
            assert os.path.dirname(os.path.dirname(pytest.__file__)) == os.environ["LIB"]
            assert os.listdir(os.environ["TEMP_DIR"]) == []
            open(os.environ["INIT"][len("file://"):], "w").close()
            socket.socket().bind(("127.0.0.1", int(os.environ["FREE_PORT"])))
    """
    project.write({"gpu-test.yml": config, "test_it.py": DUMP, "test_check.py": check})
    assert project.run().code == 0
    first, second = seen(project)
    assert (first["WORKSPACE"], first["SITE_PACKAGES"]) == (str(project.root), first["LIB"])
    assert first["TEMP_DIR"] != second["TEMP_DIR"]
    assert not Path(first["TEMP_DIR"]).exists()


@pytest.mark.parametrize(("config", "expected"), [("", "7"), ("setup: echo $GPU_COUNT", "0")])
def test_a_built_in_variable_hides_the_jobs_own_only_if_the_file_uses_it(project, config, expected):
    test = f"import os\ndef test(): assert os.getenv('GPU_COUNT') == '{expected}'"
    project.write({"gpu-test.yml": config, "test_it.py": test})
    project.run(env={"GPU_COUNT": "7", "CUDA_VISIBLE_DEVICES": ""}).assert_passed(1)


def test_cuda_home_is_the_toolkit_that_is_there(project):
    project.write({"gpu-test.yml": "env: {BIN: $CUDA_HOME/bin}", "kit/bin/nvcc": ""})
    (project.root / "kit/bin/nvcc").chmod(0o755)
    project.env = {"PATH": str(project.libraries)}

    found = project.variables()
    assert found["BIN"] == "/usr/local/cuda/bin"
    assert ("CUDA_HOME" in found) == Path("/usr/local/cuda").is_dir()
    on_path = {"PATH": str(project.root / "kit/bin")}
    assert project.variables(env=on_path)["CUDA_HOME"] == str(project.root / "kit")
    assert project.variables(env={**on_path, "CUDA_HOME": "/set"})["BIN"] == "/set/bin"


def test_a_virtual_environment_is_activated(project):
    subprocess.run([project.python, "-m", "venv", "--without-pip", project.root / "v"], check=True)
    project.write({"gpu-test.yml": "venv: v"})
    code = (
        "import os, sys; print(sys.prefix, os.environ['VIRTUAL_ENV'], os.environ['SITE_PACKAGES'])"
    )
    done = project.call("env", "--", "python", "-c", code, env={"PYTHONHOME": "/nowhere"})
    [packages] = project.root.glob("v/lib/*/site-packages")
    assert done.stdout.split() == [str(project.root / "v")] * 2 + [str(packages)]


def test_the_log_shows_what_changed_with_secrets_masked(project):
    config = "env: {MODE: fast, URL: 'https://me:$HUB_TOKEN@hub'}\nprepend: {PATH: /extra}"
    project.write({"gpu-test.yml": config, "test_it.py": "import os\ndef test(): 1/0"})
    given = ["--env-json", json.dumps({"HUB_TOKEN": 'first "line"\nsecond line'})]
    run = project.run(*given, env={"INPUT_TOKEN": "withheld-value"})
    shown = {line.strip() for line in run.console.splitlines()}
    assert {"set HUB_TOKEN", "MODE=fast", "PATH=/extra:$PATH"} <= shown
    assert "URL=https://me:${HUB_TOKEN}@hub" in shown

    texts = [run.console, *(path.read_text() for path in run.out.rglob("*.*"))]
    for form in ([], ["--json"]):
        texts.append(
            project.call("env", *given, *form, env={"INPUT_TOKEN": "withheld-value"}).stdout
        )
    assert [text for text in texts if "second line" in text or "INPUT_TOKEN" in text] == []


def test_a_command_gets_stdin_and_gives_its_exit_code(project):
    done = project.call("env", "--", "sh", "-c", "cat; exit 7", input=b"typed")
    assert (done.returncode, done.stdout, done.stderr) == (7, "typed", "")
    missing = project.call("env", "--", "no-such-program")
    assert missing.returncode == 2
    assert "cannot run `no-such-program`" in missing.stderr


def test_an_inherited_value_that_is_not_utf8_passes_through(project):
    check = "import os; assert os.environb[b'RAW'] == b'\\xff\\xfe'"
    project.write({"gpu-test.yml": "setup: [test -n $RAW]", "test_it.py": f"def test(): {check}"})
    project.run(env={"RAW": os.fsdecode(b"\xff\xfe")}).assert_passed(1)


def test_a_path_may_start_at_home(project):
    subprocess.run([project.python, "-m", "venv", "--without-pip", project.root / "v"], check=True)
    project.write({"gpu-test.yml": "venv: ~/v\nprepend: {LIST: [~/bin]}\nenv: {TEXT: ~/x}"})
    found = project.variables(env={"HOME": str(project.root)})
    expected = [f"{project.root}/v", f"{project.root}/bin", "~/x"]
    assert [found[name] for name in ("VIRTUAL_ENV", "LIST", "TEXT")] == expected


def expect_venv_b(project, config):
    """Makes the virtual environments `a` and `b`, and a script that passes only in `b`."""
    for name in "ab":
        subprocess.run(
            [project.python, "-m", "venv", "--without-pip", project.root / name], check=True
        )
    project.write({"gpu-test.yml": config, "it.py": "import sys; assert sys.prefix.endswith('b')"})


@pytest.mark.parametrize(
    "top",
    [
        "python: a",
        "env: {VIRTUAL_ENV: $WORKSPACE/a}",
        "setup: echo VIRTUAL_ENV=$PWD/a >> $GITHUB_ENV",
    ],
)
@pytest.mark.parametrize("is_active", [False, True])
def test_a_suites_own_venv_is_the_one_that_runs(project, top, is_active):
    if is_active:
        project.env["VIRTUAL_ENV"] = str(project.root / "b")
    config = f"{top}\nsuites: {{it: {{script: it.py, venv: b}}}}"
    expect_venv_b(project, config)
    assert project.call("run").returncode == 0


def test_a_suites_own_step_may_still_switch_to_another_venv(project):
    step = "echo VIRTUAL_ENV=$PWD/b >> $GITHUB_ENV"
    config = f"suites: {{it: {{script: it.py, venv: a, setup: {step}}}}}"
    expect_venv_b(project, config)
    assert project.call("run").returncode == 0


@pytest.mark.parametrize("top", ["python: a", "env: {VIRTUAL_ENV: $WORKSPACE/a}"])
def test_the_flag_venv_outranks_the_file(project, top):
    config = f"{top}\nsuites: {{it: {{script: it.py}}}}"
    expect_venv_b(project, config)
    assert project.call("run", "--venv", "b").returncode == 0


def test_a_script_finds_a_named_python_that_is_in_no_environment(project):
    folder = project.root / "versions/3/bin"
    folder.mkdir(parents=True)
    (folder / "python3").write_text(f'#!/bin/sh\nexec {project.python} "$@"')
    (folder / "python3").chmod(0o755)
    (folder / "python").symlink_to("python3")
    config = f"python: {folder}/python3\nsuites: {{it: {{run: command -v python > found}}}}"
    project.write({"gpu-test.yml": config})
    assert (project.call("run").returncode, project.lines("found")) == (0, [str(folder / "python")])

    path = f"{os.path.dirname(project.python)}:{folder}:{project.env['PATH']}"
    project.call("run", env={"PATH": path})
    assert project.lines("found") == [f"{os.path.dirname(project.python)}/python"]


def test_the_python_of_steps_and_scripts_is_a_named_one_that_shares_its_folder(project):
    folder = project.root / "usr/bin"
    versions = {"python": 10, "python3": 10, "python3.11": 11, "python3.12": 12}
    for name, version in versions.items():
        program = f'#!/bin/sh\nexport VERSION={version}; exec {project.python} "$@"'
        project.write({folder / name: program})
        (folder / name).chmod(0o755)
    config = """
        suites:
          it:
            setup: python3 tell.py
            run: python tell.py && test -z "$(ls $TEMP_DIR)"
            variants: {python: {old: {python: python3.11}, new: {python: python3.12}}}
    """
    tell = "import os; print(os.environ['VERSION'], file=open('found', 'a'))"
    project.write({"gpu-test.yml": config, "tell.py": tell})
    done = project.call("run", env={"PATH": f"{folder}:{project.env['PATH']}"})
    assert (done.returncode, project.lines("found")) == (0, ["11", "11", "12", "12"])


def test_a_relative_entry_of_prepend_is_found_from_another_working_directory(project):
    config = "prepend: {PYTHONPATH: [src, own]}\nsuites: {a: {pytest: ., working-directory: tests}}"
    files = {"src/in_src.py": "", "own/in_own.py": "assert False", "tests/own/in_own.py": ""}
    project.write({"gpu-test.yml": config, **files})
    project.write({"tests/test_it.py": "def test(): import in_src, in_own"})
    project.run().assert_passed(1)
