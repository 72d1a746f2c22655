"""`variants`, `skip-on-os`, and the keys that say what a suite runs."""

import pytest

NOTE = """
    import os
    def test():
        names = ["BACKEND", "INIT", "SIZE", "TEMP_DIR"]
        assert os.listdir(os.environ["TEMP_DIR"]) == ["barrier"]
        with open("seen", "a") as file: print(*map(os.environ.get, names), file=file)
"""
CROSSED = """
    platforms:
      cuda: {suites: {ranks: {variants: {backend: {nccl: {env: {BACKEND: nccl}}}}}}}
    suites:
      ranks:
        pytest: test_it.py
        env: {BACKEND: none, SIZE: 1}
        setup: mkdir "$TEMP_DIR/barrier"
        variants:
          backend:
            gloo: {env: {BACKEND: gloo}, setup: echo SIZE=3 >> $GITHUB_ENV}
            mpi: {require: {commands: [no-such-mpiexec], unmet: skip}, setup: exit 1}
          init:
            env:
            1.10: {env: {INIT: $BACKEND-file}}
"""


def test_a_suite_runs_once_for_each_combination(project):
    project.write({"gpu-test.yml": CROSSED, "test_it.py": NOTE})
    run = project.run("--platform", "cuda")
    assert run.code == 0
    assert [(suite["variant"], suite["status"]) for suite in run.results["suites"]] == [
        (f"backend={backend},init={init}", "skipped" if backend == "mpi" else "passed")
        for backend in ("gloo", "mpi", "nccl")
        for init in ("env", "1.10")
    ]
    assert "`no-such-mpiexec` is not on PATH" in run.results["suites"][2]["reason"]

    settings, folders = zip(*(line.rsplit(" ", 1) for line in project.lines("seen")), strict=True)
    assert settings == ("gloo None 3", "gloo gloo-file 3", "nccl None 1", "nccl nccl-file 1")
    assert len(set(folders)) == len(list(run.out.glob("logs/ranks.*.log"))) == 4
    assert len({case.get("classname") for case in run.junit.iter("testcase")}) == 4
    assert "ranks (backend=nccl,init=env): 1 passed" in run.console


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ("-i a b", "skipped"),
        ("--ignore-skip-on-os", "passed"),
        ("--ignore-win-blacklist", "passed"),
    ],
)
def test_skip_on_os_holds_unless_it_is_ignored(project, args, expected):
    config = "suites: {a: {pytest: ., skip-on-os: [Linux]}, b: {run: 'true', skip-on-os: windows}}"
    project.write({"gpu-test.yml": config, "test_it.py": "def test(): pass"})
    run = project.run(*args.split())
    assert (run.code, [suite["status"] for suite in run.results["suites"]]) == (
        0,
        [expected, "passed"],
    )


def test_scripts_run_in_the_order_of_their_patterns_and_once_each(project):
    config = """
        suites:
          a: {script: ["z[1].py", "**/t_*.py", t_b.py], args: $WORD 'two words', working-directory: 'd[x]'}
    """
    script = "import sys; print(*sys.argv, sep='|', file=open('seen', 'a'))"
    names = ["z[1].py", "t_b.py", "t_a.py", "sub/t_c.py", ".hidden/t_d.py"]
    project.write({"gpu-test.yml": config, **{f"d[x]/{name}": script for name in names}})
    assert project.run(env={"WORD": "a b"}).code == 0
    first, *rest = project.lines("d[x]/seen")
    assert first == "z[1].py|a b|two words"
    assert sorted(line.split("|")[0] for line in rest) == ["sub/t_c.py", "t_a.py", "t_b.py"]


@pytest.mark.parametrize(
    ("suite", "expected"),
    [
        ("{pytest: ., run: x}", "more than one of"),
        ("{run: ' '}", "nothing to run"),
        ("{variants: {v: {x: {run: x}, y: }}}", "suite `a (v=y)` has nothing to run"),
        ("{script: missing_*.py}", "matches `missing_*.py`"),
        ("{script: 'a***'}", "`a***`"),
        ("{run: x, args: y}", "takes no `args`"),
        ("{run: x, skip-on-os: [win]}", "expected linux, macos or windows"),
        ("{run: x, variants: {v: {}}}", "`v` has no value"),
        ("{run: x, variants: {v: {../x: }}}", "cannot name a variant"),
        ("{run: x, variants: {v: {x: {variants: {w: {y: }}}}}}", "of its own"),
        (
            "{run: x, variants: {" + ", ".join(f"v{n}: {{x: , y: }}" for n in range(99)) + "}}",
            "1000 variants",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_suite_is_refused(project, suite, expected):
    project.write({"gpu-test.yml": f"suites: {{a: {suite}}}"})
    run = project.run()
    assert run.code == 2
    assert expected in run.console
