"""Values of f along lines from the best point. Those of a convex f never bend downward.

The long lines cross the whole set, and show an f that is not convex far from where the search went.
On the short ones f has no room to curve, so they show how many digits it loses.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from matrix_online._backend.dtypes import epsilon, real_dtype
from matrix_online._inputs.functions import UserFunction, compiled
from matrix_online._linalg.arrays import scale, unit_trace
from matrix_online._minimize.bracket import Bracket, Plane
from matrix_online._minimize.points import density_of, scrambled

# The lines, in their order. Each leads toward a pure state.
_TO_AXES = 4
_LONG = 8  # with those
LINES = 12
_POINTS = 3  # on each
_REACH = 0.98  # many functions are not finite at a pure state


@compiled
def along_line(evaluate: UserFunction, bracket: Bracket, line: Array | np.int32) -> Bracket:
    """Takes note of any value above its neighbours' chord, or below the witness."""
    best = bracket.best
    dim, dtype = len(best.point), best.point.dtype
    axis = np.arange(dim, dtype=np.int32)[:, None] == line * (dim - 1) // (_TO_AXES - 1)
    vector = jnp.where(line < _TO_AXES, axis.astype(dtype), scrambled((LINES, dim, 1), dtype)[line])
    direction = density_of(vector) - best.point
    spacing = jnp.where(line < _LONG, _REACH / _POINTS, epsilon(dtype) ** 0.5)

    def visit(number: Array) -> tuple[Array, Array, Array]:
        point = unit_trace(best.point + scale(number * spacing, direction))
        seen = Plane.tangent(point, evaluate(point)[0], jnp.zeros_like(point))
        return seen.value, seen.rounding, bracket.witness.height_above(seen)

    values, roundings, heights = lax.map(visit, np.arange(1, _POINTS + 1, dtype=real_dtype(dtype)))
    values = jnp.concatenate([best.value[None], values])
    rounding = best.rounding + jnp.nanmax(roundings)
    bumps = values[1:-1] - (values[:-2] / 2 + values[2:] / 2) - 2 * rounding
    return bracket.with_noise(*(jnp.where(jnp.isfinite(x), x, 0).max() for x in (heights, bumps)))
