from lowbit.scaling import largest, scaled


def test_the_largest_may_be_negative():
    assert largest([1.0, -4.0]) == 4.0


def test_values_fill_the_range():
    assert scaled([1.0, -4.0], 4.0) == [112.0, -448.0]
