"""The expert with a guarantee: AdaHedge over the density matrices W <= I/m.

m = d - k directions are discarded, and the expert plays the projector I - mW (Warmuth and Kuzmin,
2008). W minimises tr(WC) + T tr(W ln W) under the cap, where C is the whole scatter and T, the
temperature, is 1 / rate. So W has the eigenvectors of C, whose eigenvalues c_j (`values`) rise:

    m w_j = exp(min(z_j, 0)),    z_j = constant - c_j / T.
"""

import math

import jax.numpy as jnp
from jax import Array

from matrix_online._backend.transforms import with_derivative_of
from matrix_online._linalg import spectral
from matrix_online._linalg.arrays import adjoint, matmul, squared_size
from matrix_online._linalg.spectral import Spectrum
from matrix_online._rules.gaps import relative_entropy_terms


def cap(values: Array, temperature: Array, discarded: int) -> Array:
    """The z_j, with the constant that gives W trace 1. A positive z_j is the cap's multiplier.

    If the first i weights are at the cap, the others share the mass m - i in proportion to
    exp(-c_j / T). The right i is the least for which the largest of those shares is at most 1.
    """
    index = jnp.arange(len(values))
    candidates = index[:discarded]
    exponents = (values[:discarded, None] - values[None, :]) / temperature
    uncapped = index[None, :] >= candidates[:, None]
    totals = jnp.exp(jnp.where(uncapped, exponents, -jnp.inf)).sum(-1)
    mass_left = (discarded - candidates).astype(values.dtype)
    # The last candidate always fits, but rounding could skip it.
    capped = jnp.argmax((totals >= mass_left) | (candidates == discarded - 1))
    return exponents[capped] + jnp.log(mass_left[capped] / totals[capped])


def capped_projector(
    scatter: Array, spectrum: Spectrum, temperature: Array, discarded: int
) -> Array:
    """I - mW."""
    log_weights = jnp.minimum(cap(spectrum.values, temperature, discarded), 0)
    kept = -jnp.expm1(log_weights)
    derivatives = jnp.where(log_weights < 0, jnp.exp(log_weights) / temperature, 0)  # of kept, by c
    slopes = spectral.divided_differences(spectrum.values, kept, derivatives[None, :])
    return spectral.matrix_function(scatter, spectrum.vectors, kept, slopes)


def capped_gap(
    before: Spectrum, after: Spectrum, missed: Array, temperature: Array, discarded: int
) -> Array:
    """The mixability gap of a round in which the expert lost `missed` = m tr(WL).

    The gap is tr(WL) less the rise of the minimum that defines W. That difference cancels, so it
    only gives the derivative. The value comes from an equal form with no negative term:

        T (KL(W, W') + tr((I/m - W) max(Z', 0))),

    where W' and Z' belong to the scatter after the round, at the same temperature.
    """
    old, new = (cap(spectrum.values, temperature, discarded) for spectrum in (before, after))
    log_old, log_new = jnp.minimum(old, 0), jnp.minimum(new, 0)
    terms = relative_entropy_terms(log_old[:, None], log_new[None, :])
    terms -= jnp.expm1(log_old)[:, None] * jnp.maximum(new, 0)[None, :]
    overlaps = squared_size(matmul(adjoint(before.vectors), after.vectors))
    accurate = temperature * (overlaps * terms).sum()

    def minimum(spectrum: Spectrum, log_weights: Array) -> Array:
        return (jnp.exp(log_weights) * (spectrum.values + temperature * log_weights)).sum()

    smooth = missed - minimum(after, log_new) + minimum(before, log_old)
    return with_derivative_of(accurate, smooth) / discarded


def opening_gap(values: Array, discarded: int) -> Array:
    """The gap of all rounds so far if W has stayed at I/d: its loss, less the best capped W's."""
    return values.mean() - values[:discarded].mean()


def capacity(dim: int, discarded: int) -> float:
    """The largest relative entropy from a capped W to I/d."""
    return math.log(dim / discarded)
