"""Tries every config, workflow step and command of the README and the manual on a sample project."""

import ast
import json
import re
import shutil
import subprocess

import pytest

from support import manual, tools
from support.github_job import commit_all
from support.paths import REPOSITORY
from support.project import Project

# The tests share a sample project that takes a few runs to prepare.
pytestmark = pytest.mark.xdist_group("manual")

CODE = [code for page in manual.PAGES for code in manual.code_in(page)]
YAML = [code for code in CODE if code.language == "yaml"]
WORKFLOWS = [code for code in YAML if re.search(r"\buses:", code.text)]
# YAML that is neither a workflow nor another CI system's recipe has to be a valid config.
CONFIGS = [code for code in YAML if code not in WORKFLOWS and not code.commands]
# A command or a setting that several pages repeat is tried once.
COMMANDS = sorted({command for code in CODE for command in code.commands})
SPANS = {code.text for code in CODE if code.language == manual.INLINE}

# How the settings begin that sentences quote from other programs' files.
FOREIGN_SETTINGS = (
    *("if: ", "id-token: ", "contents: ", "pull-requests: "),
    *("continueOnError: ", "fetchDepth: ", "persistCredentials: "),
    'cache: {key: "$CI_PIPELINE_ID',
)
SETTINGS = sorted(
    span
    for span in SPANS
    if re.match(r"[a-z][\w-]*: ", span) and not span.startswith(FOREIGN_SETTINGS)
)
# The places in a config where such a setting may belong.
LEVELS = [
    "{}",
    "require:\n  {}",
    "suites:\n  qa:\n    run: 'true'\n    {}",
    "upload:\n  codecov:\n    {}",
    "coverage:\n  {}",
    "setup:\n  - run: 'true'\n    {}",
]
# These would contact a service, so only their arguments are parsed.
NEED_A_SERVICE = ("checkout", "upload")

# What the examples take for granted.
FILES = {
    "gpu-test.yml": """
        platforms: {cuda: }
        cache: build
        suites:
          unit:
            pytest: tests
            variants: {backend: {fused: }}
          qa: {pytest: tests/test_amp.py, skip-on-os: linux}
    """,
    ".gitignore": "*\n!*/\n!*.py\n!*.yml\n",
    "tests/test_amp.py": "def test_half(): pass",
    "tests/test_gemm.py": "import os\ndef test_scale(): assert not os.getenv('BROKEN')",
    "tests/attention/test_flash.py": "def test_it(): pass",
    "variables.json": "{}",
    "pytest.ini": "[pytest]\ntestpaths = tests",
    **dict.fromkeys(["bench.py", "test/test_nn.py", "test_distributed.py"], ""),
}
VARIABLES = {
    **dict.fromkeys(["CI_NODE_INDEX", "CI_NODE_TOTAL", "SHARD"], "1"),
    "PYTHON_VERSION": "3.12",
    "TORCH_VERSION": "2.5",
    "METRICS_URL": "http://metrics.example.invalid/",
}

READ_YAML = """
import json, sys, ruamel.yaml
read = ruamel.yaml.YAML(typ="safe").load
print(json.dumps({text: read(text) for text in json.load(sys.stdin)}))
"""
ACTION = (REPOSITORY / "action.yml").read_text()


def each(codes):
    return pytest.mark.parametrize("code", codes, ids=lambda code: code.place)


@pytest.fixture(scope="session")
def parsed():
    """The value of each YAML text."""
    command = [tools.from_variable("GPU_TEST_JSONSCHEMA"), "-c", READ_YAML]
    texts = json.dumps([ACTION, *SETTINGS, *(code.text for code in YAML)])
    return json.loads(subprocess.check_output(command, input=texts, text=True))


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    """A committed project, with the results, coverage data and plan that the commands read."""
    project = Project(tmp_path_factory.mktemp("manual"))
    project.write(FILES)
    commit_all(project)
    root = project.root
    red = project.run("--coverage", env={"BROKEN": "1"})
    assert (red.code, project.run("--shard=1/1", "--out=results-1").code) == (1, 0)
    shutil.copytree(red.out, root / "Downloads/results")
    shutil.copytree(root / "results-1", root / "parts/1")
    data = (red.out / ".coverage").read_bytes()
    project.write(dict.fromkeys([".coverage.1", "shard-1/.coverage.1", "shard-2/.coverage"], data))
    project.write({"plan.json": project.call("plan", "--json", "--shards=4").stdout})
    return root


@pytest.fixture
def sample(project, prepared):
    shutil.copytree(prepared, project.root, dirs_exist_ok=True)
    project.env.update(VARIABLES, HOME=str(project.root), PYCMD=project.python)
    return project


def try_command(sample, command):
    """Gives `run` a dry run, and runs any other command for real if it can run here."""
    name, _, arguments = command.partition(" ")
    if name == "run":
        command = f"run --dry-run {arguments.replace('--dry-run', '')}"
    elif name in NEED_A_SERVICE or not arguments:
        # With no arguments, a sentence only mentions the command.
        command += " --help"
    assert sample.in_shell(f"gpu-test {command} < /dev/null").returncode == 0


def steps_in(value):
    if isinstance(value, dict) and "uses" in value:
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from steps_in(inner)


def test_each_block_is_of_a_kind_that_is_tried():
    known = {manual.INLINE, "yaml", "sh", "console", "groovy", "json", "python", "text"}
    assert [code.place for code in CODE if code.language not in known] == []
    # A `text` block is a log or a diagram, and is no place for what a reader should copy.
    to_copy = re.compile(r"(?m)^(\$ |gpu-test [a-z]+( |$)|suites:)")
    assert [
        code.place for code in CODE if code.language == "text" and to_copy.search(code.text)
    ] == []
    assert CONFIGS and WORKFLOWS and COMMANDS and SETTINGS


@each(CONFIGS)
@pytest.mark.thorough
def test_a_config_passes_a_dry_run_on_each_of_its_platforms(sample, parsed, code):
    sample.write({"gpu-test.yml": code.text})
    for platform in (parsed[code.text] or {}).get("platforms", ["any"]):
        assert sample.call("run", "--dry-run", "--platform", platform).returncode == 0


def test_a_setting_in_a_sentence_is_valid_at_some_level_or_is_an_input(sample, parsed):
    def is_valid(config):
        sample.write({"gpu-test.yml": config})
        # With a set-up script, a dry run saves the time of starting Python.
        return sample.call("run", "--dry-run", "--setup-script=true").returncode == 0

    wrong = [
        setting
        for setting in SETTINGS
        if not set(parsed[setting]) <= set(parsed[ACTION]["inputs"])
        and not any(is_valid(level.format(setting)) for level in LEVELS)
    ]
    assert wrong == []


@each(WORKFLOWS)
def test_the_action_accepts_the_inputs_of_a_workflow(sample, parsed, code):
    ours = [step for step in steps_in(parsed[code.text]) if "gpu-test" in step["uses"]]
    assert ours
    for step in ours:
        path = re.fullmatch(r"org/gpu-test-action/?(.*)@v1", step["uses"])[1]
        assert (REPOSITORY / path).exists()
        inputs = {
            name: re.sub(r"\$\{\{.*?\}\}", "1", str(value))
            for name, value in step.get("with", {}).items()
        }
        assert set(inputs) <= set(parsed[ACTION]["inputs"])
        command, arguments = inputs.get("command", "run"), inputs.get("args", "")
        if command == "run":
            inputs["args"] = f"--dry-run {arguments}"
            env = {f"INPUT_{name.upper()}": value for name, value in inputs.items()}
            assert sample.call("action", "main", env=env).returncode == 0
        else:
            try_command(sample, f"{command} {arguments}".strip())


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.thorough
def test_a_command_works(sample, command):
    try_command(sample, command)


@each([code for code in CODE if code.language in ("json", "python")])
def test_json_and_python_can_be_parsed(code):
    assert {"json": json.loads, "python": ast.parse}[code.language](code.text)
