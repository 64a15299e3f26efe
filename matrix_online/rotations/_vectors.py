"""Reading, checking and normalising the vectors of a round."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from matrix_online._core import checks
from matrix_online._core.faults import Fault, first_fault


def parse_pair(name: str, pair: Any, leading: tuple[str, ...], dim: int) -> tuple[Any, Any]:
    """`(x, y)`; for a stream, `(xs, ys)` or a sequence of pairs with time first."""
    if leading and isinstance(pair, list) and not pair:
        pair = np.zeros((0, 2, dim))
    if leading and _has_time_first(name, pair):
        pairs = checks.shaped(f"{name}, if not the tuple (xs, ys),", pair, (*leading, 2, dim))
        pair = pairs[:, 0], pairs[:, 1]
    if not hasattr(pair, "__len__") or len(pair) != 2:
        raise checks.ShapeError(f"{name} must be a pair (x, y) of vectors of length {dim}.")
    x = checks.shaped("x", pair[0], (*leading, dim), real=True)
    return x, checks.shaped("y", pair[1], x.shape, real=True)


def _has_time_first(name: str, stream: Any) -> bool:
    if not isinstance(stream, list | tuple) or len(stream) != 2:
        return True
    if isinstance(stream, tuple):
        return False
    if all(isinstance(item, tuple) for item in stream):
        return True
    if all(len(checks.as_array(name, item)) == 2 for item in stream):
        raise checks.ShapeError(f"{name} could be [xs, ys] or two pairs: pass the tuple (xs, ys).")
    return False


def direction(vector: Array) -> tuple[Array, Array]:
    """The unit vector, or e_1 if there is none; and the fault."""
    finite = jnp.isfinite(vector).all()
    size = jnp.where(finite, jnp.abs(vector), 0).max()
    fault = first_fault((finite, Fault.NOT_FINITE), (size > 0, Fault.ZERO_VECTOR))
    axis = jnp.eye(1, len(vector), dtype=vector.dtype)[0]
    # Two divisions by the root: the squares stay in range, and so does any reciprocal.
    root = jnp.sqrt(jnp.where(fault == 0, size, 1))
    vector = jnp.where(fault == 0, vector, axis) / root / root
    return vector / jnp.sqrt(dot(vector, vector)), fault


def direction_or_nan(vector: Array) -> Array:
    unit, fault = direction(vector)
    return jnp.where(fault == 0, unit, jnp.nan)


def read_vectors(name: str, value: Any, *shape: int | str) -> Any:
    """Vectors along the last axis, for a function that has no state in which to count a fault."""
    vectors = checks.as_floats(checks.shaped(name, value, shape, real=True))
    checks.check_finite(name, vectors)
    if not checks.is_traced(vectors) and not np.asarray(vectors).any(-1).all():
        raise ValueError(f"{name} must not be or hold a zero vector, which has no direction.")
    return vectors


def dot(a: Array, b: Array) -> Array:
    return (a * b).sum()


def apply(matrix: Array, vector: Array) -> Array:
    return (matrix * vector[None, :]).sum(-1)
