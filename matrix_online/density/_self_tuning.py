"""What the density learners that set their rate from their gaps share."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from matrix_online._linalg import spectral
from matrix_online._linalg.arrays import scale, unit_trace
from matrix_online._linalg.spectral import Spectrum
from matrix_online._linalg.sums import Sum
from matrix_online._rules.gaps import Gaps


def gaps_of(total: Sum, dim: int) -> Gaps:
    """Delta, with the rate ln d / Delta."""
    return Gaps(total, math.log(dim))


def gibbs_play(gaps: Gaps, A: Array, spectrum: Spectrum, first_play: Array) -> Array:
    """exp(rate A) / its trace; while the rate is infinite, the first play."""
    play = unit_trace(spectral.softmax_matrix(A, spectrum, gaps.temperature))
    return jnp.where(gaps.started, play, first_play)


def gibbs_weights(gaps: Gaps, values: Array) -> Array:
    """The eigenvalues of `gibbs_play`, if the first play is I/d."""
    return jax.nn.softmax(jnp.where(gaps.started, (values - values[-1]) / gaps.temperature, 0))


def with_prior(A: Array, gaps: Gaps, log_prior: Array) -> Array:
    """A + ln U / rate. Its Gibbs state is exp(ln U + rate A) / its trace."""
    return A + scale(gaps.sum.total / gaps.capacity, log_prior)


def gibbs_bound(summed_gaps: Array, gaps: Gaps, spectrum: Spectrum, divergence: Array) -> Array:
    """The summed gaps plus KL / rate. While Delta is 0 the regret, mere rounding, stands in."""
    regret = jnp.maximum(spectrum.values[-1], 0)
    return jnp.where(gaps.started, summed_gaps + divergence * gaps.temperature, regret)
