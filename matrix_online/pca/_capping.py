"""The expert with a guarantee: AdaHedge over the density matrices W <= I/m.

m = d - k directions are discarded, and the expert plays the projector I - mW. It shares the
eigendecomposition of the whole scatter C, whose `values` rise.
"""

import math

import jax.numpy as jnp
from jax import Array

from matrix_online._core.gaps import relative_entropy_terms
from matrix_online._linalg import spectral
from matrix_online._linalg.arrays import adjoint, matmul, squared_size
from matrix_online._linalg.spectral import Spectrum
from matrix_online._linalg.transforms import with_derivative_of


def cap(values: Array, temperature: Array, discarded: int) -> Array:
    """The z with m W = exp(min(z, 0)) on the eigenvectors; where z > 0, the cap pushes by z."""
    index = jnp.arange(len(values))
    candidates = index[:discarded]
    exponents = (values[:discarded, None] - values[None, :]) / temperature
    rests = jnp.exp(jnp.where(index[None, :] >= candidates[:, None], exponents, -jnp.inf)).sum(-1)
    room = (discarded - candidates).astype(values.dtype)
    # The last candidate always fits, but rounding could skip it.
    capped = jnp.argmax((rests >= room) | (candidates == discarded - 1))
    return exponents[capped] + jnp.log(room[capped] / rests[capped])


def capped_projector(
    scatter: Array, spectrum: Spectrum, temperature: Array, discarded: int
) -> Array:
    z = jnp.minimum(cap(spectrum.values, temperature, discarded), 0)
    kept = -jnp.expm1(z)
    at_ties = jnp.where(z < 0, jnp.exp(z) / temperature, 0)
    slopes = spectral.divided_differences(spectrum.values, kept, at_ties[None, :])
    return spectral.matrix_function(scatter, spectrum.vectors, kept, slopes)


def capped_gap(
    before: Spectrum, after: Spectrum, missed: Array, temperature: Array, discarded: int
) -> Array:
    """The mixability gap of a round in which the expert lost `missed` = m tr(WL)."""
    old, new = (cap(spectrum.values, temperature, discarded) for spectrum in (before, after))
    log_old, log_new = jnp.minimum(old, 0), jnp.minimum(new, 0)
    terms = relative_entropy_terms(log_old[:, None], log_new[None, :])
    terms -= jnp.expm1(log_old)[:, None] * jnp.maximum(new, 0)[None, :]
    overlaps = squared_size(matmul(adjoint(before.vectors), after.vectors))
    accurate = temperature * (overlaps * terms).sum()

    def least_loss(spectrum: Spectrum, logs: Array) -> Array:
        return (jnp.exp(logs) * (spectrum.values + temperature * logs)).sum()

    smooth = missed - least_loss(after, log_new) + least_loss(before, log_old)
    return with_derivative_of(accurate, smooth) / discarded


def opening_gap(values: Array, discarded: int) -> Array:
    """The gap of all rounds so far, if W has stayed at I/d."""
    return values.mean() - values[:discarded].mean()


def capacity(dim: int, discarded: int) -> float:
    """The largest relative entropy from a capped W to I/d."""
    return math.log(dim / discarded)
