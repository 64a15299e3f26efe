"""Drawing a rotation whose mean is given."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from matrix_online._linalg.arrays import square_product
from matrix_online._linalg.singular import svd, with_values
from matrix_online.rotations._vectors import direction, dot, mean_of

Draw = Callable[[Array, Array, Array], Array]  # (key, play, x) -> a rotation


def draw_from_hull(key: Array, mean: Array, x: Array | None = None) -> Array:
    """U diag(z) V^T, for the signed SVD of `mean` and random signs z with E[z_i] = s_i.

    It has that mean on every vector, so x is not needed.

    A rotation needs an even number of negative signs. They are drawn from the last to the second,
    each given whether the count so far is odd, and the first sign makes the count even.
    """
    parts = svd(mean, True)
    chances = jnp.clip((1 - parts.values) / 2, 0, 1)  # that each sign is negative
    draws = jax.random.uniform(key, chances.shape, chances.dtype)

    def draw_sign(carry: tuple[Array, Array], given: tuple) -> tuple[tuple[Array, Array], Array]:
        odd, odd_chance = carry
        chance, next_chance, draw = given
        # The least chance of an odd count that still lets the remaining signs have their chances.
        new_odd_chance = jnp.maximum(odd_chance - chance, next_chance)
        both = (odd_chance + chance - new_odd_chance) / 2  # the chance of odd and negative
        negative = jnp.where(odd, draw * odd_chance < both, draw * (1 - odd_chance) < chance - both)
        return (odd ^ negative, new_odd_chance), negative

    last = draws[-1] < chances[-1]
    middle = chances[1:-1], chances[:-2], draws[1:-1]
    (odd, _), negatives = lax.scan(draw_sign, (last, chances[-1]), middle, reverse=True)
    ones = 1 + 0 * parts.values  # 0 * s keeps NaN
    negatives = jnp.concatenate([odd[None], negatives, last[None]])
    return with_values(parts, jnp.where(negatives, -ones, ones))


def draw_for_instance(key: Array, play: Array, x: Array) -> Array:
    """Turns x to plus or minus the direction of Wx, so that E[Rx] is right for this x alone."""
    mean = mean_of(play, x)
    towards, fault = direction(mean)
    forwards = jax.random.uniform(key, (), x.dtype) < (1 + dot(mean, towards)) / 2
    towards = jnp.where(fault == 0, towards, x)
    return _turn(x, jnp.where(forwards, towards, -towards))


def _turn(x: Array, z: Array) -> Array:
    """A rotation that takes x to z: two reflections, neither along a short vector."""
    identity = jnp.eye(len(x), dtype=x.dtype)

    def mirror(v: Array) -> Array:
        return identity - 2 * jnp.outer(v, v) / dot(v, v)

    least = jnp.abs(x).argmin()
    acute = dot(x, z) >= 0
    first = jnp.where(acute, x, identity[least] - x[least] * x)
    return square_product(mirror(jnp.where(acute, x + z, x - z)), mirror(first))
