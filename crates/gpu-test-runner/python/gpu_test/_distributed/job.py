"""The job that pytest's process sends to the ranks, and the report that each rank returns."""

from __future__ import annotations

import contextlib
import inspect
import io
import os
import pickle
import sys
from types import ModuleType
from typing import Any, NamedTuple

import pytest
from _pytest.skipping import evaluate_xfail_marks

from gpu_test import _preloadable, _warning_filters
from gpu_test._distributed.class_state import changed_attributes
from gpu_test._distributed.layout import Layout
from gpu_test._origin import Origin, Origins, file_of, namespace

# The orders that a rank is given, each one byte.
RUN = b"r"
EXIT = b"x"


class Setup(NamedTuple):
    """The first message to a rank."""

    number: int
    layout: Layout
    # Shared by the ranks of one launch.
    folder: str
    port: int

    def file(self, kind: str) -> str:
        """The path of this rank's `stack` or `report`."""
        return os.path.join(self.folder, f"{kind}-{self.number}")


class Source(NamedTuple):
    """Where pytest found a module, which `sys.path` alone may not tell."""

    file: str | None
    package_path: list[str] | None
    is_rewritten: bool


class Job(NamedTuple):
    module: str
    # The attributes that lead from the module to the function: its classes, and then its own name.
    names: list[str]
    # The instance's attributes start with "self.", and the classes' as `changed_attributes` says.
    value_names: list[str]
    # One pickle for each, so that an error can name it. They share their objects, as an optimizer
    # shares its model's.
    values: bytes
    sources: dict[str, Source]
    env: dict[str, str]
    path: list[str]
    argv: list[str]
    directory: str
    traceback_style: str
    # The warning filters, pickled one by one, since a rank may be unable to import a category.
    filters: list[bytes]
    # What the test's `xfail` mark names as `raises`, and its reason, pickled.
    expected: bytes | None = None
    # The folder in which pytest imported the module. A fixture may have left it since.
    import_directory: str = os.curdir


class ShownWarning(NamedTuple):
    text: str
    # Pickled, or empty if it cannot be.
    category: bytes
    file: str
    line: int


class Report(NamedTuple):
    # passed, failed, skipped, xfailed or exit
    outcome: str
    message: str = ""
    # The pickled exception, and pytest's representation of its traceback.
    error: bytes = b""
    traceback: Any = None
    exit_code: int | None = None
    # The earliest failure that was being handled as this one was raised, if any.
    context: str = ""
    # Whether the rank's GPU context is dead, so that it cannot run another test.
    has_lost_gpu: bool = False
    warnings: tuple[ShownWarning, ...] = ()


def arguments(request: Any, function: Any, *, keeps_defaults: bool = False) -> dict[str, object]:
    """A default outranks a fixture of that name under pytest, but not in DeepSpeed's classes."""
    found = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if keeps_defaults and parameter.default is not parameter.empty:
            continue
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            try:
                found[name] = request.getfixturevalue(name)
            except pytest.FixtureLookupError as error:
                # The parameter has a default, or a decorator such as `mock.patch` supplies it.
                if error.argname != name:
                    raise
    return found


def pack(
    config: Any, module: ModuleType, names: list[str], instance: object, given: dict[str, object]
) -> Job:
    state = changed_attributes(type(instance))
    state.update({f"self.{name}": it for name, it in getattr(instance, "__dict__", {}).items()})
    values = {**given, **state}
    style = config.getoption("tbstyle", "auto")
    return Job(
        module.__name__,
        names,
        list(values),
        _pickled(values, instance),
        _sources(module),
        dict(os.environ),
        list(map(str, sys.path)),
        list(sys.argv),
        os.getcwd(),
        "long" if style == "long" else "short",
        _filters(),
    )


def expected_errors(item: Any) -> bytes | None:
    """A rank xfails on these, so that the other ranks are still heard. They may fail otherwise."""
    xfail = None if item.config.option.runxfail else evaluate_xfail_marks(item)
    with contextlib.suppress(Exception):
        if xfail is not None and xfail.raises is not None:
            return pickle.dumps((xfail.raises, xfail.reason))
    return None


def libraries(config: Any) -> list[str]:
    """The listed packages and their subpackages, as far as this process has imported them."""
    origins = Origins([str(config.rootpath)])
    found = []
    for name, module in list(sys.modules.items()):
        is_package = "." not in name or "__path__" in namespace(module)
        file = file_of(module) if is_package and _preloadable.includes(name) else None
        if file and os.path.isabs(file) and origins.of(file) is Origin.LIBRARY:
            found.append(name)
    return sorted(found)


def unpickler(job: Job, instance: object) -> pickle.Unpickler:
    """Gives the job's values in turn. Those that refer to the test's instance get this one."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: object) -> object:
            return instance

    return Unpickler(io.BytesIO(job.values))


def _pickled(values: dict[str, object], instance: object) -> bytes:
    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> str | None:
            return "self" if value is instance and value is not None else None

    file = io.BytesIO()
    pickler = Pickler(file, pickle.HIGHEST_PROTOCOL)
    for name, value in values.items():
        try:
            pickler.dump(value)
        except Exception as error:
            problem = f"`{name}` cannot be sent to the ranks, since it cannot be pickled: {error}"
            break
    else:
        return file.getvalue()
    hint = "pass plain data, and make the object in the test; `usefixtures` sends nothing"
    pytest.fail(f"{problem}\nhint: {hint}", pytrace=False)


def _filters() -> list[bytes]:
    pickled = []
    for entry in _warning_filters.active():
        with contextlib.suppress(Exception):
            pickled.append(pickle.dumps(entry))
    return pickled


def _sources(test_module: ModuleType) -> dict[str, Source]:
    modules = {**sys.modules, test_module.__name__: test_module}
    sources = {}
    for name in [test_module.__name__, *(n for n, m in modules.items() if _is_rewritten(m))]:
        while name in modules and name not in sources:
            variables = namespace(modules[name])
            path = variables.get("__path__")
            sources[name] = Source(
                variables.get("__file__"),
                None if path is None else list(path),
                _is_rewritten(modules[name]),
            )
            name = name.rpartition(".")[0]
    return sources


def _is_rewritten(module: object) -> bool:
    return "@pytest_ar" in namespace(module)
