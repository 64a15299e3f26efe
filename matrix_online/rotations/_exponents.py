"""The exponents that Squint and iProd keep for each rate, in the spin representation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from matrix_online._core.fields import Scalar
from matrix_online._core.state import State
from matrix_online._linalg.arrays import inner, outer
from matrix_online._linalg.singular import svd
from matrix_online._linalg.sums import Sum
from matrix_online._rules.rates import Rates
from matrix_online.rotations import _spin as spin
from matrix_online.rotations._base import RotationState, Round, resolve_comparator


class SpinSums(NamedTuple):
    """A rate's exponent is its offset times I, plus the spin action of its n x n matrix."""

    offsets: Sum
    matrices: Sum
    squares: Sum  # of 1 + gain^2
    products: Sum  # of gain M

    @classmethod
    def zeros(cls, rates: Rates, play: Array) -> "SpinSums":
        shapes = rates.eta.shape, rates.eta.shape + play.shape, (), play.shape
        return cls(*(Sum.zeros(shape, play.dtype) for shape in shapes))

    def plus(self, high: Array, low: Array, seen: Round) -> "SpinSums":
        """Adds f(eta R) to each exponent, given f at the high and the low eigenvalue of eta R.

        The spin action of y x^T has only the eigenvalues 1 and -1, so any function is linear in
        it. Weighted pairs add the mean of what each pair would.
        """
        return SpinSums(
            self.offsets.plus((high + low) / 2),
            self.matrices.plus(outer((high - low) / 2, seen.M)),
            self.squares.plus(1 + seen.gain**2),
            self.products.plus(seen.gain * seen.M),
        )

    def gibbs_states(self) -> tuple[Array, Array]:
        """For each rate, the point of the hull that exp(A) maps to, and ln(tr exp(A) / d)."""

        def one_rate(offset: Array, matrix: Array) -> tuple[Array, Array]:
            parts = svd(matrix, True)
            return spin.gibbs_point(matrix, parts), offset + spin.log_partition(parts.values)

        return jax.vmap(one_rate)(self.offsets.total, self.matrices.total)

    def variance(self, rotation: Array) -> Array:
        return jnp.maximum(self.squares.total - 2 * inner(rotation, self.products.total), 0)


def shrunk(sums: RotationState, discount: Scalar) -> RotationState:
    """Every sum times the discount."""
    return jax.tree.map(lambda s: s.times(discount), sums, is_leaf=lambda s: isinstance(s, Sum))


@jax.jit
def variance(state: State, comparator: Array | None) -> Array:
    return state.private.own.variance(resolve_comparator(state, comparator))


@jax.jit
def log_partitions(state: State) -> Array:
    return state.private.own.gibbs_states()[1]
