"""What unittest loads in a `run` suite, and what may go wrong around its tests."""

import pytest


@pytest.mark.oldest_python
@pytest.mark.parametrize(
    "statement", ["os.abort()", "os._exit(0)", "time.sleep(60)", "exit(0)", "raise SkipTest"]
)
def test_a_unittest_that_dies_or_hangs_in_an_import_fails_the_suite(shell, statement):
    project = shell("python -m unittest test_it; echo done")
    project.write(f"import os, time\nfrom unittest import SkipTest\n{statement}")
    run = project.run("--timeout", "2")
    assert (run.code, run.outcomes) == (1, {"(start-up)": "error"})


@pytest.mark.parametrize(
    ("teardown", "runner", "error"),
    [
        ("pass", "raise OSError", "(start-up)"),
        ("pass", "exit('no GPU')", "(start-up)"),
        ("pass", "super().run(suite); raise OSError", "(session)"),
        ("pass", "super().run(suite); super().run(type(suite)()); raise OSError", "(session)"),
        ("pass", "r = super().run(suite); r.errors.append((suite, '')); return r", "(session)"),
        ("raise KeyboardInterrupt", "return super().run(suite)", "(session)"),
        ("exit('leak')", "return super().run(suite)", "(session)"),
    ],
)
def test_what_ends_unittests_runner_fails_the_suite(shell, teardown, runner, error):
    program = f"""
        import unittest
        class TestIt(unittest.TestCase):
            def test(self): pass
        def tearDownModule(): {teardown}
        class Runner(unittest.TextTestRunner):
            def run(self, suite): {runner}
        unittest.main(testRunner=Runner)
    """
    project = shell("python test_it.py || true")
    project.write(program)
    run = project.run()
    assert (run.code, run.outcomes[error]) == (1, "error")


def test_a_named_path_holds_what_it_puts_into_a_unittest_suite(shell):
    case = "import unittest\nclass {}(unittest.TestCase):\n    def test(self): assert False"
    program = """
        import sys, unittest, mine
        others = unittest.defaultTestLoader.discover("tests")
        sys.path.pop(0)
        unittest.TextTestRunner().run(unittest.TestSuite([mine.suite, others]))
    """
    mine = "import base, unittest\nsuite = unittest.TestSuite([base.Base('test')])"
    project = shell("python all.py")
    project.write({"all.py": program, "mine.py": mine, "base.py": case.format("Base")})
    project.write({"tests/test_a.py": case.format("A")})
    assert [*project.run("mine.py").outcomes] == ["base.py::Base::test"]
    project.write({"tests/test_b.py": "import absent"})
    assert list(project.run("tests").outcomes.values()) == ["failed"] * 2


@pytest.mark.parametrize(
    ("source", "cases"),
    [
        ("class Base(base.Base): pass", "runpy.run_path('mine.py')['Base']"),
        ("from base import Base", "__import__('mine').Base"),
    ],
)
def test_a_named_path_holds_a_class_that_a_program_takes_from_it(shell, source, cases):
    base = "import unittest\nclass Base(unittest.TestCase):\n    def test(self): assert False"
    program = f"""
        import runpy, unittest
        case = {cases}
        unittest.TextTestRunner().run(unittest.defaultTestLoader.loadTestsFromTestCase(case))
    """
    project = shell("python all.py")
    project.write({"all.py": program, "base.py": base, "mine.py": f"import base\n{source}"})
    assert list(project.run("mine.py").outcomes.values()) == ["failed"]


def test_a_named_path_holds_its_doctests(shell):
    loader = "import doctest\ndef load_tests(*_): return doctest.DocTestSuite('mine')"
    project = shell("python -m unittest")
    project.write({"test_it.py": loader, "mine.py": "'>>> 1'"})
    assert project.run("mine.py").outcomes == {"mine": "failed"}


def test_a_module_that_unittests_main_cannot_import_fails_the_suite(shell):
    run = shell("""python -c "import unittest; unittest.main('absent')" || true""").run()
    assert (run.code, run.outcomes) == (1, {"(start-up)": "error"})


@pytest.mark.parametrize("then", ["os._exit(0)", "os.execlp('true', 'true')", "pytest.main([])"])
def test_a_runner_need_not_run_what_unittest_has_loaded(shell, then):
    program = f"""
        import os, unittest, pytest
        class Program(unittest.TestProgram):
            def runTests(self): {then}
        Program()
    """
    project = shell("python main.py")
    project.write({"main.py": program, "test_it.py": "def test(): pass"})
    project.run().assert_passed(1)


@pytest.mark.oldest_python
@pytest.mark.parametrize(
    "tests", ["discover -s tests", "tests/test_*.py", "tests.test_a.Base tests.test_{b,c}"]
)
def test_a_named_path_holds_all_that_unittest_loads_from_it(shell, tests):
    doctest = """
        '>>> 1'
        import doctest
        def load_tests(loader, tests, pattern): return doctest.DocTestSuite()
    """
    base = "import unittest\nclass Base(unittest.TestCase):\n    def test(self): assert False"
    project = shell(f"python -m unittest {tests}")
    project.write({"base.py": base, "tests/test_a.py": "from base import Base"})
    project.write({"tests/test_b.py": doctest, "tests/test_c.py": "import absent"})
    assert list(project.run("tests").outcomes.values()) == ["failed"] * 3
    for name in "abc":
        assert list(project.run(f"tests/test_{name}.py").outcomes.values()) == ["failed"]


@pytest.mark.parametrize("tests", ["discover", " ".join(f"test_{n}.TestIt" for n in range(4))])
@pytest.mark.thorough
def test_each_file_that_unittest_imports_has_the_whole_time_limit(shell, tests):
    text = """
        import time, unittest
        time.sleep(1)
        class TestIt(unittest.TestCase):
            def test(self): pass
    """
    project = shell(f"python -m unittest --help; python -m unittest {tests}")
    project.write({f"test_{number}.py": text for number in range(4)})
    project.run("--timeout", "3").assert_passed(4)


@pytest.mark.oldest_python
@pytest.mark.parametrize("suite", ["It('test')", "unittest.BaseTestSuite([It('test')])"])
def test_a_runner_reports_a_test_that_is_in_no_ordinary_suite(shell, suite):
    project = shell("python test_it.py 2>/dev/null")
    project.write(f"""
        import unittest
        class It(unittest.TestCase):
            def test(self): assert False
        unittest.TextTestRunner().run({suite})
    """)
    assert project.run().outcomes == {"It::test": "failed"}


def test_the_quarantine_does_not_cover_what_a_runner_adds_to_its_result(shell):
    project = shell("python test_it.py 2>/dev/null", quarantine=["*::test"])
    project.write("""
        import unittest
        class It(unittest.TestCase):
            def test(self): assert False
        class Runner(unittest.TextTestRunner):
            def run(self, suite):
                result = super().run(suite)
                result.errors.append((suite, "leak"))
                return result
        unittest.main(testRunner=Runner, exit=False)
    """)
    assert project.run().outcomes == {"It::test": "failed", "(session)": "error"}
