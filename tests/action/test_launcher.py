"""The Action's launcher, started as the runner starts it, with stand-ins for the binary."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.paths import REPOSITORY

pytestmark = pytest.mark.action

DIST = REPOSITORY / "dist"

DESCRIBES_ITS_START = """
import json, os, sys
folder = os.path.dirname(sys.argv[0])
print(json.dumps({
    "path": sys.argv[0],
    "arguments": sys.argv[1:],
    "folder_mode": os.stat(folder).st_mode & 0o777,
    "cwd": os.getcwd(),
    "env": dict(os.environ),
}))
"""

WAITS_FOR_A_SIGNAL = """
import signal, sys
signals = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
signal.pthread_sigmask(signal.SIG_BLOCK, signals)
signal.alarm(60)
print("ready", flush=True)
for _ in range(%d):
    print(signal.Signals(signal.sigwait(signals)).name, flush=True)
sys.exit(42)
"""


def node(script: str, stdin: bytes = b"") -> bytes:
    done = subprocess.run(["node", "-e", script], input=stdin, stdout=subprocess.PIPE, check=True)
    return done.stdout


def program(source: str) -> bytes:
    return f"#!{sys.executable} -I\n{source}".encode()


class Action:
    """A copy of the launcher, with a workspace and a RUNNER_TEMP of its own."""

    def __init__(self, root: Path, platform: str) -> None:
        self.platform = platform
        self.dist = root / "action folder" / "dist"
        self.archive = self.dist / f"gpu-test-{platform}.br"
        self.workspace = root / "workspace"
        self.temp = root / "runner temp"
        shutil.copytree(DIST, self.dist, ignore=shutil.ignore_patterns("*.br", "manifest.json"))
        self.workspace.mkdir()
        self.temp.mkdir()
        self.env = {"PATH": os.environ["PATH"], "RUNNER_TEMP": str(self.temp)}

    def bundle(self, binary: bytes, *, platform: str | None = None) -> None:
        self.pack(binary)
        entry = {"sha256": hashlib.sha256(binary).hexdigest()}
        manifest = {"sources": "", "binaries": {platform or self.platform: entry}}
        (self.dist / "manifest.json").write_text(json.dumps(manifest))

    def preload(self, script: str) -> None:
        file = self.dist.parent / "preload.cjs"
        file.write_text(script)
        self.env["NODE_OPTIONS"] = f'--require "{file}"'

    def pretend_to_be(self, platform: str) -> None:
        """Only the launcher is fooled: processes and files still behave as they do here."""
        system, arch = platform.split("-")
        faked = {"platform": {"value": system}, "arch": {"value": arch}}
        self.preload(f"Object.defineProperties(process, {json.dumps(faked)})")
        self.platform = platform
        self.archive = self.dist / f"gpu-test-{platform}.br"

    def pack(self, binary: bytes) -> None:
        compress = "process.stdout.write(zlib.brotliCompressSync(fs.readFileSync(0)))"
        self.archive.write_bytes(node(compress, binary))

    def start(self, entry: str = "index.js") -> subprocess.Popen[str]:
        return subprocess.Popen(
            ["node", self.dist / entry],
            cwd=self.workspace,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, entry: str = "index.js") -> subprocess.CompletedProcess[str]:
        with self.start(entry) as launcher:
            stdout, stderr = launcher.communicate()
        return subprocess.CompletedProcess(launcher.args, launcher.returncode, stdout, stderr)

    def how_it_started(self, entry: str = "index.js") -> dict:
        done = self.run(entry)
        assert done.returncode == 0, done
        return json.loads(done.stdout)

    def error(self) -> str:
        """The one annotation of a launcher that refuses to go on."""
        done = self.run()
        assert (done.returncode, done.stderr) == (3, "")
        [line] = done.stdout.splitlines()
        assert line.startswith("::error::")
        return line


@pytest.fixture(scope="session")
def node_platform() -> str:
    return node("process.stdout.write(`${process.platform}-${process.arch}`)").decode()


@pytest.fixture
def action(tmp_path: Path, node_platform: str) -> Action:
    return Action(tmp_path, node_platform)


@pytest.mark.parametrize(("entry", "stage"), [("index.js", "main"), ("post.js", "post")])
def test_each_entry_point_runs_its_stage_in_the_workspace(action, entry, stage):
    action.bundle(program(DESCRIBES_ITS_START))
    started = action.how_it_started(entry)
    assert started["arguments"] == ["action", stage]
    assert Path(started["cwd"]) == action.workspace


def test_the_binary_is_unpacked_into_a_private_folder_that_is_then_removed(action):
    action.bundle(program(DESCRIBES_ITS_START))
    started = action.how_it_started()
    assert Path(started["path"]).parents[1] == action.temp
    assert started["folder_mode"] == 0o700
    assert list(action.temp.iterdir()) == []


def test_without_runner_temp_the_systems_temporary_folder_is_used(action):
    action.bundle(program(DESCRIBES_ITS_START))
    action.env["TMPDIR"] = action.env.pop("RUNNER_TEMP")
    assert Path(action.how_it_started()["path"]).parents[1] == action.temp


def test_inputs_arrive_unchanged_even_with_hyphens_in_their_names(action):
    action.bundle(program(DESCRIBES_ITS_START))
    inputs = {"INPUT_WORKING-DIRECTORY": "a b", "INPUT_ARGS": "-- -k '$x'\n-q", "INPUT_JOB": ""}
    action.env.update(inputs)
    assert inputs.items() <= action.how_it_started()["env"].items()


def test_a_copy_inside_an_es_module_project_still_runs(action):
    action.bundle(program(DESCRIBES_ITS_START))
    (action.dist.parent / "package.json").write_text('{"type": "module"}')
    assert action.how_it_started()["arguments"] == ["action", "main"]


@pytest.mark.parametrize("code", [0, 1, 2, 130])
@pytest.mark.thorough
def test_the_exit_code_and_the_output_are_the_binarys(action, code):
    source = f"import sys; print('out'); print('err', file=sys.stderr); sys.exit({code})"
    action.bundle(program(source))
    done = action.run()
    assert (done.returncode, done.stdout, done.stderr) == (code, "out\n", "err\n")


def test_a_binary_killed_by_signal_n_gives_128_plus_n(action):
    action.bundle(program("import os, signal; os.kill(os.getpid(), signal.SIGKILL)"))
    assert action.run().returncode == 128 + signal.SIGKILL
    assert list(action.temp.iterdir()) == []


@pytest.mark.parametrize("names", ["SIGINT", "SIGTERM", "SIGHUP", "SIGINT SIGINT SIGTERM"])
def test_signals_are_forwarded_and_the_launcher_waits_for_the_binary(action, names):
    action.bundle(program(WAITS_FOR_A_SIGNAL % len(names.split())))
    with action.start() as launcher:
        assert launcher.stdout.readline() == "ready\n"
        for name in names.split():
            launcher.send_signal(signal.Signals[name])
            assert launcher.stdout.readline() == f"{name}\n"
    assert launcher.returncode == 42


def test_a_binary_with_the_wrong_checksum_is_not_run(action):
    action.bundle(program("print('the released binary')"))
    action.pack(program("open('ran', 'w')"))
    assert "is damaged: its checksum is" in action.error()
    assert list(action.workspace.iterdir()) == []
    assert list(action.temp.iterdir()) == []


def test_a_truncated_archive_is_reported_as_damaged(action):
    action.bundle(program(DESCRIBES_ITS_START))
    action.archive.write_bytes(action.archive.read_bytes()[:40])
    assert f"dist/{action.archive.name} is damaged" in action.error()


@pytest.mark.parametrize(
    ("platform", "name"),
    [("win32-x64", "gpu-test.exe"), ("darwin-arm64", "gpu-test"), ("linux-arm64", "gpu-test")],
)
def test_each_platform_runs_its_own_binary_by_a_name_that_it_can_start(action, platform, name):
    action.pretend_to_be(platform)
    action.bundle(program(DESCRIBES_ITS_START))
    assert Path(action.how_it_started()["path"]).name == name


def test_on_windows_ctrl_c_is_not_forwarded_and_the_launcher_waits(action):
    action.pretend_to_be("win32-x64")
    # The launcher's own handler is added later, but has run by the time of `setImmediate`.
    with (action.dist.parent / "preload.cjs").open("a") as preload:
        preload.write(';process.on("SIGINT", () => setImmediate(console.log, "handled"))')
    source = "import os, signal; print(os.getpid(), flush=True)" + WAITS_FOR_A_SIGNAL % 1
    action.bundle(program(source))
    with action.start() as launcher:
        child = int(launcher.stdout.readline())
        assert launcher.stdout.readline() == "ready\n"
        launcher.send_signal(signal.SIGINT)
        assert launcher.stdout.readline() == "handled\n"
        os.kill(child, signal.SIGTERM)
        assert launcher.stdout.readline() == "SIGTERM\n"
    assert launcher.returncode == 42


def test_a_binary_that_is_still_locked_afterwards_does_not_change_the_exit_code(action):
    action.preload('require("fs").rmSync = () => { throw new Error("EBUSY: locked") }')
    action.bundle(program("pass"))
    done = action.run()
    assert done.returncode == 0
    assert done.stdout.startswith("::debug::gpu-test: cannot remove")


def test_an_unsupported_platform_is_named_with_the_supported_ones_and_the_way_out(action):
    action.pretend_to_be("linux-ppc64")
    action.bundle(program(DESCRIBES_ITS_START), platform="linux-x64")
    error = action.error()
    assert "no binary for linux-ppc64, only for linux-x64%0Ahint: build gpu-test" in error
    assert f'cargo install --locked --path "{action.dist.parent}/crates/gpu-test"' in error
    assert "GPU_TEST_BINARY: gpu-test" in error


def test_on_a_branch_a_platform_that_releases_have_is_sent_to_a_release(action):
    action.pretend_to_be("darwin-arm64")
    action.bundle(program(DESCRIBES_ITS_START), platform="linux-x64")
    assert "hint: use a release, such as @v1, or build" in action.error()


def test_a_binary_whose_loader_is_missing_gets_a_hint_about_musl(action):
    action.bundle(b"#!/no/such/loader\n")
    error = action.error()
    assert "it needs glibc 2.17" in error and "Alpine" in error and "cargo install" in error
    assert list(action.temp.iterdir()) == []


def test_gpu_test_binary_may_be_a_name_on_path_as_the_hints_say(action, tmp_path):
    installed = tmp_path / "gpu-test"
    installed.write_bytes(program(DESCRIBES_ITS_START))
    installed.chmod(0o755)
    action.env.update(GPU_TEST_BINARY="gpu-test", PATH=f"{tmp_path}:{action.env['PATH']}")
    assert action.how_it_started()["path"] == str(installed)


def test_an_error_that_node_throws_at_once_gets_the_hint_too(action):
    action.env["GPU_TEST_BINARY"] = "/dev/null/gpu-test"
    assert "ENOTDIR%0Ahint: correct GPU_TEST_BINARY" in action.error()


def test_gpu_test_binary_replaces_the_bundled_binary(action, tmp_path):
    action.bundle(program("print('the bundled binary')"))
    other = tmp_path / "another build"
    other.write_bytes(program(DESCRIBES_ITS_START))
    other.chmod(0o755)
    action.env["GPU_TEST_BINARY"] = str(other)
    assert action.how_it_started()["path"] == str(other)
    assert other.exists()


def test_a_wrong_gpu_test_binary_is_an_error_in_which_the_path_is_escaped(action):
    action.env["GPU_TEST_BINARY"] = "/no/100%\nsuch"
    error = action.error()
    assert "cannot start /no/100%25%0Asuch" in error
    assert "hint: correct GPU_TEST_BINARY" in error
