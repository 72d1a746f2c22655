"""A fork of each package that the snapshot preloads by default behaves like a cold start."""

import json
import re

import pytest

from support import tools
from support.paths import REPOSITORY

pytestmark = pytest.mark.slow

# For each package: some work, whose result has to be the same, and a draw, which must not be.
PACKAGES = {
    "numpy": ("numpy.linalg.det(numpy.eye(200) @ numpy.eye(200))", "numpy.random.rand()"),
    "scipy.stats": ("scipy.stats.norm.cdf(1)", "scipy.stats.norm.rvs()"),
    "sympy": ("sympy.diff(sympy.Symbol('x') ** 2)", "sympy.Dummy().dummy_index"),
    "torch": (
        "torch.ones(200, 200, requires_grad=True).mm(torch.ones(200, 200)).sum().backward(),"
        " torch.get_num_threads()",
        "torch.rand(1).item()",
    ),
    "transformers": (
        "transformers.GPT2Config().n_layer, transformers.logging.get_logger().warning('careful')",
        "__import__('random').random()",
    ),
}
PROBE = """
    import gc, inspect, json, logging, os, signal, sys, threading, warnings
    import {package}

    BUILT_IN = ("WORKSPACE", "SITE_PACKAGES", "CUDA_HOME", "GPU_COUNT", "TEMP_DIR", "FREE_PORT")
    OURS = ("PYTHONFAULTHANDLER", *BUILT_IN)

    def test(capfd):
        result = repr(({work}))
        seen = {{
            "result": result,
            "output": list(capfd.readouterr()),
            "variables": sorted(name for name in os.environ if not name.startswith(OURS)),
            "threads": threading.active_count(),
            "signals": [n for n in range(1, 32) if inspect.isfunction(signal.getsignal(n))],
            "root logger": [logging.root.level, len(logging.root.handlers)],
            "modules": sorted(name for name in sys.modules if name.startswith("{top}.")),
            "collects garbage": gc.isenabled(),
        }}
        with open(__file__ + ".json", "w") as file:
            json.dump([seen, repr({draw})], file)
"""


@pytest.fixture(autouse=True)
def with_libraries(project):
    project.python = tools.from_variable("GPU_TEST_LIBRARIES_PYTHON")


def test_each_listed_package_is_compared_here():
    source = REPOSITORY / "crates/gpu-test-runner/python/gpu_test/_preloadable.py"
    listed = re.findall(r'"(\w+)"', source.read_text().partition("packages = ")[2].split("\n")[0])
    assert listed == [name.partition(".")[0] for name in PACKAGES]


@pytest.mark.parametrize("package", PACKAGES)
@pytest.mark.thorough
def test_a_fork_behaves_like_a_cold_start(project, package):
    work, draw = PACKAGES[package]
    top = package.partition(".")[0]
    probe = PROBE.format(package=package, top=top, work=work, draw=draw)
    project.write({f"test_{number}.py": probe for number in range(4)})
    assert project.pytest("test_0.py").returncode == 0
    cold, cold_draw = json.loads((project.root / "test_0.py.json").read_bytes())

    run = project.run("-v", "--isolate", "file", "--", "test_1.py", "test_2.py", "test_3.py")
    run.assert_passed(3)
    assert f"preloaded {top}" in run.console
    assert "cold one" not in run.console
    assert "imported cold" not in run.console
    forks = [json.loads((project.root / f"test_{n}.py.json").read_bytes()) for n in (2, 3)]
    assert [seen for seen, _ in forks] == [cold, cold]
    assert len({cold_draw, *(draw for _, draw in forks)}) == 3


@pytest.mark.thorough
def test_lightning_can_start_an_isolated_test_again_for_its_second_rank(project):
    project.write("""
        import lightning, torch
        from lightning.pytorch.demos.boring_classes import BoringModel

        def fit(name):
            trainer = lightning.Trainer(
                accelerator="cpu", devices=2, strategy="ddp", max_steps=1, barebones=True
            )
            trainer.fit(BoringModel())
            print(name, trainer.global_rank, file=open("ranks", "a"))
            trainer.strategy.barrier()

        def test_one(): fit("one")
        def test_two(): fit("two")
    """)
    project.run("--isolate", "test", "--timeout", "240", "--", "test_it.py").assert_passed(2)
    assert sorted(project.lines("ranks")) == ["one 0", "one 1", "two 0", "two 1"]
