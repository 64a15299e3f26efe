"""The mixture over learning rates that Squint and iProd share, whatever kind of matrix they play.

Each rate keeps an exponent A_i, and the play is proportional to sum_i mass_i rate_i exp(A_i). The
functions here take the log-partitions ln tr exp(A_i). See Koolen, "Matrix iProd and Squint".
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from matrix_online._backend.dtypes import epsilon, real_dtype
from matrix_online._rules.grid import Grid


class Rule(NamedTuple):
    """A round adds gain(rate R), and gain(rate x) >= rate x - cost(rate) x^2 for |x| <= 1."""

    gain: Callable[[Array], Array]
    cost: Callable[[Array], Array]


def _prod_cost(rates: Array) -> Array:
    """-ln(1 - rate) - rate, by its series: the closed form cancels at small rates."""
    orders = jnp.arange(2, 56, dtype=rates.dtype)[None, :]
    return (rates[:, None] ** orders / orders).sum(-1)


SQUINT = Rule(gain=lambda x: x - x * x, cost=jnp.square)
IPROD = Rule(gain=jnp.log1p, cost=_prod_cost)


class Rates(NamedTuple):
    """A `Grid` in the precision of a state."""

    eta: Array
    log_masses: Array

    @classmethod
    def of(cls, grid: Grid, dtype: DTypeLike) -> "Rates":
        """A rate or mass too small for the dtype gets the least size that has a logarithm."""
        real = real_dtype(dtype)
        eta, masses = (
            jnp.maximum(jnp.asarray(x, real), jnp.finfo(real).tiny)
            for x in (grid.rates, grid.masses)
        )
        return cls(eta, jnp.log(masses))

    @property
    def log_weights(self) -> Array:
        """ln(mass * rate): the weight of each exp(A_i) in the play."""
        return self.log_masses + jnp.log(self.eta)

    def shares(self, log_partitions: Array) -> Array:
        """Each rate's share of the play."""
        return jax.nn.softmax(self.log_weights + log_partitions)

    def log_potential(self, log_partitions: Array) -> Array:
        """ln sum_i mass_i tr exp(A_i)."""
        return jax.nn.logsumexp(self.log_masses + log_partitions)

    def bound(self, rule: Rule, divergence: Array, variance: Array) -> Array:
        """The regret that a potential of at most 1 allows. Each rate may have its `variance`."""
        return certificate(self.eta, self.log_masses, rule.cost(self.eta) * variance, divergence)


def rounded_up(divergence: Array) -> Array:
    """A relative entropy, plus an allowance for its rounding.

    A bound divides it by a rate, which may be tiny. So no fixed allowance on the bound would do.
    """
    return divergence + 8 * epsilon(divergence.dtype) * (1 + divergence)


def certificate(rates: Array, log_masses: Array, penalties: Array, divergence: Array) -> Array:
    """The root b of sum_i mass_i exp(rate_i b - penalty_i) = exp(divergence).

    Newton's method starts above the root of a rising convex function, so every iterate is valid.
    """
    offsets = log_masses - penalties - divergence

    def newton_step(_: Array, b: Array) -> Array:
        terms = offsets + rates * b
        return b - jax.nn.logsumexp(terms) / (jax.nn.softmax(terms) * rates).sum()

    start = (-offsets / rates).min()
    root = jnp.maximum(lax.fori_loop(0, 8, newton_step, start), 0)
    return jnp.where(jnp.isfinite(root), root, start)  # rates near 0 can make a step overflow
