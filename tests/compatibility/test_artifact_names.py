"""The default names of artifacts. `merge` finds the parts of a run, and their re-runs, by them."""

import json

from support.github_job import enter_push

SUITES = "suites: {unit: {run: 'true'}, qa: {run: 'true'}}\nplatforms: {cuda: }\n"
FOLDER = SUITES + "upload: {artifact: }"
FILES = SUITES + "upload: {artifact: {paths: [pytest.ini]}}"
NAMED_FILES = SUITES + "upload: {artifact: {name: ini, paths: [pytest.ini]}}"
MATRIX = json.dumps({"python": "3.12", "os": "linux é"})
# The jobs of one workflow run: each one's name, attempt, configuration and inputs.
JOBS = [
    ("whole", 1, FOLDER, {}),
    ("labelled", 1, FOLDER, {"platform": "cuda", "device": "h100", "suites": "unit"}),
    ("matrix", 1, FOLDER, {"matrix": MATRIX}),
    ("long", 1, FOLDER, {"job": "very long/label " * 10}),
    ("test", 1, FOLDER, {"job": "sharded", "shard": "1/2"}),
    ("test", 1, FILES, {"job": "sharded", "shard": "2/2"}),
    ("test", 2, NAMED_FILES, {"job": "sharded", "shard": "2/2"}),
    ("merge", 2, FOLDER, {"command": "merge"}),
]


def test_each_kind_of_job_keeps_its_artifacts_name(project, service, recorder, snapshot):
    enter_push(project, recorder)
    project.env.update(GITHUB_API_URL=recorder.url, GITHUB_ACTION="tests")
    lines = []
    for job, attempt, config, inputs in JOBS:
        project.write({"gpu-test.yml": config})
        earlier = set(service.artifacts)
        env = {
            **service.env(f"{job}-{attempt}"),
            **{f"INPUT_{name.upper()}": value for name, value in inputs.items()},
            "INPUT_PYTHON": project.python,
            "GITHUB_JOB": job,
            "GITHUB_RUN_ATTEMPT": str(attempt),
        }
        assert project.call("action", "main", env=env).returncode == 0
        lines.append(f"{job}, attempt {attempt}, {json.dumps(inputs)}\n")
        lines += [f"    {name}\n" for name in sorted(set(service.artifacts) - earlier)]
    snapshot("artifact-names.txt", "".join(lines))
