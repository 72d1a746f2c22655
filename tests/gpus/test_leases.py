"""A suite has the same tests and outcomes with leases as without, and sharing a card is safe."""

import json

import pytest

from support.fake_gpus import GIB
from support.run import wait_for

HEAD = """
import functools, os, types, unittest, fake_gpu, pytest
COUNT = len(fake_gpu.cards())
def note(name):
    with open("notes", "a") as file: print(name, len(fake_gpu.cards()), file=file)
"""
BY_COUNT = {
    "test_it.py": HEAD
    + """
def test_plain(): note("plain")
@pytest.mark.skip
def test_never(): pass
@pytest.mark.skipif(COUNT < 2, reason="")
def test_mark(): assert False
@pytest.mark.skipif("not os.path.exists('notes') or COUNT < 2")
def test_text(): assert False
@pytest.mark.skipif("COUNT > 1")
def test_text_for_one(): assert False
@pytest.mark.skipif(COUNT > 1, reason="")
def test_only_on_one(): assert False
@pytest.mark.xfail(COUNT < 2, reason="")
def test_xfail(): assert False
@pytest.fixture
def pair():
    if COUNT < 2: pytest.skip()
def test_fixture(pair): pass
@pytest.mark.parametrize("size", [COUNT])
def test_id(size): pass
@pytest.mark.parametrize("devices", [list(range(COUNT))])
def test_same_id(devices): assert len(devices) == 1
@pytest.mark.parametrize("config", [types.SimpleNamespace(**{f"k{n}": 0 for n in range(40)}, is_parallel=COUNT > 1)])
def test_object(config): assert not config.is_parallel
@pytest.mark.gpus(COUNT - 1)
def test_computed_mark(): assert COUNT < 3
@pytest.mark.xfail(raises=OSError)
def test_own_xfail():
    if COUNT < 2: pytest.xfail()
    assert False
@pytest.mark.xfail(strict=True)
def test_strict(): assert COUNT > 1
@pytest.mark.xfail(raises=OSError)
def test_raises(): raise OSError if COUNT < 2 else KeyError
def test_own_mark(request):
    if COUNT < 2: request.applymarker(pytest.mark.xfail)
    assert COUNT < 2
def test_our_words():
    if COUNT < 2: pytest.skip(f"needs 2 GPUs, and this machine has {COUNT}")
def test_second_gpu():
    if COUNT < 2: raise RuntimeError("CUDA error: invalid device ordinal")
class Old(unittest.TestCase):
    @unittest.skipIf(COUNT < 2, "")
    def test_decorator(self): self.fail()
    def test_expected_failure(self): pass
if COUNT > 1: unittest.expectedFailure(Old.test_expected_failure)
def case(devices):
    def test(self): assert devices == [0]
    return test
for number, devices in enumerate([[0], list(range(COUNT))]):
    setattr(Old, f"test_numbered_{number}", case(devices))
class Wrapped(unittest.TestCase):
    def __init__(self, name):
        super().__init__(name)
        method = getattr(self, name, None)
        if method: setattr(self, name, types.MethodType(functools.wraps(method)(lambda _: method()), self))
    def test_deep(self, case=({"mesh": {"devices": [COUNT]}},)): assert "[1]" in str(case)
class TestWorld_1:
    size = COUNT
    def test_world(self): assert self.size == 1
@unittest.skip("")
class TestPlain:
    def test(self): assert COUNT < 2 and pytest.skip()
@pytest.mark.filterwarnings("error" if COUNT > 1 else "ignore")
def test_other_mark(): __import__("warnings").warn("old")
""",
    "test_skips.py": HEAD + "if COUNT < 2: pytest.skip(allow_module_level=True)\ndef test(): 1 / 0",
    "test_insists.py": HEAD + "assert COUNT > 1\ndef test(): pass",
}


@pytest.mark.parametrize(
    "args",
    [
        pytest.param("1", marks=pytest.mark.oldest_python),
        *("0.5 -j 3", "1 -j 1", "1 --isolate file", "1 --isolate test"),
    ],
)
@pytest.mark.thorough
def test_tests_that_depend_on_the_count_end_as_without_leases(project, gpus, args):
    gpus.plug(3)
    project.write(BY_COUNT)
    without = project.run().outcomes
    run = project.run("--gpus-per-worker", *args.split(), "--", "--junitxml=own.xml")
    assert (run.code, run.outcomes) == (1, without)
    assert project.lines("notes") == ["plain 3", "plain 1"]
    assert {test["attempts"] for test in run.tests.values()} == {1}
    assert (project.root / "own.xml").read_text().count("<testcase ") == len(without)


@pytest.mark.parametrize(
    ("conftest", "argument"),
    [
        ("if COUNT < 2: pytest.exit('too few')", "."),
        ("assert COUNT > 1", "."),
        ("", "test_it.py::test[2]"),
    ],
)
@pytest.mark.thorough
def test_a_pytest_that_refuses_a_lease_gets_all_gpus(project, gpus, conftest, argument):
    gpus.plug(2)
    test = "@pytest.mark.parametrize('n', [COUNT])\ndef test(n): pass"
    project.write({"conftest.py": HEAD + conftest, "test_it.py": HEAD + test})
    run = project.run("--gpus-per-worker", "1", "--", argument)
    assert (run.code, run.outcomes) == (0, {"test[2]": "passed"})


def test_the_last_pass_does_not_redeem_a_flaky_test_for_one_that_depends_on_it(project, gpus):
    gpus.plug(2)
    conftest = """
failed = []
def pytest_configure(config): config.addinivalue_line("markers", "incremental")
def pytest_runtest_makereport(call): call.excinfo and failed.append(call)
def pytest_runtest_setup(): failed and pytest.xfail("an earlier test failed")
"""
    tests = """
@pytest.mark.incremental
class TestIt:
    def test_first(self): os.path.exists("tried") or open("tried", "w").fail()
    def test_second(self): pass
"""
    project.write({"conftest.py": HEAD + conftest, "test_it.py": HEAD + tests})
    outcomes = project.run("--gpus-per-worker", "1").outcomes
    assert outcomes == {"TestIt::test_first": "failed", "TestIt::test_second": "xfailed"}


def test_a_quarantined_failure_under_a_lease_does_not_skip_a_dependent_test(project, gpus):
    gpus.plug(2)
    tests = """
passed = []
def test_first(): assert COUNT == 2; passed.append(1)
@pytest.mark.depends(on=["test_first"])
def test_second(): assert not (passed or pytest.skip())
"""
    project.write({"test_it.py": HEAD + tests, "gpu-test.yml": "quarantine: ['*::test_first']"})
    assert project.run("--gpus-per-worker", "1").outcomes["test_second"] == "failed"


def test_a_file_that_needs_more_gpus_does_not_explain_a_failed_session(project, gpus):
    gpus.plug(2)
    conftest = """
def pytest_sessionfinish(session):
    if COUNT == 1: session.exitstatus = 1
"""
    files = {"conftest.py": conftest, "test_a.py": "assert COUNT > 1", "test_b.py": "def test(): 1"}
    project.write({name: HEAD + text for name, text in files.items()})
    assert project.run("--gpus-per-worker", "1").code == 1


@pytest.mark.parametrize("args", [["--gpus-per-worker", "1"], []], ids=["leases", "one worker"])
@pytest.mark.thorough
def test_a_test_is_not_skipped_for_want_of_a_card_that_fell_sick(project, gpus, args):
    gpus.plug(2)
    tests = """
@pytest.mark.skipif(COUNT < 2, reason="")
def test_breaks(): fake_gpu.fail("ecc"); os.abort()
@pytest.mark.skipif(COUNT < 2, reason="needs 2 GPUs")
def test_later(): pass
@pytest.mark.skip(reason="slow")
def test_never(): pass
"""
    project.write(HEAD + tests)
    run = project.run(*args)
    outcomes = {"test_breaks": "unfinished", "test_later": "unfinished", "test_never": "skipped"}
    assert (run.code, run.outcomes) == (3, outcomes)


def test_skips_by_mark_cost_no_last_pass(project, gpus):
    gpus.plug(2)
    marks = ("skip", "xfail(run=False)", "gpus(9)")
    project.write(HEAD + "".join(f"@pytest.mark.{m}\ndef test_{m[0]}(): pass\n" for m in marks))
    suite = project.run("--gpus-per-worker", "1").results["suites"][0]
    sizes = {worker["number"]: len(worker["gpus"]) for worker in suite["workers"]}
    assert [sizes[test["worker"]] for test in suite["tests"]] == [1, 1, 1]


def test_the_history_spares_a_test_the_try_with_a_lease_and_a_warning_advises_a_mark(project, gpus):
    gpus.plug(4)
    project.write(HEAD + "def test():\n note('ran')\n if COUNT < 2: pytest.skip()")
    for _ in range(2):
        run = project.run("--gpus-per-worker", "1", "--history", "history.json")
        assert (run.code, run.tests["test"]["needed_all_gpus"]) == (0, True)
    assert project.lines("notes") == ["ran 1", "ran 4", "ran 4"]
    assert "gpus(2)" in (run.out / "summary.md").read_text()


def test_the_world_size_of_a_projects_own_class_is_its_lease_but_skips_nothing(project, gpus):
    gpus.plug(4)
    tests = """
class TestOwn:
    is_dist_test, world_size = True, [2, 3]
    def test_list(self): note("list")
    @pytest.mark.world_size(2)
    def test_mark(self): note("mark")
    @pytest.mark.world_size(5)
    def test_on_cpus(self): pass
"""
    project.write(HEAD + tests)
    project.run("--gpus-per-worker", "1").assert_passed(3)
    assert sorted(project.lines("notes")) == ["list 3", "mark 2"]


@pytest.mark.torch
def test_a_numpy_integer_that_is_made_from_the_count_is_compared(project, gpus):
    gpus.plug(2)
    text = """
import numpy
@pytest.mark.parametrize("ranks", [numpy.minimum(COUNT, 4)], ids=["most"])
def test(ranks): assert ranks == 1
"""
    project.write(HEAD + text)
    assert project.run("--gpus-per-worker", "1").outcomes == {"test[most]": "failed"}


def test_a_script_file_that_skips_under_a_lease_goes_on_with_all_gpus(project, gpus):
    gpus.plug(2)
    text = """
class T(unittest.TestCase):
    def test_plain(self): note("plain")
    @unittest.skipIf(COUNT < 2, "")
    def test_pair(self): self.fail()
    def test_subtest(self):
        with self.subTest(): self.fail() if COUNT > 1 else self.skipTest("")
    @unittest.skip("")
    def test_never(self): pass
    def test_0(self, size=COUNT): assert size == 1
unittest.main()
"""
    project.write({"it.py": HEAD + text, "gpu-test.yml": "suites: {a: {script: it.py}}"})
    run = project.run("--gpus-per-worker", "1")
    assert {id[len("it.py::T::") :]: outcome for id, outcome in run.outcomes.items()} == {
        "test_plain": "passed",
        "test_pair": "failed",
        "test_subtest": "failed",
        "test_never": "skipped",
        "test_0": "failed",
    }
    assert project.lines("notes") == ["plain 1"]
    assert project.run("--gpus-per-worker", "1", "it.py::T::test_0").code == 1


@pytest.mark.parametrize(
    "text",
    [
        "if COUNT < 2: raise SystemExit\nclass T(unittest.TestCase):\n def test(self): {}\nunittest.main()",
        "if __name__ == '__main__': raise SystemExit(pytest.main([__file__]))\n"
        "if COUNT < 2: pytest.skip(allow_module_level=True)\ndef test(): {}",
    ],
)
@pytest.mark.parametrize(("body", "outcome"), [("pass", "passed"), ("assert 0", "failed")])
def test_a_script_file_that_skips_itself_under_a_lease_runs_with_all_gpus(
    project, gpus, text, body, outcome
):
    gpus.plug(2)
    config = "suites: {a: {script: it.py}}"
    project.write({"it.py": HEAD + text.format(body), "gpu-test.yml": config})
    assert list(project.run("--gpus-per-worker", "1").outcomes.values()) == [outcome]


def test_a_script_files_pytest_that_skips_a_subtest_goes_on_with_all_gpus(project, gpus):
    gpus.plug(2)
    text = """
def test(subtests):
    with subtests.test(): pytest.fail("") if COUNT > 1 else pytest.skip("")
if __name__ == "__main__": raise SystemExit(pytest.main([__file__]))
"""
    project.write({"it.py": HEAD + text, "gpu-test.yml": "suites: {a: {script: it.py}}"})
    assert project.run("--gpus-per-worker", "1").outcomes == {"it.py::test": "failed"}


OUT_OF_MEMORY = """
def out_of_memory(): raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
def test_crowded():
    if not os.path.exists("once"): os.mkdir("once"); out_of_memory()
def test_modest():
    if not os.path.exists("asked"): os.mkdir("asked"); pytest.skip("too little free memory")
def test_greedy(): note("greedy"); out_of_memory()
def test_other(): note("other"); 1 / len("CUDA out of memory"[:0])
"""


@pytest.mark.parametrize("args", ["--gpus-per-worker 0.5", "-j 2"])
@pytest.mark.thorough
def test_out_of_memory_on_a_shared_card_counts_only_with_the_card_to_itself(project, gpus, args):
    gpus.plug(1)
    project.write(HEAD + OUT_OF_MEMORY)
    run = project.run(*args.split())
    assert {id: (test["outcome"], test["attempts"]) for id, test in run.tests.items()} == {
        "test_crowded": ("passed", 1),
        "test_modest": ("passed", 1),
        "test_greedy": ("failed", 1),
        "test_other": ("failed", 1),
    }
    assert sorted(project.lines("notes")) == ["greedy 1", "greedy 1", "other 1"]


def test_out_of_memory_does_not_count_for_fail_fast_and_is_final_on_a_whole_card(project, gpus):
    gpus.plug(2)
    project.write(HEAD + OUT_OF_MEMORY)
    project.run("--gpus-per-worker", "0.5", "--", "-x", "-k", "crowded").assert_passed(1)
    (project.root / "once").rmdir()
    assert project.run("--gpus-per-worker", "1", "--", "-k", "crowded").code == 1


@pytest.mark.parametrize(
    ("share", "env", "fraction"),
    [("0.5", {}, "0.375"), ("1", {}, None), ("0.5", {"XLA_CLIENT_MEM_FRACTION": ".1"}, None)],
)
@pytest.mark.thorough
def test_jax_gets_its_share_unless_the_user_has_set_one(project, gpus, share, env, fraction):
    gpus.plug(1)
    name = "XLA_PYTHON_CLIENT_MEM_FRACTION"
    project.write(f"import os\ndef test(): assert os.environ.get('{name}') == {fraction!r}")
    project.run("--gpus-per-worker", share, env=env).assert_passed(1)


@pytest.mark.parametrize(
    "args", ["--gpus-per-worker 0.5", "--gpus-per-worker 0.5 --isolate file", "-j 2"]
)
@pytest.mark.thorough
def test_no_two_processes_have_a_card_in_exclusive_mode(project, gpus, args):
    gpus.plug(2)
    gpus.set(1, exclusive=1)
    text = """
        import fcntl, fake_gpu
        held = vars(fake_gpu).setdefault("held", {card: open(f"{card}", "w") for card in fake_gpu.cards()})
        for file in held.values(): fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        def test(): pass
    """
    project.write({f"test_{number}.py": text for number in range(3)})
    run = project.run(*args.split())
    run.assert_passed(3)
    assert "exclusive mode" in run.console
    assert not any(test.get("needed_all_gpus") for test in run.tests.values())


@pytest.mark.parametrize("keys", [{"gpus-per-worker": 1, "workers": 1}, {"max-gpus": 1}])
def test_an_idle_card_is_preferred_and_a_prohibited_one_left_alone(project, gpus, keys):
    gpus.plug(3)
    gpus.fail(0, "prohibited")
    gpus.hold(1, 40 * GIB)
    test = "def test(): assert fake_gpu.cards() == [2]"
    project.write({"test_it.py": HEAD + test, "gpu-test.yml": json.dumps(keys)})
    project.run().assert_passed(1)


@pytest.mark.parametrize(("driver", "outcome"), [("chatty", "skipped"), ("r570", "passed")])
@pytest.mark.thorough
def test_mig_instances_count_as_far_as_one_process_sees_them(project, gpus, driver, outcome):
    gpus.plug(1)
    gpus.set(0, mig=2)
    gpus.fail_driver(driver)
    project.write(HEAD + "@pytest.mark.gpus(2)\ndef test(): assert COUNT == 2")
    both = {"CUDA_VISIBLE_DEVICES": f"{gpus.uuid(0, 1)},{gpus.uuid(0, 2)}"}
    assert project.run("--gpus-per-worker", "1", env=both).outcomes == {"test": outcome}


@pytest.mark.parametrize("variable", ["HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"])
@pytest.mark.thorough
def test_a_lease_on_rocm_is_in_hips_variable_and_in_cudas(project, gpus, variable):
    torch = """
        import os, types
        class cuda:
            device_count = lambda: len(os.environ.get("HIP_VISIBLE_DEVICES", "0,1").split(","))
            get_device_properties = lambda _: types.SimpleNamespace(name="MI300X", major=9, minor=4, total_memory=1)
        class arange:
            def __init__(self, count, device): self.count = count
            def __mul__(self, by): return types.SimpleNamespace(tolist=lambda: list(range(0, by * self.count, by)))
    """
    project.install({"torch.py": torch})
    names = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
    project.write(f"import os\ndef test(): assert [*map(os.getenv, {names})] == ['0', '0']")
    project.env["LD_LIBRARY_PATH"] = ""
    project.run("--gpus-per-worker", "1", "-j", "1", env={variable: "0,1"}).assert_passed(1)


def test_a_worker_that_leaves_its_lease_and_cards_of_two_kinds_get_warnings(project, gpus):
    gpus.plug(2)
    gpus.set(1, capability="7.0")
    tests = """
        import os, subprocess, sys
        def test():
            child = "import fake_gpu, os, time; fake_gpu.use(1)\\nwhile not os.path.exists('seen'): time.sleep(0.02)"
            subprocess.run([sys.executable, "-c", child], env={**os.environ, "CUDA_VISIBLE_DEVICES": "1"})
    """
    project.write(tests)
    process = project.start("--gpus-per-worker", "1", "-j", "1")
    warning = b"tests that were given GPU 0 are using GPU 1"
    try:
        wait_for(lambda: warning in (project.folder / "console").read_bytes())
    finally:
        project.write({"seen": ""})
    assert "CUDA_DEVICE_ORDER=PCI_BUS_ID" in project.finish(process).console


def test_a_test_is_kept_for_the_worker_that_follows_a_slow_collector(project, gpus):
    gpus.plug(2)
    project.write("""
        import atexit, os, time, fake_gpu, pytest
        def wait_for(name):
            while not os.path.exists(name): time.sleep(0.01)
        if len(fake_gpu.cards()) == 1:
            wait_for("exiting")
        else:
            atexit.register(lambda: (os.mkdir("exiting"), wait_for("0")))
        @pytest.mark.parametrize("n", "01")
        def test(n):
            os.mkdir(n)
            wait_for("1")
    """)
    project.run("--gpus-per-worker", "1", "--timeout", "15").assert_passed(2)
