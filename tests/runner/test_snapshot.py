"""Workers fork from a snapshot where that is safe, and start cold where it is not."""

import subprocess

import pytest

# A library that logs each real import, and reads a variable at import, as torch does.
HEAVY = """
    import os
    with open("imports", "a") as file: print(__name__, file=file)
    MODE = os.environ.get("HEAVY_MODE")
"""
USES_HEAVY = "import heavy\ndef test(): assert heavy.MODE is None"
CUDA = """
    #include <unistd.h>
    static int owner;
    int cuInit(unsigned flags) { if (!owner) owner = getpid(); return owner == getpid() ? 0 : 3; }
    int cuDeviceGetCount(int *count) { *count = 1; return owner == getpid() ? 0 : 3; }
"""


@pytest.fixture(autouse=True)
def listed(project):
    project.write(
        {"gpu-test.yml": "preload: [heavy, base, engine, broken, checks, plugin_of_ours]"}
    )


def files(text, count=5):
    return {f"test_{number}.py": text for number in range(count)}


def isolated(project, *args):
    return project.run("-v", "--timeout", "60", "--isolate", "file", *args)


@pytest.mark.parametrize(
    "mode", [["--isolate", "file"], ["--isolate", "test"], ["--retries", "1"]], ids=" ".join
)
@pytest.mark.thorough
def test_a_library_is_imported_by_one_worker_and_by_the_snapshot(project, mode):
    project.install({"heavy/__init__.py": HEAVY, "heavy/lazy.py": HEAVY})
    # A retry is forked only if its file imports all that is preloaded.
    early = "heavy.lazy" if "--retries" in mode else "heavy"
    project.write(files(f"import os, {early}\ndef test(): import heavy.lazy; os.abort()"))
    assert list(project.run(*mode).outcomes.values()) == ["failed"] * 5
    assert sorted(project.lines("imports")) == ["heavy"] * 2 + ["heavy.lazy"] * 2


@pytest.mark.plugins
def test_parallel_workers_share_the_import(project):
    project.install({"heavy.py": HEAVY})
    project.write({"conftest.py": "import heavy", **files(USES_HEAVY)})
    project.run("-j", "5").assert_passed(5)
    assert len(project.lines("imports")) == 2


@pytest.mark.oldest_python
def test_a_forked_worker_runs_the_elf_destructor_of_a_library_that_it_loads(project):
    project.compile(
        "libpool.so", "void abort(); __attribute__((destructor)) void end() { abort(); }"
    )
    project.install({"heavy.py": HEAVY})
    loading = f"{USES_HEAVY}; import ctypes; ctypes.CDLL('libpool.so')"
    project.write({**files(USES_HEAVY), "test_3.py": loading})
    run = isolated(project)
    assert (run.code, run.tests["test_3.py (exit)"]["cause"]) == (1, "crash")
    assert "worker 4 was forked" in run.console


def test_a_forked_worker_runs_a_sanitizers_check_for_leaks(project):
    # As LeakSanitizer does, this has that function, and makes its check in an exit handler.
    source = """
        #include <stdlib.h>
        #include <unistd.h>
        int has_leaked;
        void __lsan_do_leak_check(void) { if (has_leaked) _exit(23); }
        __attribute__((constructor)) static void begin(void) { atexit(__lsan_do_leak_check); }
    """
    project.compile("libcheck.so", source)
    leak = "from ctypes import *\ndef test(): c_int.in_dll(CDLL(None), 'has_leaked').value = 1"
    project.write({**files("def test(): pass"), "test_3.py": leak})
    project.write({"gpu-test.yml": "env: {LD_PRELOAD: libcheck.so}"})
    run = isolated(project)
    assert (run.code, run.outcomes["test_3.py (exit)"]) == (1, "error")


def test_one_worker_needs_no_snapshot(project):
    project.install({"heavy.py": HEAVY})
    project.write(files(USES_HEAVY))
    project.run().assert_passed(5)
    assert len(project.lines("imports")) == 1


def test_a_package_that_is_not_listed_is_imported_by_each_worker(project):
    project.install({"heavy.py": HEAVY, "other.py": HEAVY + "    import heavy; PID = os.getpid()"})
    project.write(files("import os, other\ndef test(): assert other.PID == os.getpid()"))
    isolated(project).assert_passed(5)
    assert sorted(project.lines("imports")) == ["heavy"] * 2 + ["other"] * 5


def test_a_name_that_cannot_be_imported_is_refused(project):
    project.write({"gpu-test.yml": "preload: [pytorch-lightning]"})
    run = project.run()
    assert run.code == 2
    assert "invalid value `pytorch-lightning`" in run.console


def test_forking_can_be_turned_off(project):
    project.install({"heavy.py": HEAVY})
    project.write({"gpu-test.yml": "fork: false", **files(USES_HEAVY)})
    run = isolated(project)
    run.assert_passed(5)
    assert len(project.lines("imports")) == 5
    assert "forking is turned off" in run.console


@pytest.mark.oldest_python
def test_the_projects_own_modules_are_imported_by_each_worker(project):
    project.install({"plugin_of_ours.py": "import heavy"})
    project.write({"heavy.py": HEAVY, **files("import plugin_of_ours\ndef test(): pass")})
    run = isolated(project)
    run.assert_passed(5)
    assert len(project.lines("imports")) == 5
    assert "it imports heavy, which is part of the project" in run.console


@pytest.mark.oldest_python
@pytest.mark.plugins
def test_a_file_sees_only_the_modules_that_it_imported(project):
    project.install({"heavy/__init__.py": "import base", "heavy/lazy.py": "", "base.py": ""})
    project.write(
        {
            "test_a.py": "import heavy\ndef test(): import heavy.lazy",
            "test_b.py": """
            import importlib.util, sys
            def test():
                assert importlib.util.find_spec("heavy").origin.endswith("__init__.py")
                import base
                assert "heavy" not in sys.modules
                import heavy
                assert heavy.base is base and heavy.__spec__.origin == heavy.__file__
                assert not hasattr(heavy, "lazy") and "heavy.lazy" not in sys.modules
                from heavy import lazy
                assert heavy.lazy is lazy is sys.modules["heavy.lazy"]
        """,
        }
    )
    run = isolated(project)
    run.assert_passed(2)
    assert "gives way" not in run.console


@pytest.mark.oldest_python
@pytest.mark.parametrize(
    "text",
    [
        "os.environ['HEAVY_MODE'] = 'b'; import heavy\ndef test(): assert heavy.MODE == 'b'",
        "import heavy; os.environ['HEAVY_MODE'] = 'b'; import heavy.lazy\ndef test(): assert heavy.lazy.MODE",
    ],
    ids=["file", "module"],
)
@pytest.mark.thorough
def test_a_variable_set_before_the_import_gets_a_cold_start(project, text):
    project.install({"heavy/__init__.py": HEAVY, "heavy/lazy.py": HEAVY})
    plain = "import heavy.lazy\ndef test(): assert heavy.MODE is heavy.lazy.MODE is None"
    project.write({"test_a.py": plain, "test_b.py": f"import os\n{text}", "test_c.py": plain})
    run = isolated(project)
    run.assert_passed(3)
    assert {test["attempts"] for test in run.tests.values()} == {1}
    assert run.console.count("HEAVY_MODE was changed before heavy") == 1


@pytest.mark.oldest_python
def test_a_test_that_sets_a_variable_and_then_imports_runs_once(project):
    project.install({"heavy.py": HEAVY})
    test = "import os\ndef test(): os.mkdir('once'); os.environ['HEAVY_MODE'] = 'b'; import heavy; assert heavy.MODE"
    project.write({**files(USES_HEAVY, 2), "test_z.py": test})
    isolated(project).assert_passed(3)


@pytest.mark.oldest_python
@pytest.mark.parametrize(
    "test",
    [
        "import os; os.environ['ON'] = '1'; import heavy\ndef test(): assert heavy.on",
        "import os\ndef test(monkeypatch): os.mkdir('once'); monkeypatch.setenv('ON', '1'); import heavy; assert heavy.on",
        "import os; os.environ['ON'] = '1'\ndef test(): os.mkdir('once'); import heavy; assert heavy.on",
    ],
    ids=["on import", "in the test", "before the test"],
)
@pytest.mark.thorough
def test_a_variable_that_native_code_reads_gets_a_cold_start(project, test):
    source = 'char *getenv(const char *); int on; __attribute__((constructor)) void f() { on = !!getenv("ON"); }'
    project.compile("libnative.so", source)
    project.install(
        {
            "heavy.py": "import ctypes; on = ctypes.c_int.in_dll(ctypes.CDLL('libnative.so'), 'on').value"
        }
    )
    project.write(
        {
            "test_a.py": "import heavy\ndef test(): assert not heavy.on",
            "test_b.py": test,
        }
    )
    isolated(project).assert_passed(2)


@pytest.mark.thorough
def test_one_files_variable_does_not_reach_the_snapshot(project):
    project.install({"heavy.py": HEAVY})
    first = "import os; os.environ['HEAVY_MODE'] = 'a'; import heavy\ndef test(): pass"
    project.write({**files(USES_HEAVY), "test_0.py": first})
    run = isolated(project)
    run.assert_passed(5)
    assert len(project.lines("imports")) == 2


def test_a_variable_that_the_conftest_sets_for_all_is_set_in_the_snapshot_too(project):
    project.install({"heavy.py": HEAVY})
    conftest = "import os; os.environ['HEAVY_MODE'] = 'all'"
    project.write(
        {"conftest.py": conftest, **files("import heavy\ndef test(): assert heavy.MODE == 'all'")}
    )
    isolated(project).assert_passed(5)
    assert len(project.lines("imports")) == 2


@pytest.mark.oldest_python
@pytest.mark.parametrize(
    ("before", "check"),
    [
        ("sys.modules['base'] = sys", "heavy.base is sys"),
        ("sys.path.insert(0, 'vendored')", "heavy.base.vendored"),
    ],
    ids=["stub", "sys.path"],
)
@pytest.mark.thorough
def test_a_replaced_dependency_gets_a_cold_start(project, before, check):
    project.install({"heavy.py": "import base", "base.py": ""})
    project.write(
        {
            "vendored/base.py": "vendored = True",
            "test_a.py": "import heavy\ndef test(): pass",
            "test_b.py": f"import sys; {before}; import heavy\ndef test(): assert {check}",
        }
    )
    isolated(project).assert_passed(2)


@pytest.mark.oldest_python
@pytest.mark.plugins
def test_a_warning_at_import_is_still_an_error_where_warnings_are(project):
    project.install({"heavy.py": "import warnings; warnings.warn('old')"})
    project.write(files("import heavy\ndef test(): pass", 3))
    assert (
        list(isolated(project, "--", "-W", "error::UserWarning").outcomes.values()) == ["error"] * 3
    )


@pytest.mark.oldest_python
@pytest.mark.plugins
def test_a_library_that_coverage_measures_is_not_preloaded(project):
    project.install({"heavy/__init__.py": "a = 1\nb = 2"})
    project.write(files("import heavy\ndef test(): pass", 2))
    run = isolated(project, "--", "--cov=heavy", "--cov-fail-under=100")
    run.assert_passed(2)
    assert "gives way" not in run.console


@pytest.mark.oldest_python
def test_a_library_that_starts_cuda_is_imported_cold_and_what_it_needs_is_not(project):
    project.compile("libcuda.so.1", CUDA)
    project.env["CUDA_VISIBLE_DEVICES"] = (
        ""  # The probe would take this partial driver for a sick one.
    )
    project.install(
        {
            "heavy.py": HEAVY + "    import ctypes; driver = ctypes.CDLL('libcuda.so.1')",
            "engine.py": "from heavy import driver; driver.cuInit(0)",
        }
    )
    project.write(files("import engine\ndef test(): assert engine.driver.cuInit(0) == 0"))
    run = isolated(project)
    run.assert_passed(5)
    assert "engine is imported cold in each worker: it starts the CUDA driver" in run.console
    assert len(project.lines("imports")) == 2


def test_a_subpackage_is_given_up_once_one_of_its_modules_has_started_cuda(project):
    project.compile("libcuda.so.1", CUDA)
    project.env["CUDA_VISIBLE_DEVICES"] = ""
    starts_cuda = "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)"
    project.install({f"heavy/{name}.py": "" for name in ("__init__", "jit/__init__", "safe")})
    project.install({f"heavy/jit/{name}.py": starts_cuda for name in "abc"})
    project.write(
        files("import heavy, heavy.jit.a, heavy.jit.b, heavy.jit.c, heavy.safe\ndef test(): pass")
    )
    run = isolated(project)
    run.assert_passed(5)
    assert run.console.count("is imported cold in each worker") == 1
    assert "preloaded heavy.safe" in run.console


def test_a_library_that_used_gnu_openmp_is_imported_cold(project):
    source = 'int team() { int n = 0;\n_Pragma("omp parallel num_threads(2) reduction(+:n)") n++; return n; }'
    project.compile("libteam.so", source, "-fopenmp")
    # libgomp is loaded by its path, since conda gives that name to LLVM's library, which survives a fork.
    gomp = subprocess.check_output(["cc", "-print-file-name=libgomp.so.1"], text=True).strip()
    library = f"from ctypes import CDLL; CDLL({gomp!r}); team = CDLL('libteam.so').team; team()"
    project.install({"heavy.py": library})
    project.write(files("import heavy\ndef test(): assert heavy.team() == 2", 3))
    run = isolated(project)
    run.assert_passed(3)
    assert "GNU OpenMP" in run.console


@pytest.mark.oldest_python
@pytest.mark.parametrize(
    ("library", "why"),
    [
        ("file = open(__file__)", "leaves .* open"),
        ("import logging; logging.basicConfig()", "sets up the root logger"),
        ("import random; random.seed(1)", "seeds Python's"),
        ("import numpy.random; numpy.random.seed(1)", "seeds NumPy's"),
    ],
)
@pytest.mark.thorough
def test_a_library_with_state_that_cannot_be_shared_is_imported_cold(project, library, why):
    project.install({"heavy.py": f"{HEAVY}    {library}"})
    project.write(files(USES_HEAVY, 3))
    run = isolated(project)
    run.assert_passed(3)
    assert project.lines("imports").count("heavy") == 4
    pytest.LineMatcher(run.console.splitlines()).re_match_lines(
        [f".*heavy is imported cold.*{why}"]
    )


def test_a_library_that_crashes_on_import_fails_only_the_file_that_imports_it(project):
    project.install({"heavy.py": HEAVY, "broken.py": "import os; os.abort()"})
    project.write({**files(USES_HEAVY), "test_1.py": "import broken"})
    assert sorted(isolated(project).outcomes.values()) == ["error"] + ["passed"] * 4
    assert len(project.lines("imports")) == 1


@pytest.mark.oldest_python
def test_each_worker_draws_its_own_random_numbers(project):
    project.install(
        {"heavy.py": "import random, numpy.random; own, fixed = random.Random(), random.Random(1)"}
    )
    project.write(
        files("""
        import random, numpy, heavy
        def test():
            assert heavy.fixed.random() == random.Random(1).random()
            with open("draws", "a") as file:
                print(random.random(), numpy.random.rand(), heavy.own.random(), sep="\\n", file=file)
    """)
    )
    run = isolated(project)
    run.assert_passed(5)
    assert len(set(project.lines("draws"))) == 15
    assert "imported cold" not in run.console


@pytest.mark.oldest_python
def test_each_worker_runs_exit_handlers_and_flushes_its_files(project):
    project.install(
        {"heavy.py": "import atexit; atexit.register(lambda: open('exits', 'a').write('x\\n'))"}
    )
    project.write(files("import heavy; log = open('log', 'a')\ndef test(): log.write('x\\n')", 3))
    isolated(project).assert_passed(3)
    assert len(project.lines("exits")) == len(project.lines("log")) == 3


def test_workers_start_cold_once_the_snapshot_is_dead(project):
    project.write(
        {
            **files("def test(): pass", 3),
            "test_1.py": """
            import os
            def test():
                keeper = open(f"/proc/{os.getppid()}/stat").read()
                snapshot = int(keeper.rpartition(")")[2].split()[1])
                assert "_boot.py\\0snapshot" in open(f"/proc/{snapshot}/cmdline").read()
                os.kill(snapshot, 9)
        """,
        }
    )
    run = isolated(project)
    run.assert_passed(3)
    assert "worker 3 was started cold" in run.console


@pytest.mark.plugins
@pytest.mark.torch
@pytest.mark.slow
@pytest.mark.thorough
def test_real_torch_is_preloaded_reseeded_and_still_obeys_its_variables(project):
    project.write(
        {
            **files(
                """
            import torch
            def test():
                assert torch.jit._state._enabled
                with open("draws", "a") as file: print(torch.rand(2).tolist(), file=file)
        """,
                3,
            ),
            "test_9.py": """
            import os; os.environ.update(OMP_NUM_THREADS="1", PYTORCH_JIT="0")
            import torch
            def test(): assert torch.get_num_threads() == 1 and not torch.jit._state._enabled
        """,
        }
    )
    run = isolated(project)
    run.assert_passed(4)
    assert len(set(project.lines("draws"))) == 3
    assert "preloaded torch" in run.console
    assert run.console.count("was changed before torch was imported") == 1


@pytest.mark.oldest_python
@pytest.mark.plugins
def test_a_preloaded_plugin_has_its_asserts_rewritten(project):
    project.install({"checks.py": HEAVY + "    def same(a, b): assert a == b"})
    project.write(files("import checks\ndef test(): checks.same(1, 2)", 3))
    project.write({"conftest.py": "pytest_plugins = ['checks']"})
    messages = [test["message"] for test in isolated(project).tests.values()]
    assert messages == ["assert 1 == 2"] * 3


@pytest.mark.oldest_python
@pytest.mark.plugins
def test_an_import_hook_that_wants_a_dependency_gets_a_cold_start(project):
    project.install({"heavy.py": "import base", "base.py": "", "checked.py": "checked = True"})
    project.write(
        {
            "test_a.py": "import heavy\ndef test(): pass",
            "test_b.py": """
            import importlib.util as util, sys
            class Hook:
                def find_spec(name, path, target=None):
                    if name == "base":
                        return util.spec_from_file_location(name, util.find_spec("checked").origin)
            sys.meta_path.insert(0, Hook)
            import heavy
            def test(): assert heavy.base.checked
        """,
        }
    )
    isolated(project).assert_passed(2)


def test_a_preloaded_library_prints_as_it_is_imported_and_reads_the_current_folder(project):
    project.install({"heavy.py": "import os\nprint('hello')\nFOLDER = os.getcwd()"})
    prints = "def test(capfd): import heavy; assert capfd.readouterr().out == 'hello\\n'"
    moves = "import os; os.chdir('/'); import heavy\ndef test(): assert heavy.FOLDER == '/'"
    project.write({**files(prints, 3), "test_moves.py": moves})
    run = isolated(project)
    run.assert_passed(4)
    assert run.console.count("gives way to a cold one") == 1


@pytest.mark.torch
@pytest.mark.slow
def test_an_operator_exists_only_for_the_files_that_import_its_module(project):
    use = "def test(): torch.ops.quantized_decomposed.quantize_per_tensor"
    imports = f"import torch.ao.quantization.fx._decomposed\n{use}"
    project.write({**files(imports, 2), "test_z.py": f"import torch\n{use}"})
    run = isolated(project)
    assert "preloaded torch.ao.quantization" in run.console
    assert list(run.outcomes.values()) == ["passed", "passed", "failed"]


@pytest.mark.oldest_python
@pytest.mark.parametrize("end", ["", "raise ImportError"])
def test_the_garbage_collector_is_paused_only_while_a_listed_package_is_imported(project, end):
    project.install(
        {"heavy.py": f"import gc, sys\nsys.was_paused = not gc.get_threshold()[0]\n{end}"}
    )
    tests = """
        import gc, sys
        try:
            import heavy
            assert gc.get_threshold()[0]
        except ImportError as error:
            kept = error
        def test(): assert sys.was_paused and gc.get_threshold()[0] and gc.get_freeze_count() < 1000
    """
    project.write({"test_it.py": tests})
    project.run().assert_passed(1)
