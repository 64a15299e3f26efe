"""From the readings of an inertial sensor to the rounds of a rotation learner."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from matrix_online._backend.dtypes import common_dtype
from matrix_online._inputs import arguments
from matrix_online._inputs.arrays import as_floats, shaped
from matrix_online._linalg.arrays import shift, square_product
from matrix_online.rotations._group import rodrigues
from matrix_online.rotations._pairs import Pairs
from matrix_online.rotations._vectors import direction, dot

_UP, _NORTH = (0, 0, 1), (0, 1, 0)
# The field dips below north by an unknown angle. So small a weight lets it set the heading, on
# which gravity says nothing, and hardly tilt the answer.
_MAGNETOMETER_WEIGHT = 1e-3


def imu_pairs(
    gyr: Any, acc: Any, mag: Any, rate: Any, gravity: Any = None, field: Any = None
) -> Pairs:
    """Gyroscope, accelerometer and magnetometer readings as `Pairs`, for a learner of attitude.

    Give them to `AdaHedge(3, discount=1 - 1 / (5 * rate), motion=True)`, which has a memory of
    five seconds. Its `rotation` takes the world (east, north, up) to the sensor, so the usual
    attitude is its transpose. Nothing is proved about the error in degrees.

    `acc` is paired with up and `mag` with north, and `gyr` is the known motion. Each reading is
    weighted by its length: raw accelerations then sum to a change of velocity, which stays small.
    A reading of `acc` or `mag` that is missing (NaN, masked or 0) gets weight 0. A missing reading
    of `gyr` makes its round invalid.

    Args:
        gyr: `(T, 3)` for `run`, or `(3,)` for `step`, in rad/s. Row t is the turn that ends at t.
        acc: In the same shape and frame, in any unit. At rest it points up.
        mag: Likewise, or None. Then the heading starts near 0 and follows the gyroscope alone.
        rate: Rows a second.
        gravity: The length of `acc` at rest. None is that of the first usable row.
        field: The length of `mag`, likewise. Calls for the samples or chunks of one recording must
            share both lengths, so a single sample needs them.

    Examples:
        A level sensor turns left by a quarter in one second. Its first axis then points north.

        >>> import numpy as np, matrix_online as mo
        >>> gyr, acc = np.tile([0, 0, np.pi / 2], (100, 1)), np.tile([0, 0, 9.8], (100, 1))
        >>> learner = mo.rotations.AdaHedge(3, discount=1 - 1 / 500, motion=True)
        >>> state, _ = mo.run(learner, mo.rotations.imu_pairs(gyr, acc, None, rate=100))
        >>> print(learner.rotation(state).T[:, 0].round().astype(int))
        [0 1 0]
    """
    gyr = as_floats(shaped("gyr", gyr, (3,), ("T", 3), real=True))
    sensors = [_read_sensor("acc", acc, "gravity", gravity, gyr.shape)]
    if mag is not None:
        sensors.append(_read_sensor("mag", mag, "field", field, gyr.shape))
    return _imu_pairs(gyr, sensors, arguments.positive("rate", rate))


def _read_sensor(
    name: str, readings: Any, length_name: str, length: Any, shape: tuple[int, ...]
) -> tuple[Any, Any]:
    readings = as_floats(shaped(name, readings, shape, real=True))
    if length is not None:
        return readings, arguments.positive(length_name, length)
    if readings.size == 3:
        raise ValueError(
            f"A single sample needs {length_name}=, the length of {name} at rest, and the same "
            f"value in every call: take np.linalg.norm of the first {name} reading."
        )
    return readings, None


@jax.jit
def _imu_pairs(gyr: Array, sensors: list[tuple[Array, Any]], rate: Any) -> Pairs:
    dtype, rounds = common_dtype(gyr, [readings for readings, _ in sensors]), gyr.shape[:-1]
    count = len(sensors)
    y = jnp.stack([readings.astype(dtype).reshape(-1, 3) for readings, _ in sensors], axis=1)
    shares = 1, _MAGNETOMETER_WEIGHT
    weights = [shares[i] * _relative_lengths(y[:, i], sensors[i][1]) for i in range(count)]
    turns = gyr.astype(dtype).reshape(-1, 3) / jnp.asarray(rate, dtype)
    return Pairs(
        x=jnp.broadcast_to(jnp.array([_UP, _NORTH][:count], dtype), (*rounds, count, 3)),
        y=y.reshape(*rounds, count, 3),
        weight=jnp.stack(weights, axis=1).reshape(*rounds, count),
        motion=jax.vmap(_motion)(turns).reshape(*rounds, 3, 3),
    )


def _relative_lengths(readings: Array, at_rest: Any) -> Array:
    """Each row's length over the length at rest; 0 for a row that has no direction."""
    units, faults = jax.vmap(direction)(readings)
    lengths = jax.vmap(dot)(units, jnp.where(faults[:, None] == 0, readings, 0))
    if at_rest is None:
        first = lengths[jnp.argmax(faults == 0)] if len(lengths) else 1
        at_rest = jnp.where(first > 0, first, 1)
    return lengths / jnp.asarray(at_rest, lengths.dtype)


def _motion(turn: Array) -> Array:
    """expm(-[turn]_x): when the sensor turns, the world as it sees it turns the other way."""
    a, b, c = turn
    zero = jnp.zeros_like(a)
    K = jnp.array([[zero, c, -b], [-c, zero, a], [b, -a, zero]])
    return shift(rodrigues(K, square_product(K, K), dot(turn, turn)), 1)
