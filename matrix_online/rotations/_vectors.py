"""Vectors of any length: their checks, and their directions."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from matrix_online._backend.transforms import is_traced
from matrix_online._core.faults import Fault, first_fault
from matrix_online._inputs import arguments
from matrix_online._inputs.arrays import as_floats, shaped
from matrix_online._linalg.arrays import power_of_two_below


def direction(vector: Array) -> tuple[Array, Array]:
    """The unit vector, or e_1 if there is none; and the fault."""
    finite = jnp.isfinite(vector).all()
    size = jnp.where(finite, jnp.abs(vector), 0).max()
    fault = first_fault((finite, Fault.NOT_FINITE), (size > 0, Fault.ZERO_VECTOR))
    axis = jnp.eye(1, len(vector), dtype=vector.dtype)[0]
    # One exact division. jax 0.11 miscompiles two in a row, on a long stack of vectors.
    unit = power_of_two_below(lax.stop_gradient(jnp.where(fault == 0, size, 1)))
    vector = jnp.where(fault == 0, vector, axis) / unit
    return vector / jnp.sqrt(dot(vector, vector)), fault


def rescaled(vectors: Any) -> Any:
    """Each vector along the last axis times a power of two, so that its largest entry is near 1.

    That is exact, and keeps a direction that would overflow or vanish on the way to float32.
    """
    if is_traced(vectors):
        return vectors
    vectors = np.asarray(vectors, np.float32 if vectors.dtype.itemsize < 4 else None)
    exponents = np.frexp(np.abs(vectors).max(-1, keepdims=True, initial=0))[1]
    return np.ldexp(vectors, -exponents)


def read_vectors(name: str, value: Any, *shape: int | str, unused: Any = False) -> Any:
    """Vectors along the last axis. A bad one raises, since a query cannot reject a round.

    The vectors that `unused` marks may hold anything.
    """
    vectors = rescaled(as_floats(shaped(name, value, shape, real=True)))
    if not is_traced(vectors, unused):
        used = vectors[~np.broadcast_to(unused, vectors.shape[:-1])]
        arguments.check_finite(name, used)
        if not used.any(-1).all():
            raise ValueError(f"{name} must not be or hold a zero vector, which has no direction.")
    return vectors


def dot(a: Array, b: Array) -> Array:
    return (a * b).sum()


def apply(matrix: Array, vector: Array) -> Array:
    return (matrix * vector[None, :]).sum(-1)


def mean_of(play: Array, x: Array) -> Array:
    """E[Rx] for the play W: Wx, shortened to length 1 if it is longer."""
    image = apply(play, x)
    return image / jnp.sqrt(jnp.maximum(dot(image, image), 1))
