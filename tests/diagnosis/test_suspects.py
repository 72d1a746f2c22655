"""A failure names the earlier tests that left state changed in its process."""

import pytest

HEAD = "import logging, os, sys, threading, time, pytest\n"
CHANGES = {
    "the variable MODE": "os.environ['MODE'] = 'not-to-be-shown'",
    "the current folder": "os.chdir('/')",
    "`sys.path`": "sys.path.append('x')",
    "the level of logging": "logging.disable(50)",
    "the thread pump": "threading.Thread(target=time.sleep, args=[60], name='pump', daemon=True).start()",
}
OF_TORCH = {
    "torch's default dtype": "torch.set_default_dtype(torch.float64)",
    "torch's grad mode": "torch.set_grad_enabled(False)",
    "torch's deterministic algorithms": "torch.use_deterministic_algorithms(True)",
    "torch's matmul precision": "torch.set_float32_matmul_precision('high')",
    "torch's process group": "dist.init_process_group('gloo', store=dist.HashStore(), rank=0, world_size=1)",
    "torch's default device, or a function mode": "torch.set_default_device('meta')",
}


def changes_before_a_failure(project, head, changes):
    tests = "".join(f"def test_{n}(): {head}{code}\n" for n, code in enumerate(changes.values()))
    project.write(f"{HEAD}def test_clean(): pass\n{tests}def test_z(): assert 0")
    run = project.run()
    found = {it["what"]: it["test"] for it in run.tests["test_z"]["state_changes"]}
    assert found == {what: f"test_it.py::test_{n}" for n, what in enumerate(changes)}
    return run


@pytest.mark.oldest_python
def test_each_change_is_tied_to_its_test_in_every_report(project):
    run = changes_before_a_failure(project, "", CHANGES)
    assert run.tests["test_z"]["suspects"] == [f"test_it.py::test_{n}" for n in range(5)]
    for name in ("summary.md", "junit.xml", "report.html", "logs/default.log", "../../console"):
        report = (run.out / name).read_text()
        assert "test_0 left changed: the variable MODE" in report
        assert "not-to-be-shown" not in report


@pytest.mark.torch
def test_torch_is_watched_also_if_a_test_is_the_first_to_import_it(project):
    changes_before_a_failure(project, "import torch, torch.distributed as dist; ", OF_TORCH)


@pytest.mark.parametrize(
    "victim", ["assert 'A' not in os.environ", "'A' in os.environ and os.abort()"]
)
@pytest.mark.parametrize(
    "config", ["retries: 1", "suites: {a: {run: python -m pytest, fork: false}}"]
)
@pytest.mark.thorough
def test_a_flaky_or_crashed_or_watched_test_has_them_too(project, victim, config):
    tests = f"{HEAD}def test_a(): os.environ['A'] = '1'\ndef test_b(): {victim}"
    project.write({"test_it.py": tests, "gpu-test.yml": config})
    assert project.run().tests["test_b"]["suspects"] == ["test_it.py::test_a"]


def test_what_is_restored_or_meant_for_the_test_is_no_suspicion(project):
    project.write("""
        import os, pytest
        @pytest.fixture(scope="class")
        def tidy():
            os.environ["TIDY"] = "1"
            yield
            del os.environ["TIDY"]
        @pytest.fixture(scope="class")
        def leaky(): os.environ["LEAKY"] = "1"
        def test_patches(monkeypatch): monkeypatch.setenv("A", "1")
        def test_sets(): os.environ["B"] = "1"
        def test_cleans_up(): del os.environ["B"]
        @pytest.mark.usefixtures("tidy", "leaky")
        class Test:
            def test_first(self): pass
            def test_second(self): assert 0
        def test_last(): os.environ["C"] = "1"; assert 0
    """)
    suspects = {
        name: it["suspects"] for name, it in project.run().tests.items() if "suspects" in it
    }
    assert suspects == {"test_last": ["test_it.py::Test::test_first"]}


def test_a_resumed_run_repeats_the_suspects_and_so_stays_red(project):
    project.write(
        f"{HEAD}def test_a(): os.environ['A'] = '1'\ndef test_b(): assert 'A' not in os.environ"
    )
    project.run()
    assert project.run("--resume", "gpu-test-results").outcomes["test_b"] == "failed"


@pytest.mark.oldest_python
@pytest.mark.parametrize("config", ["", "suites: {a: {run: python -m pytest}}"])
@pytest.mark.thorough
def test_a_fork_that_is_left_running_is_tied_to_its_test(project, config):
    tests = f"{HEAD}def test_a(): os.fork() or time.sleep(60)\ndef test_b(): pass"
    project.write({"test_it.py": tests, "gpu-test.yml": config})
    assert "from test_it.py::test_a (call): " in project.run().console


@pytest.mark.oldest_python
def test_watching_calls_no_mock_and_no_code_of_the_tests(project):
    project.write("""
        import os, sys, threading, pytest
        from unittest import mock
        class Odd:
            def __bool__(self): raise ValueError
        @pytest.fixture(scope="module")
        def mocks():
            torch, done = mock.MagicMock(), threading.Event()
            thread = threading.Thread(target=done.wait)
            thread.start()
            thread._target = Odd()
            names = ["torch", "torch._C", "torch.cuda", "torch.distributed.distributed_c10d"]
            with mock.patch.dict(sys.modules, dict.fromkeys(names, torch)): yield torch
            done.set()
        def test_a(mocks): pass
        def test_b(mocks): assert mocks.mock_calls == []
        def test_fork():
            with mock.patch("os.getpid") as getpid:
                if os.fork() == 0: os._exit(getpid.call_count)
            assert os.wait()[1] == 0
    """)
    assert project.run().code == project.pytest().returncode == 0
