"""SO(n) and its convex hull.

A matrix is in the hull when its signed singular values have s_1 <= 1 and
s_1 + .. + s_{n-1} - s_n <= n - 2 (Saunderson, Parrilo and Willsky, 2015).

A bad value raises if it is concrete, and gives NaN under a trace.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from matrix_online._core import checks
from matrix_online._linalg.arrays import common_dtype, matmul
from matrix_online._linalg.singular import singular_function, suffix_sums, svd, with_values
from matrix_online.rotations._vectors import direction_or_nan, read_vectors


def best_rotation(xs: Any, ys: Any) -> Array:
    """The rotation R that takes the rows of `xs` nearest to those of `ys`: Wahba's problem.

    The rows, `(T, n)`, are normalised first, as the learners do. R is never a reflection.

    Example:
        >>> import matrix_online as mo
        >>> print(mo.rotations.best_rotation([[1, 0]], [[0, 1]]).round().astype(int))
        [[ 0 -1]
         [ 1  0]]
    """
    xs = read_vectors("xs", xs, "T", "n")
    checks.integer("The length of the vectors", xs.shape[1], 2)
    return _best_rotation(xs, read_vectors("ys", ys, *xs.shape))


def project_to_hull(M: Any) -> Array:
    """The mean of rotations that is nearest to the square matrix M, in the Frobenius norm.

    Example:
        >>> import numpy as np, matrix_online as mo
        >>> print(mo.rotations.project_to_hull(np.diag([2, 1, -0.5])).diagonal())
        [1.   0.25 0.25]
    """
    return _project_to_hull(_read_matrix("M", M))


def sample_from_hull(key: Array, W: Any) -> Array:
    """A random rotation whose mean is exactly W, which must lie in the hull."""
    rotation, inside = _sample_and_check(key, _read_matrix("W", W))
    if not checks.is_traced(inside) and not inside:
        raise ValueError("W must be a mean of rotations, and is not: use project_to_hull first.")
    return rotation


def read_rotation(name: str, value: Any, dim: int) -> Any:
    matrix = _read_matrix(name, value, dim)
    if not checks.is_traced(matrix):
        exact = checks.in_double(matrix)
        error = abs(exact.T @ exact - np.eye(dim)).max()
        if error > dim * checks.rounding(matrix.dtype) or np.linalg.det(exact) < 0:
            raise ValueError(f"{name} must be a rotation: orthogonal, with determinant +1.")
    return matrix


def nearest_rotation(m: Array) -> Array:
    """The rotation with the largest inner product with m; I for m = 0."""
    rotation = singular_function(lambda s: 1 + 0 * s, m, svd(m, True))  # 0 * s keeps NaN
    return jnp.where((m == 0).all(), jnp.eye(len(m), dtype=m.dtype), rotation)


def draw_rotation(key: Array, mean: Array) -> Array:
    """Flips an even number of signs in the signed SVD, sign i with chance (1 - s_i) / 2."""
    parts = svd(mean, True)
    chances = jnp.clip((1 - parts.values) / 2, 0, 1)
    draws = jax.random.uniform(key, chances.shape, chances.dtype)

    def flip_next(carry: tuple[Array, Array], given: tuple) -> tuple[tuple[Array, Array], Array]:
        odd, odd_chance = carry
        chance, next_chance, draw = given
        new_odd_chance = jnp.maximum(odd_chance - chance, next_chance)
        both = (odd_chance + chance - new_odd_chance) / 2
        flip = jnp.where(odd, draw * odd_chance < both, draw * (1 - odd_chance) < chance - both)
        return (odd ^ flip, new_odd_chance), flip

    last = draws[-1] < chances[-1]
    middle = chances[1:-1], chances[:-2], draws[1:-1]
    (odd, _), flips = lax.scan(flip_next, (last, chances[-1]), middle, reverse=True)
    ones = 1 + 0 * parts.values
    return with_values(
        parts, jnp.where(jnp.concatenate([odd[None], flips, last[None]]), -ones, ones)
    )


def _read_matrix(name: str, value: Any, dim: int | None = None) -> Any:
    matrix = checks.square_matrix(name, value, dim, real=True)
    checks.integer(f"The size of {name}", len(matrix), 2)
    checks.check_finite(name, matrix)
    return matrix


@jax.jit
def _best_rotation(xs: Array, ys: Array) -> Array:
    dtype = common_dtype(xs, ys)
    xs, ys = (jax.vmap(direction_or_nan)(rows.astype(dtype)) for rows in (xs, ys))
    return nearest_rotation(matmul(ys.T, xs))


@jax.jit
def _project_to_hull(m: Array) -> Array:
    m = m.astype(common_dtype(m))
    return singular_function(_project_values, m, svd(m, True))


def _excess(values: Array) -> Array:
    """s_1 + .. + s_{n-1} - s_n - (n - 2), summed so that a tie on the facet gives exactly 0."""
    return (values[:-2] - 1).sum() + (values[-2] - values[-1])


def _project_values(values: Array) -> Array:
    """Clips to the cube, or projects on the one facet that can then be broken: a simplex."""
    clipped = jnp.clip(values, -1, 1)
    signs = jnp.ones_like(values).at[-1].set(-1)
    rising = (1 - signs * values) / 2
    rising = rising - rising[-1]
    counts = jnp.arange(len(values), 0, -1, dtype=values.dtype)
    level = ((suffix_sums(rising) - 1) / counts).max()
    on_facet = signs * (1 - 2 * jnp.maximum(rising - level, 0))
    # On the boundary both agree, but only the facet has the right derivative at a tie.
    return jnp.where(_excess(clipped) >= 0, on_facet, clipped)


@jax.jit
def _sample_and_check(key: Array, mean: Array) -> tuple[Array, Array]:
    tolerance = len(mean) * checks.rounding(mean.dtype)
    mean = mean.astype(common_dtype(mean))
    values = svd(mean, True).values
    inside = (values[0] <= 1 + tolerance) & (_excess(values) <= tolerance)
    return jnp.where(inside, draw_rotation(key, mean), jnp.nan), inside
