"""Starting a learner from a parameter: at first, after a change from outside, or at a new rate."""

import jax.numpy as jnp
import optax
from jax import Array, lax

from matrix_online._backend.dtypes import epsilon, tolerance_of
from matrix_online._core.learner import first_state
from matrix_online._linalg import spectral
from matrix_online._linalg.arrays import hermitian_part, scale, shift, unit_trace
from matrix_online._optax import rates
from matrix_online._optax.matrices import (
    MatrixState,
    Origin,
    Settings,
    is_rounding_of,
    uniform_like,
)
from matrix_online.density._base import DensityLearner


def takes_prior(learner: DensityLearner) -> bool:
    return learner._with_prior(None) is not learner


def first_start(settings: Settings, average: bool, param: Array) -> MatrixState:
    matrix, least = _as_density(param)
    warm_start = jnp.asarray(settings.warm_start, least.dtype)
    share = jnp.maximum(warm_start, _share_to_lift(least, 0.0, len(param)))
    return _start(settings.learner, average, matrix, share)


def restart(
    settings: Settings, param: Array, old: MatrixState, was_changed: Array, has_new_rate: Array
) -> tuple[MatrixState, Array]:
    """The state from which to take the step, and whether the learner is unable to start there."""
    dtype, dim, origin = old.learner.play.dtype, len(param), old.origin
    matrix, least = _as_density(jnp.where(was_changed, param.astype(dtype), old.param))

    # Restarts may come at every step. So that they do not add up to a pull towards I/d, they mix
    # in only as much of it as lifts the least eigenvalue to a floor.
    warm_start = jnp.asarray(settings.warm_start, least.dtype)
    share = _share_to_lift(least, jnp.where(was_changed, warm_start / dim, 0), dim)
    share = jnp.where(old.learner.rounds == 0, jnp.maximum(warm_start, share), share)
    new = _start(settings.learner, old.mean is not None, matrix, share)

    # At a new rate only the learner's sums start again. The scale and the mean go on.
    new_origin = new.origin._replace(rejections=origin.rejections)
    learner = new.learner._replace(rejected=old.learner.rejected)
    afresh = new._replace(learner=learner, packed_origin=new_origin.packed())
    going_on = old._replace(
        learner=learner._replace(rounds=old.learner.rounds),
        packed_origin=new_origin._replace(is_gentle=origin.is_gentle).packed(),
    )
    state = optax.tree.where(was_changed, afresh, optax.tree.where(has_new_rate, going_on, old))

    if takes_prior(settings.learner):
        return state, jnp.array(False)
    is_first_play = jnp.abs(learner.play - matrix).max() <= tolerance_of(param.dtype, dtype)
    return state, (was_changed | has_new_rate) & ~is_first_play


def _start(learner: DensityLearner, average: bool, matrix: Array, share: Array) -> MatrixState:
    prior = shift(scale(1 - share, matrix), share / len(matrix))
    state = first_state(learner._with_prior(prior), matrix.dtype)
    tunes_itself = takes_prior(learner) and not rates.has_users_rate(learner)
    is_gentle = ~is_rounding_of(prior, uniform_like(prior)) & tunes_itself
    mean = (state.play, jnp.zeros_like(state.play)) if average else ()
    origin = Origin(prior, is_gentle, jnp.int32(0))
    return MatrixState(state, origin.packed(), jnp.zeros_like(share), *mean)


def _share_to_lift(least: Array, floor: Array | float, dim: int) -> Array:
    """The share of I/d that lifts the least eigenvalue to `floor`. One at 0 could never grow."""
    rounding = epsilon(least.dtype)
    missing = jnp.maximum(jnp.maximum(floor, rounding) - least, 0)
    return jnp.minimum(missing / jnp.maximum(1 / dim - least, rounding), 1)


def _as_density(param: Array) -> tuple[Array, Array]:
    """The Hermitian part with negative eigenvalues set to 0, at trace 1; and its least eigenvalue.

    A matrix that is not finite, or has no positive eigenvalue, becomes I/d.
    """
    matrix = hermitian_part(jnp.where(jnp.isfinite(param).all(), param, 0))
    values, vectors = spectral.decompose(matrix)
    is_empty = values[-1] <= 0
    clipped = jnp.where(is_empty, 1, jnp.maximum(values, 0))
    slopes = spectral.divided_differences(values, clipped, 1.0)
    density = unit_trace(spectral.matrix_function(matrix, vectors, clipped, slopes))
    return density, lax.stop_gradient(clipped[0] / clipped.sum())
