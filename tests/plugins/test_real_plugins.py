"""Real plugins write the same files, and give the same verdicts, as under plain pytest or xdist."""

import json
import re
import shutil
from html import unescape
from xml.etree import ElementTree

import pytest

from support import tools

pytestmark = [pytest.mark.plugins, pytest.mark.slow]

# The last file fails or crashes once, if `TROUBLE` says so.
PROJECT = {
    "pytest.ini": "[pytest]\njunit_suite_name = kernels\njunit_logging = all",
    "lib.py": "def one():\n    return 1\n\ndef two():\n    return 2\n\ndef never():\n    return 3\n",
    "test_a.py": """
        import asyncio, time, warnings, pytest, lib
        from hypothesis import given, settings, strategies

        def test_prints(record_property, snapshot):
            record_property("driver", "550")
            print("printed")
            assert lib.one() == snapshot
        def test_warns(): warnings.warn("old")
        def test_fails(): assert 1 == 2
        def test_skips(): pytest.skip("no GPU")
        @pytest.mark.xfail
        def test_xfails(): assert 0
        @pytest.mark.asyncio
        async def test_async(): await asyncio.sleep(0)
        @settings(max_examples=5, deadline=None, database=None)
        @given(strategies.integers())
        def test_property(n): assert n == n
        def test_speed(benchmark): assert benchmark.pedantic(int, rounds=2) == 0
        @pytest.mark.timeout(0.3)
        def test_hangs(): time.sleep(60)
        tries = []
        @pytest.mark.flaky(reruns=1)
        def test_reruns():
            tries.append(1)
            assert len(tries) == 2
    """,
    "test_b.py": """
        import pytest, lib
        @pytest.mark.dependency()
        def test_first(snapshot): assert lib.two() == snapshot
        @pytest.mark.dependency(depends=["test_first"])
        def test_second(): pass
    """,
    "test_c.py": """
        import os
        def test_before(snapshot): assert "before" == snapshot
        def test_unsteady(snapshot):
            trouble = os.environ.get("TROUBLE")
            if trouble and not os.path.exists("tried"):
                open("tried", "w").close()
                os.abort() if trouble == "crash" else 1 / 0
            assert "unsteady" == snapshot
        def test_after(snapshot): assert "after" == snapshot
    """,
}
REPORTING = [
    *("-p", "no:randomly", "--snapshot-update", "--cov=lib", "--cov-report=json:files/cov.json"),
    *("--html=files/report.html", "--json-report", "--json-report-file=files/report.json"),
    *("--junitxml=files/junit.xml", "--store-durations", "--durations-path=files/durations.json"),
]
# gpu-test's flags, what goes wrong, and the flags of the pytest that it is compared with.
MODES = {
    "default": ([], "", []),
    "workers": (["-j", "2"], "", ["-n", "2", "--dist=loadfile"]),
    "isolated files": (["--isolate", "file"], "", []),
    "retry": (["--retries", "1"], "failure", []),
    "crash": (["--retries", "1"], "crash", []),
    "crash among workers": (["-j", "2", "--retries", "1"], "crash", ["-n", "2", "--dist=loadfile"]),
}
every_mode = pytest.mark.parametrize(("flags", "trouble", "peer"), MODES.values(), ids=MODES)


@pytest.fixture(autouse=True)
def with_plugins(project):
    project.python = tools.from_variable("GPU_TEST_PLUGINS_PYTHON")
    # Otherwise each process would rewrite the asserts of hypothesis and the other plugins.
    project.env.pop("PYTHONDONTWRITEBYTECODE", None)


def take_files(root):
    """What the plugins have written, less times and order. The files are then removed."""
    files = root / "files"
    report = json.loads((files / "report.json").read_bytes())
    page = re.search('data-jsonblob="([^"]*)"', (files / "report.html").read_text())
    suite = ElementTree.parse(files / "junit.xml").find("testsuite")
    found = {
        "json-report": {test["nodeid"]: test["outcome"] for test in report["tests"]},
        "json-report's summary": (report["exitcode"], report["summary"]["total"]),
        "json-report's warnings": [warning["message"] for warning in report["warnings"]],
        "html": {
            id: sorted(attempt["result"] for attempt in attempts)
            for id, attempts in json.loads(unescape(page[1]))["tests"].items()
        },
        "junit": {
            case.get("name"): sorted(part.tag for part in case.iter())
            for case in suite.iter("testcase")
        },
        "junit's totals": [suite.get(key) for key in ("name", "failures", "errors", "skipped")],
        "junit's output": "printed" in "".join(suite.itertext()),
        "split": sorted(json.loads((files / "durations.json").read_bytes())),
        "cov": json.loads((files / "cov.json").read_bytes())["files"]["lib.py"]["executed_lines"],
        "syrupy": {path.name: path.read_text() for path in root.glob("__snapshots__/*")},
    }
    shutil.rmtree(files)
    return found


@every_mode
@pytest.mark.thorough
def test_plugins_write_the_files_that_they_write_under_pytest(project, flags, trouble, peer):
    project.write(PROJECT)
    assert project.pytest(*peer, *REPORTING).returncode == 1
    expected = take_files(project.root)
    assert len(expected["json-report"]) == 15
    assert len(expected["syrupy"]) == 3

    run = project.run(*flags, "--", *REPORTING, env={"TROUBLE": trouble})
    assert take_files(project.root) == expected
    assert run.code == 1
    assert run.outcomes == expected["json-report"] | {"test_a.py::test_reruns": "passed"}
    assert run.tests["test_a.py::test_reruns"]["flaky"]
    assert run.tests["test_c.py::test_unsteady"]["flaky"] == bool(trouble)


@every_mode
@pytest.mark.thorough
def test_all_tests_have_the_one_random_seed_that_the_header_gives(project, flags, trouble, peer):
    test = """
        import random, pytest
        @pytest.mark.parametrize("n", range(3))
        def test(n, request):
            print(request.config.option.randomly_seed, file=open("seeds", "a"))
    """
    project.write({"test_a.py": test, "test_b.py": test, "test_c.py": PROJECT["test_c.py"]})
    groups = ["--snapshot-update", "--splits=1", "--group=1"]
    run = project.run("-v", *flags, "--", *groups, env={"TROUBLE": trouble})
    run.assert_passed(9)
    [seed] = set(project.lines("seeds"))
    assert f"--randomly-seed={seed}" in run.console


@pytest.mark.parametrize("flags", [[], ["-j", "2"]], ids=["default", "workers"])
@pytest.mark.thorough
def test_syrupy_finds_an_unused_snapshot_as_under_pytest(project, flags):
    project.write({name: PROJECT[name] for name in ("lib.py", "test_b.py", "test_c.py")})
    assert project.pytest("-p", "no:randomly", "--snapshot-update").returncode == 0
    project.write({"test_c.py": PROJECT["test_c.py"].replace("test_after", "helper")})
    peer = project.pytest("-p", "no:randomly", *(["-n", "2"] if flags else []))
    assert project.run(*flags, "--", "-p", "no:randomly").code == peer.returncode == 1


@pytest.mark.parametrize("flags", [[], ["-j", "2"], ["--isolate", "test"], ["--shard", "1/2"]])
@pytest.mark.thorough
def test_no_live_snapshot_is_deleted_after_a_crash_or_by_a_part(project, flags):
    project.write({"test_c.py": PROJECT["test_c.py"]})
    assert project.pytest("--snapshot-update").returncode == 0
    before = project.lines("__snapshots__/test_c.ambr")
    project.run(*flags, "--", "-p", "no:randomly", "--snapshot-update", env={"TROUBLE": "crash"})
    assert project.lines("__snapshots__/test_c.ambr") == before


@pytest.mark.parametrize(
    ("flags", "peer"), [([], []), (["-j", "2"], ["-n", "2"])], ids=["default", "workers"]
)
@pytest.mark.thorough
def test_benchmarks_are_measured_or_turned_off_as_under_pytest(project, flags, peer):
    project.write("def test(benchmark): benchmark.pedantic(int, rounds=2)")
    assert ("Name (time in" in project.pytest(*peer).stdout) == (not peer)
    run = project.run(*flags)
    run.assert_passed(1)
    assert ("Name (time in" in run.console) == (not peer)


def test_each_isolated_file_shows_its_benchmarks(project):
    test = "def test_{}(benchmark): benchmark.pedantic(int, rounds=2)"
    project.write({f"test_{name}.py": test.format(name) for name in "ab"})
    run = project.run("--isolate", "file")
    assert re.findall(r"^test_(\w) +\d", run.console, re.MULTILINE) == ["a", "b"]


@pytest.mark.parametrize("flags", [[], ["-j", "2"], ["--isolate", "file"]])
@pytest.mark.parametrize(("crashes", "outcome"), [(2, "passed"), (3, "failed")])
@pytest.mark.thorough
def test_reruns_cover_as_many_crashes_as_under_xdist(project, flags, crashes, outcome):
    project.write(f"""
        import os
        def test():
            print("try", file=open("tries", "a"))
            if len(open("tries").readlines()) <= {crashes}: os._exit(9)
    """)
    assert project.pytest("-n", "1", "--reruns=2").returncode == (outcome == "failed")
    (project.root / "tries").unlink()
    assert project.run(*flags, "--", "--reruns=2").outcomes == {"test": outcome}
    assert len(project.lines("tries")) == 3


@pytest.mark.parametrize("flags", [["-j", "2"], ["--isolate", "file"]], ids=" ".join)
@pytest.mark.thorough
def test_a_later_worker_empties_no_log_and_no_cache_and_cuts_no_image(project, flags):
    test = """
        import base64, logging, pytest_html
        def test(extras, cache):
            logging.warning("from %s", __name__)
            cache.set(f"seen/{__name__}", True)
            extras.append(pytest_html.extras.png(base64.b64encode(bytes(1 << 20)).decode()))
    """
    project.write({"test_a.py": test, "test_b.py": test})
    project.run(*flags, "--", "--log-file=log", "--cache-clear", "--html=r.html").assert_passed(2)
    assert sorted(line.split()[-1] for line in project.lines("log")) == ["test_a", "test_b"]
    assert len(list(project.root.glob(".pytest_cache/v/seen/*"))) == 2
    assert [image.stat().st_size for image in project.root.glob("assets/*.png")] == [1 << 20] * 2


@pytest.mark.parametrize(("base", "code"), [("LoadFileScheduling", 0), ("LoadScheduling", 2)])
@pytest.mark.thorough
def test_a_conftests_scheduler_is_followed_if_it_only_forms_groups(project, base, code):
    conftest = f"""
        from xdist.scheduler import {base}
        class Ours({base}): pass
        def pytest_xdist_make_scheduler(config, log): return Ours(config, log)
    """
    test = """
        import time, pytest
        ran = []
        @pytest.mark.parametrize("n", range(6))
        def test(n):
            assert len(ran) == n
            ran.append(time.sleep(0.3))
    """
    project.write({"conftest.py": conftest, "test_it.py": test})
    assert project.run("--", "-n", "2", "-p", "no:randomly").code == code
