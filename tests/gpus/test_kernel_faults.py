"""A kernel's fault is blamed on the test that launched it, unless that test has caught it."""

import pytest

# After `launch`, the stream is busy for a while, and then has the error for good.
DRIVER = """
#include <time.h>
static int error; static double due;
static double now(void) { struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec + t.tv_nsec / 1e9; }
void launch(int code, int milliseconds) { error = code; due = now() + milliseconds / 1e3; }
int cuStreamQuery(void *stream) { return now() < due ? 600 : error; }
"""
HEAD = """
import ctypes, unittest, pytest
def cuda(): return ctypes.CDLL("libcuda.so.1")
def fault(code=700, milliseconds=0): cuda().launch(code, milliseconds)
def sync():
    if cuda().cuStreamQuery(None): raise RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED")
def bad_argument(): raise RuntimeError("shapes differ")
"""


@pytest.fixture(autouse=True)
def driver(project):
    project.compile("libcuda.so.1", DRIVER)
    # The probe would take this partial driver for a sick one.
    project.env["CUDA_VISIBLE_DEVICES"] = ""


def failures(run):
    return {name for name, outcome in run.outcomes.items() if outcome == "failed"}


@pytest.mark.oldest_python
def test_only_a_cuda_error_that_the_test_caught_is_excused(project):
    tests = """
def test_unseen(): fault(710)
def test_caught():
    with pytest.raises(RuntimeError): fault(); sync()
class Old(unittest.TestCase):
    def test_caught(self):
        with self.assertRaises(RuntimeError): fault(); sync()
def test_other_error():
    fault()
    with pytest.raises(RuntimeError): bad_argument()
def test_skips(): fault(); pytest.skip()
def test_after(): sync()
"""
    project.write(HEAD + tests)
    run = project.run()
    assert failures(run) == {"test_unseen", "test_other_error", "test_skips"}
    assert "device-side assert" in run.tests["test_unseen"]["message"]
    assert "test_caught left CUDA unusable" in run.console


def test_a_plain_except_catches_it_too(project):
    tests = """
def test_before(): sync()
def swallow():
    try: sync()
    except RuntimeError: pass
@pytest.mark.parametrize("call", [sync, bad_argument, swallow])
def test(call):
    try: fault(); call()
    except RuntimeError: pass
"""
    project.write(HEAD + tests)
    assert failures(project.run()) == {"test[bad_argument]", "test[swallow]"}


def test_each_code_that_cuda_calls_sticky_costs_one_test(project):
    tests = "@pytest.mark.parametrize('code', [226, 721, 810, 911, 0])\ndef test(code): fault(code)"
    project.write(HEAD + tests)
    causes = [test["cause"] for test in project.run().tests.values()]
    assert causes == [*["device"] * 4, None]


def test_a_kernel_is_waited_for_within_its_tests_time_limit(project):
    tests = """
def test_slow(): fault(milliseconds=1000)
@pytest.mark.timeout(1)
def test_endless(): fault(milliseconds=600_000)
def test_after(): sync()
"""
    project.write(HEAD + tests)
    assert [test["cause"] for test in project.run().tests.values()] == ["device", "timeout", None]


@pytest.mark.thorough
def test_ranks_are_asked_too_and_are_not_reused_after_a_fault(project):
    tests = """
from gpu_test import DistributedTest
class TestIt(DistributedTest):
    world_size, init_distributed, reuse_dist_env = 1, False, True
    def test_unseen(self): fault(milliseconds=300)
    def test_caught(self):
        with pytest.raises(RuntimeError): fault(); sync()
    def test_after(self): sync()
"""
    project.write(HEAD + tests)
    run = project.run()
    assert failures(run) == {"TestIt::test_unseen"}
    assert run.tests["TestIt::test_unseen"]["cause"] == "device"
