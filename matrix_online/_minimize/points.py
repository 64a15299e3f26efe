"""Fixed density matrices for a search to visit, given by a factor A, as AA^H / |A|^2."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from matrix_online._backend.dtypes import real_dtype
from matrix_online._linalg.arrays import adjoint, matmul, unit_trace


def density_of(factor: Array) -> Array:
    return unit_trace(matmul(factor, adjoint(factor)))


def uniform_factor(dim: int, dtype: np.dtype) -> Array:
    return jnp.eye(dim, dtype=dtype) / dim**0.5


def untied_factor(dim: int, dtype: np.dtype) -> Array:
    """Diagonal and near I/d, with no equal eigenvalues: there gradients through `eigh` fail."""
    weights = jnp.linspace(1, 2, dim, dtype=real_dtype(dtype)) / (1.5 * dim)
    return jnp.diag(jnp.sqrt(weights)).astype(dtype)


def generic_factor(dim: int, dtype: np.dtype) -> Array:
    """Of full rank, and with no symmetry that f could share."""
    return uniform_factor(dim, dtype) + scrambled((dim, dim), dtype) / (3 * dim)


def scrambled(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Entries up to 1 in size that look random. A random generator takes longer to compile."""
    angles = jnp.arange(1, np.prod(shape) + 1, dtype=real_dtype(dtype)).reshape(shape) ** 2
    if jnp.issubdtype(dtype, jnp.complexfloating):
        return jnp.exp(1j * angles.astype(dtype))
    return jnp.sin(angles)
