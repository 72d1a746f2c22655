import ctypes
import math


def test_dot_product():
    assert sum(a * b for a, b in [(1, 4), (2, 5), (3, 6)]) == 32


def test_reads_through_a_null_pointer():
    """Crashes on purpose, as a native extension with a bad pointer does."""
    assert ctypes.string_at(0) == b"weights"


def test_softmax_sums_to_one():
    """Comes after the crash, so plain pytest would never reach it."""
    weights = [math.exp(logit) for logit in (0.5, -1.0, 2.0)]
    assert math.isclose(sum(weight / sum(weights) for weight in weights), 1.0)
