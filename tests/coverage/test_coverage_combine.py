"""`gpu-test coverage combine`, against coverage.py's own."""

import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from support.coverage_data import data_files, lines, ran, read, write

SOURCES = ["src/pkg/a.py", "src/pkg/sub/b.py", "src/pkg/é c.py", "tools/d.py", "top.py"]
PATHS = r"""
[paths]
absent =
    nowhere
    /ci/*/src
source = src/, /ci/*/src
    C:\Work\app\src
    **/site-packages
    build/lib.linux-x86_6[0-9]
root =
    .
    /mnt/shard?/app/
"""
ELSEWHERE = ["/ci/job-1/src/", "/CI/2/src/", "/opt/env/lib/site-packages/", "/ci/too/deep/src/"]


def combine(project, *args, **options):
    return project.call("coverage", "combine", *args, **options)


def spellings(source, root, relative):
    here = "" if relative else f"{root}/"
    found = [here + source, f"{root}/{source}", f"/mnt/shard3/app/{source}"]
    if inner := source.partition("src/")[2]:
        found += [prefix + inner for prefix in [*ELSEWHERE, f"{here}build/lib.linux-x86_64/"]]
        found.append("c:\\work\\app\\src\\" + inner.replace("/", "\\"))
    return found


def random_fragment(rng, paths, branch):
    def executed():
        numbers = [rng.randint(1, rng.choice([9, 70, 900])) for _ in range(rng.randint(1, 30))]
        return (
            [[n * rng.choice([1, 1, -1]), rng.randint(-9, 9) or 1] for n in numbers]
            if branch
            else numbers
        )

    names = rng.sample(["", "test_a|run", "test_b[é]|setup", "gpu"], rng.randint(1, 3))
    contexts = {name: {path: executed() for path in rng.sample(paths, 12)} for name in names}
    contexts[names[0]]["/templates/page.html"] = executed()
    tracers = {"/templates/page.html": "jinja.Plugin"}
    never_run = [*rng.sample(paths, 3), f"/never/{rng.randrange(4)}.py"]
    return {"branch": branch, "contexts": contexts, "tracers": tracers, "never_run": never_run}


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.thorough
def test_the_result_equals_that_of_coverage_combine(project, seed):
    rng = random.Random(seed)
    branch = bool(seed & 1)
    relative = bool(seed & 2)
    append = seed & 4
    project.write({".coveragerc": f"[run]\nrelative_files = {relative}\n{PATHS}"})
    project.write(dict.fromkeys(SOURCES, ""))
    paths = [path for source in SOURCES for path in spellings(source, project.root, relative)]
    paths.append("/ci/job-1/src/pkg/deleted.py")
    fragments = {f"parts/.coverage.{n}": random_fragment(rng, paths, branch) for n in range(6)}
    earlier = random_fragment(rng, [path for path in paths if "\\" not in path], branch)
    for folder in ("parts", "theirs"):
        (project.root / folder).mkdir()
    write(project, {**fragments, ".coverage": earlier, "theirs/.coverage": earlier})

    flags = ["--append", "parts"] if append else ["parts"]
    # Always the current release: 7.2 also maps the data it appends to, and keeps paths absolute.
    peer = [sys.executable, "-m", "coverage", "combine", "--keep", "--data-file=theirs/.coverage"]
    subprocess.run([*peer, *flags], cwd=project.root, env=project.env, check=True)
    assert combine(project, *flags).returncode == 0

    ours, theirs = read(project, ".coverage", "theirs/.coverage")
    assert ours == theirs
    assert ("src/pkg/a.py" if relative else f"{project.root}/src/pkg/a.py") in ours["files"]
    assert not list((project.root / "parts").iterdir())


def test_relative_files_match_another_machines_absolute_ones(project):
    project.write({".coveragerc": "[run]\nrelative_files = on", "pkg/a.py": ""})
    write(
        project,
        {
            ".coverage.1": lines("pkg/a.py", 1),
            ".coverage.2": lines("/ci/pkg/a.py", 2),
            ".coverage.3": lines("pkg\\a.py", 3),
        },
    )
    combine(project)
    assert ran(project) == {"pkg/a.py": [1, 2, 3]}


@pytest.mark.parametrize("relative", [False, True])
def test_named_roots_are_mapped_onto_this_checkout(project, relative):
    project.write({".coveragerc": f"[run]\nrelative_files = {relative}", "sub/a.py": ""})
    recorded = [
        "D:\\a\\App\\sub\\a.py",
        "/ci/app/sub/a.py",
        "/ci/app/moved/a.py",
        "a.py",
        "/ci/apple/a.py",
    ]
    write(project, {f".coverage.{n}": lines(path, n) for n, path in enumerate(recorded, 1)})
    combine(
        project, "--map=d:\\a\\app=.", "--map=/ci/app/=.", "--map=/ci/app/moved=sub", "--map=.=sub"
    )
    files = read(project, ".coverage")[0]["files"]
    here = "sub/a.py" if relative else f"{project.root}/sub/a.py"
    assert {path: file["ran"][""] for path, file in files.items()} == {
        here: [1, 2, 3, 4],
        "/ci/apple/a.py": [5],
    }


INI = "# note\n[{0}run]\nData_File : ${{FOLDER}}/${{UNSET-cov}}\n\n[{0}paths]\nall =\n\tsrc\n\n\t; note\n\t$OLD\n"
TOML = '[{0}run]\ndata_file = "$FOLDER/cov"\nrelative_files = false\n[{0}paths]\nall = ["src", "${{OLD?}}"]\n'
CONFIGURATIONS = {
    "coveragerc": {".coveragerc": INI.format(""), "setup.cfg": "[coverage:run]\ndata_file = no"},
    "from Notepad": {".coveragerc": INI.format("").replace("\n", "\r\n").encode("utf-8-sig")},
    "UTF-16": {".coveragerc": INI.format("").encode("utf-16")},
    "setup.cfg": {
        "setup.cfg": INI.format("coverage:"),
        "tox.ini": "[coverage:run]\ndata_file = no",
    },
    "tox.ini": {
        "setup.cfg": "[run]\ndata_file = no\n[coverage:run]",
        "tox.ini": INI.format("coverage:"),
    },
    "pyproject.toml": {
        "pyproject.toml": TOML.format("tool.coverage.").replace("\n", "\r\n").encode("utf-8-sig")
    },
    "coveragerc.toml": {".coveragerc.toml": TOML.format("")},
}


@pytest.mark.parametrize("files", CONFIGURATIONS.values(), ids=CONFIGURATIONS)
@pytest.mark.thorough
def test_the_configuration_names_the_data_and_maps_it(project, files):
    project.write({"src/a.py": "", "data/other": ""})
    write(project, {"data/cov.1": lines("/old/a.py", 4)})
    project.write(files)
    assert combine(project, env={"FOLDER": "data", "OLD": "/old"}).returncode == 0
    assert ran(project, "data/cov") == {"src/a.py": [4]}


def test_variables_name_the_configuration_and_the_data(project):
    project.write(
        {"ci.rc": "[run]\ndata_file = no\n[paths]\nall = ., /old", ".coveragerc": "", "a.py": ""}
    )
    write(project, {"cov.1": lines("/old/a.py", 4)})
    combine(project, env={"COVERAGE_RCFILE": "ci.rc", "COVERAGE_FILE": "cov"})
    assert ran(project, "cov") == {"a.py": [4]}


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        (".coveragerc", "branch = true", "line 1 comes before any `[section]`"),
        (".coveragerc", "[run]\nbranch", "line 2 is not"),
        (".coveragerc", "[run]\nrelative_files = maybe", "`maybe`, not true or false"),
        (".coveragerc", "[run]\ndata_file = ${UNSET?}", "UNSET is not set"),
        (".coveragerc", "[paths]\nall = src, /ci/*", "must not end with a wildcard"),
        (".coveragerc", "[paths]\nall = src, /ci**/src", "not a valid pattern"),
        ("pyproject.toml", "[tool.coverage.run\n", "line 1"),
    ],
)
def test_a_wrong_configuration_is_named(project, name, text, words):
    project.write({name: text})
    done = combine(project)
    assert (done.returncode, f"{name}: " in done.stderr, words in done.stderr) == (2, True, True)


def test_bad_fragments_are_named_kept_and_skipped(project):
    many = {"contexts": {"": {f"/lost/{n}.py": [1] for n in range(2000)}}}
    arcs = {"branch": True, "contexts": {"": {"/a.py": [[-1, 9]]}}}
    plugin = {
        "contexts": {"": {"/a.py": [9], "/lost.py": [1]}},
        "tracers": {"/a.py": "other.Plugin"},
    }
    altered = {
        "future": "UPDATE coverage_schema SET version = 8",
        "mixed": "INSERT INTO arc VALUES (1, 1, 8, 9)",
        "foreign": "DROP TABLE coverage_schema",
    }
    fragments = {
        "0-arcs": arcs,
        "1": lines("/a.py", 1),
        "2": lines("/a.py", 2),
        "cut": many,
        "holed": many,
        "plugin": plugin,
    }
    fragments |= dict.fromkeys(altered, lines("/a.py", 9))
    write(project, {f".coverage.{name}": fragment for name, fragment in fragments.items()})
    for name, statement in altered.items():
        with closing(sqlite3.connect(project.root / f".coverage.{name}")) as database, database:
            database.execute(statement)
    whole = (project.root / ".coverage.cut").read_bytes()
    project.write(
        {".coverage.cut": whole[:-9000], ".coverage.holed": whole[:-40960] + bytes(40960)}
    )
    project.write(
        {".coverage.empty": "", ".coverage.text": "no database" * 99, ".coverage.folder/x": ""}
    )
    before = {
        path: path.read_bytes() for path in project.root.glob(".coverage.*") if path.is_file()
    }

    done = combine(project)
    reasons = {
        "0-arcs": "it measured branches, and the other data measured lines",
        "cut": "it is damaged",
        "empty": "it is empty",
        "folder": "it is not a regular file",
        "foreign": "it is damaged, or not coverage data",
        "future": "its format is version 8",
        "holed": "it is damaged",
        "mixed": "it mixes lines with branches",
        "plugin": "it measured /a.py with other.Plugin",
        "text": "it is damaged",
    }
    assert (done.returncode, ran(project)) == (0, {"/a.py": [1, 2]})
    assert data_files(project) == [f".coverage.{name}" for name in reasons]
    for name, reason in reasons.items():
        assert f".coverage.{name}: {reason}" in done.stderr
    assert all(path.read_bytes() == bytes_ for path, bytes_ in before.items() if path.exists())


def test_with_nothing_usable_the_data_file_stays(project):
    project.write({".coverage": "earlier", ".coverage.1": ""})
    done = combine(project)
    assert (done.returncode, project.lines(".coverage")) == (1, ["earlier"])
    assert "no usable coverage data" in done.stderr


def test_a_failure_deletes_nothing(project):
    write(project, {".coverage.1": lines("/a.py", 1)})
    project.write({"taken/.coverage/x": "", "damaged": "earlier" * 99})
    for code, words, args in [
        (3, "cannot write", ["--data-file=taken/.coverage", "."]),
        (2, "absent", [".", "absent"]),
        (2, "damaged: it is damaged", ["--append", "--data-file=damaged", ".coverage.1"]),
    ]:
        done = combine(project, *args)
        assert (done.returncode, words in done.stderr) == (code, True)
        assert data_files(project) == [".coverage.1"]
    assert [path.name for path in (project.root / "taken").iterdir()] == [".coverage"]


def test_keep_keeps_and_the_output_is_never_deleted(project):
    write(project, {".coverage": lines("/a.py", 1), ".coverage.1": lines("/a.py", 2)})
    combine(project, "--keep", "--data-file=new/all", ".coverage", ".coverage.1")
    assert (data_files(project), ran(project, "new/all")) == ([".coverage.1"], {"/a.py": [1, 2]})
    combine(project, "new/../.coverage", ".coverage.1")
    assert (data_files(project), ran(project)) == ([], {"/a.py": [1, 2]})
