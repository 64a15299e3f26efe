"""The SVD of a 3 x 3 matrix by plane rotations: at this size LAPACK is mostly overhead."""

import jax.numpy as jnp
from jax import Array, lax

from matrix_online._backend.dtypes import epsilon


def svd3(m: Array) -> tuple[Array, Array, Array]:
    """Rotations U and V, and values s with m = U diag(s) V^T and s_1 >= s_2 >= |s_3|."""
    tiny, identity = jnp.finfo(m.dtype).tiny, jnp.eye(3, dtype=m.dtype)
    size = jnp.clip(jnp.abs(m).max(), tiny, 1 / tiny)
    # Row j holds column j of mV, and then column j of V.
    rows = jnp.concatenate([m.T / size, identity], axis=1)
    sweeps = 4 if epsilon(m.dtype) > 1e-10 else 6
    rows = lax.fori_loop(0, 3 * sweeps, _rotate_and_cycle, rows)

    # The columns of mV are now orthogonal, but one that is only rounding has no direction.
    columns = rows[:, :3]
    u1 = _unit(columns[0], 0.0, identity[0])
    across = jnp.cross(u1, jnp.where(jnp.abs(u1[0]) < 0.6, identity[0], identity[1]))
    u2 = _unit(columns[1] - (columns[1] * u1).sum() * u1, (columns[1] ** 2).sum() / 4, across)
    left = jnp.stack([u1, u2, jnp.cross(u1, u2)])
    return left.T, size * (left * columns).sum(1), rows[:, 3:].T


def _rotate_and_cycle(trip: Array, rows: Array) -> Array:
    """Makes the first two columns orthogonal, with the longer in the earlier final place."""
    p, q, r = rows
    order = jnp.where(trip % 3 == 2, -1, 1).astype(rows.dtype)  # the third pair is (3, 1)
    excess = order * (p[:3] * p[:3] - q[:3] * q[:3]).sum() / 2
    overlap = order * (p[:3] * q[:3]).sum()
    # The floor leaves two negligible columns alone, and keeps the squares from underflowing.
    major = jnp.sqrt(excess**2 + overlap**2) + jnp.abs(excess) + epsilon(rows.dtype) ** 2
    length = jnp.sqrt(major**2 + overlap**2)
    cos = jnp.where(excess >= 0, major, overlap) / length
    sin = jnp.where(excess >= 0, overlap, major) / length
    return jnp.stack([cos * q - sin * p, r, cos * p + sin * q])


def _unit(vector: Array, least: Array | float, otherwise: Array) -> Array:
    """The direction of `vector`, or of `otherwise` if its squared length is not above `least`."""
    usable = (vector**2).sum() > least + epsilon(vector.dtype) ** 4
    vector = jnp.where(usable, vector, otherwise)
    return vector / jnp.sqrt((vector**2).sum())
