"""Keeps the fuzz targets working between runs. It needs no atheris."""

import pytest

from tests.fuzz.run import TARGETS, load


@pytest.mark.parametrize("name", TARGETS)
def test_the_seeds_pass(name):
    target = load(name)
    for seed in [b"", *target.SEEDS, *(word.encode() for word in target.WORDS)]:
        target.check(seed)
