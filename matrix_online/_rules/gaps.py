"""AdaHedge's mixability gap: what a play loses beyond the best mixture at the same rate.

Rate times gap is the relative entropy from the play before a round to the play after it. Taken as
a difference of log-partitions it cancels, so these forms add only terms that are not negative.
See De Rooij, Van Erven, Grünwald and Koolen, "Follow the Leader If You Can, Hedge If You Must".
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from matrix_online._backend.dtypes import LEAST_TOLERANCE, epsilon
from matrix_online._backend.transforms import with_derivative_of
from matrix_online._core.faults import Fault, first_fault, first_of, unless_finite
from matrix_online._linalg.sums import Sum


class Gaps(NamedTuple):
    """Delta, the summed gaps, and the rate that it sets: capacity / Delta, infinite at first."""

    sum: Sum
    capacity: float | Array  # the largest relative entropy from a play to the uniform one

    @property
    def started(self) -> Array:
        return self.sum.total > 0

    @property
    def temperature(self) -> Array:
        """1 / rate; a harmless 1 while the rate is infinite."""
        total = self.sum.total
        return jnp.where(self.started, jnp.maximum(total / self.capacity, _tiny(total.dtype)), 1)

    def plus(self, gap: Array, first_gap: Array, loss_size: Array) -> "Gaps":
        """Adds a round's gap.

        While Delta is 0 the play is constant, so the gap is the regret so far: `first_gap`. If that
        is only rounding, it must not set the scale.
        """
        first_gap = jnp.where(first_gap > rounding_level(loss_size), first_gap, 0)
        return self._replace(sum=self.sum.plus(jnp.where(self.started, gap, first_gap)))

    def fault(self, loss_size: Array, *results: Any) -> Array:
        """Of the next round: its loss and Delta are so small that the gap would be flushed to 0,
        or its `results` have overflowed."""
        underflows = self.started & is_too_small(loss_size) & is_too_small(self.sum.total)
        return first_of(first_fault((~underflows, Fault.UNDERFLOW)), unless_finite(*results))


def rounding_level(loss_size: Array) -> Array:
    """A gap below this may be nothing but the rounding in a loss of this size."""
    return 50 * epsilon(loss_size.dtype) * loss_size


def faded(largest_loss: Array, discount: ArrayLike, loss_size: Array) -> Array:
    """The size of the recent losses, after one more. A huge loss fades with the discount.

    A loss of 0 says nothing about the scale, so a long silence cannot make this underflow.
    """
    shrunk = jnp.asarray(discount, largest_loss.dtype) * largest_loss
    return jnp.where(loss_size > 0, jnp.maximum(shrunk, loss_size), largest_loss)


def is_too_small(size: Array) -> Array:
    """Whether a number is not 0, but so near it that subnormal terms would matter beside it."""
    return (size > 0) & (size < _tiny(size.dtype) / LEAST_TOLERANCE)


def largest_exponent(dtype: DTypeLike) -> float:
    """The limit on the size of rate * loss, so that its square cannot overflow."""
    return _tiny(dtype) ** -0.5


def _tiny(dtype: DTypeLike) -> float:
    return float(jnp.finfo(dtype).tiny)


def _entropy_terms(log_p: Array, log_q: Array) -> tuple[Array, Array]:
    """x = ln q - ln p, and p (e^x - 1 - x) / min(x^2, 1), which neither cancels nor overflows."""
    p, x = jnp.exp(log_p), log_q - log_p
    small = jnp.abs(x) < 2 * epsilon(x.dtype) ** 0.2
    near = jnp.where(small | (jnp.abs(x) > 1), 1, x)
    series = 1 / 2 + x * (1 / 6 + x * (1 / 24 + x / 120))
    curvature = jnp.where(small, series, (jnp.expm1(near) - near) / near**2)
    return x, jnp.where(jnp.abs(x) > 1, jnp.exp(log_q) - p * (1 + x), p * curvature)


def relative_entropy_terms(log_p: Array, log_q: Array) -> Array:
    """p (e^x - 1 - x): weighted by the squared overlaps, these sum to the relative entropy."""
    x, terms = _entropy_terms(log_p, log_q)
    return terms * jnp.minimum(jnp.abs(x), 1) ** 2


def mixability_gap(before: Array, after: Array, regrets: Array, temperature: Array) -> Array:
    """The gap of a round that adds `regrets` to the leads of some experts, which are played with
    the weights exp(lead / temperature).

    Late in a run, the rounding in the leads exceeds the regrets. But x = (regret - gap) /
    temperature exactly, so a second pass reads the terms off the regrets themselves.
    """
    smooth = _soft_maximum(after, temperature) - _soft_maximum(before, temperature)
    before, after, regrets, temperature = jax.lax.stop_gradient(
        (before, after, regrets, temperature)
    )
    # After a huge jump in scale the exponents would overflow. Raising the temperature this little
    # changes the gap by far less than the rounding in `after`.
    limit = largest_exponent(before.dtype)
    log_p = jax.nn.log_softmax(jnp.maximum((before - before.max()) / temperature, -limit))
    temperature = jnp.maximum(temperature, (after.max() - after.min()) / limit)
    log_q = jax.nn.log_softmax((after - after.max()) / temperature)
    from_leads = relative_entropy_terms(log_p, log_q).sum()

    x, terms = _entropy_terms(log_p, log_q)
    steps = regrets / temperature
    from_regrets = ((steps - from_leads) ** 2 / jnp.maximum(x * x, 1) * terms).sum()
    # A step far above the temperature brings its own rounding; then the leads are the better.
    gap = temperature * jnp.where((steps**2 < 1e4).all(), from_regrets, from_leads)
    return with_derivative_of(gap, smooth)


def _soft_maximum(values: Array, temperature: Array) -> Array:
    return values.max() + temperature * jax.nn.logsumexp((values - values.max()) / temperature)
