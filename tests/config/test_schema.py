"""`gpu-test schema`, with the `jsonschema` package in GPU_TEST_JSONSCHEMA as the validator."""

import json
import subprocess

import pytest

from support import tools
from support.paths import REPOSITORY

EXAMPLES = sorted((REPOSITORY / "examples").rglob("gpu-test.yml"))

VALIDATE = """
import json, sys, jsonschema, ruamel.yaml
schema, texts = json.load(sys.stdin)
kind = jsonschema.validators.validator_for(schema, default=None)
kind.check_schema(schema)
read = ruamel.yaml.YAML(typ="safe").load
print(json.dumps([text for text in texts if kind(schema).is_valid(read(text))]))
"""
FULL = """
platforms:
  cuda: {conda: train}
  metax: {conda: base, suites: {qa: {deadline: 2h}}, upload: {codecov: {when: never}}}
  plain:
env: {TE_LIB_PATH: $SITE_PACKAGES, LEVEL: 1.10, FAST: true}
prepend: {PYTHONPATH: [$WORKSPACE], PATH: bin}
cache:
  - {path: ~/.cache/pip, key-files: [requirements/*.txt]}
  - build
setup:
  - pip install -e .[test]
  - {run: make, name: Build, env: {JOBS: 4}, shell: bash -l, retries: 2, deadline: 10m}
require: {versions: {torch: 2.5, cuda: "12.4"}}
suites:
  unit:
    pytest: unit -m "not slow"
    working-directory: tests
    when-changed: [src/**, tests/unit/**, "!**/*.md"]
    timeout: 150s
    gpus-per-worker: 0.5
    shards: {target: 10m, max: 4}
  collectives:
    script: test/test_distributed.py
    skip-on-os: [windows]
    variants:
      backend:
        gloo:
        mpi: {launcher: mpiexec -n 3, require: {commands: [mpiexec], unmet: skip}}
  qa:
    run: bash qa/test.sh
    require: {gpus: 1, preset: transformer-engine}
coverage: {source: [transformer_engine], reports: [json, xml]}
upload:
  artifact: {when: failure}
  codecov: {flags: [gpu, "torch${TORCH_VERSION}"]}
"""
RIGHT = [
    FULL,
    "",
    "suites: {unit: {pytest: }}",
    "suites: {unit: {run: true, coverage: false}}",
    "setup: make",
    "setup: {run: make}",
    "setup: [true]",
    "cache: build",
    "shards: 4",
    "when-changed: src/**",
    "when-changed: {regex: src/}",
    "coverage:",
    "coverage: true",
    "coverage: ${MEASURE:-false}",
    "upload: {artifact: }",
    "isolate: ${ISOLATE:-file}",
    "isolate:",
    "skip-on-os: windows",
    "skip-on-os: [macos, '${OTHER:-windows}']",
    "fork: 'false'",
    "retries: '2'",
    "workers: auto",
]
WRONG = [
    "[unit]",
    "suites:",
    "suites: {unit: }",
    "timeuot: 5m",
    "pytest: tests",
    "suites: [unit]",
    "suites: {unit: {pytest: ., fail-fast: true}}",
    "suites: {unit: {pytest: [a, b]}}",
    "suites: {unit: {pytest: ., variants: {a: {b: {nope: 1}}}}}",
    "platforms: {a: {platforms: {b: }}}",
    "setup: [{name: no command}]",
    "setup: 3",
    "cache: {key: a}",
    "require: {gpu: 1}",
    "require: {unmet: ignore}",
    "isolate: files",
    "isolate: [file]",
    "skip-on-os: [windows, beos]",
    "fork: maybe",
    "retries: -1",
    "retries: many",
    "env: {A: [1]}",
    "env: {A: }",
    "coverage: sometimes",
    "coverage: {reports: [pdf]}",
    "upload: {s3: }",
    "upload: {artifact: {when: often}}",
    "when-changed: {path: src}",
]


@pytest.fixture
def schema(project):
    return json.loads(project.call("schema").stdout)


def valid(schema, texts):
    command = [tools.from_variable("GPU_TEST_JSONSCHEMA"), "-c", VALIDATE]
    return json.loads(subprocess.check_output(command, input=json.dumps([schema, texts]).encode()))


def accepted(project, texts):
    def is_accepted(text):
        project.write({"gpu-test.yml": text})
        return project.call("run", "--dry-run", "--python", project.python).returncode == 0

    return [text for text in texts if is_accepted(text)]


def test_the_schema_and_the_parser_accept_every_form(project, schema):
    assert valid(schema, RIGHT) == RIGHT
    assert accepted(project, RIGHT) == RIGHT


def test_the_schema_and_the_parser_refuse_wrong_files(project, schema):
    assert valid(schema, WRONG) == []
    assert accepted(project, WRONG) == []


def test_every_example_is_valid(schema):
    texts = [file.read_text() for file in EXAMPLES]

    assert len(texts) > 1
    assert valid(schema, texts) == texts


def choices(schema, node, seen=()):
    """Yields the smallest configuration that uses each value of each enum."""
    yield from node.get("enum", [])
    for part in node.get("anyOf", []) + node.get("allOf", []):
        yield from choices(schema, part, seen)
    if node.get("$ref", "#") not in ("#", *seen):
        named = schema["definitions"][node["$ref"].rpartition("/")[2]]
        yield from choices(schema, named, (*seen, node["$ref"]))
    for key, value in node.get("properties", {}).items():
        yield from ({key: choice} for choice in choices(schema, value or {}, seen))


@pytest.mark.thorough
def test_the_parser_accepts_every_word_that_the_schema_offers(project, schema):
    texts = [json.dumps(file) for file in choices(schema, schema)]
    for section, needed in [
        ('"flagcicd": {', '"url": "$FROM_SET_UP"'),
        ('"cache": {', '"path": "a"'),
    ]:
        texts = [text.replace(section, f"{section}{needed}, ") for text in texts]

    assert '{"upload": {"codecov": {"service": "gitlab"}}}' in texts
    assert accepted(project, texts) == texts
