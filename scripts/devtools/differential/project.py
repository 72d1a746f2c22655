"""The description of a generated project.

A field with a default is one that shrinking may reset, and any member of a list may be removed.
`setup`, `call`, `teardown` and `on_import` hold a Python statement, and `marks` hold decorators.
"""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field
from posixpath import join


@dataclass
class Test:
    name: str
    setup: str = ""
    call: str = ""
    teardown: str = ""
    marks: list[str] = field(default_factory=list)
    parameter_ids: list[str] = field(default_factory=list)
    subtests: list[str] = field(default_factory=list)
    doctest: str = ""
    # A statement for a fixture that comes before `setup`.
    gate: str = ""
    has_id_for_each_gpu: bool = False


@dataclass
class Fixture:
    """A fixture that is wider than one function. With no `users`, every test in reach uses it."""

    name: str
    scope: str
    setup: str = ""
    teardown: str = ""
    has_parameters: bool = False
    users: list[str] = field(default_factory=list)


@dataclass
class Class:
    name: str
    tests: list[Test] = field(default_factory=list)
    is_unittest: bool = False
    marks: list[str] = field(default_factory=list)
    fixtures: list[Fixture] = field(default_factory=list)
    before_each: str = ""
    after_each: str = ""


@dataclass
class Module:
    stem: str
    classes: list[Class] = field(default_factory=list)
    tests: list[Test] = field(default_factory=list)
    fixtures: list[Fixture] = field(default_factory=list)
    on_import: str = ""
    folder: str = ""
    odd_ending: str = ""

    @property
    def path(self) -> str:
        return join(self.folder, f"{self.stem}{self.odd_ending}.py")

    def all_tests(self) -> list[Test]:
        return [*self.tests, *(test for group in self.classes for test in group.tests)]


@dataclass
class TextFile:
    path: str
    doctest: str


@dataclass
class Conftest:
    """`modify_items` and `finish_session` hold statements for the hooks of those names."""

    modify_items: list[str] = field(default_factory=list)
    finish_session: list[str] = field(default_factory=list)
    fixtures: list[Fixture] = field(default_factory=list)
    on_import: str = ""
    folder: str = ""


@dataclass
class Project:
    """Each of `arguments` and `addopts` is a piece of a shell command, such as `-k 'not slow'`."""

    modules: list[Module] = field(default_factory=list)
    conftests: list[Conftest] = field(default_factory=list)
    texts: list[TextFile] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    addopts: list[str] = field(default_factory=list)
    testpaths: list[str] = field(default_factory=list)
    quarantine_by: str = "id"

    def words(self) -> list[str]:
        return shlex.split(" ".join(self.arguments))

    def all_tests(self) -> list[Test]:
        return [test for module in self.modules for test in module.all_tests()]

    def all_fixtures(self) -> list[Fixture]:
        classes = [group for module in self.modules for group in module.classes]
        owners: list[Conftest | Module | Class] = [*self.conftests, *self.modules, *classes]
        return [fixture for owner in owners for fixture in owner.fixtures]

    def conftest_in(self, folder: str) -> Conftest:
        """Adds the conftest if the folder has none."""
        for conftest in self.conftests:
            if conftest.folder == folder:
                return conftest
        self.conftests.append(Conftest(folder=folder))
        return self.conftests[-1]
