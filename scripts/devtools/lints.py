"""The static checks, for each language in the repository."""

from __future__ import annotations

import re
import shutil
import sys
import tempfile
from pathlib import Path

from devtools import markdown, paths
from devtools.commands import Failure, output_of, run
from devtools.environments import LINTERS, TORCH, WORKFLOW_TOOLS

_OWN_REPOSITORY = re.compile(r"uses: org/gpu-test-action/?(\S*)@\S+")


def rust_style() -> None:
    run(["cargo", "fmt", "--all", "--check"])


def clippy() -> None:
    run(["cargo", "clippy", "--locked", "--workspace", "--all-targets", "--", "-D", "warnings"])


def rust_docs() -> None:
    # With `--examples`, dependencies have the features that clippy has just checked them with.
    run(
        ["cargo", "doc", "--locked", "--workspace", "--lib", "--examples", "--no-deps"],
        env={"RUSTDOCFLAGS": "-D warnings"},
    )


def python_style() -> None:
    ruff = LINTERS.program("ruff")
    run([ruff, "check", "--no-cache"])
    run([ruff, "format", "--no-cache", "--check"])


def python_types() -> None:
    scripts = sorted(
        file for file in (paths.REPOSITORY / "scripts").glob("[!.]*") if file.is_file()
    )
    run(
        [
            LINTERS.program("mypy"),
            "--strict",
            "--scripts-are-modules",
            # The linters' own environment has no pytest to read the types of.
            f"--python-executable={TORCH.program('python')}",
            f"--cache-dir={paths.cache() / 'mypy'}",
            "crates/gpu-test-runner/python/gpu_test",
            "crates/gpu-test-probe/python",
            "crates/gpu-test-coverage/python",
            "scripts/devtools",
            *scripts,
        ]
    )


def launcher_types() -> None:
    modules = LINTERS.prefix() / "node_modules"
    run(
        [
            modules / ".bin/tsc",
            *("--noEmit", "--allowJs", "--checkJs", "--strict", "--skipLibCheck"),
            *("--target", "es2023", "--lib", "es2023", "--module", "node16"),
            *("--typeRoots", modules / "@types", "--types", "node"),
            *sorted((paths.REPOSITORY / "dist").glob("*.js")),
        ]
    )


def report_types() -> None:
    page = paths.REPOSITORY / "crates/gpu-test-report/src/html/page"
    run(
        [
            LINTERS.prefix() / "node_modules/.bin/tsc",
            *("--noEmit", "--allowJs", "--checkJs", "--strict"),
            *("--target", "es2023", "--lib", "es2023,dom"),
            *sorted(page.glob("*.js")),
        ]
    )


def workflows() -> None:
    """Lints copies that name the Action by its path: actionlint checks no other action's inputs."""
    root = paths.REPOSITORY
    files = [
        *root.glob(".github/workflows/*.yml"),
        *root.glob("examples/*/.github/workflows/*.yml"),
    ]
    names = sorted(file.relative_to(root) for file in files)
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        # actionlint looks for `.git` to find the root that `uses: ./` starts from.
        (copy / ".git").mkdir()
        shutil.copy(root / "action.yml", copy)
        shutil.copytree(root / "dist", copy / "dist", ignore=shutil.ignore_patterns("*.br"))
        for name in [*names, Path(".github/actionlint.yaml")]:
            text = (root / name).read_text(encoding="utf-8")
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / name).write_text(_OWN_REPOSITORY.sub(r"uses: ./\1", text), encoding="utf-8")
        # With shellcheck and pyflakes off, the verdict does not depend on what else is installed.
        run([WORKFLOW_TOOLS.program("actionlint"), "-shellcheck=", "-pyflakes=", *names], cwd=copy)


def links() -> None:
    listed = output_of(["git", "ls-files", "-z", "-co", "--exclude-standard", "*.md"])
    files = [paths.REPOSITORY / name for name in listed.split("\0") if name]
    broken = [line for file in files if file.exists() for line in markdown.broken_links(file)]
    if broken:
        raise Failure("\n".join(["these links lead nowhere:", *broken]))


def reference() -> None:
    run([sys.executable, "scripts/reference", "--check"])
