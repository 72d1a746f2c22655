import pytest
from lowbit.scaling import largest, scaled


def test_the_largest_may_be_negative():
    assert largest([1.0, -4.0]) == 4.0


@pytest.mark.parametrize("unit", [0.5, 1.0, 2.0, 4.0])
def test_values_fill_the_range(unit):
    assert scaled([unit, -4 * unit], 4 * unit) == [112.0, -448.0]
