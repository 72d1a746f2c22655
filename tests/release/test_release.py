"""scripts/release, in a tiny stand-in project whose `origin` is a local bare repository."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import tools
from support.paths import REPOSITORY

pytestmark = pytest.mark.action

PLATFORMS = re.findall(
    r"platform: ([\w-]+),", (REPOSITORY / ".github/workflows/release.yml").read_text()
)

# A stand-in for `gh` that keeps each release as a folder, and like `gh` refuses to create one twice.
FAKE_GH = """
import os, pathlib, shutil, sys
releases = pathlib.Path(os.environ["RELEASES"])
if sys.argv[1:3] == ["release", "list"]:
    print(*os.listdir(releases), sep="\\n")
    sys.exit()
assert sys.argv[1:3] == ["release", "create"] and "GH_IS_DOWN" not in os.environ
tag, *rest = sys.argv[3:]
(releases / tag).mkdir()
for word in rest:
    (releases / tag / word).touch() if word.startswith("--") else shutil.copy(word, releases / tag)
"""


class Maintainer:
    def __init__(self, root: Path) -> None:
        self.checkout = root / "checkout"
        self.origin = root / "origin.git"
        self.assets = root / "assets"
        self.releases = root / "releases"
        programs = root / "programs"
        self.python = sys.executable
        self.releases.mkdir()
        programs.mkdir()
        (programs / "gh").write_text(f"#!{sys.executable}\n{FAKE_GH}")
        (programs / "gh").chmod(0o755)
        self.env = {
            **os.environ,
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
            "RELEASES": str(self.releases),
            "CARGO_TARGET_DIR": str(root / "target"),
            "GIT_CONFIG_GLOBAL": os.devnull,
        }
        shutil.copytree(REPOSITORY / "scripts", self.checkout / "scripts")
        shutil.copytree(
            REPOSITORY / "dist", self.checkout / "dist", ignore=shutil.ignore_patterns("*.br")
        )
        for name in ("pyproject.toml", "README.md", "LICENSE-MIT", "LICENSE-APACHE"):
            shutil.copy(REPOSITORY / name, self.checkout)
        self.write("crates/gpu-test/src/main.rs", 'fn main() { println!("built"); }')
        self.write("crates/gpu-test-runner/python/gpu_test/__init__.py", "")
        workspace = '[workspace]\nmembers = ["crates/gpu-test"]\n[profile.dist]\ninherits = "dev"'
        self.write("Cargo.toml", workspace)
        self.git("init", "--initial-branch=main")
        self.git("init", "--bare", "--initial-branch=main", str(self.origin))
        self.git("remote", "add", "origin", str(self.origin))

    def write(self, name: str, text: str) -> None:
        (self.checkout / name).parent.mkdir(parents=True, exist_ok=True)
        (self.checkout / name).write_text(text)

    def git(self, *args: str) -> str:
        command = ["git", "-c", "user.name=A", "-c", "user.email=a@b", *args]
        return subprocess.check_output(command, cwd=self.checkout, env=self.env, text=True).strip()

    def prepare(self, version: str) -> None:
        """Commits that version, and leaves what the build jobs would."""
        package = f'name = "gpu-test"\nversion = "{version}"\n'
        self.write("crates/gpu-test/Cargo.toml", f"[package]\n{package}")
        self.write("Cargo.lock", f"version = 4\n[[package]]\n{package}")
        self.git("add", ".")
        self.git("commit", "--message", version)
        for name in PLATFORMS:
            folder = self.assets / name
            folder.mkdir(parents=True, exist_ok=True)
            binary = f"gpu-test-{name}" + ".exe" * name.startswith("win")
            (folder / binary).write_text(f"#!/bin/sh\necho {version} for {name}")
            (folder / f"gpu_test-{name}.whl").write_text(name)

    def release(self, *args, **env) -> subprocess.CompletedProcess[str]:
        command = [self.python, self.checkout / "scripts/release", *args]
        return subprocess.run(command, env={**self.env, **env}, capture_output=True, text=True)

    def publish(self, version: str) -> None:
        self.prepare(version)
        done = self.release("publish", self.assets)
        assert done.returncode == 0, done.stderr

    def tags(self) -> dict[str, str]:
        lines = self.git("ls-remote", "origin").splitlines()
        return {ref.removeprefix("refs/tags/"): commit for commit, ref in map(str.split, lines)}


@pytest.fixture
def maintainer(tmp_path):
    return Maintainer(tmp_path)


def test_v1_is_then_an_action_with_every_binary_and_the_branch_is_as_it_was(maintainer, tmp_path):
    maintainer.publish("0.1.0")
    tags = maintainer.tags()
    assert tags == {"v0.1.0": tags["v1"], "v1": tags["v1"]}
    assert maintainer.git("rev-parse", f"{tags['v1']}^") == maintainer.git("rev-parse", "main")
    assert maintainer.git("status", "--porcelain") == ""

    action = tmp_path / "action"
    maintainer.git("clone", "--branch=v1", str(maintainer.origin), str(action))
    subprocess.run([sys.executable, action / "scripts/dist", "--check"], check=True)
    env = {"PATH": os.environ["PATH"], "RUNNER_TEMP": str(tmp_path)}
    for name in PLATFORMS:
        system, arch = name.split("-")
        faked = json.dumps({"platform": {"value": system}, "arch": {"value": arch}})
        script = f"Object.defineProperties(process, {faked}); require('./dist/index.js')"
        printed = subprocess.check_output(["node", "-e", script], cwd=action, env=env, text=True)
        assert printed == f"0.1.0 for {name}\n"


def test_the_launcher_sends_people_to_a_release_for_just_the_platforms_that_it_has():
    [listed] = re.findall(
        r"RELEASED_PLATFORMS = (.*);", (REPOSITORY / "dist/launcher.js").read_text()
    )
    assert json.loads(listed) == PLATFORMS


def test_the_release_has_a_wheel_and_a_binary_for_each_platform_with_checksums(maintainer):
    maintainer.publish("1.0.0")
    command = ["sha256sum", "--check", "--strict", "SHA256SUMS"]
    checked = subprocess.check_output(command, cwd=maintainer.releases / "v1.0.0", text=True)
    assert checked.count(": OK") == 2 * len(PLATFORMS) == 10


@pytest.mark.parametrize(
    ("version", "v1", "v2"),
    [
        ("1.10.0", "v1.10.0", None),
        ("1.8.1", "v1.9.0", None),
        ("1.10.0-rc.1", "v1.9.0", None),
        ("2.0.0", "v1.9.0", "v2.0.0"),
    ],
)
@pytest.mark.thorough
def test_v1_follows_only_a_newer_stable_release_of_its_own_line(maintainer, version, v1, v2):
    maintainer.publish("1.9.0")
    maintainer.publish(version)
    tags = maintainer.tags()
    assert (tags["v1"], tags.get("v2")) == (tags[v1], tags.get(v2))
    assert (maintainer.releases / f"v{version}/--prerelease").exists() == ("rc" in version)


def test_a_released_version_is_never_replaced(maintainer):
    maintainer.prepare("1.0.0")
    assert maintainer.release("check").returncode == 0
    assert maintainer.release("publish", maintainer.assets).returncode == 0
    before = maintainer.tags()
    (maintainer.assets / "linux-x64/gpu-test-linux-x64").write_text("another build")
    for done in (maintainer.release("check"), maintainer.release("publish", maintainer.assets)):
        assert done.returncode == 1 and "v1.0.0 has been released already" in done.stderr
    assert maintainer.tags() == before


def test_after_a_failure_halfway_v1_has_not_moved_and_another_run_finishes(maintainer):
    maintainer.prepare("1.0.0")
    assert maintainer.release("publish", maintainer.assets, GH_IS_DOWN="1").returncode == 1
    assert list(maintainer.tags()) == ["v1.0.0"]
    for _ in range(2):
        assert maintainer.release("publish", maintainer.assets).returncode == 0
        assert maintainer.tags()["v1"] == maintainer.tags()["v1.0.0"]


def test_nothing_is_pushed_while_a_platform_is_missing_or_a_change_is_uncommitted(maintainer):
    maintainer.prepare("1.0.0")
    shutil.rmtree(maintainer.assets / "win32-x64")
    assert (
        "must hold gpu-test-win32-x64.exe"
        in maintainer.release("publish", maintainer.assets).stderr
    )
    maintainer.write("README.md", "edited")
    assert "the checkout has changes" in maintainer.release("publish", maintainer.assets).stderr
    assert maintainer.tags() == {}


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="it runs what it builds")
@pytest.mark.thorough
def test_build_makes_a_wheel_for_old_linux_and_takes_the_binary_from_it(maintainer, tmp_path):
    maturin = tools.from_variable("GPU_TEST_MATURIN")
    # With any other interpreter the script would reinstall the cached tools while other tests use them.
    maintainer.python = Path(maturin).with_name("python")
    maintainer.prepare("1.0.0")
    done = maintainer.release("build", "linux-x64", tmp_path / "built")
    assert done.returncode == 0, done.stderr
    assert subprocess.check_output([done.stdout]) == b"built\n"
    [wheel] = (tmp_path / "built/linux-x64").glob("*.whl")
    assert wheel.name.startswith("gpu_test-1.0.0-py3-none-") and "_2_17_x86_64" in wheel.name
