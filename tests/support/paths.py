"""Where the repository's own files are."""

from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
PYTHON_PACKAGE = REPOSITORY / "crates/gpu-test-runner/python/gpu_test"
