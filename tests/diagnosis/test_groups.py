"""One cause of failure is shown once, and hides no other."""

import pytest

BURIED = """
    import pytest
    @pytest.fixture
    def server(tmp_path): raise OSError(f"no port {id(tmp_path)} in {tmp_path}")
    @pytest.mark.parametrize("n", range(300))
    def test_many(n, server): pass
    def test_real(): assert "fp8" == "bf16"
"""


def test_three_hundred_errors_do_not_bury_the_one_real_failure(project):
    project.write(BURIED)
    run = project.run(env={"GITHUB_ACTIONS": "true"})
    summary = (run.out / "summary.md").read_text()

    for report in (run.console, summary):
        assert report.count("def server(tmp_path)") == 1
        assert "and 299 more" in report and "def test_real()" in report
    assert run.console.count("test_many") < 25
    annotations = [line for line in run.console.splitlines() if line.startswith("::error")]
    assert ["299 more" in line for line in annotations] == [True, False]
    assert all(test["traceback"] and test["rerun"] for test in run.tests.values())


@pytest.mark.parametrize("fixture", ["of_library", "missing"])
def test_an_error_from_outside_the_project_is_one_cause(project, fixture):
    project.install({"plugin.py": "import pytest\n@pytest.fixture\ndef of_library(): 1 / 0"})
    project.write("".join(f"def test_{n}({fixture}): pass\n" for n in range(3)))
    assert "test_0 and 2 more: " in project.run("--", "-p", "plugin").console


def test_another_place_or_exception_is_another_cause(project):
    project.write("""
        def fail(error): raise error
        def test_a(): assert False
        def test_b(): assert False
        def test_c(): fail(KeyError(1))
        def test_d(): fail(IndexError(1))
    """)
    console = project.run().console
    assert (console.count("rerun:"), " more" in console) == (4, False)


def test_a_retry_is_printed_again_only_if_it_fails_in_another_way(project):
    project.write("""
        import os
        def test_same(): raise KeyError(os.getpid())
        def test_other():
            os.mkdir("tried")
            raise IndexError
    """)
    console = project.run("--retries", "2").console
    counts = [console.count(f"   {name}") for name in ("KeyError", "IndexError", "FileExists")]
    assert (counts, console.count("rerun:")) == ([1, 1, 1], 2)


@pytest.mark.parametrize(
    "files",
    [
        {"test_a.py": "def (", "test_b.py": "def ("},
        "import pytest\n@pytest.mark.parametrize('e', [KeyError(), OSError()])\ndef test(e):\n"
        "    try: raise e\n    except Exception: raise RuntimeError('worker failed')",
        "import pytest\n@pytest.fixture(params=[0, 1])\ndef f(request): yield; 1 / request.param\n"
        "def test(f): assert False",
    ],
    ids=["syntax", "causes", "teardown"],
)
def test_a_further_error_is_not_hidden_by_a_like_first_one(project, files):
    project.write(files)
    console = project.run().console
    assert (console.count("rerun:"), " more" in console) == (2, False)
