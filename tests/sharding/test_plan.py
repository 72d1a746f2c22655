"""`gpu-test plan`, on a laptop and as the Action with no clone, and `run --plan`."""

import base64
import json
import subprocess
from urllib.parse import unquote

import pytest

from support.changes import Repository
from support.http_server import serving

SUITES = """
    suites:
      unit: {pytest: tests, when-changed: [src/**]}
      qa: {run: "true", when-changed: [qa/**]}
"""
COMMIT = "a1" * 20
HEAD = "b2" * 20
TOKEN = "ghs_planner-token-1234"


def plan(project, config, *args, **options):
    project.write({"gpu-test.yml": config})
    done = project.call("plan", "--json", *args, **options)
    assert done.returncode == 0
    return json.loads(done.stdout)


def jobs(plan):
    return [" ".join(job.values()) for job in plan["matrix"]["include"]]


def write_totals(project, *suites):
    """Writes a history of suites: (name, seconds of work, seconds of overhead, other fields)."""
    entries = [
        {"name": name, "work": work * 1000, "overhead": overhead * 1000, "tests": {}, **rest}
        for name, work, overhead, rest in suites
    ]
    project.write({"history.json": json.dumps({"version": 1, "suites": entries})})
    return ["--history", "history.json"]


def test_with_no_file_and_no_programs_it_plans_the_default_suite(project):
    done = project.call("plan", "--json", "--shards", "2", env={"PATH": ""})
    made = json.loads(done.stdout)
    assert made["run"] is True
    assert made["matrix"] == {"include": [{"suites": "default", "shard": f"{k}/2"} for k in (1, 2)]}


def test_each_platform_gets_its_own_suites_and_shards(project):
    config = """
        suites: {unit: {shards: 2}}
        platforms:
          cuda: {suites: {unit: {pytest: a}, nccl: {run: "true"}}}
          metax: {suites: {unit: {pytest: b, shards: 1}}}
    """
    on_cuda = ["cuda unit 1/2", "cuda unit 2/2", "cuda nccl 1/1"]
    assert jobs(plan(project, config)) == [*on_cuda, "metax unit 1/1"]
    assert jobs(plan(project, config, "--platform", "cuda")) == on_cuda
    assert jobs(plan(project, config, "-i", "nccl")) == ["cuda nccl 1/1"]
    assert jobs(plan(project, config, "-x", "nccl", "--shards", "1")) == [
        "cuda unit 1/1",
        "metax unit 1/1",
    ]


def test_values_that_only_the_gpu_machine_knows_are_not_needed(project):
    config = """
        conda: $GPU_ENV
        history: $SCRATCH/history.json
        env: {LIB: $SITE_PACKAGES/$ARCH}
        prepend: {PATH: [$TOOLKIT/bin]}
        skip-on-os: [linux, macos, windows, $OTHER]
        skip-drafts: $FRUGAL
        suites:
          unit: {pytest: $TESTS, timeout: $LIMIT, shards: "${SHARDS:-2}"}
          files: {script: $TESTS/*.py, working-directory: $BUILD, shards: 2}
    """
    assert jobs(plan(project, config)) == ["unit 1/2", "unit 2/2", "files 1/2", "files 2/2"]


def test_no_suite_gets_more_shards_than_it_has_parts(project):
    project.write({"a.py": "", "b.py": "", "c.py": ""})
    config = """
        shards: 8
        suites:
          whole: {run: "true"}
          two: {run: "true", variants: {backend: {gloo: {}, mpi: {}}}}
          files: {script: ["*.py", a.py]}
          ranks: {pytest: tests, launcher: torchrun}
    """
    expected = ["whole 1/1", "two 1/2", "two 2/2", "files 1/3", "files 2/3", "files 3/3"]
    assert jobs(plan(project, config)) == [*expected, "ranks 1/1"]


@pytest.mark.parametrize(
    ("shards", "flags", "count"),
    [
        ("{target: 10m}", [], 4),
        ("{target: 10m, max: 3}", [], 3),
        ("{target: 10m, max: 3}", ["--max-shards", "8"], 4),
        ("{target: 10m, max: 3}", ["--shards", "5"], 5),
        ("{target: 1h}", [], 1),
        ("7", ["--target-duration", "20m"], 2),
        ("7", ["--max-shards", "2"], 2),
    ],
)
def test_a_target_is_met_with_the_fewest_shards(project, shards, flags, count):
    history = write_totals(project, ("default", 1800, 120, {}))
    assert len(jobs(plan(project, f"shards: {shards}", *history, *flags))) == count


def test_a_suites_count_beats_the_top_levels_target_and_keeps_its_maximum(project):
    config = "{shards: {target: 1m, max: 3}, suites: {unit: {pytest: a, shards: 5}}}"
    assert jobs(plan(project, config))[-1] == "unit 3/3"


def test_the_table_gives_estimates_and_says_what_it_lacks(project):
    history = write_totals(project, ("unit", 1800, 120, {}), ("qa", 900, 60, {}))
    config = """
        shards: {target: 10m, max: 6}
        suites: {unit: {pytest: a}, qa: {run: "true"}, new: {pytest: b}}
    """
    project.write({"gpu-test.yml": config})
    assert project.call("plan", *history).stdout.splitlines() == [
        "Suite  Shards  Slowest  Note",
        "unit   4       9m30s",
        "qa     1       16m00s   the target of 10m00s is out of reach",
        "new    6       -        no history to size it by",
        "",
        "11 jobs",
    ]


def test_a_damaged_history_costs_only_a_warning(project):
    project.write({"history.json": "{]"})
    done = project.call("plan", "--json", "--history", "history.json", "--target-duration", "1m")
    assert (done.returncode, jobs(json.loads(done.stdout))) == (0, ["default 1/1"])
    assert "history.json is ignored" in done.stderr


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        ("shards: 0", [], "from 1 to 256"),
        ("retries: 1\nshards: 0", [], "gpu-test.yml:2:9"),
        ("retries: 1\nwhen-changed: '[a'", [], "gpu-test.yml:2:15"),
        ("shards: {target: 0}", [], "above zero"),
        ("shards: {targt: 1m}", [], "did you mean `target`?"),
        ("shards: {count: 2, target: 1m}", [], "both `count` and `target`"),
        ("shards: $UNSET", [], "UNSET"),
        ("suites: {a: {pytest: a, variants: {x: {y: {shards: 2}}}}}", [], "a variant cannot"),
        ("platforms: {a: , b: }", ["--shards", "129"], "258 jobs"),
        ("platforms: {cuda: }", ["--platform", "cudaa"], "did you mean `cuda`?"),
        ("", ["-i", "defualt"], "did you mean `default`?"),
    ],
)
def test_a_mistake_is_named(project, config, flags, message):
    project.write({"gpu-test.yml": config})
    done = project.call("plan", "--json", *flags)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


class TestInAClone:
    @pytest.fixture
    def repo(self, project):
        repo = Repository(project)
        repo.clone()
        project.root = repo.folder
        project.env = repo.env
        project.write({"gpu-test.yml": SUITES, "tests/test_it.py": "def test_it(): pass"})
        repo.base = repo.commit(cwd=repo.folder)
        return repo

    def test_only_what_the_change_bears_on_is_planned(self, project, repo):
        commit = repo.commit("src/gemm.py", cwd=repo.folder)
        made = plan(project, SUITES, "--base", repo.base)
        assert (jobs(made), made["commit"]) == (["unit 1/1"], commit)
        assert [entry["suite"] for entry in made["skipped"]] == ["qa"]

    def test_a_change_to_the_docs_plans_nothing(self, project, repo):
        repo.commit("README.md", cwd=repo.folder)
        made = plan(project, SUITES, "--base", repo.base)
        assert (made["run"], jobs(made), made["reason"]) == (False, [], "every suite was skipped")

    def test_an_unknown_base_plans_everything_and_says_why(self, project, repo):
        done = project.call("plan", "--json", "--base", "nowhere")
        assert jobs(json.loads(done.stdout)) == ["unit 1/1", "qa 1/1"]
        assert "nowhere" in done.stderr

    def test_one_relevant_variant_is_enough(self, project, repo):
        config = """
            when-changed: [src/**]
            suites: {qa: {run: "true", variants: {part: {a: {}, b: {when-changed: [qa/**]}}}}}
        """
        project.write({"gpu-test.yml": config})
        base = repo.commit(cwd=repo.folder)
        repo.commit("qa/test.sh", cwd=repo.folder)
        assert jobs(plan(project, config, "--base", base)) == ["qa 1/1"]

    @pytest.mark.parametrize(("flags", "code"), [(["--plan", "../plan.json"], 0), ([], 1)])
    def test_a_job_cannot_skip_what_the_plan_has_asked_for(self, project, repo, flags, code):
        repo.commit("README.md", cwd=repo.folder)
        project.write({"../plan.json": json.dumps(plan(project, SUITES, "-i", "unit"))})
        run = project.run("--base", repo.base, *flags)
        merge = project.call("merge", run.out, "--plan", "../plan.json", "--out", "../merged")
        assert (merge.returncode, run.results["status"]) == (code, ["passed", "skipped"][code])

    def test_a_job_refuses_the_plan_of_another_commit_before_its_set_up(self, project, repo):
        config = "{setup: touch built, suites: {qa: {run: 'true'}}}"
        project.write({"../plan.json": json.dumps(plan(project, config))})
        later = repo.commit("src/gemm.py", cwd=repo.folder)
        run = project.run("--plan", "../plan.json")
        assert (run.code, run.results["status"]) == (2, "error")
        assert f"for commit {repo.base}, but this job has {later}" in run.console
        assert not (project.root / "built").exists()


class TestAJobOfThePlan:
    def test_a_job_splits_by_the_history_in_the_plan(self, project):
        names = [f"test_{name}.py" for name in "abcd"]
        project.write(dict.fromkeys(names, "def test_it(): pass"))

        def record_as_slow(slow):
            tests = {f"{name}::test_it": [9000 if name == slow else 1000, "p", 0] for name in names}
            return write_totals(project, ("default", 12, 0, {"tests": tests}))

        history = record_as_slow("test_c.py")
        project.write({"plan.json": json.dumps(plan(project, "shards: 2", *history))})
        record_as_slow("test_a.py")
        shards = [
            list(project.run("--shard", f"{k}/2", "--plan", "plan.json", *history).outcomes)
            for k in (1, 2)
        ]
        assert ["test_c.py::test_it"] in shards

    def test_a_history_that_is_gone_is_the_infrastructures_fault(self, project):
        gone = {"file": {"path": "gone.json", "digest": "0" * 16}}
        project.write({"plan.json": json.dumps({**plan(project, ""), "history": gone})})
        run = project.run("--plan", "plan.json")
        assert run.code == 3
        assert "the history that the plan was made with" in run.console

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            ("", "not a plan"),
            ('{"include": []}', "missing field `run`"),
            ('{"version": 2}', "version 2"),
            ('{"run": true, "matrix": {"include": []}}', "has no job"),
            ('{"run": true, "matrix": {"include": [{"suites": "a", "shard": "3/2"}]}}', "`3/2`"),
        ],
    )
    def test_an_invalid_plan_is_refused(self, project, text, message):
        project.write({"plan.json": text})
        run = project.run("--plan", "plan.json")
        assert run.code == 2
        assert message in run.console
        assert "plan.json" in run.console


class Planner:
    """The Action's step in an empty workspace, with a stand-in for GitHub's API."""

    def __init__(self, project):
        self.project = project
        self.files = {"gpu-test.yml": SUITES, "README.md": ""}
        self.changed = ["src/gemm.py"]
        self.refusal = None
        (project.root / "pytest.ini").unlink()

    def reply(self, request):
        route = unquote(request.path).removeprefix("/repos/acme/demo/")
        if self.refusal:
            return self.refusal, {}, {"message": f"no, {request.headers['Authorization']}"}
        if route.startswith("pulls/7/files"):
            return 200, {}, [{"filename": name, "status": "modified"} for name in self.changed]
        path, _, commit = route.removeprefix("contents").lstrip("/").partition("?ref=")
        if commit == COMMIT and path in self.files:
            text = self.files[path]
            content = base64.encodebytes(text if isinstance(text, bytes) else text.encode())
            return 200, {}, {"type": "file", "encoding": "base64", "content": content.decode()}
        if commit == COMMIT and any(f"/{name}".startswith(f"/{path}") for name in self.files):
            return 200, {}, [{"type": "file"}]
        return 404, {}, {"message": "Not Found"}

    def run(self, inputs=None, event="pull_request", draft=False):
        folder = self.project.folder
        pull = {"number": 7, "draft": draft, "base": {"ref": "main"}, "head": {"sha": HEAD}}
        (folder / "event.json").write_text(json.dumps({"pull_request": pull}))
        inputs = {"command": "plan", "token": TOKEN, **(inputs or {})}
        with serving(self.reply) as server:
            env = {
                "PATH": "",
                "GITHUB_ACTIONS": "true",
                "GITHUB_SERVER_URL": server.url,
                "GITHUB_API_URL": server.url,
                "GITHUB_REPOSITORY": "acme/demo",
                "GITHUB_SHA": COMMIT,
                "GITHUB_WORKSPACE": str(self.project.root),
                "GITHUB_EVENT_NAME": event,
                "GITHUB_EVENT_PATH": str(folder / "event.json"),
                "GITHUB_OUTPUT": str(folder / "outputs"),
                "GITHUB_STEP_SUMMARY": str(folder / "summary"),
                **{f"INPUT_{name.upper()}": value for name, value in inputs.items()},
            }
            command = [self.project.binary, "action", "main"]
            options = {"cwd": self.project.root, "env": env, "text": True, "timeout": 120}
            done = subprocess.run(command, capture_output=True, **options)
        self.code = done.returncode
        self.log = done.stdout + done.stderr
        print(self.log)
        assert TOKEN not in self.log
        assert not list(self.project.root.iterdir())
        return dict(line.split("=", 1) for line in (folder / "outputs").read_text().splitlines())

    def jobs(self, *args, **options):
        return jobs(json.loads(self.run(*args, **options)["plan"]))


class TestWithNoClone:
    @pytest.fixture
    def planner(self, project):
        return Planner(project)

    def test_the_config_and_the_changes_come_from_the_api(self, planner, project):
        outputs = planner.run({"args": "--shards 2"})
        made = json.loads(outputs["plan"])
        assert (planner.code, outputs["status"], outputs["run"]) == (0, "passed", "true")
        assert (jobs(made), made["commit"]) == (["unit 1/2", "unit 2/2"], COMMIT)
        assert json.loads(outputs["matrix"]) == made["matrix"]
        summary = (project.folder / "summary").read_text()
        assert "| unit | 2 |" in summary
        assert "qa/&#42;&#42;" in summary

    def test_with_nothing_to_run_it_says_so_and_passes(self, planner):
        planner.changed = ["README.md"]
        outputs = planner.run()
        assert (planner.code, outputs["status"], outputs["run"]) == (0, "skipped", "false")

    def test_a_draft_is_skipped(self, planner):
        planner.files["gpu-test.yml"] = "skip-drafts: true".encode("utf-16")
        assert "draft" in json.loads(planner.run(draft=True)["plan"])["reason"]

    def test_a_change_to_the_config_in_its_folder_plans_everything(self, planner):
        planner.files = {"py lib/ci/gpu.yml": SUITES}
        planner.changed = ["py lib/ci/gpu.yml"]
        inputs = {"working-directory": "./py lib/sub", "config": "../ci/gpu.yml"}
        assert planner.jobs(inputs) == ["unit 1/1", "qa 1/1"]

    def test_a_forks_config_is_not_read_under_pull_request_target(self, planner):
        made = json.loads(planner.run(event="pull_request_target")["plan"])
        assert (jobs(made), made["commit"]) == (["unit 1/1"], None)

    def test_the_file_may_end_in_yaml(self, planner):
        planner.files = {"gpu-test.yaml": SUITES}
        assert planner.jobs() == ["unit 1/1"]

    def test_a_repository_with_no_config_has_the_default_suite(self, planner):
        del planner.files["gpu-test.yml"]
        assert planner.jobs() == ["default 1/1"]

    @pytest.mark.parametrize(
        ("inputs", "message"),
        [
            ({"config": "other.yml"}, "has no file other.yml"),
            ({"config": "../other.yml"}, "not in the repository"),
            ({"working-directory": "nowhere"}, "has no folder nowhere"),
            ({"args": "--shards 0"}, "input `args`"),
            ({"ref": "main"}, "checkout: true"),
        ],
    )
    def test_a_wrong_input_is_an_error(self, planner, inputs, message):
        assert (planner.run(inputs), planner.code) == ({"status": "error"}, 2)
        assert message in planner.log

    @pytest.mark.parametrize("status", [401, 403, 404])
    def test_a_refusal_is_not_taken_for_the_lack_of_a_config(self, planner, status):
        planner.refusal = status
        assert (planner.run(), planner.code) == ({"status": "error"}, 3)
        assert f"GitHub answered {status}" in planner.log
