"""The state that Squint and iProd share, and what is read from it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from matrix_online._core.state import State
from matrix_online._linalg.sums import Sum
from matrix_online.density._base import pairing


class Sums(NamedTuple):
    """What the rounds add up: as one round's terms, as totals, or as compensated `Sum`s."""

    regret: Any  # S, the sum of R
    squares: Any  # Q, the sum of R^2
    logarithms: Any  # iProd's sums of ln(I + rate R); empty for Squint


class SecondOrderState(NamedTuple):
    sums: Sums
    log_prior: Array
    log_partitions: Array  # ln tr exp(A_i), or an upper bound on it where a rate was skipped

    @property
    def regret(self) -> Sum:
        return self.sums.regret


def variance_along(state: State, X: Array) -> Array:
    """tr(XQ)."""
    return jnp.maximum(pairing(X, state.private.sums.squares.total), 0)
