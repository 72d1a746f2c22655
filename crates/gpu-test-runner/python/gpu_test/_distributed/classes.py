"""The public base classes."""

from __future__ import annotations

import inspect
import sys
from typing import Any, Callable, ClassVar

import pytest

from gpu_test._distributed import layout
from gpu_test._distributed.plugin import find_launcher


class DistributedTest(layout.Ranks):
    """Each test of a subclass runs on `world_size` ranks, which have joined a process group.

        class TestSum(DistributedTest):
            world_size = [2, 3]

            def test_all_reduce(self):
                total = torch.ones(1)
                torch.distributed.all_reduce(total)
                assert total.item() == torch.distributed.get_world_size()

    Fixtures run once, in pytest's process, and the ranks get pickled copies of their values.
    """

    # A conftest in DeepSpeed's style uses these two attributes, `__call__` and `_close_pool`. The
    # cache stays empty, because reused ranks are stopped as their class ends.
    is_dist_test = True
    _pool_cache: ClassVar[dict[int, Any]] = {}

    # In a rank, the method that is being run.
    _current_test: Callable[..., None]

    def run(self, **fixtures: Any) -> None:
        """Is called in each rank to run a test. An override has to call this one."""
        __tracebackhide__ = True
        self._current_test(**fixtures)

    def __call__(self, request: Any) -> None:
        __tracebackhide__ = True
        find_launcher(request.config).run_test(request, self)

    def _close_pool(self, pool: Any, num_procs: int, force: bool = False) -> None:
        pool.close()

    @pytest.fixture(autouse=True)
    def _gpu_test_plugin(self, request: Any) -> None:
        # Without the plugin, pytest would run the test in its own process, and it might pass.
        find_launcher(request.config)


class _BecomesFixture(type):
    """pytest does not accept a class as a fixture, so the class statement returns a function."""

    def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> Any:
        new_class: Any = super().__new__(cls, name, bases, body)
        if body["__module__"].startswith("gpu_test."):
            return new_class
        new_class.gpu_test_file = sys._getframe(1).f_globals.get("__file__", "")

        def launch(*_: object, request: Any, **__: object) -> None:
            __tracebackhide__ = True
            find_launcher(request.config).run_fixture(request, new_class())

        launch.__name__ = name
        launch.__doc__ = new_class.__doc__
        vars(launch).update(
            vars(layout.copy_of(new_class)),
            gpu_test_class=new_class,
            __signature__=_signature(new_class),
            # Lets the fixture function be used as a base class.
            __mro_entries__=lambda bases: (new_class,),
        )
        return pytest.fixture(launch)


def _signature(fixture: Any) -> inspect.Signature:
    """Lists the fixtures that `run` needs, so that pytest sets them up and parametrizes by them."""
    own = list(inspect.signature(fixture.run).parameters.values())[1:]
    named = [p for p in own if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    names = dict.fromkeys(["request", *(p.name for p in named if p.default is p.empty)])
    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    if "." in fixture.__qualname__.rpartition("<locals>.")[2]:
        parameters.insert(0, inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD))
    return inspect.Signature(parameters)


class DistributedFixture(layout.Ranks, metaclass=_BecomesFixture):
    """A subclass is a fixture of its own name, whose `run` is called on `world_size` ranks.

        class checkpoint(DistributedFixture):
            world_size = 4

            def run(self, class_tmpdir): ...

    It runs for each test that names it, and its value is None: pass results in files.
    """

    def run(self, *args: Any, **kwargs: Any) -> None:
        """What each rank does. Its arguments are fixtures."""
        raise NotImplementedError(f"{type(self).__name__} needs a `run` method")
