"""Two jobs on a matrix with its spectrum in [0, 1], done with Chebyshev polynomials in 2L - I."""

import jax.numpy as jnp
from jax import Array, lax

from matrix_online._linalg.arrays import (
    epsilon,
    matmul,
    scale,
    shift,
    square_product,
    squared_size,
)

_DOUBLINGS = 10


def in_unit_range(a: Array, tolerance: Array) -> Array:
    """Whether the eigenvalues of a Hermitian matrix lie in [0, 1].

    True within `tolerance` (at least 1e-5) of it, and false beyond twice that.

    x -> 2x^2 - 1 keeps [-1, 1], and sends all else away four times as fast at each step. The
    map here is a shade flatter, so that rounding cannot push out a value that passes through 0.
    """
    x = scale(1 / (1 + 2 * tolerance), shift(2 * a, -1))
    x = lax.fori_loop(0, _DOUBLINGS, lambda _, x: shift(1.999 * square_product(x, x), -0.999), x)
    return squared_size(x).sum() <= 1.01 * len(a)


def shifted_logarithms(a: Array, level: Array, rates: Array) -> Array:
    """ln(I + rate (level I - a)) for each rate up to 1/2 and a level in [0, 1].

    The Chebyshev terms do not depend on the rate, so the whole grid shares their products.
    """
    count = 8 if epsilon(a.dtype) > 1e-10 else 19
    terms = [jnp.eye(len(a), dtype=a.dtype), shift(2 * a, -1)]
    for j in range(2, count + 1):
        terms.append(2 * square_product(terms[j // 2], terms[j - j // 2]) - terms[j % 2])

    middle = rates * (level - 0.5)
    q = rates / (2 * (1 + middle))
    r = q / (1 + jnp.sqrt(1 - q * q))
    constant = jnp.log1p(middle) - jnp.log1p(r * r)
    coefficients = jnp.stack([constant] + [r**j * (-2 / j) for j in range(1, count + 1)], axis=-1)
    flat = jnp.stack(terms).reshape(count + 1, -1)
    return matmul(coefficients.astype(a.dtype), flat).reshape(len(rates), *a.shape)
