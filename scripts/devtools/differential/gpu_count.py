"""Makes a project's tests depend on the number of GPUs, which only a lease changes."""

from __future__ import annotations

import random

from devtools.differential.project import Project, Test

_TOO_FEW = "gpus.count() < 2"
# With all GPUs in view these do nothing.
_MARKS = (
    f"pytest.mark.skipif({_TOO_FEW}, reason='too few')",
    f"pytest.mark.xfail({_TOO_FEW}, reason='too few')",
)
_STATEMENTS = (
    f"if {_TOO_FEW}: pytest.skip('too few')",
    f"if {_TOO_FEW}: pytest.xfail('too few')",
)
_ON_IMPORT = (
    f"if {_TOO_FEW}: pytest.skip('too few', allow_module_level=True)",
    f"assert not {_TOO_FEW}",
)


def add_dependence(project: Project, troubled: set[str], rng: random.Random) -> None:
    for module in project.modules:
        if not module.on_import and rng.random() < 0.15:
            module.on_import = rng.choice(_ON_IMPORT)
        for test in module.all_tests():
            may_change = test in module.tests and test.name not in troubled
            _change(test, rng, may_change)


def _change(test: Test, rng: random.Random, may_change: bool) -> None:
    """`may_change` allows a change that plain pytest would notice too."""
    kind = rng.choice(("", "", "mark", "fixture", "many", "ids"))
    if kind == "mark":
        test.marks.append(rng.choice(_MARKS))
    elif kind == "many" and may_change:
        test.marks.append("pytest.mark.skipif(gpus.count() > 1, reason='too many')")
    elif kind == "ids" and may_change:
        test.has_id_for_each_gpu = True
    elif kind == "fixture":
        test.gate = rng.choice(_STATEMENTS)
