"""From a raw row, which may hold anything, to readings that are finite and of moderate size."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from matrix_online.rotations._attitude import constants as c
from matrix_online.rotations._attitude.quaternions import TINY, length, squared_length
from matrix_online.rotations._attitude.state import AttitudeState

# Limits that keep every square, sum and quotient within the range of float32.
_SMALLEST_READING, _LARGEST_READING = 1e-36, 1e36
_LARGEST_FORCE = 1e12  # in units of the first reading


class Row(NamedTuple):
    """One row as the user gave it, or a stack of rows."""

    gyr: Any
    acc: Any
    mag: Any
    dt: Any


class Readings(NamedTuple):
    """One row, made harmless. A missing reading has a stand-in, and covers no time."""

    gyr: Array
    acc: Array  # in the state's `acc_unit`
    mag: Array  # of length 1
    mag_strength: Array  # ln |mag|
    dt: Array
    acc_dt: Array  # the time that acc covers
    mag_dt: Array  # likewise; longer than dt for a slow magnetometer
    has_gyr: Array
    earlier_acc_time: Array  # what the rows before this one covered

    @property
    def has_acc(self) -> Array:
        return self.acc_dt > 0

    @property
    def has_mag(self) -> Array:
        return self.mag_dt > 0

    def average(self, old: Array, new: Array, memory: float) -> Array:
        """A running average over the rows with acc. It is a plain mean until its memory is full."""
        return toward(old, new, self.acc_dt, jnp.minimum(memory, self.earlier_acc_time) + TINY)


def toward(old: Array, new: Array | float, dt: Array, memory: Array | float) -> Array:
    """One step of a running average."""
    return old + dt / (dt + memory) * (new - old)


def screen(state: AttitudeState, row: Row) -> tuple[AttitudeState, Readings]:
    dt = jnp.where(row.dt > c.SHORTEST_STEP, jnp.minimum(row.dt, c.LONGEST_STEP), c.SHORTEST_STEP)
    earlier_acc_time = state.time_with_acc
    state, gyr, has_gyr = _screen_gyr(state, row.gyr, dt)
    state, acc, acc_dt = _screen_acc(state, row.acc, dt)

    mag, strength, has_mag = _direction_and_length(row.mag)
    waited = jnp.minimum(state.time_without_mag + dt, c.SMOOTHING)
    state = state._replace(time_without_mag=jnp.where(has_mag, 0, waited))
    mag_dt = jnp.where(has_mag, waited, 0)
    return state, Readings(
        gyr, acc, mag, jnp.log(strength), dt, acc_dt, mag_dt, has_gyr, earlier_acc_time
    )


def _screen_gyr(state: AttitudeState, gyr: Array, dt: Array) -> tuple[AttitudeState, Array, Array]:
    """Without a reading, the last rate goes on and fades."""
    has_gyr = squared_length(gyr) < c.LARGEST_GYR**2
    gyr = jnp.where(has_gyr, gyr, toward(state.last_gyr, state.bias, dt, c.SMOOTHING))
    dropped = jnp.maximum(dt - 2 * state.last_dt, 0)  # a sudden long step means lost rows
    unseen = jnp.where(has_gyr, dropped, jnp.minimum(state.time_without_gyr + dt, c.LONGEST_STEP))
    return state._replace(last_gyr=gyr, last_dt=dt, time_without_gyr=unseen), gyr, has_gyr


def _screen_acc(state: AttitudeState, acc: Array, dt: Array) -> tuple[AttitudeState, Array, Array]:
    """The first reading sets the unit, and later ones are clipped to LARGEST_ACC.

    The first may be a glitch itself. So in the first second, a reading of quite another size is
    skipped, and cancels an earlier one. When none is left, the next reading is the first again.
    """
    direction, size, present = _direction_and_length(acc)
    is_first = present & (state.time_with_acc == 0)
    unit = jnp.where(is_first, size, state.acc_unit)
    gravity = jnp.where(is_first, 1, state.gravity)
    size = size / unit

    is_odd = (size > c.LARGEST_ACC * gravity) | (size < gravity / c.LARGEST_ACC)
    objects = present & is_odd & (state.time_with_acc < c.BURST)
    acc_dt = jnp.where(present & ~objects, dt, 0)
    time = jnp.clip(state.time_with_acc + jnp.where(objects, -dt, acc_dt), 0, c.PLACE)

    size = jnp.minimum(size, jnp.minimum(c.LARGEST_ACC * gravity, _LARGEST_FORCE))
    state = state._replace(acc_unit=unit, gravity=gravity, time_with_acc=time)
    return state, size * direction, acc_dt


def _direction_and_length(vector: Array) -> tuple[Array, Array, Array]:
    """And whether there is a reading: one that is zero or not finite is missing."""
    scale = jnp.abs(vector).sum()
    present = (scale > _SMALLEST_READING) & (scale < _LARGEST_READING)
    scale = jnp.where(present, scale, 1)
    scaled = jnp.where(present, vector, 1) / scale
    return scaled / length(scaled), scale * length(scaled), present
