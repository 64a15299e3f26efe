"""The covariance P of the unknowns: how a turn spreads their errors, and how residuals lessen them.

P is large, so each function here is either a few operations on it, or has only small arrays.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from matrix_online.rotations._attitude import quaternions
from matrix_online.rotations._attitude.state import MEASURED, PRIOR_VARIANCES, UNKNOWNS, by_unknown

_ABSURD = 1e7  # as an error of any unknown; its fourth power still fits float32

# Which unknowns each residual may change. Those of the field change only their own, so that a
# magnet cannot tilt the answer.
_MAY_CHANGE = np.array(
    [by_unknown(heading=1), *np.ones((5, UNKNOWNS)), by_unknown(delay=1)], dtype=bool
)


class Residuals(NamedTuple):
    """One for each MEASURED unknown: its error times the slope, plus noise of the variance."""

    values: Array
    slopes: Array
    variances: Array
    used: Array


class Change(NamedTuple):
    """The correction of the unknowns. P loses K M and its transpose."""

    correction: Array
    K: Array
    M: Array


def spread(P: Array, F: Array, growth: Array) -> Array:
    """F P F^T plus the growth, up to the prior. F has only its first rows: the others are I's."""
    top, count = _product(F, P), len(F)
    corner = _product(top, F.T)
    moved = jnp.block([[corner, top[:, count:]], [top[:, count:].T, P[count:, count:]]])
    added = jnp.clip(_prior(P.dtype) - P, 0, growth[None, :])
    return moved + jnp.where(np.eye(UNKNOWNS, dtype=bool), added, 0)


def doubted(P: Array, unknowns: Array) -> Array:
    """With these unknowns as they were before the first reading."""
    return jnp.where(unknowns[:, None] | unknowns[None, :], _prior(P.dtype), P)


def least_squares(rows: Array, residuals: Residuals) -> Change:
    """From the MEASURED rows of P.

    The Kalman gain K takes the residuals as independent, which saves inverting their covariance S.
    """
    values, slopes, variances, used = residuals
    HP = slopes[:, None] * rows
    S = HP[:, MEASURED] * slopes[None, :] + jnp.diag(variances)
    K = jnp.where(_MAY_CHANGE & used[:, None], HP / jnp.diag(S)[:, None], 0)
    # Joseph's form, right for any K.
    return Change(quaternions.times(K.T, values), K.T, HP - _product(S, K) / 2)


def lessened(P: Array, change: Change) -> tuple[Array, Array]:
    """After a long run of wild readings, rounding can leave P no covariance. Then it starts anew.

    With P comes whether it was sound.
    """
    half = P / 2 - _product(change.K, change.M)
    P = half + half.T
    least = np.where(np.eye(UNKNOWNS), 0, -(_ABSURD**2)).astype(P.dtype)
    is_sound = jnp.all((least <= P) & (P < _ABSURD**2))
    is_sound &= quaternions.length(change.correction) < _ABSURD
    return jnp.where(is_sound, P, _prior(P.dtype)), is_sound


def _prior(dtype: np.dtype) -> np.ndarray:
    return np.diag(PRIOR_VARIANCES).astype(dtype)


def _product(A: Array, B: Array) -> Array:
    """At these sizes, XLA's own product takes longer to set up than this takes to run."""
    return (A[:, :, None] * B[None]).sum(1)
