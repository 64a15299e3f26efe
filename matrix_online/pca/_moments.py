"""Centring a stream of rows about its running mean, at any scale and offset."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from matrix_online._backend.dtypes import epsilon, real_dtype
from matrix_online._backend.transforms import varying_like
from matrix_online._inputs.arrays import as_floats
from matrix_online._linalg.arrays import power_of_two_below, scale
from matrix_online._linalg.sums import Sum


class Rows(NamedTuple):
    """A batch `(n, d)`, on its way into a state.

    Attributes:
        leading: The rows, in no more than the state's precision.
        trailing: What that cast lost of wider input. It keeps the digits of rows whose mean is far
            larger than their spread.
        count: If given, only so many rows are real. The rest are zeros, which pad batches of many
            sizes to one shape.
    """

    leading: Any
    trailing: Any = None
    count: Any = None

    @classmethod
    def split(cls, rows: Any, dtype: np.dtype) -> "Rows":
        rows = as_floats(rows)
        if rows.dtype == dtype or epsilon(rows.dtype) >= epsilon(dtype):
            return cls(rows)
        narrow = dtype if jnp.iscomplexobj(rows) else real_dtype(dtype)
        with np.errstate(all="ignore"):  # the screen rejects rows that overflow
            leading = rows.astype(narrow)
            trailing = (rows - leading.astype(rows.dtype)).astype(narrow)
            # An entry that underflows stays above 0, so that `underflows` can see it.
            vanished = (leading == 0) & (rows != 0)
            return cls(leading + vanished.astype(narrow) * jnp.finfo(narrow).tiny, trailing)

    def size(self) -> Array:
        """The number of real rows."""
        return jnp.int32(len(self.leading) if self.count is None else self.count)

    def without_padding(self, values: Array) -> Array:
        """An array of the shape of the rows, with zeros where they are padding."""
        if self.count is None:
            return values
        return jnp.where(jnp.arange(len(values), dtype=jnp.int32)[:, None] < self.count, values, 0)

    def minus(self, origin: Sum) -> Array:
        """Each row less the origin. The large parts cancel before the small ones are added."""
        dtype = origin.total.dtype
        small = origin.excess[None, :]
        if self.trailing is not None:
            small = small + self.trailing.astype(dtype)
        return self.without_padding((self.leading.astype(dtype) - origin.total[None, :]) + small)


class Moments(NamedTuple):
    """The number and the mean of the rows so far, and the unit in which a state measures them.

    The unit is a power of two near the largest deviation from the mean, so squares neither
    overflow nor underflow, and a change of unit is exact.
    """

    rows: Sum
    mean: Sum
    unit: Array

    @classmethod
    def empty(cls, dim: int, dtype: np.dtype) -> "Moments":
        real = real_dtype(dtype)
        unit = jnp.array(jnp.finfo(real).tiny, real)
        return cls(Sum.zeros((), real), Sum.zeros((dim,), dtype), unit)

    def in_callers_units(self, squares: Array) -> Array:
        return lax.optimization_barrier(squares * self.unit) * self.unit  # unit^2 may overflow


def absorb(old: Moments, rows: Rows, center: bool) -> tuple[Moments, Array]:
    """The new moments, and the centred rows Y in the new unit. The scatter grows by Y^T conj(Y).

    Let n rows follow N, with the mean offset o from the old mean, and let r = n / (N + n). Pooling
    two groups adds their scatter about the old mean, less n r o o^H. Taking c o off each row
    removes n (2c - c^2) o o^H, and 2c - c^2 = r for c = r / (1 + sqrt(1 - r)).
    """
    seen = old.rows.total
    size = rows.size().astype(seen.dtype)
    mean = old.mean
    if center:  # any origin will do for the first batch, and a near one loses no digits
        mean = optax.tree.where(seen == 0, Sum(rows.leading[0], jnp.zeros_like(mean.excess)), mean)
    deviations = rows.minus(mean)
    unit = jnp.maximum(old.unit, power_of_two_below(jnp.abs(lax.stop_gradient(deviations)).max()))
    centred = scale(1 / unit, deviations)

    if center:
        offset, share = scale(1 / size, centred.sum(0)), size / (seen + size)
        mean = mean.plus(scale(unit, scale(share, offset)))
        pull = share / (1 + jnp.sqrt(seen / (seen + size)))
        centred = rows.without_padding(centred - scale(pull, offset)[None, :])
    return Moments(old.rows.plus(size), mean, unit), centred


def conversion(old_unit: Array, new_unit: Array) -> Array:
    """The factor that takes a length to the new unit.

    It is 0 where the old squares would be so small that a ratio to them could overflow.
    """
    factor = old_unit / new_unit
    return jnp.where(factor**2 < epsilon(factor.dtype) ** 3, 0, factor)


def underflows(moments: Moments, rows: Rows) -> Array:
    """Whether the rows are not all 0, yet they and the stream so far are too small for the dtype.

    XLA flushes subnormal numbers to 0, so deviations would lose their digits near that limit.
    """
    floor = 2**10 * jnp.finfo(moments.unit.dtype).tiny
    stream = jnp.maximum(jnp.abs(moments.mean.total).max(), moments.unit)

    def tiny_rows() -> Array:
        parts = lax.stop_gradient(rows.leading)
        if jnp.iscomplexobj(parts):
            parts = jnp.stack([parts.real, parts.imag])
        bits = lax.bitcast_convert_type(parts, jnp.dtype(f"int{8 * parts.dtype.itemsize}"))
        # The bits after the sign show a subnormal number, which `parts != 0` would miss.
        return (jnp.abs(parts).max() < floor) & (bits << 1 != 0).any()

    return lax.cond(stream < floor, tiny_rows, lambda: varying_like(jnp.bool_(False), rows))
