"""Drawing a projector with a given mean."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from matrix_online._linalg.arrays import adjoint, matmul
from matrix_online._linalg.spectral import decompose


def sample_projector(key: Array, mean: Array, rank: int) -> Array:
    """Lays the eigenvalues end to end, and picks those under `rank` points one apart.

    No eigenvalue exceeds 1, so each is picked with exactly its own chance.
    """
    values, vectors = decompose(mean)
    steps = jnp.arange(rank, dtype=jnp.int32)
    points = jax.random.uniform(key, (), values.dtype) + steps.astype(values.dtype)
    picks = jnp.searchsorted(jnp.cumsum(jnp.clip(values, 0, 1)), points, side="right")
    picks = steps + jnp.minimum(lax.cummax(picks - steps), len(values) - rank)  # despite rounding
    return matmul(vectors[:, picks], adjoint(vectors[:, picks]))
