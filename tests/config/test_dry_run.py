"""`gpu-test run --dry-run`."""

import json
import re
import socket
import textwrap

import pytest

from support.git_server import git

FULL = """
    platforms: {cuda: {timeout: 5m}}
    deadline: 1h
    history: history.json
    cache: wheels
    setup: touch built
    upload: {artifact: {when: failure, required: true}}
    suites:
      unit:
        pytest: test_it.py -m "not slow" --basetemp=$TEMP_DIR
        working-directory: build
        retries: 1
        require: {gpus: 2, versions: {torch: "2.5"}, unmet: skip}
      ranks:
        script: test_*.py
        setup: make
        variants:
          backend:
            gloo: {env: {BACKEND: gloo}, launcher: torchrun --nproc-per-node 2}
            mpi: {skip-on-os: linux}
      qa: {run: bash qa.sh, conda: train}
      docs: {run: make docs}
"""
SHOWN = """\
    Run
      config    gpu-test.yml
      platform  cuda
      limits    deadline 1h
      results   gpu-test-results
      history   history.json
      cache     wheels, as KEY
      set-up    touch built
      upload    Artifact, after a failure, required

    Suite unit runs: no rule skips it
      command   pytest test_it.py -m 'not slow' --basetemp=$TEMP_DIR -x
      folder    build, which set-up has to provide
      python    PYTHON
      limits    timeout 5m, retries 1
      requires  2 GPUs, torch 2.5, or else it is skipped

    Suite ranks (backend=gloo) runs: no rule skips it
      set-up    make
      command   torchrun --nproc-per-node 2 test_it.py
      folder    ROOT
      python    PYTHON
      env       BACKEND=gloo
      limits    timeout 5m

    Suite ranks (backend=mpi) is skipped: this is linux, which `skip-on-os` names

    Suite qa runs: no rule skips it
      command   bash qa.sh
      folder    ROOT
      python    PYTHON, in the conda environment train
      limits    timeout 5m

    Suite docs is left out: it is not among those chosen

    Dry run: 3 of 4 would run
"""


def dry(project, *args, **options):
    return project.call("run", "--dry-run", "--python", project.python, *args, **options)


def files(project):
    return {path: path.read_bytes() for path in project.folder.rglob("*") if path.is_file()}


def test_a_dry_run_shows_the_whole_run_and_touches_nothing(project):
    project.write({"gpu-test.yml": FULL, "test_it.py": "", "gpu-test-results/.coverage": "old"})
    before = files(project)

    done = dry(project, "--platform", "cuda", "-x", "docs", "--", "-x")

    shown = done.stdout.replace(project.python, "PYTHON").replace(str(project.root), "ROOT")
    assert re.sub(r"as gpu-test-linux-\S+", "as KEY", shown) == textwrap.dedent(SHOWN)
    assert (done.returncode, files(project)) == (0, before)


def test_a_dry_run_makes_no_results_folder_and_no_checkout(project):
    project.write("def test(): pass")
    before = sorted(project.root.iterdir())

    done = dry(project, "--checkout")

    assert "checkout  not made" in done.stdout
    assert (done.returncode, sorted(project.root.iterdir())) == (0, before)


def test_a_dry_run_says_which_change_runs_a_suite_and_which_rule_skips_one(project):
    config = "suites: {a: {pytest: ., when-changed: a/**}, b: {pytest: ., when-changed: b/**}}"
    project.write({"gpu-test.yml": config})
    for command in ("init --initial-branch=main", "add --all", "commit --message=."):
        git(project.root, *command.split())
    project.write({"a/new.py": ""})

    shown = dry(project, "--base", "main").stdout

    assert "Suite a runs: a/new.py matches `a/**`" in shown
    assert "Suite b is skipped: no changed file matches `when-changed: b/**`" in shown
    assert "Suite b runs: `when-changed` applies only in CI" in dry(project).stdout
    assert "Suite b runs: it is asked for by name" in dry(project, "-i", "b").stdout


def test_a_dry_run_skips_a_draft(project):
    project.write({"gpu-test.yml": "skip-drafts: true"})
    event = project.folder / "event.json"
    sides = {"base": {"sha": "1" * 40, "ref": "main"}, "head": {"sha": "2" * 40, "ref": "new"}}
    event.write_text(json.dumps({"pull_request": {"number": 1, "draft": True, **sides}}))
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        job = {"ACTIONS": "true", "EVENT_NAME": "pull_request", "EVENT_PATH": str(event)}
        job.update(SERVER_URL=url, API_URL=url)
        shown = dry(project, env={f"GITHUB_{name}": value for name, value in job.items()}).stdout

    assert "Suite default is skipped: the pull request is a draft" in shown


@pytest.mark.parametrize("shard", ["1/2", "2/2"])
@pytest.mark.thorough
def test_a_dry_run_of_a_shard_lists_what_the_shard_then_runs(project, shard):
    script = "open('ran', 'a').write(__file__.rpartition('/')[2] + '\\n')"
    project.write({f"check_{name}.py": script for name in "abc"})
    suites = {"files": {"script": "check_*.py"}, "whole": {"run": "echo check_z.py >> ran"}}
    project.write({"gpu-test.yml": json.dumps({"suites": suites})})

    shown = dry(project, "--shard", shard).stdout
    project.run("--shard", shard)

    assert re.findall(r"check_\w\.py", shown) == project.lines("ran")
    assert len(project.lines("ran")) == 2


def test_secrets_are_masked(project):
    config = {
        "env": {"HF_TOKEN": "it's a\nhunter2"},
        "suites": {"a": {"pytest": "--key=$HF_TOKEN"}},
    }
    project.write({"gpu-test.yml": json.dumps(config)})

    done = dry(project)

    assert "--key=***" in done.stdout
    assert "hunter2" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    "config",
    [
        "timeuot: 5m",
        "suites: {a: {pytest: ., skip-on-os: linux, timeout: soon}}",
        "working-directory: missing",
        "env: {A: $UNSET_NAME}",
        "suites: {a: {script: missing.py}}",
        "health-check: perhaps",
        "order: random",
        "upload: {artifact: {retention: 0}}",
    ],
)
def test_a_wrong_file_gets_the_error_of_a_real_run(project, config):
    project.write({"gpu-test.yml": config})

    done = dry(project)
    real = project.run()

    assert (done.returncode, real.code, done.stdout) == (2, 2, "")
    assert done.stderr.startswith("error: ")
    assert done.stderr in real.console


@pytest.mark.action
def test_the_action_takes_dry_run_among_its_arguments(act):
    step = {"uses": "org/gpu-test-action@v1", "with": {"args": "--dry-run"}}
    nothing_ran = {"run": "test ! -e ran && test ! -e gpu-test-results"}

    run = act.steps({"gpu-test.yml": "setup: touch ran"}, [step, nothing_ran])

    assert run.exit_code == 0
    assert any("1 of 1 would run" in event["msg"] for event in run.events)
