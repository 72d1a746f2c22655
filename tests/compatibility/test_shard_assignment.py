"""Which shard gets which test. Shards of one run must agree, even if their releases differ."""

import json

import pytest

from support.history import HISTORY, write_history

TESTS_PER_FILE = {"test_long.py": 14, "test_b.py": 3, "test_c.py": 2, "deep/test_d.py": 1}
GROUPED = """
    import pytest
    pytestmark = pytest.mark.xdist_group("db")
    @pytest.mark.parametrize("kind", ["fp8", "bf16", "é"])
    def test_grouped(kind): pass
"""
EVERY_KIND = """
    suites:
      unit: {pytest: test_long.py test_b.py}
      files: {script: check_*.py}
      qa: {run: "true", variants: {backend: {gloo: , mpi: }}}
      launched: {pytest: test_c.py, launcher: env}
"""
# Each snapshot's name, with the suites and the flags of its three shards.
CASES = {
    "by-test": ("", []),
    "by-test-with-history": ("", HISTORY),
    "by-file": ("", ["--isolate", "file"]),
    "by-file-with-history": ("", ["--isolate", "file", *HISTORY]),
    "every-kind": (EVERY_KIND, []),
    "every-kind-with-history": (EVERY_KIND, HISTORY),
}


@pytest.mark.parametrize("name", CASES)
def test_a_fixed_suite_is_always_divided_alike(project, snapshot, name):
    config, flags = CASES[name]
    seconds = {}
    for file, count in TESTS_PER_FILE.items():
        project.write({file: "".join(f"def test_{n:02}(): pass\n" for n in range(count))})
        # The history lacks each file's last test.
        seconds |= {f"{file}::test_{n:02}": 1 + n * n % 7 for n in range(count - 1)}
    project.write({"gpu-test.yml": config, "test_grouped.py": GROUPED})
    project.write({f"check_{n}.py": "" for n in range(3)})
    scripts = {"check_0.py": 2, "check_1.py": 30}
    write_history(project, default=seconds, unit=seconds, files=scripts, launched={"all": 9})

    lines = []
    for shard in ("1/3", "2/3", "3/3"):
        run = project.run("--shard", shard, *flags)
        assert run.code == 0
        for suite in run.results["suites"]:
            label = " ".join(filter(None, [suite["shard"], suite["name"], suite["variant"]]))
            lines.append(f"{label}: {json.dumps(suite['split'])}")
            lines += [f"    {test['id']}" for test in suite["tests"]]
    snapshot(f"shards/{name}.txt", "".join(f"{line}\n" for line in lines))
