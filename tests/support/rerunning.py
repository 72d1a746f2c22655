"""Projects whose tests note each run, and can be made to fail, outside the project's files."""

import json
import textwrap

import pytest

from support.run import Run, wait_for

# `ran()` notes the test, and fails, skips or blocks it if `Noted.set` has said so.
HEAD = """
import os, pathlib, time, pytest
OUTSIDE = pathlib.Path(os.environ["OUTSIDE"])
def ran(name):
    with open(OUTSIDE / "ran", "a") as file: print(name, file=file)
    if (OUTSIDE / f"block {name}").exists():
        (OUTSIDE / "blocked").touch()
        time.sleep(600)
    if (OUTSIDE / f"skip {name}").exists(): pytest.skip("no server")
    assert not (OUTSIDE / f"fail {name}").exists()
"""

COVERAGE = "coverage: {source: [lib], fail-under: 100, reports: [json]}\n"


def noting(names, more=""):
    """A test file with a test for each letter of `names`."""
    tests = "".join(f"def test_{name}(): ran({name!r})\n" for name in names)
    return HEAD + tests + textwrap.dedent(more)


class Noted:
    def __init__(self, project):
        self.project = project
        self.folder = project.folder / "outside"
        self.folder.mkdir()
        project.env["OUTSIDE"] = str(self.folder)
        project.write({"../outside/ran": ""})

    def set(self, *switches):
        """Replaces the switches, such as `fail a`."""
        for file in self.folder.iterdir():
            if file.name != "ran":
                file.unlink()
        for switch in switches:
            (self.folder / switch).touch()

    def take(self):
        """The tests that have run since the last call."""
        names = (self.folder / "ran").read_text().split()
        (self.folder / "ran").write_text("")
        return "".join(names)

    def first(self, *args, switches=("fail b",), **options):
        """A red run, after which nothing fails any more."""
        self.set(*switches)
        run = self.project.run(*args, **options)
        assert run.code == 1
        self.set()
        self.take()
        return run

    def kill(self, *args, at, signal=9):
        """A run that is stopped while the test `at` is running."""
        self.set(f"block {at}")
        process = self.project.start(*args)
        self.project.wait_for(self.folder / "blocked")
        journal = self.project.root / "gpu-test-results/journal.jsonl"
        wait_for(
            lambda: '"identity"' in journal.read_text() and f'test_{at}"}}' in journal.read_text()
        )
        process.send_signal(signal)
        self.project.finish(process)
        self.set()
        self.take()

    def resume(self, *args, **options):
        return self.project.run("--resume", "gpu-test-results", *args, **options)


@pytest.fixture
def noted(project):
    return Noted(project)


def reused(run: Run):
    return "".join(sorted(name[-1] for name, test in run.tests.items() if "reused" in test))


def edit_results(run: Run, edit):
    results = run.results
    edit(results)
    (run.out / "results.json").write_text(json.dumps(results))


def covering(names):
    """A module with a function for each name, and a test for each function."""
    library = "".join(f"def {name}():\n    return 1\n" for name in names)
    tests = "".join(f"def test_{name}(): ran({name!r}); lib.{name}()\n" for name in names)
    return {"lib.py": library, "test_it.py": noting("", "import lib\n" + tests)}
