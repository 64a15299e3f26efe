"""Rotations themselves: checking one, making one, and keeping one free of rounding."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matrix_online._backend.dtypes import tolerance_of
from matrix_online._backend.transforms import is_traced
from matrix_online._inputs import arguments
from matrix_online._inputs.arrays import in_double, square_matrix
from matrix_online._linalg.arrays import shift, square_product
from matrix_online._linalg.singular import Svd, reverses_orientation, singular_function, svd


def read_matrix(name: str, value: Any, dim: int | None = None) -> Any:
    matrix = square_matrix(name, value, dim, real=True)
    arguments.integer(f"The size of {name}", len(matrix), 2)
    arguments.check_finite(name, matrix)
    narrowed = jax.dtypes.canonicalize_dtype(matrix.dtype)
    if narrowed != matrix.dtype and np.abs(matrix).max() > np.finfo(narrowed).max:
        raise ValueError(f"The scale of {name} is too large for {narrowed}: use double precision.")
    return matrix


def read_rotation(name: str, value: Any, dim: int) -> Any:
    matrix = read_matrix(name, value, dim)
    if not is_traced(matrix):
        exact = in_double(matrix)
        error = abs(exact.T @ exact - np.eye(dim)).max()
        if error > dim * tolerance_of(matrix.dtype) or np.linalg.det(exact) < 0:
            raise ValueError(f"{name} must be a rotation: orthogonal, with determinant +1.")
    return matrix


def screen_rotation(given: Array, dtype: np.dtype) -> tuple[Array, Array]:
    """On the device: the matrix, or I if it is not a rotation; and whether it is one."""
    identity, matrix = jnp.eye(len(given), dtype=dtype), given.astype(dtype)
    bounded = (jnp.abs(matrix) < 2).all()  # false for NaN
    matrix = jnp.where(bounded, matrix, identity)
    error = jnp.abs(shift(square_product(matrix.T, matrix), -1)).max()
    orthogonal = bounded & (error <= len(given) * tolerance_of(given.dtype, dtype))
    valid = orthogonal & ~reverses_orientation(matrix)
    return jnp.where(valid, matrix, identity), valid


def nearest_rotation(m: Array, parts: Svd | None = None) -> Array:
    """A rotation with the largest inner product with m: U V^T of its signed SVD `parts`."""
    parts = svd(m, True) if parts is None else parts
    rotation = singular_function(lambda s: 1 + 0 * s, m, parts)  # 0 * s keeps NaN
    return jnp.where((m == 0).all(), jnp.eye(len(m), dtype=m.dtype), rotation)


def polished(R: Array) -> Array:
    """R (3I - R^T R) / 2, a Newton-Schulz step: it squares R's distance from being orthogonal."""
    return R - square_product(R, shift(square_product(R.T, R), -1)) / 2
