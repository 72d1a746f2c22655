"""`require` in a run, on fake GPUs: what is refused or skipped, how early, and what is reported."""

import os
import signal
import textwrap

import pytest

from support.fake_gpus import GIB
from support.fake_torch import install_torch
from support.run import wait_for

# The body of a fake torch that logs each import, and counts GPUs as the driver does.
TORCH_WITH_GPUS = """
import fake_gpu
open("imports", "a").write("torch\\n")
class cuda:
    device_count = staticmethod(lambda: len(fake_gpu.cards()))
    is_available = staticmethod(lambda: bool(fake_gpu.cards()))
"""
# Another vendor's torch, with two GPUs that the NVIDIA driver does not know.
VENDOR_TORCH = """
import os, types
__version__ = "2.4.0+metax"
count = len(os.environ.get("NPU_DEVICES", "0,1").split(","))
card = types.SimpleNamespace(name="C500", major=8, minor=0, total_memory=1 << 36)
cuda = types.SimpleNamespace(device_count=lambda: count, is_available=lambda: True, get_device_properties=lambda _: card)
class arange:
    def __init__(self, length, device): self.values = range(length)
    def __mul__(self, factor): self.values = [value * factor for value in self.values]; return self
    def tolist(self): return self.values
"""


def configure(project, config):
    """Writes `config` with a passing test, and unless it has steps, one that creates `built`."""
    step = "" if "\nsetup:" in textwrap.dedent(config) else "setup: touch built\n"
    project.write(
        {"gpu-test.yml": step + textwrap.dedent(config), "test_it.py": "def test_it(): pass"}
    )


@pytest.mark.parametrize(
    ("config", "code", "status"),
    [
        ("gpus-per-worker: 1", 2, "error"),
        ("gpus-per-worker: 0.5\nrequire: {unmet: skip}", 2, "error"),
        ("gpus-per-worker: 1\nsuites: {a: {script: test_it.py}}", 2, "error"),
        ("suites: {a: {run: 'true', gpus-per-worker: 1}}", 2, "error"),
        ("gpus-per-worker: 1\nsuites: {a: {run: 'true'}}", 0, "passed"),
        ("gpus-per-worker: 1\nrequire: {gpus: 0}", 0, "passed"),
        ("gpus-per-worker: 1\nrequire: {gpus: 1, unmet: skip}", 0, "skipped"),
    ],
)
def test_in_ci_a_suite_that_leases_gpus_must_find_one(project, gpus, config, code, status):
    configure(project, config)
    run = project.run(env={"CI": "true"})
    assert (run.code, run.results["status"]) == (code, status)
    assert (project.root / "built").exists() == (status == "passed")
    assert ("`require: {gpus: 0}`" in run.console) == (code == 2)


def test_a_lease_that_set_up_decides_on_is_checked_after_it(project, gpus):
    configure(project, 'gpus-per-worker: $SHARE\nsetup: echo SHARE=1 >> "$GITHUB_ENV"')
    assert project.run(env={"CI": "true"}).code == 2
    gpus.plug(1)
    project.run(env={"CI": "true"}).assert_passed(1)


def was_built(project):
    return (project.root / "built").exists()


def statuses(run):
    return [suite["status"] for suite in run.results["suites"]]


def versions(run):
    found = run.results["suites"][0]["versions"]
    return {entry["name"]: (entry["version"], entry["verified"]) for entry in found}


def test_all_unmet_hardware_is_listed_before_the_set_up(project, gpus):
    gpus.plug(2)
    configure(
        project,
        """
        require: {gpus: 4}
        suites:
          a: {pytest: ""}
          b: {pytest: ""}
          c: {pytest: "", require: {gpus: 1, compute-capability: 10.0}}
    """,
    )
    run = project.run()
    assert (run.code, statuses(run), was_built(project)) == (2, ["error"] * 3, False)
    assert "suites `a`, `b`: needs 4 GPUs, but 2 are visible" in run.results["reason"]
    assert "suite `c`: needs 1 GPU of compute capability 10.0" in run.results["reason"]
    assert [gpu["uuid"] for gpu in run.results["suites"][0]["gpus"]] == [gpus.uuid(0), gpus.uuid(1)]


def test_suites_are_skipped_with_the_reason_and_with_none_left_nothing_is_set_up(project, gpus):
    configure(
        project,
        """
        require: {unmet: skip}
        suites:
          gpu: {pytest: "", require: {gpus: 1}}
          mpi: {pytest: "", require: {commands: [no-such-mpiexec]}}
          cpu: {pytest: ""}
    """,
    )
    run = project.run("-i", "gpu")
    assert (run.code, run.results["status"], was_built(project)) == (0, "skipped", False)
    assert run.results["reason"] == "needs 1 GPU, but none is visible"
    run = project.run()
    assert (run.code, statuses(run)) == (0, ["skipped", "skipped", "passed"])
    assert "no-such-mpiexec" in run.results["suites"][1]["reason"]


@pytest.mark.parametrize("require", ["", "require: {gpus: 1, unmet: skip}"])
@pytest.mark.parametrize("fault", ["ecc", "wrong-result", "mismatch"])
@pytest.mark.thorough
def test_a_sick_machine_is_refused_before_the_set_up(project, gpus, fault, require):
    gpus.plug(2)
    gpus.fail_driver(fault) if fault == "mismatch" else gpus.fail(1, fault)
    configure(project, require)
    run = project.run()
    assert (run.code, statuses(run), was_built(project)) == (3, ["error"], False)
    assert "is sick" in run.results["reason"]
    assert (project.call("setup").returncode, was_built(project)) == (3, False)
    assert "is sick" in project.call("env").stderr


def test_a_sick_card_that_no_suite_sees_is_ignored(project, gpus):
    gpus.plug(2)
    gpus.fail(1, "ecc")
    configure(project, "suites: {a: {pytest: '', env: {CUDA_VISIBLE_DEVICES: 0}}}")
    project.run().assert_passed(1)


def test_a_stub_library_matters_only_if_a_gpu_is_required(project, gpus):
    gpus.fail_driver("stub")
    configure(project, "")
    project.run().assert_passed(1)
    configure(project, "require: {gpus: 1, unmet: skip}")
    assert project.run().code == 3


def test_a_card_in_use_matters_only_to_what_is_required(project, gpus):
    gpus.plug(1)
    gpus.hold(0, 70 * GIB)
    configure(project, "require: {free-memory: 20GiB}")
    run = project.run()
    assert (run.code, was_built(project)) == (2, False)
    assert f"in use by pid {os.getpid()}" in run.console and "require.wait" in run.console
    gpus.hold(0, 80 * GIB)
    configure(project, "")
    project.run().assert_passed(1)


@pytest.mark.parametrize(
    ("wait", "then", "code"),
    [("10m", "release", 0), ("10m", "cancel", 143), ("10m", "deadline", 1), ("1s", "nothing", 2)],
)
@pytest.mark.thorough
def test_waiting_for_a_card(project, gpus, wait, then, code):
    gpus.plug(1)
    gpus.hold(0, 70 * GIB)
    install_torch(project, code=TORCH_WITH_GPUS)
    configure(project, f"require: {{free-memory: 20GiB, wait: {wait}}}")
    process = project.start("--deadline", "2" if then == "deadline" else "0")
    if then in {"release", "cancel"}:
        wait_for(lambda: "Waiting up to" in (project.folder / "console").read_text())
        gpus.release(0) if then == "release" else process.send_signal(signal.SIGTERM)
    assert (project.finish(process).code, was_built(project)) == (code, code == 0)


def test_a_card_that_was_taken_during_the_set_up_is_noticed(project, gpus):
    gpus.plug(1)
    install_torch(project, code=TORCH_WITH_GPUS)
    take = f"echo {70 * GIB} > $FAKE_GPUS/0/processes/{os.getpid()}"
    configure(project, f"\nsetup: {take}\nrequire: {{free-memory: 20GiB}}")
    run = project.run()
    assert (run.code, run.tests) == (2, {})
    assert "20.0 GiB free" in run.results["reason"]


@pytest.mark.oldest_python
def test_the_jobs_torch_must_see_the_required_gpus(project, gpus):
    gpus.plug(2)
    configure(project, "require: {gpus: 2}")
    install_torch(project, code=TORCH_WITH_GPUS)
    project.run().assert_passed(1)
    install_torch(project, "2.5.0+cpu", cuda=None)
    run = project.run()
    assert run.code == 2
    assert "2 GPUs are required, but torch 2.5.0+cpu sees 0: it is a CPU build" in run.console


def test_a_project_with_no_torch_may_require_gpus(project, gpus):
    gpus.plug(1)
    configure(project, "require: {gpus: 1}")
    project.install({"sitecustomize.py": "import sys; sys.modules['torch'] = None"})
    run = project.run()
    run.assert_passed(1)
    assert list(versions(run)) == ["python"]


def test_packages_are_checked_once_after_the_steps_that_install_them(project, gpus):
    install_torch(project, code=TORCH_WITH_GPUS)
    configure(
        project,
        """
        setup: touch shared.py
        env: {INIT: "file://$TEMP_DIR/init", PORT: $FREE_PORT}
        require: {imports: [shared], versions: {torch: 2.1}}
        suites:
          a: {pytest: ""}
          b: {pytest: ""}
          c: {pytest: "", setup: touch own.py, require: {imports: [own]}}
    """,
    )
    run = project.run()
    assert (run.code, statuses(run), len(project.lines("imports"))) == (0, ["passed"] * 3, 2)


@pytest.mark.parametrize(
    ("files", "code"),
    [
        (["kernels/gemm.cu", "kernels/__pycache__/old.pyc"], 2),
        (["kernels/setup.py", "kernels/kernels/__init__.py"], 2),
        (["kernels/.git", "kernels/python/kernels/__init__.py"], 2),
        (["kernels/gemm.cu", "kernels/tools/generate.py"], 2),
        (["kernels/gemm/__init__.py"], 0),
        (["site-packages/kernels/include/gemm.h"], 0),
    ],
)
def test_a_mere_folder_does_not_meet_a_required_import(project, files, code):
    configure(project, "require: {imports: [kernels]}")
    project.write(dict.fromkeys(files, ""))
    run = project.run(env={"PYTHONPATH": str(project.root / "site-packages")})
    assert (run.code, "is not a package" in run.console) == (code, code == 2)


def test_a_suite_is_not_skipped_for_what_an_earlier_command_builds(project):
    later = "{run: 'false', require: {imports: built, unmet: skip}}"
    configure(project, f"suites: {{a: {{run: touch built.py}}, b: {later}}}")
    assert project.run().code == 1


def test_a_suite_is_not_skipped_for_a_default_that_a_step_replaces(project, gpus):
    gpus.plug(2)
    config = """
        setup: echo CARDS=2 >> $GITHUB_ENV
        suites: {a: {run: 'false', require: {gpus: '${CARDS:-8}', unmet: skip, torch-sees-gpus: false}}}
    """
    project.write({"gpu-test.yml": config})
    assert project.run().code == 1


def test_the_metadata_that_an_older_install_has_left_does_not_count(project):
    configure(project, "require: {versions: {kernels: '1.0'}}")
    project.install({f"kernels-{it}.dist-info/METADATA": f"Version: {it}" for it in ("1.0", "2.0")})
    project.install({"kernels.py": "__version__ = '2.0'"})
    assert project.run().code == 2


@pytest.mark.parametrize("require", ["versions: {kernels: '2.0'}", "symbols: 'kernels:fused'"])
def test_a_requirement_is_judged_on_the_copy_that_python_imports(project, require):
    configure(project, f"require: {{{require}}}")
    project.install({"kernels-2.0.dist-info/METADATA": "Version: 2.0", "kernels.py": "fused = 1"})
    assert project.run().code == 0
    project.write({"kernels.py": "__version__ = '1.0'; fused = None"})
    assert project.run().code == 2


@pytest.mark.parametrize(
    "loses_it", ["setup: ['%s']\nsuites:", "suites:\n  a: {run: '%s', require: {gpus: 0}}"]
)
@pytest.mark.parametrize("keys", ["require: {gpus: 2, unmet: skip}", "max-gpus: 2"])
def test_a_gpu_that_drops_out_before_a_suite_is_noticed(project, gpus, loses_it, keys):
    gpus.plug(2)
    start = loses_it % "printf absent > $FAKE_GPUS/1/fault"
    config = f"require: {{gpus: 1, torch-sees-gpus: false}}\n{start}\n  b: {{pytest: '', {keys}}}"
    project.write({"gpu-test.yml": config, "test_it.py": "def test(): pass"})
    run = project.run(env={"CUDA_VISIBLE_DEVICES": "0,1"})
    assert (run.code, run.results["reason"]) == (
        3,
        f"{gpus.uuid(1)} has dropped out during the run",
    )
    assert "test" not in run.outcomes


def test_a_lost_gpu_does_not_skip_a_suite_whose_steps_call_for_a_new_probe(project, gpus):
    gpus.plug(2)
    config = """
        require: {gpus: 2, torch-sees-gpus: false, unmet: skip}
        setup: printf absent > $FAKE_GPUS/1/fault; echo CUDA_NEW=1 >> $GITHUB_ENV
    """
    project.write({"gpu-test.yml": config})
    assert project.run(env={"CUDA_VISIBLE_DEVICES": "0,1"}).code == 3


def test_a_whole_gpu_beside_a_divided_one_is_not_taken_for_lost(project, gpus):
    gpus.plug(2)
    gpus.set(1, mig=2)
    configure(project, "require: {gpus: 1, torch-sees-gpus: false}")
    project.run().assert_passed(1)


@pytest.mark.parametrize("plugged", [2, 3], ids=["fewer", "renumbered"])
@pytest.mark.parametrize("code", [0, 1])
def test_a_gpu_that_drops_out_during_a_suite_is_noticed(project, gpus, plugged, code):
    gpus.plug(plugged)
    suite = f"{{run: 'printf absent > $FAKE_GPUS/0/fault; exit {code}'}}"
    config = f"require: {{gpus: 2, torch-sees-gpus: false}}\nsuites: {{a: {suite}}}"
    project.write({"gpu-test.yml": config})
    run = project.run(env={"CUDA_VISIBLE_DEVICES": "0,1"})
    assert (run.code, "has dropped out" in run.results["reason"]) == (3, True)


def test_a_warning_names_the_gpu_that_a_requirement_hides(project, gpus):
    gpus.plug(2)
    gpus.hold(1, 70 * GIB)
    configure(project, "require: {free-memory: 20GiB, torch-sees-gpus: false}")
    [warning] = project.run().results["suites"][0]["warnings"]
    assert "falls short of `require`: GPU 1" in warning


def test_a_lost_gpu_does_not_count_without_the_health_check(project, gpus):
    gpus.plug(2)
    gpus.fail(1, "absent")
    project.write({"gpu-test.yml": "health-check: false\nrequire: {gpus: 2}"})
    assert project.run().code == 2


def test_unmet_packages_of_all_suites_are_listed_before_any_test(project):
    configure(
        project,
        """
        require: {imports: [replaced], versions: {python: 2.7}}
        suites:
          a: {pytest: "", require: {imports: [], versions: {python: ""}}}
          b: {pytest: "", require: {imports: [absent]}}
          c: {pytest: "", require: {imports: [], commands: ./absent.sh}}
    """,
    )
    run = project.run()
    assert (run.code, run.tests, was_built(project)) == (2, {}, True)
    assert [line[:46] for line in run.results["reason"].splitlines()] == [
        "3 requirements are not met",
        "- suite `b`: `absent` is not installed",
        "- suites `b`, `c`: python 2.7 is required, but",
        "- suite `c`: the command `./absent.sh` is not ",
    ]


@pytest.mark.oldest_python
def test_versions_are_reported_unverified_without_importing_torch(project, gpus):
    install_torch(project, code=TORCH_WITH_GPUS)
    configure(project, "")
    run = project.run()
    assert not (project.root / "imports").exists()
    assert versions(run)["torch"] == ("2.1.0+cu121", False)
    assert versions(run)["cuda"] == ("12.1", False)
    assert "<code>torch 2.1.0+cu121</code> (not verified)" in (run.out / "summary.md").read_text()


def test_version_flags_outrank_the_file_and_never_skip_a_suite(project):
    install_torch(project)
    configure(project, "require: {versions: {torch: 2.10}, unmet: skip}")
    assert statuses(project.run()) == ["skipped"]
    run = project.run("--torch_ver", "2.1")
    run.assert_passed(1)
    assert (versions(run)["torch"][1], versions(run)["cuda"][1]) == (True, False)
    run = project.run("--torch-ver", "2.1", "--cuda-ver", "11.8")
    assert (run.code, versions(run)["cuda"]) == (2, ("12.1", False))


def test_gpu_count_follows_what_each_step_and_suite_can_see(project, gpus):
    gpus.plug(8)
    configure(
        project,
        """
        setup: echo $GPU_COUNT >> seen
        env: {WORLD_SIZE: $GPU_COUNT}
        suites:
          two: {pytest: "", env: {CUDA_VISIBLE_DEVICES: "3,5"}, setup: echo $WORLD_SIZE >> seen}
    """,
    )
    project.run("--setup-script", "echo $GPU_COUNT >> seen").assert_passed(1)
    assert project.lines("seen") == ["8", "8", "2"]
    assert project.variables("--suite", "two")["GPU_COUNT"] == "2"
    assert project.variables(env={"CUDA_VISIBLE_DEVICES": ""})["WORLD_SIZE"] == "0"


@pytest.mark.parametrize(
    ("installer", "count", "code", "built"),
    [("script", 2, 0, True), ("script", 3, 2, False), ("step", 2, 0, True), ("step", 3, 2, True)],
)
@pytest.mark.thorough
def test_another_vendors_gpus_are_judged_as_soon_as_there_is_a_torch(
    project, gpus, installer, count, code, built
):
    project.install({"torch.py": "raise ImportError('not yet')"})
    project.write({"vendor.txt": VENDOR_TORCH})
    install = 'cp vendor.txt "$PYTHONPATH/torch.py"'
    configure(
        project,
        f"""
        setup: [touch built, '{install if installer == "step" else "true"}']
        platforms: {{npu: {{visibility-variable: NPU_DEVICES}}}}
        require: {{gpus: {count}}}
    """,
    )
    run = project.run(
        "--platform", "npu", "--setup-script", install if installer == "script" else ""
    )
    assert (run.code, was_built(project)) == (code, built)
    assert [gpu["name"] for gpu in run.results["suites"][0]["gpus"]] == ["C500", "C500"]


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("require: {gpu: 1}", "did you mean `gpus`?"),
        ("require: {free-memory: 20}", "with a unit"),
        ("require: {versions: {torch: '>=2'}}", "no operator"),
        ("require: {symbols: [torch.compile]}", "MODULE:NAME"),
        ("require: {unmet: ignore}", "fail or skip"),
        ("visibility-variable: A=B", "a variable's name"),
    ],
)
def test_a_wrong_value_is_refused_with_its_line_before_the_set_up(project, line, error):
    configure(project, line)
    run = project.run()
    assert (run.code, was_built(project)) == (2, False)
    assert "gpu-test.yml:2:" in run.console and error in run.console


def test_a_suite_is_skipped_although_coverage_needs_a_later_suites_export(project):
    project.write(
        {
            "gpu-test.yml": """
            coverage: {source: [$SRC]}
            suites:
              lacking: {run: "true", require: {commands: [no-such-command], unmet: skip}}
              exporting: {run: "true", setup: ["echo SRC=. >> $GITHUB_ENV"]}
            """
        }
    )
    run = project.run()
    statuses = [suite["status"] for suite in run.results["suites"]]
    assert (run.code, statuses) == (0, ["skipped", "passed"])


def test_a_laptop_with_no_gpu_is_told_how_to_go_on(project):
    project.write({"gpu-test.yml": "require: {gpus: '${GPUS:-1}'}", "test_it.py": "def test(): 1"})
    run = project.run()
    assert run.code == 2 and "--only-failed" in run.console and "GPUS=0" in run.console
    project.run(env={"GPUS": "0"}).assert_passed(1)
