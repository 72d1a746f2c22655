"""Makes docs/images/report.png from a real run of a made-up project, on the fake GPU driver.

In a venv with pytest and Pillow: cargo build && python -B tests/report_picture.py
"""

import io
import os
import sys
import tempfile
from pathlib import Path

from PIL import Image

from support import chromium, fake_gpus
from support.paths import REPOSITORY
from support.project import Project

FILES = {
    "gpu-test.yml": """
        setup: [sh build_kernels.sh]
        suites:
          kernels: {pytest: tests/kernels, gpus-per-worker: 1, retries: 1}
          training: {pytest: tests/training, gpus-per-worker: 2}
    """,
    "build_kernels.sh": "echo compiling; sleep 3",
    "tests/kernels/test_attention.py": """
        import ctypes, time, pytest

        @pytest.mark.parametrize("dtype", ["fp32", "bf16", "fp8"])
        @pytest.mark.parametrize("length", range(128, 2049, 128))
        def test_forward(length, dtype):
            time.sleep(length / 4000)
            error = 0.0312 if (length, dtype) == (1024, "fp8") else 0.001
            print(f"max abs error {error}")
            assert error < 0.02

        def test_paged_cache():
            time.sleep(0.4)
            ctypes.string_at(0)
    """,
    "tests/kernels/test_gemm.py": """
        import pathlib, time, pytest

        @pytest.mark.parametrize("size", range(64, 4097, 64))
        def test_matches_reference(size):
            time.sleep(size / 12000)

        def test_autotune_cache():
            time.sleep(0.5)
            was_there = pathlib.Path("tuned").exists()
            pathlib.Path("tuned").touch()
            assert was_there

        @pytest.mark.skip(reason="needs compute capability 10.0")
        def test_fp4(): pass
    """,
    "tests/training/test_ddp.py": """
        import time

        def test_loss_converges(): time.sleep(5)
    """,
}


def main():
    os.environ.setdefault("GPU_TEST_BINARY", str(REPOSITORY / "target/debug/gpu-test"))
    os.environ.setdefault("GPU_TEST_PYTHON", sys.executable)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        project = Project(folder)
        project.write(FILES)
        (project.root / ".venv").symlink_to(sys.prefix)
        project.python = ".venv/bin/python"
        run = project.run(env=fake_gpus.build(folder / "gpus", 4))
        with chromium.Browser(chromium.find(), folder / "profile") as browser:
            page = chromium.Page(browser, run.out / "report.html", height=1060)
            # As if its corner were dragged, so that the timeline is in view too.
            page.each(".split", "element.style.height = '420px'")
            page.wait_for_frame()
            picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    # A palette makes it a third of the size.
    picture = picture.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=1)
    picture.save(REPOSITORY / "docs/images/report.png", optimize=True)


if __name__ == "__main__":
    main()
