"""What the density learners that set their rate from their gaps share: the gap, and the play."""

import math

import jax.numpy as jnp
from jax import Array

from matrix_online._core.faults import Fault, first_fault
from matrix_online._linalg import spectral
from matrix_online._linalg.arrays import adjoint, matmul, unit_trace
from matrix_online._linalg.spectral import Spectrum
from matrix_online._linalg.sums import Sum
from matrix_online._rules.gaps import Gaps, mixability_gap


def gaps_of(total: Sum, dim: int) -> Gaps:
    """Delta, with the rate ln d / Delta."""
    return Gaps(total, math.log(dim))


def size_of(matrix: Array) -> Array:
    """The largest entry in size, of a matrix or of each in a stack."""
    return jnp.abs(matrix).max((-2, -1))


def across(R: Array, left: Array, right: Array) -> tuple[Array, Array]:
    """I and R, each with one basis on its left and another on its right."""
    return matmul(adjoint(left), right), spectral.in_bases(R, left, right)


def gap_between(before: Spectrum, after: Spectrum, R: Array, gaps: Gaps) -> Array:
    """M(A + R) - M(A), where M(A) = ln tr exp(rate A) / rate.

    The spectra are those of A and A + R. R must have mean 0 under the Gibbs state of A.
    """
    overlaps, R_across = across(R, before.vectors, after.vectors)
    return mixability_gap(before.values, after.values, overlaps, R_across, gaps.temperature)


def gibbs_play(gaps: Gaps, A: Array, spectrum: Spectrum, first_play: Array) -> Array:
    """exp(rate A) / its trace; while the rate is infinite, the first play."""
    play = unit_trace(spectral.softmax_matrix(A, spectrum, 1 / gaps.temperature))
    # An overflow must show in the play, which is what the protocol checks.
    finite = jnp.isfinite(gaps.sum.total) & jnp.isfinite(spectrum.values).all()
    return jnp.where(finite, jnp.where(gaps.started, play, first_play), jnp.nan)


def gibbs_bound(summed_gaps: Array, gaps: Gaps, spectrum: Spectrum, divergence: Array) -> Array:
    """The summed gaps plus KL / rate. While Delta is 0 the regret, mere rounding, stands in."""
    regret = jnp.maximum(spectrum.values[-1], 0)
    return jnp.where(gaps.started, summed_gaps + divergence * gaps.temperature, regret)


def underflow(gaps: Gaps, L: Array) -> Array:
    """The `Fault` of a stream whose scale is too small for its dtype."""
    return first_fault((~gaps.underflows(size_of(L)), Fault.UNDERFLOW))
