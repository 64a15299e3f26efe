"""The regret bound that a potential of at most 1 implies."""

import jax
import jax.numpy as jnp
from jax import Array, lax


def certificate(rates: Array, log_masses: Array, penalties: Array, divergence: Array) -> Array:
    """The root b of sum_i mass_i exp(rate_i b - penalty_i) = exp(divergence).

    Newton's method starts above the root of a rising convex function, so every iterate is valid.
    """
    offsets = log_masses - penalties - divergence
    return jnp.maximum(solve_log_sum(offsets, rates, (-offsets / rates).min(), steps=8), 0)


def solve_log_sum(offsets: Array, slopes: Array, start: Array, steps: int) -> Array:
    """Newton's method for the x with ln sum_i exp(offset_i + slope_i x) = 0."""

    def improve(_: Array, x: Array) -> Array:
        terms = offsets + slopes * x
        return x - jax.nn.logsumexp(terms) / (jax.nn.softmax(terms) * slopes).sum()

    return lax.fori_loop(0, steps, improve, start)
