"""Functions of one real square matrix through its singular values, differentiable at ties.

As in `spectral`, the vectors count as constants, and `singular_function` adds their motion.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from matrix_online._linalg.arrays import epsilon, matmul, square_product
from matrix_online._linalg.jacobi import svd3
from matrix_online._linalg.transforms import first_order_only


class Svd(NamedTuple):
    """M = left @ diag(values) @ right.T, with the values falling in size."""

    left: Array
    values: Array
    right: Array


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def svd(m: Array, signed: bool) -> Svd:
    """With `signed`, left @ right.T is a rotation, and the last value has the sign that takes.

    LAPACK can loop for ever on infinity, so a non-finite matrix only gets NaN values.
    """
    finite = jnp.isfinite(m).all()
    safe = jnp.where(finite, m, 0)
    if len(m) == 3:
        left, values, right = svd3(safe)
        flip = False if signed else values[-1] < 0
    else:
        left, values, right_t = jnp.linalg.svd(safe)
        right = right_t.T
        flip = jnp.linalg.det(square_product(left, right_t)) < 0 if signed else False
    flip = flip & (jnp.arange(len(m)) == len(m) - 1)
    left, values = jnp.where(flip[None, :], -left, left), jnp.where(flip, -values, values)
    return Svd(left, jnp.where(finite, values, jnp.nan), right)


@svd.defjvp
def _svd_jvp(signed: bool, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Svd, Svd]:
    left, _, right = parts = svd(first_order_only(primals[0]), signed)
    motion = (left * matmul(tangents[0], right)).sum(0)
    return parts, Svd(jnp.zeros_like(left), motion, jnp.zeros_like(right))


def with_values(parts: Svd, values: Array) -> Array:
    return square_product(parts.left * values[None, :], parts.right.T)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def singular_function(function: Callable[..., Array], m: Array, parts: Svd, *args: Any) -> Array:
    """`m` with its singular values replaced by `function(values, *args)`.

    The function must commute with swapping two values, and with negating two.
    """
    return with_values(parts, function(parts.values, *args))


@singular_function.defjvp
def _singular_function_jvp(
    function: Callable[..., Array], primals: tuple[Any, ...], tangents: tuple[Any, ...]
) -> tuple[Array, Array]:
    (_, parts, *args), (d_m, d_parts, *d_args) = primals, tangents
    left, values, right = parts
    images, d_images = jax.jvp(function, (values, *args), (d_parts.values, *d_args))
    jacobian = jax.jacfwd(function)(values, *args)
    close = jnp.sqrt(epsilon(values.dtype) * jnp.maximum(values[0], 1))

    def slopes(sign: int) -> Array:
        """(f_i + sign f_j) / (s_i + sign s_j), or its limit."""
        rise, run = (x[:, None] + sign * x[None, :] for x in (images, values))
        own = jnp.diagonal(jacobian)
        limit = (own[:, None] + own[None, :] + sign * (jacobian + jacobian.T)) / 2
        tied = (run == 0) | ((jnp.abs(run) <= close) & (jnp.abs(rise) <= jnp.sqrt(close)))
        return jnp.where(tied, limit, rise / jnp.where(tied, 1, run))

    turned = matmul(left.T, matmul(d_m, right))
    motion = (slopes(-1) * (turned + turned.T) + slopes(1) * (turned - turned.T)) / 2
    motion = jnp.where(jnp.eye(len(values), dtype=bool), d_images[None, :], motion)
    return with_values(parts, images), matmul(left, matmul(motion, right.T))


def suffix_sums(values: Array) -> Array:
    """values[j:].sum() for each j."""
    later = jnp.tri(len(values), dtype=bool).T
    return jnp.where(later, values[None, :], 0).sum(-1)
