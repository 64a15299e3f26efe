"""The magnetometer's offset b, by least squares.

With R the level attitude, R (mag - b) is a fixed field. So the changes of R mag are those of R,
times b. The moments hold each axis of R with each axis of mag, and so serve other axes too.
"""

import functools
import itertools

import jax.numpy as jnp
import numpy as np
from jax import Array

from matrix_online.rotations._attitude import constants as c
from matrix_online.rotations._attitude import quaternions
from matrix_online.rotations._attitude.quaternions import TINY, squared_length, total
from matrix_online.rotations._attitude.readings import has_recent_mag, recent_peak, toward
from matrix_online.rotations._attitude.state import AttitudeState

# The other axes that mag could be on: an order of them, and signs. Negating all cannot be seen.
ORDERS = np.array(list(itertools.permutations(range(3))), np.int8)
SIGNS = np.array([[1, 1, 1], [-1, 1, 1], [1, -1, 1], [1, 1, -1]], np.int8)
LEARNT = (
    "field_terms",
    "offset",
    "offset_estimate",
    "field_moments",
    "turn_field_moments",
    "mag_change",
    "time_in_motion",
)


def learn_offset(state: AttitudeState, rate: Array, dt: Array) -> tuple[AttitudeState, Array]:
    """With the state comes whether the offset has moved so far that north must be found again."""
    has_mag, is_new = has_recent_mag(state, dt), state.mag_unit != state.offset_unit
    anew = {name: jnp.where(is_new, 0, getattr(state, name)) for name in LEARNT}
    state, dt = state._replace(**anew, offset_unit=state.mag_unit), jnp.where(has_mag, dt, 0)
    late = quaternions.from_rotation_vector(-rate * (state.delay + state.time_without_mag))
    R, mag = quaternions.to_matrix(quaternions.product(state.level, late)), state.last_readings[1]
    terms = jnp.hstack([(R[:, :, None] * mag[None, None, :]).reshape(3, 9), R, mag[:, None]])
    fast, slow = jnp.where(state.field_terms == 0, terms[None], state.field_terms)
    fast, slow = toward(fast, terms, dt, c.SMOOTHING), toward(slow, terms, dt, c.OFFSET_WINDOW)
    is_turning = squared_length(rate) > c.BIAS_PRIOR**2
    state = _with_changes(state, (fast - slow)[:, :12], (fast - slow)[:, 12], is_turning, dt)

    misfit = misfits(state)[0]
    _, explained = _solve(state.turn_field_moments, 0)
    # An offset that is small beside the noise is unlikely to be large along an axis not yet seen.
    noise = jnp.minimum(misfit / (jnp.abs(explained) + TINY), 1e3)
    estimate, _ = _solve(
        state.turn_field_moments, noise * c.BURST / (c.BURST + state.time_in_motion)
    )
    doubt = c.OFFSET_EXPLAINS + c.OFFSET_TIME / (state.time_in_motion + TINY)
    fits_now = state.offset_loss < c.OFFSET_FITS_NOW**2 * squared_length(mag - estimate)
    is_sound = is_turning & fits_now & (misfit < c.OFFSET_FIT * state.mag_change)
    is_sound &= state.time_in_motion > c.OFFSET_WINDOW  # some offset explains any one move
    is_taken = is_sound & ((squared_length(state.offset) > 0) | (explained > doubt * misfit))
    offset = jnp.where(is_taken & has_mag, estimate, state.offset)
    moved = squared_length(offset - state.offset_of_heading)
    # A magnet may weaken the field, and is the worst time to look for north.
    has_moved = is_taken & (moved > c.OFFSET_CHANGE**2 * squared_length(state.smooth_mag - offset))
    followed = toward(state.offset_of_heading, offset, dt, c.PLACE)
    state = state._replace(
        field_terms=jnp.where(has_mag, jnp.stack([fast, slow]), state.field_terms),
        offset_estimate=estimate,
        offset=offset,
        offset_of_heading=jnp.where(has_moved, offset, followed),
    )
    return state, has_moved


def misfits(state: AttitudeState) -> Array:
    """For each order and signs, the mean square of what the best offset leaves unexplained."""
    cross, turns = jnp.split(state.turn_field_moments, [9], 1)
    left = state.field_moments - _product(cross.T, _product(_inverse(turns), cross))
    terms = 3 * np.arange(3) + ORDERS
    blocks = left.ravel()[
        (9 * terms[:, :, None] + terms[:, None, :]).reshape(6, 9).astype(np.int32)
    ]
    signs = (SIGNS[:, :, None] * SIGNS[:, None, :]).reshape(4, 9).astype(left.dtype)
    rounding = 1e-5 * total(state.field_moments.ravel()[::10]) + TINY
    return jnp.maximum(_product(blocks, jnp.asarray(signs.T)).ravel(), 0) + rounding


def _with_changes(
    state: AttitudeState, changes: Array, of_mag: Array, is_turning: Array, dt: Array
) -> AttitudeState:
    """Only motion counts, and only if mag sees it: a drifting attitude would explain all of mag."""
    weights = jnp.append(np.eye(3, dtype=dt.dtype), -state.offset_estimate)
    loss = recent_peak(state.offset_loss, squared_length(quaternions.times(changes, weights)), dt)
    turn = jnp.minimum(total(squared_length(changes[:, 9:])) / c.OFFSET_TURN**2, 1)
    moved, field = squared_length(of_mag), squared_length(state.smooth_mag - state.offset)
    dt = jnp.where(is_turning & (moved > c.OFFSET_MOVE**2 * field), turn * dt, 0)
    # A magnet gets little weight. If it stays, it is a new offset, and the old one is forgotten.
    trust = 1 / (1 + loss / c.OFFSET_NOISE**2)
    memory = jnp.where(loss > c.OTHER_OFFSET**2, c.OFFSET_MEMORIES[0], c.OFFSET_MEMORIES[1])
    fields, turns = _product(changes[:, :9].T, changes[:, :9]), _product(changes[:, 9:].T, changes)
    return state._replace(
        field_moments=toward(state.field_moments, trust * fields, dt, memory),
        turn_field_moments=toward(state.turn_field_moments, trust * turns, dt, memory),
        mag_change=toward(state.mag_change, trust * moved, dt, memory),
        offset_loss=loss,
        time_in_motion=jnp.minimum(state.time_in_motion + dt, c.OFFSET_MEMORIES[1]),
    )


def _solve(moments: Array, ridge: Array | float) -> tuple[Array, Array]:
    """The best offset, and the mean square that it explains."""
    cross = moments[:, 0] + moments[:, 4] + moments[:, 8]
    offset = quaternions.times(_inverse(moments[:, 9:], ridge), cross)
    return offset, total(offset * cross)


def _inverse(matrix: Array, ridge: Array | float = 0) -> Array:
    """The ridge keeps the offset near 0 along an axis about which alone the sensor has turned."""
    size = matrix[0, 0] + matrix[1, 1] + matrix[2, 2] + TINY
    a, b, d = matrix / size + (c.OFFSET_RIDGE + ridge) * np.eye(3, dtype=matrix.dtype)
    adjugate = jnp.stack([jnp.cross(b, d), jnp.cross(d, a), jnp.cross(a, b)])
    return adjugate / jnp.maximum(total(a * adjugate[0]), c.OFFSET_RIDGE**3) / size


def _product(a: Array, b: Array) -> Array:
    """Written out, which is quicker at these sizes."""
    return functools.reduce(jnp.add, (x[:, None] * y[None] for x, y in zip(a.T, b, strict=True)))
