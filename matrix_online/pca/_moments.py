"""The running mean, and the scatter that each batch adds about it, at any scale and offset."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from matrix_online._core import checks
from matrix_online._linalg.arrays import epsilon, matmul, real_dtype, scale, select
from matrix_online._linalg.sums import Sum


class Rows(NamedTuple):
    """Rows in the state's dtype. Wider input keeps what that cast lost, so that a mean far larger
    than the spread costs no digits."""

    leading: Any
    trailing: Any = None

    @classmethod
    def split(cls, rows: Any, dtype: np.dtype) -> "Rows":
        rows = checks.as_floats(rows)
        if epsilon(rows.dtype) >= epsilon(dtype):
            return cls(rows)
        narrow = dtype if jnp.iscomplexobj(rows) else real_dtype(dtype)
        with np.errstate(over="ignore", invalid="ignore"):  # the screen rejects such rows
            leading = rows.astype(narrow)
            return cls(leading, (rows - leading.astype(rows.dtype)).astype(narrow))

    def minus(self, origin: Sum) -> Array:
        """Each of the `(n, d)` rows less the origin."""
        dtype = origin.total.dtype
        small = origin.excess[None, :]
        if self.trailing is not None:
            small = small + self.trailing.astype(dtype)
        return (self.leading.astype(dtype) - origin.total[None, :]) + small


class Moments(NamedTuple):
    rows: Sum
    mean: Sum
    unit: Array  # a power of two near the largest deviation seen; squares are kept in its square

    @classmethod
    def empty(cls, dim: int, dtype: np.dtype) -> "Moments":
        real = real_dtype(dtype)
        unit = jnp.array(jnp.finfo(real).tiny, real)
        return cls(Sum.zeros((), real), Sum.zeros((dim,), dtype), unit)

    def in_callers_units(self, squares: Array) -> Array:
        return lax.optimization_barrier(squares * self.unit) * self.unit  # unit^2 may overflow


def absorb(old: Moments, rows: Rows, center: bool) -> tuple[Moments, Array, Array]:
    """The new moments, the scatter that the rows add, and the factor that takes earlier squares
    to the new unit."""
    size, seen = len(rows.leading), old.rows.total
    origin = old.mean
    if center:
        first_row = Sum(rows.leading[0], jnp.zeros_like(origin.excess))
        origin = select(seen == 0, first_row, origin)
    deviations = rows.minus(origin)
    unit = jnp.maximum(old.unit, _power_of_two(jnp.abs(deviations).max()))
    deviations = scale(1 / unit, deviations)

    mean = origin
    if center:
        offset = deviations.mean(0)
        mean = origin.plus(scale(unit, scale(size / (seen + size), offset)))
        # One more row carries the scatter between the old mean and the batch's.
        between = scale(jnp.sqrt(seen * size / (seen + size)), offset)
        deviations = jnp.concatenate([deviations - offset[None, :], between[None, :]])

    shrink = (old.unit / unit) ** 2
    shrink = jnp.where(shrink < epsilon(unit.dtype) ** 3, 0, shrink)  # or ratios could overflow
    new = Moments(old.rows.plus(jnp.full_like(seen, size)), mean, unit)
    return new, matmul(deviations.T, deviations.conj()), shrink


def _power_of_two(x: Array) -> Array:
    """The largest power of two up to x whose reciprocal is a normal number."""
    info = jnp.finfo(x.dtype)
    x = jnp.minimum(lax.stop_gradient(x), 1 / info.tiny)
    bits = lax.bitcast_convert_type(x, jnp.dtype(f"int{info.bits}"))
    return lax.bitcast_convert_type(bits >> info.nmant << info.nmant, x.dtype)
