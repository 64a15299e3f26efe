"""Gibbs states in the spin representation, without building it.

The hull of SO(n) is a linear image of the density matrices of size d = 2^(n-1). An n x n matrix B
acts there with the eigenvalues z . s, where s holds its signed singular values and z runs over the
sign vectors with an even number of -1. So everything follows from s.
"""

import dataclasses
import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from matrix_online._linalg.singular import Svd, singular_function
from matrix_online.rotations._base import RotationLearner
from matrix_online.rotations._hull import draw_rotation


@dataclasses.dataclass(frozen=True, eq=False)
class SpinLearner(RotationLearner):
    """Its W lies in the hull, so a sample has the mean W on every vector."""

    def _draw(self, play: Array, key: Array, x: Array) -> Array:
        return draw_rotation(key, play)


def log_size(dim: int) -> float:
    """ln d."""
    return (dim - 1) * math.log(2)


def parities(values: Array) -> tuple[Array, Array]:
    """ln sum over subsets F of exp(-2 sum_F s), along the last axis: for |F| even, and odd.

    The products of cosh and sinh that this stands for cancel; here only positive terms are added,
    halving the axis each time.
    """
    even, odd = jnp.zeros_like(values), -2 * values
    while (size := even.shape[-1]) > 1:
        cuts = [size // 2, size // 2 * 2]
        (e1, e2, e_rest), (o1, o2, o_rest) = jnp.split(even, cuts, -1), jnp.split(odd, cuts, -1)
        even = jnp.concatenate([jnp.logaddexp(e1 + e2, o1 + o2), e_rest], -1)
        odd = jnp.concatenate([jnp.logaddexp(e1 + o2, o1 + e2), o_rest], -1)
    return even[..., 0], odd[..., 0]


def log_partition(values: Array) -> Array:
    """ln(tr exp / d)."""
    return values.sum() + parities(values)[0] - log_size(len(values))


def fields(values: Array) -> Array:
    """The u with E[z_i] = tanh u_i in the Gibbs state."""
    dim = len(values)
    others = (np.arange(dim)[:, None] + np.arange(1, dim)[None, :]) % dim
    even, odd = parities(values[others])
    return values + (even - odd) / 2


def gibbs_point(b: Array, parts: Svd, rate: Array) -> Array:
    """The point of the hull that the Gibbs state of rate * B maps to."""
    scaled = parts._replace(values=rate * parts.values)
    return singular_function(lambda values: jnp.tanh(fields(values)), rate * b, scaled)
