"""The public call: reads the arguments, runs the filter, and refuses misuse."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from matrix_online._backend.dtypes import epsilon
from matrix_online._backend.transforms import is_traced, is_under_a_transformation
from matrix_online._inputs import arguments
from matrix_online._inputs.arrays import as_floats, in_double, shaped
from matrix_online.rotations._attitude import constants as c
from matrix_online.rotations._attitude.misuse import check_use, is_misused
from matrix_online.rotations._attitude.offline import smooth
from matrix_online.rotations._attitude.readings import Row
from matrix_online.rotations._attitude.scanning import one_more, scan
from matrix_online.rotations._attitude.stages import step
from matrix_online.rotations._attitude.state import FIRST_FIELDS, AttitudeState, initial_state

_PLAIN_NUMBERS = {float, int, np.float32, np.float64}


class Attitude(NamedTuple):
    """The result of `attitude`. It holds NumPy arrays, except under a JAX transformation.

    Attributes:
        quaternion: `(T, 4)`, or `(4,)` for one sample: (w, x, y, z), from the sensor to east,
            north, up. Its sign does not jump from row to row.
        bias: `(3,)`, in rad/s: what the gyroscope shows at rest, as estimated after the last row.
        state: Pass it as `state=` to go on. It is a flat NamedTuple of arrays, so
            `np.savez(path, **result.state._asdict())` stores it.

    Examples:
        A sensor lies still for five seconds, and its gyroscope shows 0.01 rad/s.

        >>> import matrix_online as mo
        >>> result = mo.rotations.attitude([[0, 0, 0.01]] * 500, [[0, 0, 9.8]] * 500, rate=100)
        >>> print(result.quaternion.shape, f"{result.bias[2]:.3f}")
        (500, 4) 0.010
    """

    quaternion: Any
    bias: Any
    state: AttitudeState


def attitude(
    gyr: Any,
    acc: Any,
    mag: Any = None,
    *,
    rate: Any = None,
    dt: Any = None,
    state: AttitudeState | Mapping[str, Any] | None = None,
    offline: bool = False,
) -> Attitude:
    """The attitude of an inertial sensor at every row of its readings, with nothing to tune.

    As it runs, the filter learns the gyroscope's bias and gain, and the magnetometer's offset and
    delay. It trusts each sensor as far as its recent errors allow. No bound is proved.

    All three sensors must use the same right-handed axes. A negated `acc` or `mag` gives a wrong
    answer that cannot be detected. A reading that is NaN, infinite or masked
    is missing, and so is an `acc` or `mag` of zero. The filter goes on without it.

    It works under `jit`, `vmap`, `scan` and `grad`. Compiled code cannot raise, so there what
    would be a `ValueError` makes `quaternion` and `bias` NaN.

    Args:
        gyr: `(T, 3)`, or `(3,)` for one sample, in rad/s. Row t covers the time since row t - 1.
        acc: In the same shape, and in any unit, raw counts too. At rest it points up.
        mag: Likewise, or None. Then the heading starts at 0 and follows the gyroscope alone.
        rate: Rows a second. Give this or `dt`.
        dt: The seconds since the row before: one number, or `(T,)`.
        state: That of an earlier result, or what `np.load` gives for a stored one. Chunks of any
            size then give the same result as one call. A call with no rows gives the first state.
        offline: Whether later readings may help with earlier rows. It needs the whole recording,
            and takes three times as long.

    Raises:
        ValueError: If `dt` is not positive, or is mostly over a second. Or once the motion shows
            that `gyr` is in degrees, that `mag` is on other axes, or that `acc` holds no gravity.

    Examples:
        A level sensor turns left by a quarter in one second.

        >>> import numpy as np, matrix_online as mo
        >>> gyr, acc = np.tile([0, 0, np.pi / 2], (100, 1)), np.tile([0, 0, 9.8], (100, 1))
        >>> w, x, y, z = mo.rotations.attitude(gyr, acc, rate=100).quaternion[-1]
        >>> print(f"{np.degrees(2 * np.arctan2(z, w)):.0f} degrees")
        90 degrees
    """
    if arguments.flag("offline", offline) and state is not None:
        raise ValueError(
            "offline=True takes no state, since it needs the whole recording. Join the chunks."
        )
    if live := _go_on_live(state, gyr, acc, mag, rate, dt):
        return live
    gyr = shaped("gyr", gyr, (3,), ("T", 3), real=True)
    acc = shaped("acc", acc, gyr.shape, real=True)
    mag = None if mag is None else shaped("mag", mag, gyr.shape, real=True)
    if live := _go_on_live(state, gyr, acc, mag, rate, dt):  # now that they are arrays
        return live
    dt = _read_dt(rate, dt, gyr.shape[:-1])
    traced = is_under_a_transformation()
    state = initial_state(_precision(gyr)) if state is None else _read_state(state)
    rows = _as_rows(Row(gyr, acc, mag, dt), state.level.dtype, traced)
    if offline:
        state, quaternion = smooth(rows, state.level.dtype)
    else:
        state, quaternion = scan(step, state, rows, 4)
    quaternion = quaternion.reshape(*gyr.shape[:-1], 4)

    if traced:
        refused = is_misused(state) | ~_is_step(rows.dt).all()
        quaternion, bias = (jnp.where(refused, jnp.nan, x) for x in (quaternion, state.bias))
        return Attitude(quaternion, bias, state)
    return _checked(state, quaternion)


def _go_on_live(state: object, gyr: Any, acc: Any, mag: Any, rate: Any, dt: Any) -> Attitude | None:
    """The short way, for one sample of plain numbers and a recent state. Otherwise None."""
    row: list[float] = []
    for reading in gyr, acc, (np.nan,) * 3 if mag is None else mag:
        if type(reading) is np.ndarray and reading.shape == (3,):
            reading = reading.tolist()
        if type(reading) not in (list, tuple) or len(reading) != 3:
            return None
        row += reading
    if not _PLAIN_NUMBERS.issuperset(map(type, row)):
        return None
    found = one_more(state, [*row, _read_dt(rate, dt, ())], 4)
    return _checked(*found) if found else None


def _checked(state: AttitudeState, quaternion: np.ndarray) -> Attitude:
    check_use(state)
    return Attitude(quaternion, state.bias.copy(), state)


def _precision(array: Any) -> np.dtype:
    """Double only if the array has it, or holds integers, and JAX has it switched on."""
    is_single = epsilon(array.dtype) >= epsilon(np.float32)
    return jax.dtypes.canonicalize_dtype(np.float32 if is_single else np.float64)


def _read_dt(rate: Any, dt: Any, shape: tuple[int, ...]) -> Any:
    if (rate is None) == (dt is None):
        raise ValueError(
            "Give one of rate, in rows a second, and dt, in seconds since the last row."
        )
    if rate is not None:
        wanted = "at least 1 row a second (a step in seconds goes to dt=)"
        return 1 / arguments.number("rate", rate, wanted, lambda x: x * c.LONGEST_STEP >= 1)

    if isinstance(dt, float | np.floating) and _is_step(dt):
        return float(dt)
    dt = shaped("dt", dt, (), shape, real=True)
    if is_traced(dt):
        return dt
    seconds = dt / np.timedelta64(1, "s") if dt.dtype.kind == "m" else in_double(dt)
    if not _is_step(seconds).all():
        row = np.argmin(_is_step(seconds))
        raise ValueError(
            f"dt must be positive and finite, got {seconds.flat[row]:g} in row {row}. It is the "
            "time since the row before, and the first row needs one too: repeat the second's."
        )
    return seconds


def _is_step(dt: Any) -> Any:
    return (dt > 0) & (dt < np.inf)


def _read_state(state: object) -> AttitudeState:
    """It keeps its precision, so that a recording goes on as it began."""
    if isinstance(state, AttitudeState):
        state = state._asdict()
    if not isinstance(state, Mapping):
        raise TypeError(
            "state must be the `.state` of an earlier result, or what np.load gives for a stored "
            f"one; got {type(state).__name__}."
        )
    names = FIRST_FIELDS if state.keys() <= FIRST_FIELDS else AttitudeState._fields
    if missing := [name for name in AttitudeState._fields if name in names and name not in state]:
        raise ValueError(
            f"state has no array named {missing[0]!r}. "
            "Store a state with np.savez(path, **result.state._asdict())."
        )
    level = shaped("state.level", state["level"], (4,), real=True)
    fields = initial_state(_precision(level))._asdict()
    for name in names:
        value = shaped(f"state.{name}", state[name], fields[name].shape, real=True)
        if not is_traced(value) and not np.isfinite(value).all():
            raise ValueError(f"state.{name} is not finite, so `attitude` did not make this state.")
        fields[name] = value.astype(fields[name].dtype)
    return AttitudeState(**fields)


def _as_rows(given: Row, dtype: np.dtype, traced: bool) -> Row:
    """Columns of one length: JAX arrays under a trace, and otherwise NumPy views with no copy."""
    xp: Any = jnp if traced else np

    def column(value: Any, *shape: int) -> Any:
        if traced:
            value = jnp.asarray(value if isinstance(value, float) else as_floats(value), dtype)
        else:
            value = np.asanyarray(value)  # a masked memory map keeps its mask
        return value if value.shape == shape else xp.broadcast_to(value, shape)

    count = given.gyr.size // 3
    mag = np.nan if given.mag is None else given.mag
    vectors = (column(x, count, 3) for x in (given.gyr, given.acc, mag))
    return Row._make((*vectors, column(given.dt, count)))
