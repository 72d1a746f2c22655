"""A small project to run in shards, and `gpu-test merge` on what they leave."""

import json

from support.run import Run

LIBRARY = "".join(f"def f{n}():\n    return {n}\n" for n in range(4))
TESTS = {
    f"test_{n}.py": f"""
        import os, lib
        def test_it():
            if os.environ.get("BREAK"):
                raise ValueError("broken")
            assert lib.f{n}() == {n}
        """
    for n in range(4)
}
FILES = {"lib/__init__.py": LIBRARY, **TESTS}
PASSED = {f"test_{n}.py::test_it": "passed" for n in range(4)}


def shard(project, which, out, *args, **options):
    """Runs the shard `which`, such as `1/2`, and returns its exit code."""
    return project.run("--shard", which, "--out", str(out), *args, **options).code


def merge(project, *args, out="merged", **options):
    done = project.call("merge", *map(str, args), "--out", out, **options)
    return Run(done.returncode, done.stdout + done.stderr, project.root / out)


def plan(*jobs, **fields):
    """The JSON of a plan. Each of `jobs` is a pair of suites and a shard."""
    include = [{"suites": suites, "shard": which} for suites, which in jobs]
    return json.dumps({"run": bool(jobs), "matrix": {"include": include}, **fields})


def assert_red(run, *phrases, code=1):
    assert (run.code, run.results["status"]) == (code, "failed" if code == 1 else "error")
    summary = (run.out / "summary.md").read_text()
    for phrase in phrases:
        assert phrase in run.console
        assert phrase in run.results["reason"]
        assert phrase in summary
    assert run.junit.findall(".//error") or run.junit.findall(".//failure")
