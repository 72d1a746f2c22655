"""What differs in the newest Python, and in one without the GIL."""

import pytest

from support import tools
from support.clock import run_until_timeout


@pytest.fixture(params=["GPU_TEST_NEWEST_PYTHON", "GPU_TEST_FREE_THREADED_PYTHON"])
def newer(project, request):
    project.python = tools.from_variable(request.param)
    return project


@pytest.mark.thorough
def test_a_crash_names_the_function_and_the_line(newer):
    newer.write("import ctypes\ndef kernel():\n    ctypes.string_at(0)\ndef test(): kernel()")
    test = newer.run().tests["test"]
    assert (test["message"], test["line"]) == ("crashed with SIGSEGV in kernel", 3)


@pytest.mark.parametrize("flags", [[], ["--isolate", "file"]], ids=["cold", "forked"])
@pytest.mark.thorough
def test_a_hang_has_its_stack(newer, flags):
    newer.write(
        "import time\ndef stuck(): open('hanging', 'w'); time.sleep(600)\ndef test(): stuck()"
    )
    assert run_until_timeout(newer, "test", *flags).tests["test"]["message"].endswith("in stuck")


@pytest.mark.thorough
def test_a_preloaded_librarys_warning_filter_holds(newer):
    newer.install({"heavy.py": "import warnings; warnings.filterwarnings('ignore', 'old')"})
    test = "import warnings\ndef test(): import heavy; warnings.warn('old')"
    newer.write({"gpu-test.yml": "preload: [heavy]", **{f"test_{n}.py": test for n in range(3)}})
    newer.run("--isolate", "file", "--", "-W", "error").assert_passed(3)


@pytest.mark.plugins
def test_coverage_is_measured_beside_pytest_cov(project):
    project.python = tools.from_variable("GPU_TEST_NEWEST_PYTHON")
    project.write({"lib.py": "a = 1", "test_it.py": "import lib\ndef test(): pass"})
    run = project.run("-c", "--", "--cov=lib", "--cov-fail-under=100")
    run.assert_passed(1)
    assert run.results["coverage"]["total"] == 100
