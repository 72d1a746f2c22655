"""Turns the description of a project into the text of its files."""

from __future__ import annotations

import re
import shlex
from posixpath import join

from devtools.differential.project import Class, Conftest, Fixture, Module, Project, Test

_IMPORTS = {
    **{name: f"import {name}" for name in ("atexit", "os", "sys", "unittest", "pytest")},
    **{name: f"from rig import {name}" for name in ("faults", "gpus", "log")},
}
_TIES = ("dependency", "depends", "incremental")
# The limit is on the hanging test alone, so a busy machine cannot make another test miss it.
_TIMEOUT = "pytest.mark.timeout(1)"


def files_of(project: Project) -> dict[str, str]:
    fixtures = project.all_fixtures()
    files = {module.path: _module(module, fixtures) for module in project.modules}
    files |= {join(each.folder, "conftest.py"): _conftest(each) for each in project.conftests}
    files |= {text.path: text.doctest + "\n" for text in project.texts}
    files |= {join(package, "__init__.py"): "" for package in project.packages}
    return {"pytest.ini": _ini(project, files), **files}


def is_utf8(path: str) -> bool:
    return not re.search("[\udc80-\udcff]", path)


def _ini(project: Project, files: dict[str, str]) -> str:
    text = "".join(files.values())
    marks = [mark for mark in (*_TIES, "slow", "timeout") if f"pytest.mark.{mark}" in text]
    addopts = ["-p rig.recorder", *project.addopts]
    if set(marks) & set(_TIES):
        addopts.append("-p rig.ties")
    if any(test.doctest for test in project.all_tests()):
        # Whether two conftests clash as modules depends on what else a process has collected.
        addopts.append("--doctest-modules --ignore=rig --ignore-glob=*conftest.py")
    if not all(map(is_utf8, files)):
        # pytest's cache cannot store such an id.
        addopts.append("-p no:cacheprovider")
    lines = ["[pytest]", f"addopts = {' '.join(addopts)}"]
    if project.testpaths:
        lines.append(f"testpaths = {shlex.join(project.testpaths)}")
    if marks:
        lines += ["markers =", *_indent(marks)]
    return "\n".join(lines) + "\n"


def _module(module: Module, fixtures: list[Fixture]) -> str:
    lines = [module.on_import]
    for fixture in module.fixtures:
        lines += _shared_fixture(fixture)
    for test in module.all_tests():
        if test.gate or test.setup or test.teardown:
            body = [test.gate, test.setup, "yield", test.teardown]
            lines += _function(f"around_{test.name}()", body, ["pytest.fixture"])
    for test in module.tests:
        lines += _test(test, None, fixtures)
    for group in module.classes:
        lines += _class(group, fixtures)
    return _with_imports(lines)


def _conftest(conftest: Conftest) -> str:
    lines = [conftest.on_import]
    for fixture in conftest.fixtures:
        lines += _shared_fixture(fixture)
    if conftest.modify_items:
        lines += _function("pytest_collection_modifyitems(config, items)", conftest.modify_items)
    if conftest.finish_session:
        lines += _function("pytest_sessionfinish(session, exitstatus)", conftest.finish_session)
    return _with_imports(lines)


def _class(group: Class, fixtures: list[Fixture]) -> list[str]:
    body: list[str] = []
    for fixture in group.fixtures:
        names = ("setUpClass", "tearDownClass")
        if not group.is_unittest:
            names = ("setup_class", "teardown_class")
        for name, statement in zip(names, (fixture.setup, fixture.teardown), strict=True):
            body += _function(f"{name}(cls)", [statement], ["classmethod"])
    names = ("setUp", "tearDown") if group.is_unittest else ("setup_method", "teardown_method")
    for name, statement in zip(names, (group.before_each, group.after_each), strict=True):
        if statement:
            body += _function(f"{name}(self)", [statement])
    for test in group.tests:
        body += _test(test, group, fixtures)
    base = "(unittest.TestCase)" if group.is_unittest else ""
    return [*(f"@{mark}" for mark in group.marks), f"class {group.name}{base}:", *_indent(body)]


def _test(test: Test, group: Class | None, fixtures: list[Fixture]) -> list[str]:
    parameters = ["self"] if group else []
    marks = list(test.marks)
    used = [fixture.name for fixture in fixtures if test.name in fixture.users]
    if test.gate or test.setup or test.teardown:
        used.append(f"around_{test.name}")
    marks += [f"pytest.mark.usefixtures({name!r})" for name in used]
    if "faults.hang()" in (test.setup, test.call, test.teardown):
        marks.append(_TIMEOUT)
    if test.parameter_ids:
        parameters.append("value")
        marks.append(f"pytest.mark.parametrize('value', {test.parameter_ids!r})")
    if test.has_id_for_each_gpu:
        parameters.append("left")
        marks.append("pytest.mark.parametrize('left', range(gpus.count() - 1, 0, -1) or [0])")
    opener = "self.subTest"
    if test.subtests and not (group and group.is_unittest):
        parameters.append("subtests")
        opener = "subtests.test"
    body = [repr(test.doctest)] if test.doctest else []
    body += [f"with {opener}(n={n}): {statement}" for n, statement in enumerate(test.subtests)]
    return _function(f"{test.name}({', '.join(parameters)})", [*body, test.call], marks)


def _shared_fixture(fixture: Fixture) -> list[str]:
    options = [f"scope={fixture.scope!r}"]
    if not fixture.users:
        options.append("autouse=True")
    if fixture.has_parameters:
        options.append("params=['cpu', 'gpu']")
    body = [fixture.setup, "yield", fixture.teardown]
    return _function(f"{fixture.name}()", body, [f"pytest.fixture({', '.join(options)})"])


def _function(signature: str, body: list[str], decorators: list[str] | None = None) -> list[str]:
    return [*(f"@{each}" for each in decorators or []), f"def {signature}:", *_indent(body)]


def _indent(statements: list[str]) -> list[str]:
    lines = "\n".join(filter(None, statements)).splitlines()
    return [f"    {line}" for line in lines or ["pass"]]


def _with_imports(lines: list[str]) -> str:
    text = "".join(f"{line}\n" for line in lines if line)
    imports = [line for name, line in _IMPORTS.items() if re.search(rf"\b{name}\.", text)]
    return "".join(f"{line}\n" for line in imports) + text
