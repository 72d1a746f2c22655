import os
import time

import lib
import pytest


@pytest.mark.parametrize("value", [1, 2])
def test_scale(value, record_property):
    record_property("value", value)
    assert lib.scale(value, int(os.environ["FACTOR"])) == 3 * value


def test_slow():
    time.sleep(0.5)


def test_crash():
    os._exit(7)
