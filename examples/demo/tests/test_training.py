import math
import os
import threading
from pathlib import Path


def test_batches_have_the_configured_size():
    size = int(os.environ["BATCH_SIZE"])
    samples = list(range(10))
    batches = [samples[start : start + size] for start in range(0, len(samples), size)]
    assert [len(batch) for batch in batches] == [4, 4, 2]


def test_waits_for_a_missing_rank():
    """Hangs on purpose, as a collective does when one rank never joins it."""
    all_ranks = threading.Barrier(parties=2)
    all_ranks.wait()


def test_fetches_a_checkpoint():
    """Flaky on purpose: every other attempt fails."""
    partial = Path("checkpoint.partial")
    if not partial.exists():
        partial.touch()
        raise ConnectionResetError("the checkpoint server hung up")
    partial.unlink()


def test_gradient_descent_converges():
    weight = 0.0
    for _ in range(100):
        weight -= 0.1 * 2 * (weight - 3.0)
    assert math.isclose(weight, 3.0, abs_tol=1e-6)
