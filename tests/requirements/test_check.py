"""`gpu-test check`: versions, imports and symbols, on real interpreters and compiled modules."""

import signal
import subprocess

import pytest

from support.clock import LIMIT, Clock
from support.fake_torch import install_torch
from support.run import WAIT_LIMIT, wait_for

pytestmark = pytest.mark.oldest_python

SCALE = "multi_tensor_scale"
SCALE_INV = "multi_tensor_compute_scale_and_scale_inv"
PRESET = ["--preset", "transformer-engine"]

EXTENSION = """
#include <Python.h>
#include <signal.h>
#include <unistd.h>
extern int _ZN3c104cuda9SetDeviceEi(int);
static PyObject *nothing(PyObject *self, PyObject *args) {{ Py_RETURN_NONE; }}
static PyMethodDef methods[] = {{ {methods} {{NULL}} }};
static struct PyModuleDef module = {{PyModuleDef_HEAD_INIT, "transformer_engine_torch", NULL, -1, methods}};
PyMODINIT_FUNC PyInit_transformer_engine_torch(void) {{ {start}; return PyModule_Create(&module); }}
"""
UNDEFINED = "_ZN3c104cuda9SetDeviceEi"

# As NVIDIA's does: the parent loads the extension by its path, and swallows an ImportError.
NVIDIA = {
    "transformer_engine/__init__.py": """
        try:
            from . import pytorch
        except ImportError:
            pass
    """,
    "transformer_engine/common.py": "",
    "transformer_engine/pytorch.py": """
        import importlib.util, os, sys
        path = os.path.join(os.path.dirname(__file__), "..", "libte.so")
        spec = importlib.util.spec_from_file_location("transformer_engine_torch", os.path.abspath(path))
        module = importlib.util.module_from_spec(spec)
        sys.modules[spec.name] = module
        spec.loader.exec_module(module)
    """,
}


def compile_extension(project, file, names=(SCALE, SCALE_INV), start=""):
    headers = python(project, "import sysconfig; print(sysconfig.get_path('include'))")
    methods = "".join(f'{{"{name}", nothing, METH_VARARGS}},' for name in names)
    project.compile(file, EXTENSION.format(methods=methods, start=start), f"-I{headers}")
    return project.libraries / file


@pytest.fixture(params=["on the path", "loaded by its parent"])
def engine(project, request):
    """Installs a Transformer Engine with a compiled extension, and returns that file."""
    install_torch(project)
    on_path = request.param == "on the path"
    plain = {"transformer_engine/__init__.py": "", "transformer_engine/common.py": ""}
    project.install(plain if on_path else NVIDIA)
    file = "transformer_engine_torch.so" if on_path else "libte.so"
    return lambda **how: compile_extension(project, file, **how)


def python(project, code):
    return subprocess.check_output([project.python, "-c", code], text=True).strip()


def check(project, *flags, **options):
    return project.call("check", "--python", project.python, *flags, **options)


def test_a_whole_extension_passes_and_its_file_is_shown(project, engine):
    file = engine()
    done = check(project, *PRESET)
    assert (done.returncode, done.stderr) == (0, "")
    assert f"transformer_engine_torch: {file}" in done.stdout


def test_an_extension_that_lacks_a_name(project, engine):
    file = engine(names=[SCALE])
    done = check(project, *PRESET)
    assert (done.returncode, done.stderr.splitlines()) == (
        2,
        [
            f"error: `transformer_engine_torch` lacks `{SCALE_INV}`",
            f"  file: {file}",
            "  torch: 2.1.0+cu121",
        ],
    )


@pytest.mark.parametrize(
    "flags",
    [PRESET, ["--import", "transformer_engine", "--symbol", f"transformer_engine_torch:{SCALE}"]],
)
def test_an_undefined_symbol_is_the_loaders_own_error(project, engine, flags):
    file = engine(start=f"{UNDEFINED}(0)")
    done = check(project, *flags)
    assert done.returncode == 2
    assert "`transformer_engine_torch` cannot be loaded: ImportError" in done.stderr
    for fact in [f"undefined symbol: {UNDEFINED}", f"file: {file}", "torch: 2.1.0+cu121"]:
        assert fact in done.stderr


@pytest.mark.parametrize(
    ("start", "ending"),
    [
        ("raise(SIGSEGV)", "crashed with SIGSEGV"),
        ("exit(0)", "ended with exit code 0"),
        ('fopen("hanging", "w"); for (;;) pause()', f"hung, with no answer after {LIMIT}s"),
    ],
)
@pytest.mark.thorough
def test_an_import_that_ends_python_leaves_the_other_checks_their_answers(
    project, engine, start, ending
):
    engine(start=start)
    others = ["--torch-ver", "2.2", "--symbol", "math:cube", "--symbol", "os:getcwd"]
    clock = Clock(project) if "hung" in ending else None
    flags = ["--python", project.python, *PRESET, *others, f"--timeout={LIMIT if clock else 0}"]
    process = project.spawn(["check", *flags], stderr=subprocess.PIPE, text=True)
    hanging = project.root / "hanging"
    # An extension that its parent loads hangs in more than one check.
    while clock and process.poll() is None:
        wait_for(lambda: hanging.exists() or process.poll() is not None)
        if hanging.exists():
            hanging.unlink()
            clock.skip()
    _, stderr = process.communicate(timeout=WAIT_LIMIT)
    assert process.returncode == 2
    assert f"cannot be loaded: Python {ending}" in stderr
    assert stderr.startswith("error: 3 requirements are not met")
    assert "`math` lacks `cube`" in stderr and "torch 2.2 is required" in stderr
    assert not project.processes()


def test_an_engine_that_is_not_installed(project):
    done = check(project, *PRESET)
    assert (done.returncode, done.stderr) == (
        2,
        "error: `transformer_engine.common` is not installed\n",
    )


def test_a_missing_dependency_that_the_parent_swallows(project):
    project.install({**NVIDIA, "transformer_engine/pytorch.py": "import onnxscript"})
    done = check(project, *PRESET)
    assert "cannot be loaded: ModuleNotFoundError: No module named 'onnxscript'" in done.stderr


@pytest.mark.parametrize(("names", "code"), [([SCALE, SCALE_INV], 0), ([SCALE], 2)])
def test_a_module_that_is_only_in_sys_modules(project, names, code):
    registry = f"""
        import sys
        class Registry:
            def __getattr__(self, name):
                if name not in {names}:
                    raise AttributeError(name)
                return print
        sys.modules["transformer_engine_torch"] = Registry()
    """
    project.install(
        {"transformer_engine/__init__.py": "", "transformer_engine/common.py": registry}
    )
    done = check(project, *PRESET)
    assert done.returncode == code
    assert ("transformer_engine_torch: loaded, from no file" in done.stdout) == (code == 0)
    assert (f"lacks `{SCALE_INV}`" in done.stderr) == (code == 2)


def test_imports_keep_their_order_in_one_process_and_see_the_project(project):
    note = "import os; print('\\0noise', end=''); open('log', 'a').write('%s %d\\n' % (__name__, os.getpid()))"
    project.write({"zeta.py": note, "alpha.py": note, "json.py": "raise SystemExit"})
    assert check(project, "--import", "zeta", "--import", "alpha").returncode == 0
    names, pids = zip(*map(str.split, project.lines("log")), strict=True)
    assert (names, len(set(pids))) == (("zeta", "alpha"), 1)


def test_a_module_that_crashed_is_not_imported_again_for_those_that_need_it(project):
    project.write({"base.py": "import os; os.abort()", "user.py": "import base"})
    done = check(project, "--import", "base", "--import", "user")
    assert done.stderr.count("SIGABRT") == 1 and 'base.py", line 1' in done.stderr
    assert "`user` cannot be loaded: ImportError: it needs `base`" in done.stderr


def test_a_signal_ends_a_hung_import(project):
    project.write({"slow.py": "import time; open('started', 'w'); time.sleep(600)"})
    process = project.spawn(["check", "--python", project.python, "--import", "slow"])
    project.wait_for("started")
    process.send_signal(signal.SIGTERM)
    assert project.finish(process).code == 143


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("--torch-ver 2.1 --cuda-ver 12", ""),
        ("--torch_ver=2.1.0 --cuda_ver=12.1", ""),
        ("--torch-ver 2.10", "torch 2.10 is required, but 2.1.0+cu121 is installed"),
        ("--cuda-ver 12.10", "cuda 12.10 is required, but torch was built for 12.1"),
        ("--version-of Flash-Attn=2.7 --version-of inhouse==0.3 --version-of python=3", ""),
        (
            "--version-of flash_attn=2.70",
            "flash_attn 2.70 is required, but 2.7.4.post1 is installed",
        ),
        ("--version-of triton=3", "`triton` is not installed"),
        ("--version-of math=1", "math 1 is required, but it does not tell its version"),
        (
            "--command sh --command no-such-launcher",
            "the command `no-such-launcher` is not on PATH",
        ),
    ],
)
def test_versions_match_by_leading_components(project, flags, error):
    install_torch(project)
    metadata = {
        "flash_attn-2.7.4.post1.dist-info/METADATA": "Name: flash_attn\nVersion: 2.7.4.post1\n"
    }
    project.install(
        {
            **metadata,
            "inhouse.py": "__version__ = '0.3.1'",
            "triton.py": "raise ModuleNotFoundError(name='triton')",
        }
    )
    done = check(project, *flags.split())
    assert (done.returncode, done.stderr) == ((2, f"error: {error}\n") if error else (0, ""))


@pytest.mark.torch
@pytest.mark.thorough
def test_a_real_torch(project):
    version, cuda = python(
        project, "import torch; print(torch.__version__, torch.version.cuda)"
    ).split()
    major, minor = version.split(".")[:2]
    assert f"torch {version} (not verified)" in check(project).stdout

    done = check(project, "--torch-ver", f"{major}.{minor}", "--cuda-ver", "1.0")
    assert done.returncode == 2 and f"torch {version}" in done.stdout.splitlines()
    but = f"torch {version} is a CPU build" if cuda == "None" else f"torch was built for {cuda}"
    assert done.stderr.startswith(f"error: cuda 1.0 is required, but {but}")
    assert check(project, "--torch-ver", f"{major}.{minor}0").returncode == 2


def test_the_files_requirements_count_in_the_files_environment(project):
    config = """
        require: {versions: {local: 1.10}, unmet: skip}
        platforms:
          new: {prepend: {PYTHONPATH: [$WORKSPACE/new]}}
        suites:
          qa: {pytest: "", require: {symbols: ["local:absent"]}}
    """
    project.write({"gpu-test.yml": config, "new/local.py": "__version__ = '1.10.2'"})
    project.install({"local.py": "__version__ = '1.1'"})
    assert check(project).returncode == 2
    assert check(project, "--version-of", "local=1.1").returncode == 0
    assert check(project, "--platform", "new").returncode == 0
    assert "suite `qa`: `local` lacks" in check(project, "--platform=new", "--suite=qa").stderr


def test_hardware_alone_needs_no_python(project, gpus):
    gpus.plug(1)
    assert project.call("check", "--gpus", "1", env={"PATH": "/nowhere"}).returncode == 0
    assert project.call("check", "--import", "os", env={"PATH": "/nowhere"}).returncode == 2
    assert project.call("check", "--gpus", "1", "--python", "nowhere").returncode == 2


def test_hardware_and_packages_are_listed_together(project, gpus):
    gpus.plug(1)
    assert "GPU 0 (Fake H100" in check(project).stdout
    done = check(project, "--gpus", "2", "--compute-capability", "10.0", "--import", "absent")
    assert done.returncode == 2 and "3 requirements are not met" in done.stderr
    gpus.fail(0, "ecc")
    assert check(project).returncode == 3


@pytest.mark.parametrize(
    "flag",
    [
        "--torch-ver=>=2.1",
        "--cuda-ver=",
        "--version-of=torch",
        "--symbol=torch",
        "--import=flash-attn",
        "--preset=te",
        "--free-memory=20",
        "--compute-capability=80",
    ],
)
def test_a_bad_flag_is_refused(project, flag):
    done = check(project, flag)
    assert (done.returncode, done.stdout) == (2, "")
    assert flag.partition("=")[0] in done.stderr and "expected" in done.stderr
