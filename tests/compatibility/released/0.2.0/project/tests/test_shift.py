from pathlib import Path

import lib
import pytest


def test_shift():
    print("shifting")
    assert lib.shift(1) == 3


def test_flaky():
    tried = Path("build/tried")
    if not tried.exists():
        tried.touch()
        pytest.fail("the first attempt")
    tried.unlink()


def test_quarantined():
    pytest.fail("known")


@pytest.mark.skip(reason="needs Hopper")
def test_skipped():
    pass
