"""For the learners that can use a known horizon: the time, and the water level that it sets."""

import jax.numpy as jnp
from jax import Array

from matrix_online._core.fields import Scalar
from matrix_online._core.state import State
from matrix_online._linalg.singular import suffix_sums


def rounds_and_horizon(state: State, horizon: Scalar | None) -> tuple[Array, Array]:
    """The rounds played t and the horizon H, which is 0 for None, in the state's dtype."""
    dtype = state.play.dtype
    return state.rounds.astype(dtype), jnp.asarray(0 if horizon is None else horizon, dtype)


def water_level(squares: Array, rounds_left: Array) -> Array:
    """The level c, from the squared singular values in falling order.

    With k >= 1 rounds left, c solves sum (c^2 - s_i^2)_+ = k. Past the horizon k <= 0, and
    c^2 = 2 (1 - k) / n.
    """
    counts = jnp.arange(len(squares), 0, -1, dtype=squares.dtype)
    within = ((rounds_left + suffix_sums(squares)) / counts).min()
    return jnp.sqrt(jnp.where(rounds_left >= 1, within, 2 * (1 - rounds_left) / len(squares)))
