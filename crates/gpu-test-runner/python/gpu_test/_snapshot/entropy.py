"""Reseeds random generators after a fork, since each new process would have its own seeds."""

from __future__ import annotations

import contextlib
import functools
import random
import sys
from typing import Any, Callable, Iterator

from gpu_test._origin import namespace
from gpu_test._patching import replaced

# What torch's generator holds, in some builds, until it is seeded.
_TORCH_FIXED_SEED = 67280421310721


class Entropy:
    """Tracks the generators that preloaded modules left unseeded."""

    def __init__(self) -> None:
        # By the generator's `id`, which stays unique since each function keeps its generator alive.
        self._reseeders: dict[int, Callable[[], object]] = {}
        self._seeded_python = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Notices `random.seed(n)`, and each `random.Random()` that is made without a seed."""
        seed_global = random.seed
        seed_instance = random.Random.seed

        def on_global(a: Any = None, *args: Any, **kwargs: Any) -> None:
            self._seeded_python = a is not None
            seed_global(a, *args, **kwargs)

        def on_instance(generator: Any, a: Any = None, *args: Any, **kwargs: Any) -> None:
            self._reseeders.pop(id(generator), None)
            if a is None:
                self._reseeders[id(generator)] = seed_instance.__get__(generator)
            seed_instance(generator, a, *args, **kwargs)

        with replaced(random, "seed", on_global), replaced(random.Random, "seed", on_instance):
            yield

    def check(self, new_modules: dict[str, Any]) -> str | None:
        """Records new generators. Returns a hazard if the import seeded a shared one.

        Such a seed must take effect in the workers that import the module, and in no other.
        """
        if self._seeded_python:
            return "it seeds Python's random generator"
        numpy = namespace(sys.modules.get("numpy.random.mtrand")).get("_rand")
        if numpy is not None:
            if getattr(getattr(numpy, "_bit_generator", None), "_seed_seq", True) is None:
                return "it seeds NumPy's random generator"
            if "numpy.random.mtrand" in new_modules:
                self._reseeders[id(numpy)] = numpy.seed
        dummy = namespace(new_modules.get("sympy.core.symbol")).get("Dummy")
        if dummy is not None:
            self._reseeders[id(dummy)] = functools.partial(_renumber, dummy)
        torch = namespace(sys.modules.get("torch")).get("default_generator")
        if torch is not None and torch.initial_seed() != _TORCH_FIXED_SEED:
            # torch draws 64 bits for its own seed. People choose smaller ones.
            if torch.initial_seed() < 1 << 32:
                return "it seeds torch's random generator"
            if "torch" in new_modules:
                self._reseeders[id(torch)] = torch.seed
        return None

    def reseed(self) -> None:
        """Call in a new worker. Python itself reseeds the `random` module's own generator."""
        while self._reseeders:
            self._reseeders.popitem()[1]()


def _renumber(dummy: Any) -> None:
    """sympy numbers its dummy symbols from a random start, to tell those of processes apart."""
    dummy._base_dummy_index = random.SystemRandom().randint(10**6, 9 * 10**6)
