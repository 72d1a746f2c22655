"""`gpu-test coverage report`, against coverage.py's own reports."""

import re
import subprocess

import pytest

from support.changes import Repository
from support.coverage_data import coverage, data_files, lines, python, write

APP = {
    "main.py": "import pkg.gemm\npkg.gemm.scale(1)\n",
    "pkg/__init__.py": "",
    "pkg/gemm.py": "def scale(x):\n    if x:\n        return 1\n    return 2\n",
    "pkg/unused.py": "A = 1\nB = 2\nC = 3\n",
    # The reporter must not import this in place of the standard library's.
    "json.py": "raise SystemExit('shadowed')\n",
}
TIMES = re.compile(r'timestamp"?[=:] ?"[^"]*"|created at [^<]*')


def report(project, *args, **options):
    return project.call("coverage", "report", "--python", project.python, *args, **options)


def measure(project, settings=""):
    project.write({name: text for name, text in APP.items() if name != "json.py"})
    project.write({".coveragerc": f"[run]\nsource = pkg\n{settings}"})
    coverage(project, "run", "main.py")


def contents(folder):
    files = (
        path for path in folder.rglob("*") if path.suffix in {".json", ".xml", ".lcov", ".html"}
    )
    return {
        str(path.relative_to(folder)): TIMES.sub("", path.read_text())
        for path in files
        if path.name != "status.json"
    }


@pytest.mark.oldest_python
@pytest.mark.parametrize(
    "settings",
    [
        "[report]\nshow_missing = true\nomit = */unused.py\n[paths]\nall = pkg, /ci/pkg",
        "branch = true\nrelative_files = true\ndynamic_context = test_function\n[report]\nprecision = 2\ncontexts = absent",
        "branch = true\n[report]\nskip_covered = true\n[html]\nshow_contexts = true",
    ],
    ids=["lines", "contexts", "branches"],
)
@pytest.mark.thorough
def test_every_format_equals_that_of_coverage(project, settings):
    measure(project, settings)
    table = coverage(project, "report").stdout
    coverage(project, "html", "-d", "theirs/htmlcov")
    for kind in ("json", "xml", "lcov"):
        coverage(project, kind, "-o", f"theirs/coverage.{kind}")
    project.write(APP)

    done = report(project, "--format", "text,html", "--format", "json", "xml", "lcov", "--out=ours")
    assert (done.returncode, done.stdout) == (0, table)
    (project.root / "ours/gpu-test-files.json").unlink()
    assert contents(project.root / "ours") == contents(project.root / "theirs")
    assert len(contents(project.root / "ours")) > 4
    total = re.search(r"TOTAL.* ([\d.]+%)", table)[1]
    assert f"Coverage: {total}\n" in done.stderr


def test_fragments_count_and_no_data_is_changed(project):
    measure(project)
    write(project, {".coverage.1": lines(project.root / "pkg/unused.py", 1, 2, 3)})
    before = (project.root / ".coverage").read_bytes()
    done = report(project, env={"COVERAGE_PROCESS_START": ".coveragerc"})
    assert "Coverage: 86%" in done.stderr
    project.write({".coverage.2": ""})
    done = report(project)
    assert (done.returncode, done.stdout) == (1, "")
    assert ".coverage.2: it is empty" in done.stderr
    assert data_files(project) == [".coverage.1", ".coverage.2"]
    assert (project.root / ".coverage").read_bytes() == before
    assert not (project.root / "gpu-test-results").exists()


@pytest.mark.oldest_python
def test_the_threshold_is_judged_as_coverage_does(project):
    # 3 of 7 statements is 42.86%, which is 43% to no decimal places.
    measure(project, "[report]\nfail_under = 50")
    for code, flags in [
        (1, []),
        (0, ["--fail-under=43"]),
        (1, ["--fail-under=44"]),
        (0, ["--omit=*/unused.py"]),
        (1, ["--include=pkg/gemm.py,pkg/__init__.py", "--fail-under=76"]),
    ]:
        assert coverage(project, "report", *flags, check=False).returncode == 2 * code
        assert report(project, *flags).returncode == code
    project.write({"strict.rc": "[report]\nfail_under = 43\nprecision = 1"})
    done = report(project, "--rcfile=strict.rc", "--format=xml")
    assert "42.85% covered, which is less than the required 43%" in done.stderr
    assert (project.root / "gpu-test-results/coverage.xml").exists()
    assert "expected a percentage" in report(project, "--fail-under=101").stderr


@pytest.mark.oldest_python
def test_what_prevents_a_report_is_named(project):
    assert "there is no coverage data" in report(project).stderr
    measure(project)
    python(project, "-m", "venv", "--without-pip", project.folder / "bare")
    done = project.call("coverage", "report", "-p", project.folder / "bare")
    assert (done.returncode, "has no coverage.py" in done.stderr) == (2, True)

    (project.root / "pkg/unused.py").unlink()
    done = report(project)
    assert (done.returncode, "No source for code" in done.stderr, "hint:" in done.stderr) == (
        1,
        True,
        True,
    )
    assert "Coverage: 75%" in report(project, "--ignore-errors").stderr

    project.install({"coverage.py": "raise RuntimeError('half installed')"})
    assert "RuntimeError: half installed" in report(project).stderr


BEFORE = "def scale(x):\n    if x:\n        return 1\n    return max(\n        2,\n    )\n\ndef old():\n    return 0\n"
AFTER = '# new\nPATCH = """\n++ b/decoy.py\n"""\n' + BEFORE.replace("2,", "3,").replace(
    "return 1", "return 4"
)
ODD = 'pkg/a "é" b.py'


@pytest.fixture
def repository(project):
    """In the last commit, three statements of gemm.py and three of a new file are changed."""
    repository = Repository(project)
    moved = "".join(f"NAME_{n} = {n}\n" for n in range(20))
    files = {
        "main.py": APP["main.py"],
        "pkg/__init__.py": "",
        "pkg/gemm.py": BEFORE,
        "pkg/old.py": moved,
    }
    files[".coveragerc"] = "[run]\nsource = pkg\n[report]\nomit = */omitted.py"
    project.write({repository.server / "app" / name: text for name, text in files.items()})
    repository.base = repository.commit()
    repository.git("mv", "app/pkg/old.py", "app/pkg/moved.py")
    files = {
        "pkg/gemm.py": AFTER,
        ODD: "A = 1\nB = 2\n\nC = 3",
        "pkg/omitted.py": "A = 1",
        "tool.py": "A = 1",
    }
    project.write({repository.server / "app" / name: text for name, text in files.items()})
    repository.head = repository.commit()
    return repository


def report_in(project, repository, *args):
    project.root = repository.folder / "app"
    project.env = repository.env
    coverage(project, "run", "main.py")
    return report(project, *args).stderr


@pytest.mark.oldest_python
def test_the_lines_that_a_push_changed_are_judged(project, repository):
    repository.check_out(repository.head)
    repository.on_github("push", repository.head, before=repository.base)
    assert report_in(project, repository).splitlines()[-4:] == [
        "Coverage: 17%; 2 of 6 changed statements ran (33%), and 1 changed file was not measured",
        f"  not run: app/{ODD}: 1-2, 4",
        "  not run: app/pkg/gemm.py: 8",
        "  not measured: app/tool.py",
    ]


def test_uncommitted_work_counts_whatever_the_users_git_settings(project, repository):
    repository.clone()
    for setting in [
        "diff.interHunkContext=9",
        "diff.mnemonicPrefix=true",
        "color.ui=always",
        "diff.external=false",
        "diff.relative=true",
    ]:
        subprocess.run(["git", "config", *setting.split("=")], cwd=repository.folder, check=True)
    edited = AFTER.replace("if x:", "if x > 0:").replace("return 0", "return 5")
    project.write(
        {
            repository.folder / "app/pkg/gemm.py": edited,
            repository.folder / "app/pkg/new.py": "A = 1\n",
        }
    )
    assert report_in(project, repository, "--base=HEAD").splitlines()[-3:] == [
        "Coverage: 16%; 1 of 3 changed statements ran (33%)",
        "  not run: app/pkg/gemm.py: 13",
        "  not run: app/pkg/new.py: 1",
    ]


def test_there_is_no_figure_for_a_change_that_is_not_checked_out(project, repository):
    repository.check_out(repository.base)
    repository.on_pull_request(
        repository.base, repository.base, repository.head, "pull_request_target"
    )
    assert "changed" not in report_in(project, repository)
    assert (
        "is not the commit that is checked out" in report(project, "--base", repository.base).stderr
    )
