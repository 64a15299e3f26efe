"""The public call: reads the arguments, runs the filter, and refuses wrong units."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from matrix_online._backend.dtypes import epsilon
from matrix_online._backend.transforms import is_traced
from matrix_online._inputs import arguments
from matrix_online._inputs.arrays import as_floats, in_double, shaped
from matrix_online.rotations._attitude import constants as c
from matrix_online.rotations._attitude.offline import smooth
from matrix_online.rotations._attitude.readings import Row
from matrix_online.rotations._attitude.scanning import scan
from matrix_online.rotations._attitude.stages import step
from matrix_online.rotations._attitude.state import AttitudeState, initial_state
from matrix_online.rotations._attitude.units import check_units, has_wrong_unit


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

    As it runs, the filter learns the gyroscope's bias and gain, and the magnetometer's delay. It
    trusts each sensor as far as its recent errors allow. It is no learner: no bound is proved.

    All three sensors must use the same right-handed axes. A negated `acc`, or a `mag` on other
    axes, gives a wrong answer that cannot be detected. A reading that is NaN, infinite or masked
    is missing, and so is an `acc` or `mag` of zero. The filter goes on without it.

    It works under `jit`, `vmap`, `scan` and `grad`. Compiled code cannot raise, so there a bad
    `dt` or a wrong unit makes `quaternion` and `bias` NaN.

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
        ValueError: If `dt` is not positive, or is mostly over a second. Or if `gyr` is in degrees
            a second, which shows when it passes 70 or when the sensor tilts.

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
    gyr = shaped("gyr", gyr, (3,), ("T", 3), real=True)
    acc = shaped("acc", acc, gyr.shape, real=True)
    mag = None if mag is None else shaped("mag", mag, gyr.shape, real=True)
    dt = _read_dt(rate, dt, gyr.shape[:-1])
    state = initial_state(_precision(gyr)) if state is None else _read_state(state)
    dtype = state.level.dtype

    traced = is_traced(gyr, acc, mag, dt, state, _probe())
    rows = _as_rows(Row(gyr, acc, mag, dt), dtype, traced)
    if offline:
        state, quaternion = smooth(rows, dtype)
    else:
        state, quaternion = scan(step, state, rows, dtype, keep=lambda seen: seen.quaternion)
    quaternion = quaternion.reshape(*gyr.shape[:-1], 4)

    if traced:
        refused = has_wrong_unit(state) | ~_is_step(rows.dt).all()
        quaternion, bias = (jnp.where(refused, jnp.nan, x) for x in (quaternion, state.bias))
        return Attitude(quaternion, bias, state)
    state = AttitudeState._make(map(np.array, state))
    check_units(state)
    return Attitude(quaternion, state.bias.copy(), state)


@jax.jit
def _probe() -> Any:
    """A tracer inside a compiled function, even if all the arguments there are constants."""
    return jnp.zeros(())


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


def _read_state(state: Any) -> AttitudeState:
    """It keeps its precision, so that a recording goes on as it began."""
    if isinstance(state, AttitudeState):
        state = state._asdict()
    if not isinstance(state, Mapping):
        raise TypeError(
            "state must be the `.state` of an earlier result, or what np.load gives for a stored "
            f"one; got {type(state).__name__}."
        )
    if missing := [name for name in AttitudeState._fields if name not in state]:
        raise ValueError(
            f"state has no array named {missing[0]!r}. "
            "Store a state with np.savez(path, **result.state._asdict())."
        )
    level = shaped("state.level", state["level"], (4,), real=True)
    layout, fields = _layout(_precision(level)), {}
    for name, (shape, dtype) in layout.items():
        value = shaped(f"state.{name}", state[name], shape, real=True)
        if not is_traced(value) and not np.isfinite(value).all():
            raise ValueError(f"state.{name} is not finite, so `attitude` did not make this state.")
        fields[name] = value.astype(dtype)
    return AttitudeState(**fields)


@functools.cache
def _layout(dtype: np.dtype) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
    return {name: (x.shape, x.dtype) for name, x in initial_state(dtype)._asdict().items()}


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
