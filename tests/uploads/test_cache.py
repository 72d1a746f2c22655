"""`cache` and `gpu-test cache`, against strict stand-ins for both of GitHub's services."""

import io
import json
import os
import random
import shutil
import subprocess
import tarfile

import pytest

from support.actions_clients import assert_no_secret, tree
from support.actions_service import RefusalError
from support.git_server import git

CONFIG = """
    history: false
    cache:
      - {path: ~/wheels, key-files: [requirements/*.txt], incremental: true}
    setup:
      - mkdir -p ~/wheels; ls ~/wheels > found; touch ~/wheels/$(cat requirements/base.txt)
      - echo changed by set-up > requirements/base.txt
"""
GREEN = "def test_it(): pass"


@pytest.fixture(params=["v1", "v2"])
def protocol(request, project, service):
    project.env.update(service.env(cache=request.param))
    return request.param


def cache(project, *args, **env):
    done = project.call("cache", *args, env=env)
    assert_no_secret(done.stdout + done.stderr)
    assert done.returncode == 0
    return done.stderr


def fresh_run(project, requirement, *args):
    """Returns what set-up found in the cached folder."""
    shutil.rmtree(project.folder / "home/wheels", ignore_errors=True)
    project.write({"requirements/base.txt": requirement})
    run = project.run(*args)
    assert_no_secret(run.console + str(tree(run.out)))
    return project.lines("found")


def archive(*members):
    """Each member is a file's name, or a name with a type and a link's text."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as tar:
        for member in members:
            name, kind, link = (
                member if isinstance(member, tuple) else (member, tarfile.REGTYPE, "")
            )
            info = tarfile.TarInfo(name)
            info.type = kind
            info.linkname = link
            info.size = 3 if kind == tarfile.REGTYPE else 0
            tar.addfile(info, io.BytesIO(b"new"))
    return content.getvalue()


def everything(folder):
    return set(folder.rglob("*")), tree(folder)


@pytest.mark.action
@pytest.mark.thorough
def test_githubs_client_passes_against_the_stand_in(project, service, protocol, official):
    project.write({"d/file": "text"})
    matched = official("""
        import {rmSync} from "node:fs";
        await cache.saveCache(["d"], "pip-1");
        if (await cache.saveCache(["d"], "pip-1") !== -1) throw new Error("saved twice");
        rmSync("d", {recursive: true});
        console.log(await cache.restoreCache(["d"], "pip-2", ["pip-"]));
    """)
    assert (matched, tree(project.root / "d")) == ("pip-1", {"file": b"text"})
    assert ("patch" in service.requests) == (protocol == "v1")


@pytest.mark.action
def test_the_key_ends_as_hash_files_does(project, service, official):
    names = ["d/B.txt", "d/a.txt", "d/s/b.txt", "d/s.txt", "d/.dot", "d/s/no.md", "c.toml"]
    project.write({name: name for name in names})
    patterns = ["d/**", "!**/*.md", "c.toml"]
    cache(
        project, "save", "d", *(f"--key-files={pattern}" for pattern in patterns), "--platform=cuda"
    )

    digest = official(f"console.log(await glob.hashFiles({patterns}.join('\\n')))")

    assert [blob.name for blob in service.caches] == [
        f"gpu-test-linux-{os.uname()[4]}-cuda-{digest}"
    ]


@pytest.mark.thorough
def test_a_run_restores_before_set_up_and_saves_what_is_new(project, service, protocol):
    project.write({"gpu-test.yml": CONFIG + "    suites: {a: {run: 'true'}}"})
    assert fresh_run(project, "one") == []
    assert fresh_run(project, "two") == ["one"]
    assert len(service.caches) == 2

    service.requests.clear()
    assert fresh_run(project, "one") == ["one"]
    assert service.requests[1:] == ["download"]
    assert fresh_run(project, "one", "--platform=metax") == []


@pytest.mark.parametrize(("folder", "is_kept"), [("build", False), (".pip-cache", True)])
def test_only_a_tools_own_cache_starts_from_the_last_one(project, service, folder, is_kept):
    project.write({f"{folder}/old.py": "", "sources": "old"})
    cache(project, "save", folder, "--key-files=sources")
    shutil.rmtree(project.root / folder)

    project.write({"sources": "new"})
    cache(project, "restore", folder, "--key-files=sources")
    assert (project.root / folder / "old.py").exists() == is_kept


@pytest.mark.parametrize("is_submodule", [False, True])
def test_a_cache_leaves_the_files_that_git_tracks_alone(project, service, is_submodule):
    project.write({"lib/deleted.py": "", "lib/changed.py": "old"})
    repository = project.root / "lib" if is_submodule else project.root
    git(project.root, "init")
    git(repository, "init")
    git(repository, "add", project.root / "lib")
    git(repository, "commit", "--message=Add it")
    if is_submodule:
        git(project.root, "submodule", "add", "./lib", "lib")
    project.write({"lib/built.so": "built", "lib/added.py": "generated"})
    cache(project, "save", "lib")

    for name in ("built.so", "deleted.py"):
        (project.root / "lib" / name).unlink()
    project.write({"lib/changed.py": "new", "lib/added.py": "new"})
    git(repository, "add", "--all", project.root / "lib")
    cache(project, "restore", "lib")
    found = {file.name: file.read_text() for file in project.root.glob("lib/[a-z]*")}
    assert found == {"built.so": "built", "changed.py": "new", "added.py": "new"}


def test_a_folder_is_not_saved_without_the_change_that_set_up_made_to_a_tracked_file(
    project, service
):
    config = (
        "{history: false, cache: lib, setup: 'echo patched > lib/a.c; git add lib; touch lib/done'}"
    )
    project.write({"gpu-test.yml": config, "lib/a.c": "", "test_it.py": GREEN})
    git(project.root, "init")
    git(project.root, "add", "lib")
    git(project.root, "commit", "--message=Add it")
    run = project.run()
    assert (run.code, service.caches) == (0, [])
    assert "a.c, which git tracks" in run.console


def test_the_projects_of_one_repository_do_not_share_a_relative_path(project, service):
    git(project.root, "init")
    project.write({"a/build/file": "", "b/README": ""})
    project.in_shell("cd a && gpu-test cache save build")
    shutil.rmtree(project.root / "a/build")
    for name in "ab":
        project.in_shell(f"cd {name} && gpu-test cache restore build")
    assert list(project.root.glob("*/build")) == [project.root / "a/build"]


def test_a_failed_run_saves_nothing_and_a_skipped_one_restores_nothing(project, service):
    project.write({"gpu-test.yml": CONFIG, "test_it.py": "def test_it(): assert False"})
    fresh_run(project, "one")
    assert service.requests == ["GetCacheEntryDownloadURL"]

    project.write({"gpu-test.yml": CONFIG + "    skip-on-os: [linux]"})
    assert project.run().results["status"] == "skipped"
    assert len(service.requests) == 1


def test_a_failing_service_costs_two_warnings(project, service):
    project.write({"gpu-test.yml": "cache: pytest.ini\nhistory: false", "test_it.py": GREEN})
    denied = RefusalError(403, "cache write denied: read only")
    service.faults = {"GetCacheEntryDownloadURL": [401], "CreateCacheEntry": [denied]}
    run = project.run()
    run.assert_passed(1)
    assert_no_secret(run.console)
    assert "warning: Cache of pytest.ini: not restored" in run.console
    assert "cache write denied" in run.console


def test_on_a_laptop_a_run_says_so_in_one_line(project):
    project.write({"gpu-test.yml": "cache: [a, b]", "test_it.py": GREEN})
    run = project.run()
    run.assert_passed(1)
    assert run.console.count("Cache") == run.console.count("not GitHub Actions") == 1


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ("{path: 'build/*'}", "`build/*` is not one file or folder"),
        ("{path: d, key: 'a,b'}", "no comma"),
        ("{path: $SITE_PACKAGES}", "restored before set-up"),
        ("{path: d, keyfiles: x}", "did you mean `key-files`?"),
        ("{path: []}", "has no `path`"),
    ],
)
def test_a_wrong_entry_is_an_error_on_any_machine(project, entry, problem):
    project.write({"gpu-test.yml": f"cache: [{entry}]", "test_it.py": GREEN})
    run = project.run()
    assert run.code == 2
    assert "gpu-test.yml:" in run.console
    assert problem in run.console


@pytest.mark.thorough
def test_files_come_back_as_they_were_under_another_home_with_no_programs(
    project, service, protocol
):
    home = project.folder / "home"
    other = project.folder / "other"
    long = "long-name/" * 30 + "é"
    files = {"big": random.Random(1).randbytes(9 << 20), long: b"", "bin/tool": b"#!"}
    project.write({home / "env" / name: content for name, content in files.items()})
    project.write({"one.db": "db", other / "env/bin/tool": "old", other / "env/mine": "mine"})
    (home / "env/bin/tool").chmod(0o750)
    os.utime(home / "env/bin/tool", (1e9, 1e9))
    (home / "env/python").symlink_to(f"/missing/{long}")
    paths = ["~/env", "one.db", "absent"]
    service.faults = {"block": ["lost"], "patch": ["lost"], "download": ["cut"]}
    cache(project, "save", *paths)
    assert "saved already" in cache(project, "save", *paths)
    (project.root / "one.db").unlink()

    assert "restored from" in cache(project, "restore", *paths, HOME=str(other), PATH="")

    assert tree(other / "env") == {**files, "mine": b"mine"}
    tool = (other / "env/bin/tool").stat()
    assert (tool.st_mode & 0o777, tool.st_mtime) == (0o750, 1e9)
    assert os.readlink(other / "env/python") == f"/missing/{long}"
    assert sorted(os.listdir(project.root)) == ["one.db", "pytest.ini"]


@pytest.mark.parametrize("obeys_ranges", [True, False])
def test_a_download_that_breaks_off_goes_on_from_there(project, service, obeys_ranges):
    content = random.Random(1).randbytes(1 << 20)
    project.write({"big": content})
    cache(project, "save", "big")
    (project.root / "big").unlink()
    service.obeys_ranges = obeys_ranges
    service.faults["download"] = ["cut"] * (6 if obeys_ranges else 1)

    cache(project, "restore", "big")

    assert (project.root / "big").read_bytes() == content
    size = len(service.caches[0].content)
    assert service.downloaded == (size if obeys_ranges else size + size // 2)


@pytest.mark.slow
def test_a_download_that_never_gets_further_is_given_up(project, service):
    cache(project, "save", "pytest.ini")
    service.obeys_ranges = False
    service.faults["download"] = ["cut"] * 10
    assert "not restored" in cache(project, "restore", "pytest.ini")
    assert service.requests.count("download") == 5


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
@pytest.mark.parametrize(
    ("path", "pips"),
    [
        ("~/.cache/pip", None),
        ("~/.cache", None),
        ("~/downloads/wheels", "home/downloads/wheels"),
        (".pip-cache", "project/.pip-cache"),
        ("~/configured", "home/configured"),
    ],
)
@pytest.mark.thorough
def test_in_a_container_job_pip_can_use_a_folder_that_is_not_cached_yet(
    project, service, path, pips
):
    for folder in (project.folder / "home", project.root):
        os.chown(folder, 1001, 1001)
    env = {"XDG_CACHE_HOME": "", "PIP_CACHE_DIR": "", "PIP_CONFIG_FILE": os.devnull}
    command = [project.python, "-m", "pip", "cache", "dir"]
    command += ["--cache-dir", project.folder / pips] if pips else []
    variables = {name: value for name, value in project.env.items() if "PIP_" not in name} | env

    def has_cache():
        return subprocess.run(command, env=variables, capture_output=True).returncode == 0

    assert not has_cache()
    config = {"cache": [path, ".venv/lib", "~/one.db"]}
    if "configured" in path:
        config["env"] = {"PIP_CACHE_DIR": "$HOME/configured"}
    project.write({"gpu-test.yml": json.dumps(config)})
    cache(project, "restore", **env)
    assert has_cache()
    assert not (project.root / ".venv").exists() and not (project.folder / "home/one.db").exists()


def test_a_key_does_not_fall_back_on_a_longer_one(project, service):
    cache(project, "save", "pytest.ini", "--key=torch-nightly")
    assert "nothing is stored" in cache(project, "restore", "pytest.ini", "--key=torch")


def test_missing_key_files_or_an_empty_folder_do_not_take_a_key(project, service):
    (project.root / "empty").mkdir()
    assert "no file matches `*.lock`" in cache(project, "save", "pytest.ini", "--key-files=*.lock")
    assert "no file matches `empty`" in cache(project, "save", "empty")
    assert service.requests == []


@pytest.mark.parametrize(
    ("mode", "saves", "searches"),
    [("none", 0, 0), ("read", 0, 1), ("write-only", 1, 0), ("write", 1, 1)],
)
def test_the_jobs_cache_mode_is_obeyed(project, service, mode, saves, searches):
    for direction in ("save", "restore"):
        assert "warning" not in cache(project, direction, "pytest.ini", ACTIONS_CACHE_MODE=mode)
    assert len(service.caches) == saves
    assert service.requests.count("GetCacheEntryDownloadURL") == searches


VALID = archive("0/first", "0/kept", "1/first")
INVALID = {
    "not gzip": lambda _: b"<html>",
    "cut short": lambda _: VALID[:-30],
    "wrong checksum": lambda _: VALID[:-8] + bytes(4) + VALID[-4:],
    "dots": lambda _: archive("0/kept", "0/../../../../outside/file"),
    "absolute": lambda outside: archive("0/kept", f"{outside}/file"),
    "undeclared path": lambda _: archive("0/kept", "2/file"),
    "through its link": lambda outside: archive(("0/l", tarfile.SYMTYPE, outside), "0/l/file"),
    "onto its link": lambda outside: archive(("0/l", tarfile.SYMTYPE, f"{outside}/file"), "0/l"),
    "the path as a link": lambda outside: archive(("1", tarfile.SYMTYPE, outside)),
    "through our link": lambda _: archive("0/kept", "0/first", "0/ours/file"),
    "into the other path": lambda outside: archive(("0/inner", tarfile.SYMTYPE, outside), "1/file"),
    "hard link": lambda outside: archive(("0/l", tarfile.LNKTYPE, f"{outside}/file"), "0/l"),
    "pipe": lambda _: archive("0/kept", ("0/pipe", tarfile.FIFOTYPE, "")),
}


@pytest.mark.parametrize("kind", ["valid", *INVALID])
@pytest.mark.thorough
def test_an_invalid_archive_is_a_miss_that_changes_nothing(project, service, kind):
    outside = project.folder / "outside"
    project.write({"d/kept": "old", outside / "file": "old"})
    (project.root / "d/ours").symlink_to(outside)
    cache(project, "save", "d", "d/inner")
    service.caches[0].content = INVALID.get(kind, lambda _: VALID)(str(outside))
    before = everything(project.folder)

    message = cache(project, "restore", "d", "d/inner")

    assert (
        (everything(project.folder) == before) == ("not restored" in message) == (kind != "valid")
    )
