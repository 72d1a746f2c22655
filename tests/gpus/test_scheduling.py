"""Leases, the `gpus` and `serial` marks, and cards that fail during a run, on a fake driver."""

import itertools
import json
import signal

import pytest

from support.fake_gpus import GIB

# Every test that runs notes when it did, and on which cards.
CONFTEST = """
    import json, os, time, fake_gpu, pytest

    @pytest.fixture(autouse=True)
    def note(request):
        entry = {"name": request.node.name, "cards": fake_gpu.cards(), "start": time.monotonic()}
        yield
        entry.update(end=time.monotonic(), names=os.environ.get("CUDA_VISIBLE_DEVICES"))
        with open("notes", "a") as file:
            file.write(json.dumps(entry) + "\\n")

    @pytest.fixture
    def meet(request):
        def meet(count):
            os.makedirs("met", exist_ok=True)
            open(f"met/{request.node.name}", "w").close()
            while len(os.listdir("met")) < count:
                time.sleep(0.01)
        return meet
"""


def write(project, tests, config=""):
    project.write({"conftest.py": CONFTEST, "test_it.py": tests, "gpu-test.yml": config})


def notes(project):
    return [json.loads(line) for line in project.lines("notes")]


def overlaps(project):
    pairs = itertools.combinations(notes(project), 2)
    return [(a, b) for a, b in pairs if a["start"] < b["end"] and b["start"] < a["end"]]


def simultaneous_tests(count):
    """Tests that pass only if all of them run at once."""
    return f"import pytest\n@pytest.mark.parametrize('n', range({count}))\ndef test(n, meet): meet({count})"


@pytest.mark.parametrize(
    ("cards", "args", "leases"),
    [
        (8, "--gpus-per-worker 1", [[card] for card in range(8)]),
        (8, "--gpus-per-worker 3", [[0, 1, 2], [3, 4, 5]]),
        (8, "--gpus-per-worker 1 -j 2", [[0], [1]]),
        (2, "--gpus-per-worker 0.5", [[0], [0], [1], [1]]),
        (2, "-j 2", [[0, 1], [0, 1]]),
    ],
)
@pytest.mark.thorough
def test_as_many_workers_start_as_fit_and_each_sees_its_lease(project, gpus, cards, args, leases):
    gpus.plug(cards)
    write(project, simultaneous_tests(len(leases)))
    run = project.run("--timeout", "60", *args.split())
    run.assert_passed(len(leases))
    assert sorted(note["cards"] for note in notes(project)) == leases

    workers = {worker["number"]: worker["gpus"] for worker in run.results["suites"][0]["workers"]}
    for note in notes(project):
        assert workers[run.tests[note["name"]]["worker"]] == [str(card) for card in note["cards"]]


def test_a_lease_is_a_subset_of_the_names_that_the_job_was_given(project, gpus):
    gpus.plug(8)
    names = [gpus.uuid(5), gpus.uuid(2)[:12]]
    write(
        project,
        simultaneous_tests(2),
        f"suites: {{a: {{pytest: ., gpus-per-worker: 1, env: {{CUDA_VISIBLE_DEVICES: '{','.join(names)}'}}}}}}",
    )
    project.run("--timeout", "60").assert_passed(2)
    assert {note["names"]: note["cards"] for note in notes(project)} == {
        names[0]: [5],
        names[1]: [2],
    }


@pytest.mark.oldest_python
def test_a_library_that_reads_the_variable_on_import_sees_each_lease(project, gpus):
    gpus.plug(2)
    project.install({"vendor.py": "import os\nSEEN = os.environ.get('CUDA_VISIBLE_DEVICES')"})
    check = "; assert vendor.SEEN == os.environ['CUDA_VISIBLE_DEVICES']"
    write(project, "import os, vendor\n" + simultaneous_tests(2) + check)
    project.run("--timeout", "60", "--gpus-per-worker", "1").assert_passed(2)


MIXED = """
    import time, pytest
    @pytest.mark.parametrize("n", range(24))
    def test_small(n): time.sleep(0.1)
    @pytest.mark.gpus(2)
    @pytest.mark.parametrize("n", range(4))
    def test_pair(n): time.sleep(0.1)
    @pytest.mark.gpus(n=4)
    def test_all(): time.sleep(0.1)
    @pytest.mark.serial
    def test_alone(): time.sleep(0.3)
    @pytest.mark.gpus(5)
    def test_too_big(): pass
"""


@pytest.mark.parametrize("args", ["1", "0.5", "1 --isolate file"])
@pytest.mark.thorough
def test_marked_tests_get_what_they_ask_for_and_nobody_else_has_it(project, gpus, args):
    gpus.plug(4)
    write(project, MIXED)
    run = project.run("--gpus-per-worker", *args.split(), "--", "--strict-markers")
    assert (run.code, list(run.outcomes.values()).count("passed")) == (0, 30)
    assert run.tests["test_too_big"]["message"] == "needs 5 GPUs, and this machine has 4"

    sizes = {"test_small": 1, "test_pair": 2, "test_all": 4, "test_alone": 1}
    assert {(note["name"].split("[")[0], len(note["cards"])) for note in notes(project)} == {
        *sizes.items()
    }
    for a, b in overlaps(project):
        assert "test_alone" not in (a["name"], b["name"])
        may_share = args == "0.5" and len(a["cards"]) == len(b["cards"]) == 1
        assert may_share or not set(a["cards"]) & set(b["cards"])
    if "isolate" not in args:
        order = [note["name"] for note in sorted(notes(project), key=lambda note: note["start"])]
        assert order[:2] == ["test_alone", "test_all"]


def test_without_leases_a_marked_test_runs_in_the_one_ordinary_worker(project, gpus):
    gpus.plug(4)
    write(project, MIXED)
    run = project.run("--", "-k", "not small")
    assert (run.code, len(run.results["suites"][0]["workers"])) == (0, 1)
    assert {(note["names"], len(note["cards"])) for note in notes(project)} == {(None, 4)}


@pytest.mark.oldest_python
def test_a_serial_test_runs_alone_on_a_machine_with_no_gpu(project, gpus):
    write(project, MIXED)
    run = project.run("-j", "3", "--gpus-per-worker", "1")
    assert (run.code, run.outcomes["test_alone"], run.outcomes["test_all"]) == (
        0,
        "passed",
        "skipped",
    )
    assert "there is no GPU to share out" in run.console
    assert all("test_alone" not in (a["name"], b["name"]) for a, b in overlaps(project))


@pytest.mark.oldest_python
def test_too_few_gpus_can_be_a_failure_but_a_skip_mark_still_holds(project, gpus):
    gpus.plug(1)
    tests = """
        import pytest
        pytestmark = pytest.mark.gpus(2)
        def test_wanted(): pass
        @pytest.mark.skip
        def test_skipped(): pass
    """
    write(project, tests, "too-few-gpus: fail")
    run = project.run()
    assert (run.code, run.outcomes) == (1, {"test_wanted": "failed", "test_skipped": "skipped"})
    assert "needs 2 GPUs" in run.tests["test_wanted"]["message"]


def test_a_machine_too_small_for_one_worker_is_refused(project, gpus):
    gpus.plug(1)
    run = project.run("--gpus-per-worker", "2")
    assert run.code == 2
    assert "each worker needs 2 GPUs, and this machine has 1" in run.console


ENDINGS = {
    "crash": "os.abort()",
    "timeout": "time.sleep(600)",
    "device error": "raise RuntimeError('CUDA error: uncorrectable ECC error encountered')",
}


def breaking(ending, condition="not os.path.exists('broken')"):
    """Tests of which one breaks its GPU and then runs `ending`, by default on its first attempt only."""
    limit = 2 if ending == ENDINGS["timeout"] else 120
    return f"""
        import os, time, fake_gpu, pytest
        @pytest.mark.timeout({limit}, method="thread")
        def test_unlucky():
            if {condition}:
                with open("broken", "a") as file: print(fake_gpu.cards()[0], file=file)
                fake_gpu.fail("ecc")
                {ending}
        @pytest.mark.parametrize("n", range(4))
        def test_other(n): pass
    """


@pytest.mark.parametrize("args", [["--gpus-per-worker", "1"], []], ids=["leases", "one worker"])
@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
@pytest.mark.thorough
def test_a_card_that_fails_is_blamed_and_withdrawn_for_the_whole_run(project, gpus, ending, args):
    gpus.plug(2)
    write(project, breaking(ending), "suites: {a: {pytest: .}, b: {pytest: -k other}}")
    run = project.run(*args)
    first, second = run.results["suites"]
    assert run.code == 0
    verdicts = {(test["outcome"], test["attempts"], test["flaky"]) for test in first["tests"]}
    assert (len(first["tests"]), verdicts) == (5, {("passed", 1, False)})

    [card] = project.lines("broken")
    assert f"GPU {card} is sick" in first["warnings"][0]
    assert "ECC" in first["warnings"][0]
    assert "test_unlucky" in first["warnings"][1]
    assert f"GPU {card} is sick" in (run.out / "summary.md").read_text()
    assert {tuple(worker["gpus"]) for worker in second["workers"]} == {(str(1 - int(card)),)}


@pytest.mark.plugins
@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
@pytest.mark.thorough
def test_on_a_healthy_card_the_test_is_to_blame(project, gpus, ending):
    gpus.plug(2)
    write(project, breaking(ending).replace('fake_gpu.fail("ecc")', "pass"))
    run = project.run("--gpus-per-worker", "1")
    assert (run.code, run.outcomes["test_unlucky"]) == (1, "failed")
    assert (len(project.lines("broken")), run.results["suites"][0]["warnings"]) == (1, [])


@pytest.mark.parametrize("args", [["--gpus-per-worker", "1"], []], ids=["leases", "one worker"])
@pytest.mark.thorough
def test_a_test_left_with_no_usable_gpu_exits_3(project, gpus, args):
    gpus.plug(2)
    write(project, breaking("os.abort()", condition="True"))
    run = project.run(*args)
    assert (run.code, run.results["status"]) == (3, "error")
    assert (run.tests["test_unlucky"]["outcome"], run.tests["test_unlucky"]["cause"]) == (
        "unfinished",
        "device",
    )
    assert "GPUs 0, 1 are sick" in run.results["reason"]


@pytest.mark.parametrize(
    "args", [["--gpus-per-worker", "1", "--retries", "1"], []], ids=["leases", "one worker"]
)
@pytest.mark.thorough
def test_a_big_test_is_not_skipped_because_a_card_was_withdrawn(project, gpus, args):
    gpus.plug(2)
    write(
        project,
        breaking("os.abort()").replace(
            "def test_unlucky", "@pytest.mark.gpus(2)\n        def test_unlucky"
        ),
    )
    run = project.run(*args)
    assert (run.code, run.outcomes["test_unlucky"]) == (3, "unfinished")
    assert list(run.outcomes.values()).count("passed") == 4


@pytest.mark.parametrize(
    ("suite", "way_out"),
    [
        ("run: $GPU_TEST_PYTHON -m pytest later.py", "self.skipTest('needs 2 GPUs')"),
        ("script: later.py", "self.skipTest('needs 2 GPUs')"),
        ("pytest: later.py", "pytest.xfail('needs 2 GPUs')"),
        ("pytest: later.py", "with self.subTest(): self.skipTest('')"),
    ],
)
@pytest.mark.thorough
def test_a_later_suite_does_not_pass_for_want_of_a_withdrawn_card(project, gpus, suite, way_out):
    gpus.plug(2)
    write(project, breaking("os.abort()"), f"suites:\n  a: {{pytest: .}}\n  b: {{{suite}}}")
    later = f"""
        import unittest, pytest
        class It(unittest.TestCase):
            def test(self):
                {way_out}
        if __name__ == "__main__": unittest.main()
    """
    project.write({"later.py": later})
    run = project.run()
    assert (run.code, [it["status"] for it in run.results["suites"]]) == (3, ["passed", "error"])


def test_a_suite_does_not_go_on_with_fewer_gpus_than_it_requires(project, gpus):
    gpus.plug(2)
    write(project, breaking("os.abort()"), "require: {gpus: 2}")
    project.install({"torch/__init__.py": "raise ModuleNotFoundError('torch', name='torch')"})
    run = project.run()
    assert (run.code, set(run.outcomes.values())) == (3, {"unfinished"})


@pytest.mark.parametrize(("needed", "code"), [(1, 0), (2, 3)])
@pytest.mark.thorough
def test_a_later_probe_goes_on_without_a_withdrawn_card_if_it_can(project, gpus, needed, code):
    gpus.plug(2)
    later = f"{{pytest: -k other, require: {{gpus: {needed}, free-memory: 1GiB, unmet: skip}}}}"
    write(project, breaking("os.abort()"), f"suites: {{a: {{pytest: .}}, b: {later}}}")
    project.install({"torch/__init__.py": "raise ModuleNotFoundError('torch', name='torch')"})
    run = project.run()
    second = run.results["suites"][1]
    assert (run.code, second["status"]) == (code, "error" if code else "passed")
    assert [worker["gpus"] for worker in second["workers"]] == ([] if code else [["1"]])


@pytest.mark.parametrize("lost", [0, 1])
@pytest.mark.thorough
def test_no_test_gets_an_index_that_no_longer_selects_its_card(project, gpus, lost):
    gpus.plug(2)
    tests = f"""
        import os, pathlib, fake_gpu, pytest

        @pytest.mark.serial
        @pytest.mark.gpus({lost + 1})
        def test_unlucky():
            if not os.path.exists("broken"):
                open("broken", "w").close()
                pathlib.Path(os.environ["FAKE_GPUS"], "{lost}", "fault").write_text("absent")
                os.abort()

        def test_other(): pass
    """
    write(project, tests)
    run = project.run("--gpus-per-worker", "1")
    assert (run.code, run.outcomes["test_unlucky"]) == (3, "unfinished")
    assert run.outcomes["test_other"] == ("passed" if lost == 1 else "unfinished")


@pytest.mark.parametrize(
    ("xid", "outcome", "is_withdrawn"),
    [(31, "failed", False), (94, "passed", False), (119, "passed", True)],
)
@pytest.mark.thorough
def test_an_xid_tells_the_hardwares_fault_from_the_tests(project, gpus, xid, outcome, is_withdrawn):
    gpus.plug(2)
    write(project, breaking("os.abort()").replace('fail("ecc")', f"xid({xid})"))
    run = project.run()
    test = run.tests["test_unlucky"]
    assert (test["outcome"], test["attempts"]) == (outcome, 1)
    assert ("is sick" in run.console, f"Xid {xid}" in run.console) == (is_withdrawn, xid != 31)


def test_the_health_check_can_be_overruled_or_given_a_time(project, gpus):
    gpus.plug(1)
    gpus.fail(0, "ecc")
    write(
        project, "import os\ndef test_crash(): os.abort()\ndef test(): pass", "health-check: false"
    )
    run = project.run()
    assert (run.code, run.outcomes) == (1, {"test_crash": "failed", "test": "passed"})

    gpus.fail(0, "hang")
    project.write({"gpu-test.yml": "health-check: 2s"})
    run = project.run("--deadline", "25s")
    assert run.code == 3


def test_a_cancel_does_not_wait_for_a_check_that_hangs(project, gpus):
    gpus.plug(1)
    write(project, breaking("os.abort()").replace('"ecc"', '"hang"'))
    process = project.start()
    project.wait_for(gpus.state / "0/hung")
    process.send_signal(signal.SIGTERM)
    run = project.finish(process)
    assert (run.code, run.tests["test_unlucky"]["cause"]) == (143, "crash")


def test_peak_memory_is_the_workers_own_with_its_children(project, gpus):
    gpus.plug(1)
    gpus.hold(0, 7 * GIB)
    tests = f"""
        import os, subprocess, sys, time, fake_gpu
        def test():
            fake_gpu.use({GIB})
            child = "import fake_gpu, time; fake_gpu.use({2 * GIB}); time.sleep(3)"
            subprocess.run([sys.executable, "-c", child])
    """
    write(project, tests)
    [worker] = project.run().results["suites"][0]["workers"]
    assert worker["peak_gpu_memory"] == 3 * GIB


@pytest.mark.oldest_python
def test_torch_tells_the_peak_where_the_driver_does_not_know_the_process(project, gpus):
    gpus.plug(2)
    cuda = """
        def is_initialized(): return True
        def device_count(): return 2
        def max_memory_reserved(device): return 100 + device
    """
    project.install({"torch/__init__.py": "from . import cuda", "torch/cuda.py": cuda})
    write(project, "import torch\ndef test(): pass")
    [worker] = project.run().results["suites"][0]["workers"]
    assert worker["peak_gpu_memory"] == 201


def test_too_few_gpus_fail_a_test_that_would_xfail_or_skip_itself(project):
    tests = """
        import pytest
        pytestmark = pytest.mark.gpus(64)
        @pytest.fixture
        def world(): pytest.skip("too few")
        @pytest.mark.xfail
        def test_xfail(): pass
        def test_fixture(world): pass
        def test_slow(world): pass
    """
    hook = "import pytest\ndef pytest_runtest_setup(item): item.name == 'test_slow' and pytest.skip('')"
    project.write({"gpu-test.yml": "too-few-gpus: fail", "test_it.py": tests, "conftest.py": hook})
    expected = {"test_xfail": "failed", "test_fixture": "error", "test_slow": "skipped"}
    assert project.run().outcomes == expected
