"""Every environment that the scripts use, with its pinned versions."""

from devtools.installers import Environment, WindowsPython

_PYTHON = ("python=3.12", "pip")
_PYTORCH = (*_PYTHON, "pytorch-cpu=2.13.0", "numpy=2.5.4")
_PYTEST = "pytest==9.2.0"
_XDIST_AND_COV = ("pytest-xdist==3.9.0", "pytest-cov==7.1.0")

TORCH = Environment(
    "torch",
    conda=_PYTORCH,
    pip=(_PYTEST, *_XDIST_AND_COV, "pytest-timeout==2.4.0", "pytest-rerunfailures==16.7"),
)

# The oldest Python and pytest that gpu-test supports.
OLDEST = Environment(
    "oldest",
    conda=("python=3.7", "pip"),
    pip=(
        "pytest==6.2.5",
        "pytest-xdist==3.5.0",
        "pytest-cov==4.1.0",
        "pytest-timeout==2.2.0",
        "pytest-rerunfailures==12.0",
        "numpy==1.21.6",
    ),
)

# The newest stable Python, for which the runner has to know some of Python's own ways.
NEWEST = Environment("newest", conda=("python=3.15", "pip"), pip=(_PYTEST, *_XDIST_AND_COV))
FREE_THREADED = Environment(
    "free-threaded", conda=("python-freethreading=3.14", "pip"), pip=(_PYTEST,)
)

# Separate from TORCH, since these take over a second to load.
PLUGINS = Environment(
    "plugins",
    pip=(
        _PYTEST,
        *_XDIST_AND_COV,
        "hypothesis==6.179.0",
        "pytest-asyncio==1.5.0",
        "pytest-benchmark==5.3.1",
        "pytest-dependency==0.6.1",
        "pytest-html==4.2.0",
        "pytest-json-report==1.5.0",
        "pytest-metadata==3.1.1",
        "pytest-randomly==5.1.0",
        "pytest-rerunfailures==16.7",
        "pytest-split==0.11.0",
        "pytest-timeout==2.4.0",
        "syrupy==8.0.2",
    ),
)

# All that the snapshot preloads by default; Lightning, which starts pytest again; and DeepSpeed.
LIBRARIES = Environment(
    "libraries",
    conda=_PYTORCH,
    pip=(
        # DeepSpeed's own tests ask for this one, and pytest-forked fails with 9.2.
        "pytest==8.3.5",
        "deepspeed==0.20.4",
        "lightning==2.6.6",
        "pytest-forked==1.7.5",
        "scipy==1.18.1",
        "transformers==5.27.1",
    ),
)

# What users' scripts call. Only the tests of those scripts put this on PATH.
SCRIPT_TOOLS = Environment("script-tools", conda=("cmake=4.4.4", "gtest=1.18.0", "uv=0.12.21"))

# Separate from LINTERS, so that putting these tools on PATH does not add another `python`.
WORKFLOW_TOOLS = Environment(
    "workflow-tools", conda=("act=0.2.87", "actionlint=1.7.12", "ninja=1.13.2", "git-lfs=3.7.1")
)

# Never on PATH: a test chooses which of them gpu-test can find.
CONDA_CLIENTS = Environment(
    "conda-clients", conda=("python=3.12", "conda=26.7.3", "mamba=2.5.0", "micromamba=2.9.0")
)

# Only the tests of `launcher` put this on PATH.
MPI = Environment("mpi", conda=("openmpi=5.0.11",))

# The tests compare our requests with codecov-cli's.
CODECOV_CLI = Environment("codecov-cli", pip=("codecov-cli==11.3.1",))

# The tests validate the schema of gpu-test.yml with these packages.
JSONSCHEMA = Environment("jsonschema", pip=("jsonschema==4.26.0", "ruamel.yaml==0.19.1"))

LINTERS = Environment(
    "linters",
    conda=_PYTHON,
    pip=("ruff==0.17.8", "mypy==2.5.0"),
    npm=("typescript@7.1.2", "@types/node@24.19.5"),
)

DEMO = Environment("demo", pip=(_PYTEST,))

_PORTABLE_TESTS = (_PYTEST, "coverage==7.18.0")
# A venv, so that it can be made on any system.
PORTABLE = Environment("portable", pip=_PORTABLE_TESTS)

# Each further pytest plugin would add its start-up time to both sides of every comparison.
BENCH = Environment(
    "bench",
    conda=_PYTORCH,
    pip=(
        _PYTEST,
        *_XDIST_AND_COV,
        # linear_operator imports it.
        "scipy==1.18.1",
        # pip runs a source release's build backend even to download it.
        "hatchling==1.33.0",
        "setuptools-scm==10.3.4",
    ),
)

# Separate from BENCH, so that only its own comparison pays for loading this plugin.
DETECT_POLLUTION = Environment("detect-test-pollution", pip=("detect-test-pollution==1.2.0",))
PYTEST_SPLIT = Environment("pytest-split", pip=("pytest-split==0.11.0",))

MATURIN = Environment("maturin", pip=("maturin==1.16.0",))

ZIG = Environment("zig", pip=("ziglang==0.17.1", "cargo-zigbuild==0.24.1"))

# The newest version that conda-forge has for every target. For windows-gnu it has no standard
# library, which is built from rust-src.
CROSS_RUST = Environment(
    "cross-rust",
    conda=(
        "rust=1.94.0",
        "rust-src=1.94.0",
        "rust-std-aarch64-unknown-linux-gnu=1.94.0",
        "rust-std-x86_64-pc-windows-msvc=1.94.0",
        "rust-std-aarch64-apple-darwin=1.94.0",
    ),
)

# Debian 12's QEMU refuses to make a process a subreaper.
QEMU = Environment("cross-qemu", conda=("qemu-execve-aarch64=10.2.2",))

# pip goes by this machine when it chooses dependencies, and so would leave colorama out.
WINDOWS_PYTHON = WindowsPython(
    "cross-windows-python", "3.12", (*_PORTABLE_TESTS, "colorama==0.4.6")
)

# CentOS 7's loader and C library, and the tool that points a binary at them.
OLD_GLIBC = Environment("old-glibc", conda=("sysroot_linux-64=2.17", "patchelf=0.17.2"))

# GitHub's own clients of the artifact and cache services, which specify those protocols.
ACTIONS_CLIENTS = Environment(
    "actions-clients",
    npm=("@actions/artifact@6.3.1", "@actions/cache@6.3.0", "@actions/glob@0.7.0"),
)
