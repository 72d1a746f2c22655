"""Random state. New processes are seeded differently, so forked workers must be too."""

from __future__ import annotations

import contextlib
import random
import sys
from typing import Any, Callable, Iterator

from gpu_test._origin import namespace

# What torch's generator holds, in some builds, until it is seeded.
_TORCH_FIXED_SEED = 67280421310721


class Entropy:
    """Knows the generators that preloaded modules left unseeded."""

    def __init__(self) -> None:
        self._renewals: list[Callable[[], object]] = []
        self._seeded_python = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Notices `random.seed(n)`, and each `random.Random()` that is made without a seed."""
        seed_global, seed_instance = random.seed, random.Random.seed

        def note_global(a: Any = None, *args: Any, **kwargs: Any) -> None:
            self._seeded_python = a is not None
            seed_global(a, *args, **kwargs)

        def note_instance(generator: Any, a: Any = None, *args: Any, **kwargs: Any) -> None:
            self._renewals = [
                r for r in self._renewals if getattr(r, "__self__", 0) is not generator
            ]
            if a is None:
                self._renewals.append(seed_instance.__get__(generator))
            seed_instance(generator, a, *args, **kwargs)

        random.seed, random.Random.seed = note_global, note_instance  # type: ignore[assignment]
        try:
            yield
        finally:
            random.seed, random.Random.seed = seed_global, seed_instance  # type: ignore[method-assign]

    def review(self, new_modules: dict[str, Any]) -> str | None:
        """Takes note of new generators. Returns a hazard if the import seeded a shared one.

        Such a seed must take effect in the workers that import the module, and in no other.
        """
        if self._seeded_python:
            return "it seeds Python's random generator"
        numpy = namespace(sys.modules.get("numpy.random.mtrand")).get("_rand")
        if numpy is not None:
            if getattr(getattr(numpy, "_bit_generator", None), "_seed_seq", True) is None:
                return "it seeds NumPy's random generator"
            if "numpy.random.mtrand" in new_modules:
                self._renewals.append(numpy.seed)
        torch = namespace(sys.modules.get("torch")).get("default_generator")
        if torch is not None and torch.initial_seed() != _TORCH_FIXED_SEED:
            # torch draws 64 bits for its own seed. People choose smaller ones.
            if torch.initial_seed() < 1 << 32:
                return "it seeds torch's random generator"
            if "torch" in new_modules:
                self._renewals.append(torch.seed)
        return None

    def renew(self) -> None:
        """Call in a new worker. Python renews the `random` module's own generator."""
        for renew in self._renewals:
            renew()
