"""gpu-test removes, replaces, embeds and uploads only its own files."""

import io
import json
import os
import shutil
import stat
import zipfile

import pytest

from support.actions_clients import tree
from support.merging import merge

TESTS = """
    import os, time
    def test_it():
        open(os.environ.get("MARK", "../running"), "w").close()
        while "WAIT" in os.environ and not os.path.exists("../go"): time.sleep(0.02)
"""
PRIVATE = b"private to the user"
# Names that are near ours, or that we write only when asked to.
USERS_FILES = [
    ".env",
    ".coverage-other",
    "coverage.lcov",
    "coverage.xml.part",
    "history.json.damaged",
    "history.json.lock",
    "htmlcov/index.html",
    "logs/default.log",
    "logs/default.rank-0.log",
    "logs/train.log",
    "notes/results.txt",
]


def kill_once_running(project, *args, **options):
    process = project.start(*args, **options)
    project.wait_for("../running")
    process.kill()
    project.finish(process)


@pytest.mark.parametrize("out", [".", "results"])
@pytest.mark.thorough
def test_every_command_that_writes_leaves_the_users_files_alone(project, service, out):
    users = {os.path.normpath(f"{top}/{name}") for top in (".", out) for name in USERS_FILES}
    project.write({"test_it.py": TESTS, "history.json": "{", **dict.fromkeys(users, PRIVATE)})
    project.write({"gpu-test.yml": "upload: {artifact: {}}\nsetup: [echo step]"})
    common = [f"--out={out}", "--history=history.json"]
    python = f"--python={project.python}"

    def check(code=0):
        assert code == 0
        assert {(project.root / name).read_bytes() for name in users} == {PRIVATE}
        page = project.root / out / "report.html"
        assert not page.exists() or PRIVATE not in page.read_bytes()

    check(project.run("-c", *common).code)
    report = ["coverage", "report", python, "--format=json", f"--data-file={out}/.coverage"]
    check(project.call(*report, f"--out={out}").returncode)
    check(project.call("upload", "artifact", f"--out={out}", "--name=again").returncode)
    check(project.call("merge", out, python, *common).returncode)
    check(project.call("merge", out, python, *common).returncode)
    (project.folder / "running").unlink()
    kill_once_running(project, "-c", *common, env={"WAIT": "1"})
    check()
    check(project.call("merge", out, python, *common).returncode - 1)
    check(project.run(*common).code)
    check(project.call("init").returncode)
    check(project.call("cache", "save", "notes").returncode)
    check(project.call("cache", "restore", "notes").returncode)

    assert len(service.artifacts) > 4
    for artifact in service.artifacts.values():
        with zipfile.ZipFile(io.BytesIO(artifact.content)) as archive:
            assert "results.json" in archive.namelist()
            assert not [name for name in archive.namelist() if PRIVATE in archive.read(name)]
    # The last run has removed all that the earlier commands wrote.
    record = json.loads((project.root / out / "gpu-test-files.json").read_text())["files"]
    reports = {"junit.xml", "report.html", "results.json", "summary.md"}
    assert set(record) == reports | {"logs/_setup.log", "logs/default.2.log"}
    assert not {".coverage", "coverage.xml", "merged-parts"} & set(os.listdir(project.root / out))


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("summary.md", "run"),
        ("results.json", "run"),
        ("coverage.xml", "run -c"),
        (".coverage", "run -c"),
        ("junit.xml", "merge part"),
        ("merged-parts/notes", "merge part"),
    ],
)
@pytest.mark.thorough
def test_a_users_file_under_one_of_our_names_is_refused_before_any_test(project, name, command):
    project.write({"test_it.py": TESTS, f"out/{name}": PRIVATE})
    if "part" in command:
        project.run("--out=part", env={"MARK": "../earlier"})
    done = project.call(*command.split(), "--out=out", f"--python={project.python}")
    assert done.returncode == 2
    assert f"out/{name} is in the way" in done.stderr
    assert (project.root / "out" / name).read_bytes() == PRIVATE
    assert not (project.folder / "running").exists()


@pytest.mark.thorough
def test_a_file_of_ours_that_another_program_has_rewritten_is_not_removed(project):
    project.write(TESTS)
    assert project.run("-c").code == 0
    project.write(
        {"gpu-test-results/coverage.xml": PRIVATE, "gpu-test-results/junit.xml": "edited"}
    )
    run = project.run()
    assert (run.out / "coverage.xml").read_bytes() == PRIVATE
    assert not (run.out / "coverage.json").exists()
    assert run.junit.find(".//testcase") is not None
    assert (run.out / "moved-aside/junit.xml").read_text() == "edited"
    assert project.run("-c").code == 0
    assert (run.out / "moved-aside/coverage.xml").read_bytes() == PRIVATE


def test_a_file_that_was_replaced_after_the_run_is_not_uploaded(project, service):
    project.write(TESTS)
    project.write({project.run("-c").out / "coverage.xml": PRIVATE})
    assert project.call("upload", "artifact", "--name=it").returncode == 0
    with zipfile.ZipFile(io.BytesIO(service.artifacts["it"].content)) as archive:
        assert {"coverage.xml", "coverage.json"} & set(archive.namelist()) == {"coverage.json"}


def test_what_a_script_writes_under_one_of_our_names_is_kept(project):
    command = "echo mine | tee out/junit.xml > out/logs/qa.log; echo ours"
    project.write({"gpu-test.yml": json.dumps({"suites": {"qa": {"run": command}}})})
    (project.root / "out/logs").mkdir(parents=True, mode=0o700)
    for _ in range(2):
        run = project.run("--out=out")
        assert (run.code, "it is now out/moved-aside/junit.xml" in run.console) == (0, True)
    for name in ("moved-aside/junit.xml", "moved-aside/junit.xml.2", "logs/qa.log"):
        assert project.lines(f"out/{name}")[0] == "mine"
    assert stat.S_IMODE((project.root / "out/logs").stat().st_mode) == 0o700


def test_a_folder_with_no_record_is_known_by_its_results(project):
    project.write(TESTS)
    out = project.run("-c").out
    (out / "gpu-test-files.json").unlink()
    project.write({out / "logs/default.db.log": PRIVATE, out / "coverage.lcov": PRIVATE})
    project.write({"gpu-test.yml": "suites: {other: {pytest: .}}"})
    project.run().assert_passed(1)
    left = {name for name in tree(out) if "cov" in name or "logs" in name}
    assert left == {"coverage.lcov", "logs/other.log", "logs/default.db.log"}


def test_a_record_cannot_name_a_file_outside_its_folder(project):
    record = {"version": 1, "files": {"../mine": "open", str(project.root / "mine"): "open"}}
    project.write({"test_it.py": TESTS, "mine": PRIVATE})
    project.write({"gpu-test-results/gpu-test-files.json": json.dumps(record)})
    project.run().assert_passed(1)
    assert (project.root / "mine").exists()


@pytest.mark.parametrize("command", ["run", "merge elsewhere"])
@pytest.mark.thorough
def test_a_second_command_in_the_folder_is_refused_and_told_of_the_first(project, command):
    project.write(TESTS)
    first = project.start("-c", env={"WAIT": "1"})
    project.wait_for("../running")
    second = project.call(*command.split(), f"--python={project.python}")
    project.write({"../go": ""})
    assert second.returncode == 2
    assert f"another gpu-test (pid {first.pid}," in second.stderr
    run = project.finish(first)
    assert (run.code, run.results["coverage"]["total"] > 0) == (0, True)


def test_a_file_that_the_user_names_stays_what_it_is(project):
    project.write({"test_it.py": TESTS, "real.xml": "", "real.data": ""})
    project.run("-c", "--history=history.json")
    (project.root / "history.json").chmod(0o660)
    for link, original in {"link.xml": "real.xml", "link.data": "real.data"}.items():
        (project.root / link).symlink_to(original)
    project.run("-c", "--history=history.json", "--", "--junitxml=link.xml")
    project.call("coverage", "combine", "--data-file=link.data", "gpu-test-results/.coverage")
    assert stat.S_IMODE((project.root / "history.json").stat().st_mode) == 0o660
    assert b"test_it" in (project.root / "real.xml").read_bytes()
    assert (project.root / "real.data").read_bytes().startswith(b"SQLite")


def test_a_restored_folder_is_no_more_open_than_it_was_or_is(project, service):
    modes = {"store/private": 0o700, "store/shared": 0o2775, "store/frozen": 0o555}
    project.write({f"{folder}/file": "" for folder in modes})

    def set_modes(wanted):
        for folder, mode in wanted.items():
            (project.root / folder).chmod(mode)

    def restored():
        assert "restored from" in project.call("cache", "restore", "store").stderr
        return {folder: stat.S_IMODE((project.root / folder).stat().st_mode) for folder in modes}

    set_modes(modes)
    project.call("cache", "save", "store")
    set_modes({"store/frozen": 0o755})
    shutil.rmtree(project.root / "store")
    assert restored() == modes
    set_modes({"store/private": 0o755, "store/shared": 0o750})
    assert restored() == {**modes, "store/shared": 0o750}


@pytest.mark.parametrize("name", ["results.json", "journal.jsonl"])
def test_merge_does_not_copy_a_file_that_is_too_large_to_read(project, name):
    project.write({f"part/{name}": ""})
    os.truncate(project.root / "part" / name, 1100 << 20)
    run = merge(project, "part")
    assert (run.code, "larger than the limit of 1 GiB" in run.console) == (1, True)
    assert not list((run.out / "merged-parts").rglob(name))


def test_a_file_too_large_to_be_a_history_is_left_as_it_is(project):
    project.write({"test_it.py": TESTS, "weights.bin": ""})
    os.truncate(project.root / "weights.bin", 65 << 20)
    project.run("--history=weights.bin").assert_passed(1)
    assert [path.stat().st_size for path in project.root.glob("*weights*")] == [65 << 20]
