"""The attitude from a whole recording: later readings help with earlier rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from matrix_online._backend.transforms import varying_like
from matrix_online.rotations._attitude import quaternions
from matrix_online.rotations._attitude.branches import Branches
from matrix_online.rotations._attitude.offset import LEARNT
from matrix_online.rotations._attitude.readings import Row
from matrix_online.rotations._attitude.scanning import scan
from matrix_online.rotations._attitude.stages import step
from matrix_online.rotations._attitude.state import AttitudeState, by_unknown, initial_state

# What becomes of each unknown when time is reversed. 0 means that it is forgotten.
_REVERSED = by_unknown(bias=-1, delay=-1, gain=1)
_OF_MAG = {*LEARNT, "offset_unit", "mag_unit", "time_with_mag"} - {"field_terms"}


class _Passes(NamedTuple):
    """The outputs of `step` in both directions."""

    forward: Any
    backward: Any


class _Blend(NamedTuple):
    """The last quaternion."""

    w: Any
    xyz: Any


def smooth(rows: Row, dtype: np.dtype) -> tuple[AttitudeState, Any]:
    """Learns the faults forwards. With them, runs backwards and forwards, and blends the two."""
    xp = rows.gyr.__array_namespace__()

    def one_pass(start: AttitudeState, rows: Row) -> tuple[AttitudeState, Any]:
        end, outputs = scan(step, start, rows, 6)
        turned = _turned_around(end)
        return jax.device_get(turned) if xp is np else varying_like(turned, rows), (end, outputs)

    gyr, acc, mag, dt = (column[::-1] for column in rows)
    start, back = initial_state(dtype), Row(-1.0 * gyr, acc, mag, dt)
    if xp is np:
        start, (_, backward) = one_pass(one_pass(start, rows)[0], back)
        _, (state, forward) = one_pass(start, rows)
    else:  # in a loop, the step is compiled once
        passes = jax.tree.map(lambda *columns: jnp.stack(columns), rows, back, rows)
        _, (ends, (_, backward, forward)) = lax.scan(one_pass, varying_like(start, rows), passes)
        state = jax.tree.map(lambda x: x[-1], ends)
    # Read backwards, a row ends where the row before it ends. The last row gets the weight 0.
    backward = xp.concat([backward[::-1][1:], xp.zeros_like(backward[:1])])
    return state, scan(
        _blend, _Blend(np.zeros((), dtype), np.zeros(3, dtype)), _Passes(forward, backward), 4
    )[1]


@jax.jit
def _turned_around(state: AttitudeState) -> AttitudeState:
    """The start of a pass in the other direction, which knows the sensor's faults and no more."""
    dtype = state.bias.dtype
    start, signs = initial_state(dtype), np.outer(_REVERSED, _REVERSED).astype(dtype)
    return start._replace(
        bias=-state.bias,
        usual_bias=-state.usual_bias,
        delay=-state.delay,
        offset_of_heading=state.offset,
        **{name: getattr(state, name) for name in _OF_MAG},
        gain=state.gain,
        covariance=jnp.where(signs == 0, start.covariance, signs * state.covariance),
    )


def _blend(_: Branches, previous: _Blend, passes: _Passes) -> tuple[_Blend, Array]:
    """Moves the forward estimate toward the backward one by their weights, in tilt and heading."""
    forward, backward = passes.forward[:4], passes.backward[:4]
    weights = passes.forward[4:] + passes.backward[4:]
    tilt_share, heading_share = passes.backward[4:] / (weights + quaternions.TINY)

    # The gap is a tilt, and then a turn about up. Without mag, that turn may have any size.
    gap = quaternions.product(backward, quaternions.inverse(forward))
    heading = quaternions.wrapped(2 * quaternions.angle_of(gap[3], gap[0]))
    tilt = quaternions.product(quaternions.about_up(-heading), gap)
    angle = quaternions.wrapped(2 * quaternions.angle_of(quaternions.length(tilt[1:]), tilt[0]))

    tilt = quaternions.from_rotation_vector(
        tilt_share * angle * tilt[1:] / quaternions.length(tilt[1:])
    )
    blended = quaternions.product(
        quaternions.about_up(heading_share * heading), quaternions.product(tilt, forward)
    )
    # A continuous sign.
    blended = jnp.where((blended * jnp.hstack(previous)).sum() < 0, -blended, blended)
    return _Blend(blended[0], blended[1:]), blended
