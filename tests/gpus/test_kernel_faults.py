"""A kernel's fault is blamed on the test that launched it, unless that test has caught it."""

import pytest

# Follows cuda.h. After `launch`, a stream is busy for a while, and then its GPU has the error for
# good. Stream 0 is the default one of GPU 0, which is current. 1 is a side stream, and 2 is on GPU 1.
DRIVER = """
#include <time.h>
static int error[3], pushed; static double due[3];
static double now(void) { struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec + t.tv_nsec / 1e9; }
void launch(int code, int milliseconds, int stream) { error[stream] = code; due[stream] = now() + milliseconds / 1e3; }
static int query(int gpu, int is_whole) {
    int code = 0;
    for (int stream = 2 * gpu; stream < 2 + gpu; stream++)
        if (now() < due[stream]) code = is_whole || stream != 1 ? 600 : code;
        else if (error[stream]) return error[stream];
    return code;
}
int cuStreamQuery(void *stream) { return query(pushed ? pushed - 1 : 0, 0); }
#ifndef OLD
int cuDeviceGetCount(int *count) { *count = 3; return 0; }
int cuDevicePrimaryCtxGetState(int gpu, unsigned *flags, int *active) { *active = gpu < 2; return 0; }
int cuDevicePrimaryCtxRetain(long *context, int gpu) { if (gpu == 2) __builtin_trap(); *context = gpu + 1; return 0; }
int cuDevicePrimaryCtxRelease_v2(int gpu) { return 0; }
int cuCtxPushCurrent_v2(long context) { pushed = context; return 0; }
int cuCtxPopCurrent_v2(void *context) { pushed = 0; return 0; }
int cuEventCreate(long *event, unsigned flags) { *event = pushed; return 0; }
int cuCtxRecordEvent(long context, long event) { return context == event ? 0 : 400; }
int cuEventQuery(long event) { return query(event - 1, 1); }
int cuEventDestroy_v2(long event) { return 0; }
#endif
"""
HEAD = """
import ctypes, time, unittest, pytest
def cuda(): return ctypes.CDLL("libcuda.so.1")
def fault(code=700, milliseconds=0, stream=0): cuda().launch(code, milliseconds, stream)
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


def test_a_fault_on_a_side_stream_or_another_gpu_is_not_retried_away(project):
    tests = """
def test_side_stream(): fault(milliseconds=300, stream=1)
def test_next(): time.sleep(0.5); sync()
def test_other_gpu(): fault(milliseconds=300, stream=2)
def test_caught_on_other_gpu():
    with pytest.raises(RuntimeError):
        fault(stream=2)
        raise RuntimeError("CUDA error: an illegal memory access was encountered")
"""
    project.write(HEAD + tests)
    run = project.run("--retries", "1")
    assert failures(run) == {"test_side_stream", "test_other_gpu"}
    assert run.outcomes["test_next"] == "passed"


@pytest.mark.thorough
def test_a_kernel_may_stay_on_a_side_stream_while_later_tests_run(project):
    tests = """
def test_starts_it(): fault(0, 600_000, stream=1)
@pytest.mark.timeout(2)
def test_beside_it(): sync()
def test_fault(): fault(milliseconds=300)
"""
    project.write(HEAD + tests)
    assert failures(project.run("--timeout", "20")) == {"test_fault"}


def test_a_driver_before_12_5_is_asked_about_the_default_stream(project):
    project.compile("libcuda.so.1", "#define OLD" + DRIVER)
    project.write(HEAD + "def test_fine(): sync()\ndef test_fault(): fault(milliseconds=300)")
    assert failures(project.run()) == {"test_fault"}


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
