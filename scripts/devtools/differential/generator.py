"""Makes the project that a seed stands for.

A project starts out green, with odd names, marks and arguments. Then it gets a few troubles, most
often one: a second cause of a red run would hide that the first went unheard.
"""

from __future__ import annotations

import random
import shlex
from collections.abc import Callable
from itertools import count
from posixpath import join

from devtools.differential import gpu_count, quarantine
from devtools.differential.project import Class, Fixture, Module, Project, Test, TextFile
from devtools.differential.source import is_utf8

_FOLDERS = ("tests", "unit", "unit/deep", "pkg")
_ODD_FOLDERS = ("a b", "données", "donn\udce9es", "-dash", "@at", "v[1]", "(old)", "it's")
_ODD_ENDINGS = (" copy", "-é", "[0]", "*", "#2")
_ODD_IDS = ("a::b", "c d", "é", "[x", "y]", "a/b.py", "", "(session)", " #2", "*", "a\nb", "$HOME")
_HARMLESS_STATEMENTS = ("pytest.skip('no GPU')", "pytest.xfail('known')", "print('\\0 noise')")
_ODD_REASON = "pytest.mark.xfail(reason=('a tuple',))"
# Each mark comes with a call under which its test does not fail.
_HARMLESS_MARKS = (
    ("pytest.mark.skip", "assert False"),
    ("pytest.mark.skipif(False, reason='never')", ""),
    ("pytest.mark.slow", ""),
    ("pytest.mark.xfail", ""),
    ("pytest.mark.xfail", "assert False"),
    ("pytest.mark.xfail(strict=True)", "assert False"),
    ("pytest.mark.xfail(run=False)", "assert False"),
    (_ODD_REASON, "assert False"),
)
_OPTIONS = (
    *("-s", "-q", "-vv", "--tb=line", "--strict-markers", "--runxfail", "--rootdir ."),
    *("--import-mode=importlib", "-o xfail_strict=true", "-m 'not slow'", "-p no:cacheprovider"),
)
_REORDERINGS = ("items.reverse()", "items.sort(key=lambda item: item.name[::-1])")
_FAILURES = ("assert False", "raise OSError('\\udc80')", "pytest.fail('no')", "sys.exit(0)")
_CRASHES = (
    *(f"faults.kill({name!r})" for name in ("SIGSEGV", "SIGABRT", "SIGKILL", "SIGTERM")),
    *(f"faults.end_process({code})" for code in (0, 1, 5)),
)
_FLAKES = (
    *["faults.fail_once()"] * 4,
    "faults.fail_then_raise(pytest.skip.Exception)",
    "faults.fail_then_raise(pytest.xfail.Exception)",
)
# A note says what the hook would do to a status that plain pytest's session may not have had.
_ALLOW_NO_TESTS = "log.note('allows-no-tests')\nif exitstatus == 5: session.exitstatus = 0"
_STATUS_CHANGES = (
    _ALLOW_NO_TESTS,
    "if exitstatus == 1: session.exitstatus = 0",
    "log.note('fails-session')\nif exitstatus == 0: session.exitstatus = 1",
    "log.note('fails-session')\nsession.exitstatus = 1",
    "log.note('fails-session')\nsession.exitstatus = 3",
)
_LEAVE = "os._exit(int(session.exitstatus))"
_PHASES = ("setup", "call", "call", "teardown")


def generate(seed: int) -> Project:
    return _Generator(seed).build()


class _Generator:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.numbers = count(1)
        self.project = Project(quarantine_by=self.random.choice(list(quarantine.STYLES)))
        self.troubled: set[str] = set()

    def build(self) -> Project:
        for _ in range(self.random.choice((1, 2, 2, 2, 3))):
            self.project.modules.append(self.module())
        self.add_harmless_extras()
        ends_processes = self.chance(0.3)
        weights: dict[Callable[[], None], int] = {
            self.fail_test: 5,
            self.make_flaky: 4,
            self.fail_shared_teardown: 4,
            self.change_status: 4,
            self.break_collection: 3,
            self.leave_no_tests: 2,
            self.fail_shared_setup: 1,
            self.fail_class: 1,
            self.refuse_to_start: 1,
        }
        weights |= {self.crash: 20, self.end_session: 5} if ends_processes else {self.tie_tests: 7}
        wanted = self.random.choice((0, 1, 1, 1, 1, 2, 2, 2, 3))
        troubles = self.random.choices(list(weights), list(weights.values()), k=wanted)
        for trouble in dict.fromkeys(troubles):
            trouble()
        # An id that runs twice would leave open which of its runs a note in the log is about.
        self.add_arguments(may_repeat=set(troubles) <= {self.fail_test, self.change_status})
        if self.crash in troubles and self.chance(0.4):
            # The crash may part two tied tests. The first then runs again, so it is never flaky.
            self.tie_tests(may_be_flaky=False)
        if self.chance(0.6):
            gpu_count.add_dependence(self.project, self.troubled, self.random)
        return self.project

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def name(self, prefix: str) -> str:
        return f"{prefix}{next(self.numbers)}"

    def any_module(self) -> Module:
        return self.random.choice(self.project.modules)

    def any_folder(self) -> str:
        return self.random.choice(("", self.any_module().folder))

    def module(self) -> Module:
        module = Module(self.name("test_m"))
        module.folder = self.random.choice(self.random.choice((("",), _FOLDERS, _ODD_FOLDERS)))
        if module.folder == "pkg":
            self.project.packages = ["pkg"]
        if self.chance(0.1):
            module.odd_ending = self.random.choice(_ODD_ENDINGS)
        module.tests = [self.test(False) for _ in range(self.random.choice((0, 1, 1, 1, 2)))]
        if self.chance(0.25):
            group = Class(self.name("TestC"), is_unittest=self.chance(0.6))
            group.tests = [self.test(group.is_unittest) for _ in range(self.random.randint(1, 2))]
            module.classes.append(group)
        return module

    def test(self, is_unittest: bool) -> Test:
        test = Test(self.name("test_"))
        if self.chance(0.2):
            mark, test.call = self.random.choice(_HARMLESS_MARKS)
            test.marks.append(mark)
        elif self.chance(0.2):
            setattr(test, self.random.choice(_PHASES), self.random.choice(_HARMLESS_STATEMENTS))
        elif self.chance(0.15):
            test.subtests = self.random.choices(("pass", *_HARMLESS_STATEMENTS), k=2)
        elif is_unittest and self.chance(0.3):
            test.marks.append(self.random.choice(("unittest.expectedFailure", "unittest.skip('')")))
            test.call = "assert False"
        if not is_unittest and self.chance(0.2):
            test.parameter_ids = self.random.choices(_ODD_IDS, k=self.random.randint(1, 2))
        return test

    def untroubled_test(self, may_be_method: bool = True) -> Test:
        """Picks a test for a trouble, and adds one if none is left."""
        modules = self.project.modules
        functions = [test for module in modules for test in module.tests]
        tests = self.project.all_tests() if may_be_method else functions
        free = [test for test in tests if test.name not in self.troubled]
        if not free:
            free = [Test(self.name("test_"))]
            self.any_module().tests += free
        test = self.random.choice(free)
        self.troubled.add(test.name)
        return test

    def plain_test(self, may_be_method: bool = True) -> Test:
        """Like `untroubled_test`, and takes away whatever would keep the test from passing."""
        test = self.untroubled_test(may_be_method)
        test.setup = ""
        test.call = ""
        test.teardown = ""
        test.marks = []
        test.subtests = []
        return test

    def shared_fixture(self) -> Fixture:
        module = self.any_module()
        free = [group for group in module.classes if not group.fixtures]
        scope = self.random.choice(("module", "package", "session", *["class"] * 3 * len(free)))
        fixture = Fixture(self.name("shared_"), scope)
        if scope == "class":
            free[0].fixtures.append(fixture)
            return fixture
        if module.all_tests() and self.chance(0.6):
            fixture.users = [self.random.choice(module.all_tests()).name]
        if self.chance(0.5):
            module.fixtures.append(fixture)
        else:
            folder = self.random.choice(("", module.folder))
            self.project.conftest_in(folder).fixtures.append(fixture)
        return fixture

    def add_harmless_extras(self) -> None:
        project = self.project
        if self.chance(0.2):
            fixture = self.shared_fixture()
            fixture.setup = self.random.choice(("", "", *_HARMLESS_STATEMENTS))
            fixture.has_parameters = bool(fixture.users) and self.chance(0.5)
        if self.chance(0.1):
            self.add_doctest(">>> 1 + 1\n2")
        if self.chance(0.1):
            skip = "pytest.skip('no GPU', allow_module_level=True)"
            self.any_module().on_import = self.random.choice((skip, "pytest.importorskip('gone')"))
        if self.chance(0.15):
            reordering = self.random.choice(_REORDERINGS)
            project.conftest_in(self.any_folder()).modify_items.append(reordering)
        if self.chance(0.15) and project.all_tests():
            name = self.random.choice(project.all_tests()).name
            project.conftest_in(self.any_folder()).modify_items.append(
                f"gone = [item for item in items if item.name.partition('[')[0] == {name!r}]\n"
                "config.hook.pytest_deselected(items=gone)\n"
                "items[:] = [item for item in items if item not in gone]"
            )

    def add_doctest(self, example: str) -> None:
        if self.chance(0.5):
            path = join(self.any_folder(), self.name("test_d") + ".txt")
            self.project.texts.append(TextFile(path, example))
        else:
            self.untroubled_test().doctest = example

    def add_arguments(self, may_repeat: bool) -> None:
        project = self.project
        if self.chance(0.3):
            options = self.random.choice((project.arguments, project.addopts))
            options.append(self.random.choice(_OPTIONS))
            # pytest itself has an internal error when it prints such a reason.
            if "-vv" in options and any(_ODD_REASON in it.marks for it in project.all_tests()):
                options.remove("-vv")
        # No argument can name the other paths.
        modules = [m for m in project.modules if is_utf8(m.path) and "[" not in m.path]
        if not modules or self.chance(0.6):
            return
        module = self.random.choice(modules)
        path = shlex.quote(f"./{module.path}")
        tops = sorted({f"./{each.path.partition('/')[0]}" for each in modules})
        choices = [
            [shlex.quote(f"./{each.path}") for each in reversed(modules)],
            [shlex.quote(top) for top in tops],
            [f"--ignore {path}"],
            [f"--ignore-glob '*{module.stem}*'"],
            [f"-k 'not {module.stem}'"],
        ]
        if module.folder in _FOLDERS:
            # The option's value is also the name of a folder.
            choices.append([f"-k {module.folder.partition('/')[0]}"])
        if module.tests:
            test = f"{module.path}::{self.random.choice(module.tests).name}"
            others = [shlex.quote(f"./{each.path}") for each in modules if each is not module]
            choices += [[shlex.quote(f"./{test}"), *others], [shlex.quote(f"--deselect={test}")]]
        if project.packages:
            choices += [["--pyargs pkg", *(shlex.quote(top) for top in tops if top != "./pkg")]] * 3
        if may_repeat:
            choices += [[".", path], ["--keep-duplicates", path, path]]
        if self.chance(0.1):
            project.testpaths = [top for top in tops if top.isascii()]
        else:
            project.arguments += self.random.choice(choices)

    def fail_test(self) -> None:
        kind = self.random.choice(("phase", "phase", "phases", "mark", "subtest", "doctest"))
        if kind == "doctest":
            self.add_doctest(">>> 1 + 1\n3")
        elif kind == "mark":
            self.plain_test().marks.append("pytest.mark.xfail(strict=True)")
        elif kind == "subtest":
            self.untroubled_test().subtests = self.random.sample(("pass", "assert False"), k=2)
        else:
            test = self.untroubled_test()
            for phase in self.random.sample(_PHASES, k=1 if kind == "phase" else 2):
                # After an exit in a teardown, pytest also fails the next test of that process.
                failures = _FAILURES[:3] if phase == "teardown" else _FAILURES
                setattr(test, phase, self.random.choice(failures))

    def fail_class(self) -> None:
        test = Test(self.name("test_"))
        self.troubled.add(test.name)
        group = Class(self.name("TestC"), [test], is_unittest=self.chance(0.5))
        setattr(group, self.random.choice(("before_each", "after_each")), "raise OSError")
        self.any_module().classes.append(group)

    def make_flaky(self) -> None:
        setattr(self.plain_test(), self.random.choice(_PHASES), self.random.choice(_FLAKES))

    def fail_shared_setup(self) -> None:
        self.shared_fixture().setup = self.random.choice(_FAILURES[:3])

    def fail_shared_teardown(self) -> None:
        fixture = self.shared_fixture()
        fixture.teardown = f"faults.fail_shared_teardown({fixture.name!r})"

    def break_collection(self) -> None:
        module = self.any_module()
        kind = self.random.choice(("import", "import", "class", "conftest"))
        if kind == "class":
            test = Test(self.name("test_"), marks=["pytest.mark.parametrize('unused', [1])"])
            self.troubled.add(test.name)
            module.classes.append(Class(self.name("TestC"), [test]))
        elif kind == "conftest" and module.folder:
            self.project.conftest_in(module.folder).on_import = "import gone"
        else:
            module.on_import = self.random.choice(("import gone", "def (", "pytest.skip('no')"))

    def refuse_to_start(self) -> None:
        if self.chance(0.5):
            wrong = ("--no-such-option", "gone.py", "-k 'a and'", "-p gone")
            self.project.arguments.append(self.random.choice(wrong))
            return
        refusals = [f"def pytest_configure(): pytest.exit('no', {code})" for code in (0, 1, 2)]
        refusals += ["import gone", "sys.exit('no CUDA')"]
        self.project.conftest_in("").on_import = self.random.choice(refusals)

    def leave_no_tests(self) -> None:
        if self.chance(0.5):
            self.project.arguments.append("-k nothing")
        else:
            self.project.conftest_in("").modify_items.append("items.clear()")
        if self.chance(0.6):
            self.finish_session_with([_ALLOW_NO_TESTS])

    def change_status(self) -> None:
        change = self.random.choice(_STATUS_CHANGES)
        if change == _STATUS_CHANGES[1] or self.chance(0.3):
            self.random.choice((self.fail_test, self.make_flaky))()
        self.finish_session_with(
            self.random.choice(([change], [change], [change], [_LEAVE], [change, _LEAVE]))
        )

    def finish_session_with(self, statements: list[str]) -> None:
        """Only one conftest gets the hook, so that its notes tell all that happens to a status."""
        if not any(conftest.finish_session for conftest in self.project.conftests):
            self.project.conftest_in(self.any_folder()).finish_session = statements

    def crash(self) -> None:
        crash = self.random.choice(_CRASHES)
        kinds = {"test": 10, "once": 2, "hang": 1, "import": 2, "setup": 1, "teardown": 2, "end": 1}
        (kind,) = self.random.choices(list(kinds), list(kinds.values()))
        if kind == "test":
            setattr(self.untroubled_test(), self.random.choice(_PHASES), crash)
        elif kind == "once":
            self.plain_test().call = "faults.crash_once()"
        elif kind == "hang":
            setattr(self.plain_test(), self.random.choice(_PHASES), "faults.hang()")
        elif kind == "import":
            self.any_module().on_import = crash
        elif kind == "setup":
            self.shared_fixture().setup = crash
        elif kind == "teardown":
            fixture = self.shared_fixture()
            fixture.teardown = f"faults.crash_shared_teardown({fixture.name!r})"
        else:
            self.project.conftest_in("").on_import = "atexit.register(os.abort)"

    def end_session(self) -> None:
        # pytest drops the code of a `pytest.exit` in a unittest method.
        test = self.plain_test(may_be_method=False)
        statement = f"faults.end_session({self.random.choice((0, 0, 1, 2, 5))})"
        setattr(test, self.random.choice(("setup", "call")), statement)

    def tie_tests(self, may_be_flaky: bool = True) -> None:
        first = Test(self.name("test_"), call=self.random.choice(("", "", "", "assert False")))
        calls = ("", "assert False", "assert False", "faults.fail_once()")
        second = Test(self.name("test_"), call=self.random.choice(calls))
        self.troubled |= {first.name, second.name}
        module = self.any_module()
        kind = self.random.choice(("dependency", "alias", "depends", "incremental", "across files"))
        if kind == "incremental":
            if may_be_flaky:
                first.call = self.random.choice(("", "assert False", "faults.fail_once()"))
            marks = ["pytest.mark.incremental"]
            module.classes.append(Class(self.name("TestC"), [first, second], marks=marks))
            return
        later = module
        if kind == "depends":
            second.marks.append(f"pytest.mark.depends(on=[{first.name!r}])")
        elif kind == "alias":
            first.marks.append("pytest.mark.dependency(name='export')")
            second.marks.append("pytest.mark.dependency(depends=['export'])")
        elif kind == "dependency":
            first.marks.append("pytest.mark.dependency()")
            second.marks.append(f"pytest.mark.dependency(depends=[{first.name!r}])")
        else:
            later = self.any_module()
            needed = f"{module.path}::{first.name}"
            first.marks.append("pytest.mark.dependency()")
            second.marks.append(f"pytest.mark.dependency(depends=[{needed!r}], scope='session')")
        module.tests.insert(0, first)
        later.tests.append(second)
