"""The flags, the keys, and what a configuration resolves to. Users' files and scripts rely on these."""

import json
import re
import shlex
from pathlib import Path

import pytest

from support.git_server import git
from support.history import write_history
from support.snapshots import without_machine

CONFIGS = Path(__file__).with_name("configs")
FILES = {
    "requirements.txt": "torch\n",
    "lib/__init__.py": "",
    "tests/test_a.py": "",
    "tests/check_1.py": "",
    "tests/check_2.py": "",
    "variables.json": '{"D": "from a file", "EXTRA": 1.10}',
}
EVERY_RUN_FLAG = (
    "--out elsewhere --device h100 --job nightly --timeout 9s --deadline 8m --retries 4 -j 5"
    " --gpus-per-worker 4 --isolate none --order collected --coverage --fail-fast"
    " --history other.json --torch-ver 2.6 --cuda-ver 12.8 --setup-script 'echo script'"
    """ --env-json '{"D": "$literal", "LEVEL": "flag"}' --ignore-skip-on-os"""
)
# Each snapshot's name, with its configuration and its flags.
DRY_RUNS = {
    "no-file": (None, ""),
    "no-file-with-flags": (None, f"{EVERY_RUN_FLAG} -- tests -k 'not slow'"),
    "every-key": ("every-key.yml", ""),
    "every-key-with-flags": ("every-key.yml", f"{EVERY_RUN_FLAG} -- -x"),
    "every-key-shard-1": ("every-key.yml", "--shard 1/2 -x ranks"),
    "every-key-shard-2": ("every-key.yml", "--shard 2/2 -x ranks"),
    "levels": ("levels.yml", ""),
    "levels-cuda": ("levels.yml", "--platform cuda"),
    "levels-cuda-with-flags": ("levels.yml", f"--platform cuda --venv other {EVERY_RUN_FLAG}"),
    "levels-npu": ("levels.yml", "--platform npu --env-file variables.json"),
    "levels-npu-in-conda": ("levels.yml", "--platform npu --conda other -i unit"),
    "levels-first-to-last": ("levels.yml", "--platform plain -f collectives -l collectives"),
    "levels-by-changes": ("levels.yml", "--base main -x collectives"),
    "levels-with-checkout": ("levels.yml", "--checkout --depth 0 --submodules recursive -i unit"),
}
PLANS = {
    "no-file": (None, ""),
    "every-key": ("every-key.yml", ""),
    "every-key-by-history": ("every-key.yml", "--history history.json"),
    "every-key-by-target": (
        "every-key.yml",
        "--history history.json --target-duration 5m --max-shards 9",
    ),
    "levels": ("levels.yml", ""),
    "levels-with-flags": ("levels.yml", "--platform cuda --platform npu --shards 3 -x collectives"),
    "levels-by-name": ("levels.yml", "-i nccl mixed"),
    "levels-by-changes": ("levels.yml", "--base main --platform cuda"),
}


def help_pages(project, *command):
    """Yields the name and the `--help` of a command, and then those of all its subcommands."""
    text = project.call(*command, "--help").stdout
    yield "-".join(["gpu-test", *command]), text
    listing = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"(?m)^  (?!help\b)(\S+)", listing):
        yield from help_pages(project, *command, name)


def test_the_help_of_every_command(project, snapshot):
    for name, text in help_pages(project):
        snapshot(f"help/{name}.txt", text)


def test_the_schema(project, snapshot):
    snapshot("schema.json", project.call("schema").stdout)


def keys_in(schema):
    if isinstance(schema, list):
        return set().union(*map(keys_in, schema))
    if isinstance(schema, dict):
        return set(schema.get("properties", ())) | keys_in(list(schema.values()))
    return set()


def test_the_configurations_here_use_every_key(project):
    text = "".join(file.read_text() for file in CONFIGS.iterdir())
    keys = keys_in(json.loads(project.call("schema").stdout))
    assert len(keys) > 50
    assert keys - set(re.findall(r"([\w-]+):", text)) == set()


def call_in_repository(project, config, *words):
    """Runs a command in a repository whose one uncommitted change is to `lib/`."""
    project.write(FILES)
    if config:
        project.write({"gpu-test.yml": (CONFIGS / config).read_bytes()})
    write_history(project, unit={f"test_a.py::test_{n}": 60 for n in range(25)}, qa={"qa": 900})
    fixed_time = dict.fromkeys(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"], "2026-01-01T00:00:00Z")
    for command in ("init --initial-branch=main", "add --all", "commit --message=Start"):
        git(project.root, *command.split(), env=fixed_time)
    commit = git(project.root, "rev-parse", "HEAD")
    project.write({"lib/gemm.py": ""})
    (project.libraries / "python").symlink_to(project.python)
    # Only these variables, since `prepend` and `~` would show the machine's own.
    project.env = {
        "PATH": f"{project.libraries}:{project.env['PATH']}",
        "HOME": str(project.folder),
        "PYTHON": project.python,
        "GIT_CEILING_DIRECTORIES": str(project.folder),
    }
    done = project.call(*words)
    assert done.returncode == 0
    # The commit's id changes with each edit of a configuration.
    printed = done.stdout.replace(commit, "<commit>").replace(commit[:10], "<commit>")
    return without_machine(project, printed)


@pytest.mark.parametrize("name", DRY_RUNS)
def test_a_dry_run(project, snapshot, name):
    config, flags = DRY_RUNS[name]
    printed = call_in_repository(project, config, "run", "--dry-run", *shlex.split(flags))
    snapshot(f"dry-run/{name}.txt", printed)


@pytest.mark.parametrize("name", PLANS)
def test_a_plan(project, snapshot, name):
    config, flags = PLANS[name]
    printed = call_in_repository(project, config, "plan", "--json", *shlex.split(flags))
    [line] = printed.splitlines()
    snapshot(f"plan/{name}.json", json.dumps(json.loads(line), indent=2) + "\n")
