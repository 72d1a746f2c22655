"""`concurrent-suites` and `max-gpus`, and jobs that take turns, on a fake driver."""

import fcntl
import itertools
import json
import signal
import subprocess

import pytest

from support.run import exit_code_of, wait_for

# Each test notes its suite, its cards and its times. `MEET` is how many have to run at once.
TESTS = """
    import json, os, time, fake_gpu, pytest

    def test():
        suite = os.environ["SUITE"]
        entry = {"suite": suite, "cards": fake_gpu.cards(), "start": time.monotonic()}
        if len(entry["cards"]) < int(os.environ.get("NEEDS", 1)):
            pytest.skip()
        os.makedirs(f"met/{suite}", exist_ok=True)
        while len(os.listdir("met")) < int(os.environ.get("MEET", 0)):
            time.sleep(0.01)
        print("output of", suite)
        time.sleep(0.2)
        with open("notes", "a") as file:
            print(json.dumps({**entry, "end": time.monotonic()}), file=file)
        assert "FAILS" not in os.environ
"""
LEASES = {"gpus-per-worker": 1, "workers": 1}


def write(project, suites, **keys):
    for name, suite in suites.items():
        suite.update(env={"SUITE": name, **suite.get("env", {})})
        suite.update({} if "run" in suite else {"pytest": "-s"})
    config = {"concurrent-suites": True, "timeout": "60s", "suites": suites, **keys}
    project.write({"test_it.py": TESTS, "gpu-test.yml": json.dumps(config)})


def notes(project):
    return {note["suite"]: note for note in map(json.loads, project.lines("notes"))}


def overlaps(project):
    pairs = itertools.combinations(sorted(notes(project).items()), 2)
    return {x + y for (x, a), (y, b) in pairs if a["start"] < b["end"] and b["start"] < a["end"]}


def statuses(run):
    return [suite["status"] for suite in run.results["suites"]]


def test_bounded_suites_overlap_on_cards_of_their_own_and_the_others_run_alone(project, gpus):
    gpus.plug(4)
    meet = {"env": {"MEET": 3}}
    script = f"test $GPU_COUNT = 1 && {project.python} -m pytest -s"
    suites = {
        "a": {"max-gpus": 2, **meet},
        "b": {**LEASES, **meet},
        "c": {"run": script, "max-gpus": 1, **meet},
        "d": {},
        "e": {"max-gpus": 1},
    }
    write(project, suites)
    run = project.run()
    assert (run.code, overlaps(project)) == (0, {"ab", "ac", "bc"})
    cards = {suite: note["cards"] for suite, note in notes(project).items()}
    assert cards == {"a": [0, 1], "b": [2], "c": [3], "d": [0, 1, 2, 3], "e": [0]}
    assert notes(project)["d"]["end"] < notes(project)["e"]["start"]
    for suite in suites:
        piece = run.console.split(f"Suite {suite}\n")[1].split("Suite ")[0]
        assert f"output of {suite}" in piece and piece.count("output of") == 1


def test_a_last_pass_waits_for_the_whole_machine(project, gpus):
    gpus.plug(2)
    needs_both = {**LEASES, "env": {"NEEDS": 2}}
    write(project, {"a": dict(needs_both), "b": dict(needs_both), "c": {"max-gpus": 1}})
    assert (project.run().code, overlaps(project)) == (0, set())
    assert [notes(project)[suite]["cards"] for suite in "ab"] == [[0, 1], [0, 1]]


def test_steps_wait_for_the_running_tests_and_keep_to_max_gpus(project, gpus):
    gpus.plug(2)
    step = 'test -s notes && test "$CUDA_VISIBLE_DEVICES" = 0'
    write(project, {"a": {"max-gpus": 1}, "b": {"max-gpus": 1, "setup": [step]}})
    assert statuses(project.run()) == ["passed", "passed"]


@pytest.mark.parametrize(("cards", "concurrent"), [(0, True), (2, False)])
@pytest.mark.thorough
def test_suites_take_turns_with_no_gpu_or_without_the_key(project, gpus, cards, concurrent):
    gpus.plug(cards)
    suites = {name: {"max-gpus": 1, "env": {"NEEDS": 0}} for name in "ab"}
    write(project, suites, **{"concurrent-suites": concurrent})
    assert (project.run().code, overlaps(project)) == (0, set())


def test_fail_fast_starts_no_suite_that_was_waiting(project, gpus):
    gpus.plug(1)
    write(project, {"a": {"max-gpus": 1, "env": {"FAILS": 1}}, "b": {"max-gpus": 1}})
    assert statuses(project.run("--fail-fast")) == ["failed", "skipped"]


@pytest.mark.thorough
def test_a_cancel_ends_the_running_and_the_waiting(project, gpus):
    gpus.plug(2)
    write(project, {name: {**LEASES, "env": {"MEET": 3}} for name in "abc"})
    process = project.start()
    project.wait_for("met/a")
    project.wait_for("met/b")
    process.send_signal(signal.SIGTERM)
    run = project.finish(process)
    assert (run.code, statuses(run)) == (143, ["cancelled"] * 3)


@pytest.mark.parametrize("keys", [LEASES, {"max-gpus": 1}], ids=["leases", "max-gpus"])
@pytest.mark.thorough
def test_a_card_that_one_suite_finds_sick_is_kept_from_the_next(project, gpus, keys):
    gpus.plug(2)
    write(project, {"a": dict(LEASES), "b": {**keys, "setup": ["true"]}})
    breaks = "import os, fake_gpu\ndef test(): 0 in fake_gpu.cards() and (fake_gpu.fail('ecc'), os.abort())"
    project.write({"test_breaks.py": breaks})
    assert (project.run().code, notes(project)["b"]["cards"]) == (0, [1])


@pytest.mark.plugins
def test_no_suite_passes_pytest_covs_threshold_with_the_lines_of_another(project, gpus):
    gpus.plug(2)
    write(project, {name: {"max-gpus": 1, "env": {"MEET": 2}} for name in "ab"})
    halves = "import os\nif os.environ['SUITE'] == 'a':\n x = 1\nelse:\n x = 2\n"
    project.write({"lib/halves.py": halves, "conftest.py": "import lib.halves"})
    run = project.run("-j", "2", "--", "--cov=lib", "--cov-fail-under=100")
    assert statuses(run) == ["failed", "failed"]
    assert run.console.count("75") >= 2


@pytest.mark.plugins
@pytest.mark.parametrize(
    "work",
    [
        {"run": "python -m pytest --cov"},
        {"args": "--cov --cov-append"},
        {"env": {"COVERAGE_FILE": "own"}},
    ],
)
def test_suites_that_share_coverage_data_do_not_overlap(project, gpus, work):
    gpus.plug(2)
    write(project, {name: {"max-gpus": 1, **work} for name in "ab"})
    assert (project.run().code, overlaps(project)) == (0, set())


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("max-gpus: 0", "1 or more"),
        ("max-gpus: 1.5", "1 or more"),
        ("max-gpus: 1, gpus-per-worker: 2", "`gpus-per-worker` is 2"),
        ("max-gpus: 1, require: {gpus: 2}", "`require.gpus` is 2"),
    ],
)
def test_a_wrong_max_gpus_is_refused_before_any_set_up(project, gpus, keys, words):
    gpus.plug(2)
    project.write({"gpu-test.yml": f"setup: [mkdir ran]\nsuites:\n  a: {{pytest: ., {keys}}}"})
    run = project.run()
    assert (run.code, (project.root / "ran").exists()) == (2, False)
    assert all(text in run.console for text in ("gpu-test.yml:3", "hint:", words))


@pytest.mark.parametrize(
    ("keys", "together"), [({}, set()), ({"max-gpus": 1, "env": {"MEET": 2}}, {"ab"})]
)
@pytest.mark.thorough
def test_jobs_that_wait_never_have_one_card_though_they_start_together(
    project, gpus, keys, together
):
    gpus.plug(2)
    write(project, {name: dict(keys) for name in "ab"}, require={"gpus": 1, "wait": "2m"})
    project.install({"torch/__init__.py": "raise ModuleNotFoundError('torch', name='torch')"})
    command = [project.binary, "run", "-p", project.python, "-i"]
    options = {"cwd": project.root, "env": project.env}
    jobs = [subprocess.Popen([*command, name, "--out", name], **options) for name in "ab"]
    assert (list(map(exit_code_of, jobs)), overlaps(project)) == ([0, 0], together)
    wait_for(lambda: not project.processes())
    assert not together or notes(project)["a"]["cards"] != notes(project)["b"]["cards"]


@pytest.mark.parametrize(("keys", "code"), [({}, 2), ({"max-gpus": 1}, 0)])
@pytest.mark.thorough
def test_a_job_that_waits_does_not_settle_for_fewer_cards_than_it_sees(project, gpus, keys, code):
    gpus.plug(2)
    write(project, {"a": dict(keys)}, require={"wait": "1s"})
    with open(project.folder / f"gpu-test-{gpus.uuid(0)}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run = project.run()
    assert (run.code, "another job's turn" in run.console) == (code, code == 2)
