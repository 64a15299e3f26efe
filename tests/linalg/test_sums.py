"""Running sums and products, for a whole block at once."""

import itertools

import jax
import numpy as np
import pytest

from matrix_online._linalg.arrays import matmul
from matrix_online._linalg.sums import Decay, scan_in_parallel
from tests.support import data
from tests.support.checking import close


@pytest.mark.parametrize("length", [1, 16, 21])
def test_the_items_are_joined_in_their_order(length):
    turns = np.float32([data.unitary(3, seed) for seed in range(length)])
    expected = np.array(list(itertools.accumulate(turns, np.matmul)))
    close(jax.jit(lambda x: scan_in_parallel(matmul, x))(turns), expected)


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
@pytest.mark.parametrize("length", [1, 21, 4096])
def test_on_each_platform_a_sum_shrinks_after_valid_rounds_only(platform, length, monkeypatch):
    monkeypatch.setattr("matrix_online._backend.tuning.default_platform", lambda: platform)
    valid = np.random.default_rng(2).random(length) < 0.8
    first, *terms = np.float32(1 + data.gaussian((length + 1, 2)) ** 2)

    @jax.jit
    def totals(discount, valid, terms):
        return Decay.of(discount, valid, terms.dtype).totals(first, terms)

    for discount in (None, 1.0, 1 - 2.0**-12, 0.5, 2.0**-100, 2.0**-140):
        total, expected = np.float64(first), []
        for term in itertools.compress(terms, valid):
            expected.append(total + term)
            total = (discount or 1) * expected[-1]
        assert expected
        found = np.asarray(totals(discount, valid, valid[:, None] * terms))
        close(found[valid], expected, 0, 4 * 2.0**-23)
