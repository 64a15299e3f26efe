"""Two ways to mix the plays of K experts, with nothing to tune.

Both learn from the round's `regrets`: what the mixture lost, less what each expert lost. Both set
their rate from their summed mixability gaps, so the scale of the losses does not matter.
`loss_size` is the size of the numbers that the regrets were computed from; it tells a first gap
from rounding.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from matrix_online._linalg.sums import Sum
from matrix_online._rules.gaps import Gaps, largest_exponent, mixability_gap


class AdaHedgeMixer(NamedTuple):
    """Does almost as well as the best single expert. `gaps` names the paper."""

    leads: Sum  # how much less than the mixture each expert has lost
    gaps: Sum

    def weights(self) -> Array:
        gaps, leads = self._gaps(), self.leads.total
        return jax.nn.softmax(jnp.where(gaps.started, leads - leads.max(), 0) / gaps.temperature)

    def after(self, regrets: Array, loss_size: Array) -> "AdaHedgeMixer":
        gaps, leads = self._gaps(), self.leads.plus(regrets)
        gap = mixability_gap(self.leads.total, leads.total, regrets, gaps.temperature)
        return AdaHedgeMixer(leads, gaps.plus(gap, leads.total.max(), loss_size).sum)

    def bound(self) -> Array:
        """On the summed regrets against any one expert."""
        return 2 * self.gaps.total

    def _gaps(self) -> Gaps:
        return Gaps(self.gaps, math.log(len(self.leads.total)))


class FixedShareMixer(NamedTuple):
    """Does almost as well as the best expert of every interval: see docs/theory/tracking.md.

    In round t, with K >= 2 experts, D the summed gaps and r the regrets,

        eta = ln(K t^2) / D,    z = sum_k w_k exp(eta r_k),    D <- D + ln(z) / eta,
        w_k <- (1 - alpha) w_k exp(eta r_k) / z + alpha / K,   alpha = 1 / (t + 1)^2.

    While D = 0 the weights stay uniform, and the first regret above rounding sets D.
    """

    log_weights: Array
    gaps: Sum

    @classmethod
    def fresh(cls, count: int, dtype: DTypeLike) -> "FixedShareMixer":
        return cls(jnp.full(count, -math.log(count), dtype), Sum.zeros((), dtype))

    def weights(self) -> Array:
        return jax.nn.softmax(self.log_weights)

    def after(self, regrets: Array, loss_size: Array, rounds: Array) -> "FixedShareMixer":
        """`rounds` counts the rounds before this one."""
        t, log_count = rounds.astype(regrets.dtype) + 1, math.log(len(regrets))
        gaps = Gaps(self.gaps, log_count + 2 * jnp.log(t))
        temperature, largest = gaps.temperature, regrets.max()
        tilted = self.log_weights + (regrets - largest) / temperature

        # sum_k w_k r_k = 0, so z - 1 is a sum of terms that are not negative, and nothing cancels.
        small = largest < temperature
        y = jnp.maximum(jnp.where(small, regrets, 0) / temperature, -largest_exponent(t.dtype))
        small_gap = temperature * jnp.log1p((self.weights() * (jnp.expm1(y) - y)).sum())
        gap = jnp.where(small, small_gap, largest + temperature * jax.nn.logsumexp(tilted))

        log_alpha = -2 * jnp.log1p(t)
        kept = jnp.log1p(-jnp.exp(log_alpha)) + jax.nn.log_softmax(tilted)
        shared = jnp.logaddexp(kept, log_alpha - log_count)
        return FixedShareMixer(
            jnp.where(gaps.started, shared, self.log_weights),
            gaps.plus(jnp.maximum(gap, 0), largest, loss_size).sum,
        )

    def bound(self) -> Array:
        """On the summed regrets against any one expert, over any interval that ends now."""
        return 2.2 * self.gaps.total
