"""What the filter remembers. Users store it, so its names, shapes and meanings are a promise."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax.typing import DTypeLike

from matrix_online.rotations._attitude import constants as c

# The 18 unknowns, in the order of the covariance. The tilt is the small turn about east and north
# that would put `level` right. Each step applies it, so the state has no field for it.
UNKNOWNS = 18
TILT, HEADING, VELOCITY = slice(0, 2), 2, slice(3, 5)
BIAS, DELAY, GAIN = slice(5, 8), 8, slice(9, 18)
MEASURED = slice(2, 9)  # heading, velocity, bias and delay: each has a residual of its own


def by_unknown(
    *,
    tilt: float = 0,
    heading: float = 0,
    velocity: float = 0,
    bias: float = 0,
    delay: float = 0,
    gain: float = 0,
) -> np.ndarray:
    """A value for each of the 18 unknowns."""
    return np.repeat(np.array([tilt, heading, velocity, bias, delay, gain]), [2, 1, 2, 3, 1, 9])


PRIOR_VARIANCES = np.square(
    by_unknown(
        tilt=c.TILT_PRIOR,
        heading=c.HEADING_PRIOR,
        velocity=c.VELOCITY_PRIOR,
        bias=c.BIAS_PRIOR,
        delay=c.DELAY_PRIOR,
        gain=c.GAIN_PRIOR,
    )
)


class AttitudeState(NamedTuple):
    """The level frame is east, north, up, but for a turn about up: the heading."""

    # The estimate.
    level: Array  # (4,) from the sensor to the level frame. `mag` never corrects it
    heading: Array  # rad, from the level frame to the world
    velocity: Array  # (2,) horizontal, in the level frame, in g s
    bias: Array  # (3,) rad/s. The true rate is gyr - gain @ gyr - bias
    delay: Array  # s by which mag lags gyr
    gain: Array  # (3, 3)
    covariance: Array  # (18, 18)

    # Gravity. Forces are in units of `acc_unit`.
    acc_unit: Array  # the length of the first reading
    mean_force: Array  # (3,) acc in the level frame, over SETTLING
    gravity: Array  # its length, over PLACE
    velocity_loss: Array  # the recent peak of the squared velocity

    # Rest.
    smooth_gyr: Array  # (3,) over SMOOTHING
    smooth_acc: Array  # (3,)
    steady_gyr: Array  # (3,) the smooth readings when they last moved
    steady_acc: Array  # (3,)
    time_at_rest: Array

    # The magnetic field.
    field: Array  # (2,) ln |mag|, and its angle above the horizon, over PLACE
    field_weight: Array  # the total weight in that mean; 0 before the first reading
    field_misfit: Array  # (2,) the readings less `field`, over SMOOTHING
    field_loss: Array  # the recent peak of its square
    heading_misfit: Array  # rad, over SETTLING

    # Missing readings.
    last_gyr: Array  # (3,)
    last_dt: Array
    time_with_acc: Array  # up to PLACE
    time_without_gyr: Array
    time_without_mag: Array

    # Signs of a wrong unit.
    turn_moments: Array  # (3,) over BURST: e.e, e.s and s.s, for the expected and seen turn of acc
    rows: Array
    fast_rows: Array  # with a gyr that is too fast for rad/s
    long_rows: Array  # with dt over LONGEST_STEP


def initial_state(dtype: DTypeLike) -> AttitudeState:
    def zeros(*shape: int) -> Any:
        return np.zeros(shape, dtype)

    def filled(values: Any, dtype: DTypeLike = dtype) -> Any:
        return np.array(values, dtype)

    return AttitudeState(
        level=filled([1, 0, 0, 0]),
        heading=zeros(),
        velocity=zeros(2),
        bias=zeros(3),
        delay=zeros(),
        gain=zeros(3, 3),
        covariance=filled(np.diag(PRIOR_VARIANCES)),
        acc_unit=filled(1),
        mean_force=zeros(3),
        gravity=filled(1),
        velocity_loss=filled(1),  # trust has to be earned
        smooth_gyr=zeros(3),
        smooth_acc=zeros(3),
        steady_gyr=zeros(3),
        steady_acc=zeros(3),
        time_at_rest=zeros(),
        field=zeros(2),
        field_weight=zeros(),
        field_misfit=zeros(2),
        field_loss=filled(1),
        heading_misfit=zeros(),
        last_gyr=zeros(3),
        last_dt=zeros(),
        time_with_acc=zeros(),
        time_without_gyr=zeros(),
        time_without_mag=zeros(),
        turn_moments=zeros(3),
        rows=filled(0, np.int32),
        fast_rows=filled(0, np.int32),
        long_rows=filled(0, np.int32),
    )
