"""`gpu-test merge`, on the folders of real runs."""

import json
import resource
import shutil
import signal

import pytest

from support.actions_clients import tree
from support.github_job import commit_all, enter_pull_request
from support.merging import FILES, PASSED, assert_red, merge, plan, shard
from support.project import Project
from support.run import wait_for


@pytest.fixture(scope="session")
def sharded_once(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("sharded"))
    project.write(FILES)
    assert [shard(project, "1/2", "a"), shard(project, "2/2", "b")] == [0, 0]
    return project.root


@pytest.fixture
def halves(project, sharded_once):
    """The project, with the results of its two shards in the folders `a` and `b`."""
    shutil.copytree(sharded_once, project.root, dirs_exist_ok=True)
    return project


def edit(path, **fields):
    path.write_text(json.dumps({**json.loads(path.read_text()), **fields}))


def test_shards_give_the_unsharded_runs_verdicts_and_keep_their_logs(halves):
    run = merge(halves, "b", "a", "./a", "--history=history.json")
    assert (run.code, run.outcomes) == (0, halves.run().outcomes)
    assert [(suite["name"], suite["shard"]) for suite in run.results["suites"]] == [
        ("default", None)
    ]
    assert [part["name"] for part in run.results["parts"]] == ["default 1/2", "default 2/2"]
    assert len(run.junit.findall(".//testcase")) == 4
    for folder, name in {"a": "default-1-of-2", "b": "default-2-of-2"}.items():
        assert tree(run.out / "merged-parts" / name / "logs") == tree(halves.root / folder / "logs")
    history = (halves.root / "history.json").read_text()
    assert all(test in history for test in PASSED)


def test_a_missing_shard_fails_by_name_and_can_be_added_later(halves):
    run = merge(halves, "a", "--history=history.json")
    assert_red(run, "shard 2/2 is missing")
    assert not (halves.root / "history.json").exists()
    assert_red(merge(halves, "merged", out="again"), "shard 2/2 is missing")
    merge(halves, "merged", "b", out="again").assert_passed(4)
    assert_red(merge(halves, "a", "b", "c"), "there is no folder c")
    assert_red(merge(halves, "merged", "a", out="again"), "there is no folder c")


def test_shards_that_collected_or_split_differently_fail(halves):
    halves.write({"test_more.py": "def test_it(): pass"})
    shard(halves, "2/2", "more")
    assert_red(merge(halves, "a", "more"), "collected different tests")
    (halves.root / "test_more.py").unlink()

    halves.write(
        {
            "conftest.py": "import time\ndef pytest_runtest_call(item): time.sleep(item.nodeid < 'test_1')"
        }
    )
    halves.run("--history=history.json")
    shard(halves, "2/2", "informed", "--history=history.json")
    assert_red(merge(halves, "a", "informed"), "split it differently")


@pytest.mark.parametrize("loss", ["COUNT = 3", "pytest.skip('no', allow_module_level=True)"])
@pytest.mark.thorough
def test_isolated_shards_that_find_different_tests_in_a_cut_file_fail(project, loss):
    source = f"""
        import os, pytest
        COUNT = 6
        if "FEWER" in os.environ: {loss}
        @pytest.mark.parametrize("n", range(COUNT))
        def test_it(n): pass
        """
    tests = {f"test_it.py::test_it[{n}]": [1000, "p", 0] for n in range(6)}
    tests["test_other.py::test_it"] = [1, "p", 0]
    recorded = {"name": "default", "work": 6000, "overhead": 0, "tests": tests}
    history = json.dumps({"version": 1, "suites": [recorded]})
    project.write(
        {"test_it.py": source, "test_other.py": "def test_it(): pass", "history": history}
    )
    args = ["--isolate=file", "--history=history"]
    for which in "12":
        shard(project, f"{which}/2", f"all/{which}", *args)
    merge(project, "all").assert_passed(7)
    assert shard(project, "2/2", "all/2", *args, env={"FEWER": "1"}) == 0
    assert_red(merge(project, "all"), "1/2 and 2/2 collected different tests in test_it.py")


def test_isolated_shards_that_differ_in_a_conftests_flag_fail(project):
    conftest = "def pytest_addoption(parser): parser.addoption('--quick', action='store_true')"
    test = "def test_it(): pass"
    project.write({"conftest.py": conftest, "test_a.py": test, "test_b.py": test})
    assert shard(project, "1/2", "all/1", "--isolate=file") == 0
    assert shard(project, "2/2", "all/2", "--isolate=file", "--", "--quick") == 0
    assert_red(merge(project, "all"), "the shards collected different tests")


def test_a_suite_is_not_skipped_because_the_shard_with_its_only_test_skipped_it(project):
    config = "require: {commands: ['${NEEDED:-git}'], unmet: skip}"
    project.write({"gpu-test.yml": config, "test_it.py": "def test_it(): assert 0"})
    assert shard(project, "1/2", "a", env={"NEEDED": "no-such-command"}) == 0
    assert shard(project, "2/2", "b") == 0
    assert_red(merge(project, "a", "b"), "shard 1/2 skipped it")


def test_results_of_another_commit_fail(project):
    project.write(FILES)
    old = commit_all(project)
    shard(project, "1/2", "a")
    new = commit_all(project)
    shard(project, "2/2", "b")
    assert_red(merge(project, "a", "b"), "different commits", f"{old[:12]} in a")

    shard(project, "1/2", "a")
    project.write({"plan.json": plan(("default", "1/2"), ("default", "2/2"), commit=old)})
    assert_red(merge(project, "a", "b", "--plan=plan.json"), f"the plan is for {old[:12]}")
    job = {"GITLAB_CI": "true", "CI_COMMIT_SHA": old}
    assert_red(merge(project, "a", "b", env=job), f"this CI job is for {old[:12]}")
    merge(project, "a", "b", f"--commit={new[:8]}", env=job).assert_passed(4)


def test_what_names_no_commit_or_another_does_not_pass_for_the_given_one(halves):
    assert_red(merge(halves, "a", "b", "--commit=abc1234"), "a names no commit")
    halves.write({"plan.json": plan(commit="def4567")})
    assert_red(merge(halves, "--plan=plan.json", "--commit=abc1234"), "plan is for commit def4567")


def test_a_ci_job_of_another_name_is_no_rerun(halves):
    job = {"GITLAB_CI": "true", "CI_JOB_NAME": "test: [2.4]"}
    shard(halves, "1/1", "old", env={**job, "BREAK": "1"})
    shard(halves, "1/1", "new", env={**job, "CI_JOB_NAME": "test: [2.5]"})
    assert merge(halves, "old", "new").code == 1
    shard(halves, "1/1", "again", env=job)
    merge(halves, "old", "again").assert_passed(4)


def test_a_part_that_lies_deeper_than_the_others_is_not_passed_over(halves):
    halves.run("--out=all/cpu/out", "--job=cpu")
    halves.run("--out=all/cuda/project/out", "--job=cuda", env={"BREAK": "1"})
    halves.write({"all/cuda/project/bench/results.json": "[]"})
    run = merge(halves, "all")
    assert_red(run, "all/cuda/project/out")
    assert "bench" not in run.console


def test_nor_is_one_that_ended_before_it_had_a_log(halves):
    halves.run("--out=all/cpu/out", "--job=cpu")
    halves.run("--out=all/cuda/project/out", "--job=cuda", "--venv=absent")
    assert_red(merge(halves, "all"), "all/cuda/project/out")


def test_nor_is_one_inside_another_runs_folder(project):
    project.write(FILES)
    assert project.run("--job=cpu", "--out=parts/cpu").code == 0
    assert project.run("--job=gpu", "--out=parts/cpu/gpu", env={"BREAK": "1"}).code == 1
    assert merge(project, "parts").code == 1


@pytest.mark.thorough
def test_a_rerun_replaces_its_earlier_attempt_in_any_order(halves):
    assert shard(halves, "2/2", "broken", env={"BREAK": "1"}) == 1
    assert_red(merge(halves, "broken", "a", "b"), "default 2/2 in broken failed")
    shard(halves, "2/2", "mended")
    merge(halves, "mended", "broken", "a").assert_passed(4)
    run = merge(halves, "a", "broken", "mended")
    run.assert_passed(4)
    assert "Left out broken, for a later run" in run.console


def test_a_rerun_that_skips_a_failed_test_does_not_redeem_it(halves):
    shard(halves, "2/2", "broken", env={"BREAK": "1"})
    halves.write({"conftest.py": "import pytest\ndef pytest_runtest_setup(): pytest.skip('no')"})
    assert shard(halves, "2/2", "skipped") == 0
    assert_red(merge(halves, "a", "broken", "skipped"), "no later run has passed it")


def test_a_folder_that_has_lost_only_its_results_is_not_passed_over(halves):
    halves.run("--out=all/one", "--job=one")
    (halves.root / "b").rename(halves.root / "all/two")
    (halves.root / "all/two/results.json").unlink()
    assert_red(merge(halves, "all"), "there are no results in all/two")


def test_a_merge_that_cannot_finish_leaves_no_green_report_and_can_be_repeated(halves):
    merge(halves, "a", "b").assert_passed(4)
    halves.write({"a/logs/default.log": b"x" * 300_000})

    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    process = halves.spawn(["merge", "a", "b", "--out", "merged"], preexec_fn=limit_file_size)
    assert halves.finish(process).code == 3
    left = {path.name for path in (halves.root / "merged").iterdir()}
    assert left == {"gpu-test-files.json", "merged-parts", "results.json"}
    assert json.loads((halves.root / "merged/results.json").read_text())["status"] == "cancelled"
    merge(halves, "merged").assert_passed(4)


@pytest.mark.parametrize("fault", ["def test_it(): assert 0", "import nowhere"])
@pytest.mark.thorough
def test_a_run_of_other_tests_is_no_rerun(project, fault):
    project.write({**FILES, "test_0.py": fault})
    project.run("--out=a", "--", "test_0.py")
    project.run("--out=b", "--", "test_1.py")
    assert_red(merge(project, "a", "b"), "would replace a, but has no test_0.py")
    project.write(FILES)
    project.run("--out=c")
    assert_red(merge(project, "a", "c"), "would replace a, but has other arguments")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_text(path.read_text()[:200]), "b: results.json is damaged"),
        (lambda path: path.write_bytes(b""), "b: results.json is damaged"),
        (lambda path: edit(path, version=2, suites={}), "b: results.json has version 2"),
        (lambda path: path.unlink(), "there are no results in b"),
    ],
)
def test_a_folder_that_cannot_be_read_fails_and_the_rest_is_reported(halves, damage, message):
    damage(halves.root / "b/results.json")
    run = merge(halves, "a", "b")
    assert_red(run, message)
    assert len(run.tests) == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_results_that_went_through_windows_are_read(halves, encoding):
    path = halves.root / "b/results.json"
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    merge(halves, "a", "b").assert_passed(4)


def test_a_killed_run_is_recovered_and_left_as_it_is(project):
    project.write("import time\ndef test_a(): pass\ndef test_b(): time.sleep(600)")
    process = project.start("--out=killed")
    journal = project.root / "killed/journal.jsonl"
    wait_for(lambda: journal.exists() and '"started":"test_it.py::test_b"' in journal.read_text())
    process.kill()
    project.finish(process)
    before = tree(project.root / "killed")
    run = merge(project, "killed")
    assert_red(run, "was cancelled: gpu-test was killed")
    assert run.outcomes == {"test_a": "passed", "test_b": "unfinished"}
    assert tree(project.root / "killed") == before


def test_a_run_that_never_read_its_configuration_fails(halves):
    assert halves.run("--config=absent.yml", "--out=c").code == 2
    run = merge(halves, "a", "b", "c")
    assert_red(run, "c ended in an error")
    assert "remove its folder or leave it out" in run.console


@pytest.mark.parametrize("out", ["all", "all/merged", "all/one", "all/deep/two", "all/one/logs/x"])
def test_out_may_be_among_or_inside_the_inputs(halves, out):
    (halves.root / "all/deep").mkdir(parents=True)
    (halves.root / "a").rename(halves.root / "all/one")
    (halves.root / "b").rename(halves.root / "all/deep/two")
    files = tree(halves.root / "all").items()
    before = {content for name, content in files if name.endswith(("results.json", ".log"))}
    assert len(before) == 4
    for _ in range(3):
        merge(halves, "all", out=out).assert_passed(4)
    assert before <= set(tree(halves.root / "all").values())


@pytest.mark.parametrize("out", ["all", "all/merged"])
def test_an_earlier_merge_does_not_stand_in_for_a_lost_shard(halves, out):
    for name in "ab":
        shutil.copytree(halves.root / name, halves.root / "all" / name)
    merge(halves, "all", out=out).assert_passed(4)
    shutil.rmtree(halves.root / "all/b")
    assert_red(merge(halves, "all", out=out), "shard 2/2 is missing")


def test_jobs_are_put_side_by_side(project):
    project.write(FILES)
    project.run("--platform=cuda", "--out=a")
    project.run("--platform=rocm", "--out=b")
    merge(project, "a", out="first")
    shutil.rmtree(project.root / "first/merged-parts")
    run = merge(project, "b", "first")
    assert (run.code, [len(suite["tests"]) for suite in run.results["suites"]]) == (0, [4, 4])
    assert "default (cuda): 4 passed" in run.console


def test_every_planned_job_has_to_report(halves):
    jobs = [("default", "1/2"), ("default", "2/2")]
    skipped = [{"suite": "docs", "reason": "nothing relevant changed"}]
    halves.write(
        {"plan.json": plan(*jobs, skipped=skipped), "more.json": plan(*jobs, ("qa", "1/1"))}
    )
    run = merge(halves, "a", "b", "--plan=plan.json")
    statuses = [(suite["name"], suite["status"]) for suite in run.results["suites"]]
    assert (run.code, statuses) == (0, [("default", "passed"), ("docs", "skipped")])
    assert_red(merge(halves, "a", "b", "--plan=more.json"), "`qa 1/1` has not reported")
    assert_red(merge(halves, "merged", out="again"), "`qa 1/1` has not reported")
    assert_red(merge(halves, "--plan=plan.json"), "`default 2/2` has not reported")


def test_no_results_are_green_only_by_a_plan_that_skips_everything(project):
    assert_red(merge(project), "there are no results")
    project.write({"plan.json": plan(reason="only docs changed"), "empty.json": ""})
    for folders in [[], ["absent"]]:
        run = merge(project, *folders, "--plan=plan.json")
        assert (run.code, run.results["status"]) == (0, "skipped")
        assert "only docs changed" in run.console
    assert_red(merge(project, "--plan=empty.json"), "not a plan", code=2)


@pytest.mark.parametrize("args", [[], ["--isolate=file"], ["-j2"]])
@pytest.mark.thorough
def test_files_that_give_no_test_still_add_up(project, args):
    skip = "import pytest\npytest.skip('no', allow_module_level=True)"
    project.write({**FILES, "test_empty.py": "", "test_skipped.py": skip})
    for which in "123":
        shard(project, f"{which}/3", f"all/{which}", *args)
    run = merge(project, "all")
    assert (run.code, run.outcomes) == (0, {**PASSED, "test_skipped.py": "skipped"})


def test_scripts_and_commands_add_up(project):
    config = "suites:\n  qa: {run: $PY -m pytest}\n  scripts: {script: 's_*.py'}"
    project.write({**FILES, "s_1.py": "", "s_2.py": "", "gpu-test.yml": config})
    for which in "123":
        assert shard(project, f"{which}/3", f"all/{which}", env={"PY": project.python}) == 0
    merge(project, "all").assert_passed(6)


def test_a_secret_in_env_json_is_masked_even_if_the_config_cannot_be_read(project):
    project.write({"gpu-test.yml": "setup: echo swordfish42; false", "broken.yml": "suites: ["})
    assert project.call("run", "--out", "part").returncode == 1
    secret = json.dumps({"API_TOKEN": "swordfish42"})
    done = project.call("merge", "part", "--config", "broken.yml", "--env-json", secret)
    reason = json.loads((project.root / "gpu-test-results/results.json").read_text())["reason"]
    assert done.returncode == 1 and "echo ***" in reason
    assert "swordfish42" not in reason + done.stdout


@pytest.mark.parametrize(
    ("broken", "other"),
    [("my tests/test_a.py", "t/test_b.py"), ("t/conftest.py", "t_cpu/test_b.py")],
)
@pytest.mark.thorough
def test_a_run_of_other_paths_does_not_redeem_what_could_not_be_collected(project, broken, other):
    project.write({broken: "import nowhere", other: "def test_it(): pass"})
    project.write({"gpu-test.yml": "suites: {it: {pytest: $PATHS}}"})
    assert project.run("--out=a", env={"PATHS": "."}).code == 1
    assert project.run("--out=b", env={"PATHS": other}).code == 0
    assert_red(merge(project, "a", "b"), "would replace a, but has no")


@pytest.mark.parametrize(
    "part",
    [
        ["test_0.py"],
        ["--", "-k", "test_0"],
        ["--", "-s"],
        ["--no-setup"],
        ["--order=likely-failures"],
        ["--config=other.yml"],
    ],
)
def test_only_a_run_with_the_same_arguments_replaces_another(project, part):
    project.write({**FILES, "gpu-test.yml": "setup: test -e built", "other.yml": ""})
    assert project.run("--out=a").code == 1
    project.write({"built": ""})
    assert project.run("--out=b", *part).code == 0
    assert_red(merge(project, "a", "b"), "would replace a, but has other arguments")
    assert project.run("--out=b", "--", "-xv", "--basetemp=../other").code == 0
    assert merge(project, "a", "b").code == 0


def test_a_run_with_other_variables_from_a_flag_is_no_rerun(project):
    project.write("import os\ndef test(): assert os.environ['B'] == '0'")
    for value in "10":
        project.run(f"--out={value}", "--env-json", f'{{"B": {value}}}')
    assert_red(merge(project, "1", "0"), "would replace 1, but has other arguments")


def test_a_failure_outside_the_tests_is_redeemed_only_by_the_same_command(project):
    project.write({"a.py": "", "b.py": "import os; assert os.environ['FILES'] != '*.py'"})
    project.write({"gpu-test.yml": "suites: {it: {script: $FILES}}"})
    for out, files in {"first": "*.py", "other": "a.py", "same": "?.py"}.items():
        project.run(f"--out={out}", env={"FILES": files})
    assert_red(merge(project, "first", "other"), "b.py failed in first")
    assert merge(project, "first", "same").code == 0


def test_on_buildkite_the_test_merge_that_is_checked_out_is_the_jobs_commit(project, recorder):
    project.write(FILES)
    head = enter_pull_request(project, recorder)
    project.env = {name: value for name, value in project.env.items() if "GITHUB_" not in name}
    project.env.update(BUILDKITE="true", BUILDKITE_COMMIT=head, BUILDKITE_PULL_REQUEST="7")
    shard(project, "1/1", "part")
    assert_red(merge(project, "part"), "but this CI job is for")
    project.env["BUILDKITE_PULL_REQUEST_USING_MERGE_REFSPEC"] = "true"
    merge(project, "part").assert_passed(4)
    project.env["BUILDKITE_COMMIT"] = "1" * 40
    assert_red(merge(project, "part"), "but this CI job is for")
