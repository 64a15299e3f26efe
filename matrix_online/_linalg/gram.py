"""The Gram matrix of nearly orthogonal columns, through millions of small changes.

Held as one array, it would lose eps times its largest entry in each change. Near a tie that adds up
to more than the gap between the top eigenvalues.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from matrix_online._backend.dtypes import epsilon, real_dtype
from matrix_online._linalg.arrays import adjoint, matmul, scale, squared_size
from matrix_online._linalg.spectral import decompose


class Gram(NamedTuple):
    """The matrix diag(coarse) + fine, with about twice the digits of one array."""

    coarse: Array
    fine: Array

    @classmethod
    def zeros(cls, size: int, dtype: DTypeLike) -> "Gram":
        return cls(jnp.zeros(size, real_dtype(dtype)), jnp.zeros((size, size), dtype))

    def matrix(self) -> Array:
        return _diagonal(self.coarse, self.fine) + self.fine

    def squares(self) -> Array:
        """The squared length of each column."""
        return jnp.maximum(self.coarse + self.fine.diagonal().real, 0)

    def squares_less(self, level: Array) -> Array:
        return (self.coarse - level) + self.fine.diagonal().real

    def extended(self, products: Array) -> "Gram":
        """With more columns, given the products of each with all the columns, as rows."""
        above = jnp.concatenate([self.fine, adjoint(products[:, : len(self.fine)])], 1)
        return Gram(jnp.pad(self.coarse, (0, len(products))), jnp.concatenate([above, products]))

    def diagonalised(self) -> tuple["Gram", Array]:
        """That of the columns times a unitary Q, orthogonal and with the longest first; and Q."""
        spectrum = decompose(self.matrix(), "auto")
        values, Q = spectrum.values[::-1], spectrum.vectors[:, ::-1]
        # If a solver's vectors are a little too long, every round would add that to the columns.
        Q = scale(lax.rsqrt(squared_size(Q).sum(0)), Q.T).T
        distances = (self.coarse[:, None] - values[None, :]).astype(Q.dtype)
        fine = matmul(adjoint(Q), matmul(self.fine, Q) + distances * Q)
        # Above the diagonal, an entry comes from the residual of its shorter column.
        upper = jnp.triu(fine, 1)
        return Gram(values, upper + adjoint(upper) + _diagonal(fine.diagonal().real, Q)), Q

    def shrunk(self, count: int, delta: Array) -> tuple["Gram", Array]:
        """That of the first columns, with delta less in each square; and the factor of each."""
        coarse, fine, squares = (
            self.coarse[:count],
            self.fine[:count, :count],
            self.squares()[:count],
        )
        taken = jnp.minimum(delta, squares)
        factors = jnp.sqrt(1 - taken / jnp.where(squares > 0, squares, 1))
        apart = scale(factors, scale(factors, fine).T).T
        fine = jnp.where(jnp.eye(count, dtype=bool), fine - _diagonal(taken, fine), apart)
        return Gram(coarse, fine), factors

    def reconciled(self, measured: Array) -> tuple["Gram", Array]:
        """Given B^H B as measured: a Gram matrix, and an E such that B - BE has it.

        What is only rounding is taken out of the columns. Of anything more, the measure is right.
        """
        found, squares = measured - _diagonal(self.coarse, measured), self.squares()
        error, sizes = found - self.fine, squares[:, None] + squares[None, :]
        is_rounding = jnp.abs(error) < epsilon(sizes.dtype) ** 0.5 * sizes
        correction = error / jnp.where(is_rounding, sizes, jnp.inf).astype(error.dtype)
        return Gram(self.coarse, jnp.where(is_rounding, self.fine, found)), correction


def _diagonal(values: Array, like: Array) -> Array:
    return jnp.diag(values).astype(like.dtype)
