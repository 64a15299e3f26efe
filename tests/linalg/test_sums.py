"""Running sums in logarithmic depth."""

import itertools

import jax
import numpy as np
import pytest

from matrix_online._linalg.arrays import matmul
from matrix_online._linalg.sums import scan_in_parallel
from tests.support import data
from tests.support.checking import close


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
@pytest.mark.parametrize(("length", "reverse"), [(1, False), (16, False), (21, False), (21, True)])
def test_each_platform_joins_the_items_in_their_order(platform, length, reverse, monkeypatch):
    monkeypatch.setattr("matrix_online._backend.tuning.default_platform", lambda: platform)
    turns = np.float32([data.unitary(3, seed) for seed in range(length)])
    order = slice(None, None, -1 if reverse else 1)
    expected = np.array(list(itertools.accumulate(turns[order], np.matmul)))[order]
    close(jax.jit(lambda x: scan_in_parallel(matmul, x, reverse))(turns), expected)
