"""exp(A) / tr exp(A) and ln tr exp(A) of Hermitian matrices, by products alone.

Centre A, halve it until its spectrum is small, take a polynomial of degree 8 in three products,
and square the result back up. Each squaring divides by the trace, so nothing overflows.
`kernel/exponential.h` does the same in C++.
"""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from matrix_online._backend.dtypes import epsilon
from matrix_online._linalg import arrays
from matrix_online._linalg.arrays import scale, shift, trace


def exponentiate(
    a: Array, *, unrolled: bool = False, moderate: bool = False
) -> tuple[Array, Array]:
    """The Gibbs state and the log-partition of one matrix.

    Each squaring doubles the rounding, so both are off by about eps times the norm of `a` in
    single precision. In double precision the polynomial reaches a tenth as far, so ten times that.

    `unrolled` writes products as multiply-adds. `moderate` promises a norm under 1e12, which saves
    a pass over the matrix.
    """
    product = _unrolled_product if unrolled else _library_product
    mean = trace(a) / len(a)
    a = shift(a, -mean)
    size = jnp.full_like(mean, 2**12) if moderate else jnp.maximum(jnp.abs(a).max(), 1)
    a = scale(1 / size, a)  # so that the fourth powers in the norm bound stay finite
    a2 = product(a, a)

    reach, (c3, c4, d1, d2, e0, e2, b0, b1, b2) = _polynomial(epsilon(a.dtype))
    largest_factor = reach / _norm_bound(a2)
    halvings, shrink = _halvings(size / largest_factor)
    h = jnp.minimum(size * shrink, largest_factor)  # the polynomial is taken at h a

    def terms(linear: float, quadratic: float) -> Array:
        return scale(linear * h, a) + scale(quadratic * h * h, a2)

    y = scale(h * h, product(a2, terms(c3, c4)))
    power = product(y + terms(d1, d2), y + scale(e2 * h * h, a2))
    power = shift(power + e0 * y + terms(b1, b2), b0)

    def square(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        power, log_scale = carry
        total = trace(power)
        return scale(1 / total**2, product(power, power)), 2 * (log_scale + jnp.log(total))

    power, log_scale = lax.fori_loop(jnp.int32(0), halvings, square, (power, jnp.zeros_like(mean)))
    total = trace(power)
    return scale(1 / total, power), mean + log_scale + jnp.log(total)


# The factors below are Hermitian, so the adjoints change no value. They make each square
# positive semidefinite whatever the rounding, however many squarings follow.
def _library_product(a: Array, b: Array) -> Array:
    contract_rows = (((1,), (1,)), ((), ()))
    return lax.dot_general(a, b.conj(), contract_rows, precision=lax.Precision.HIGHEST)


def _unrolled_product(a: Array, b: Array) -> Array:
    terms = [a[k, :, None].conj() * b[k, None, :] for k in range(len(a))]
    return sum(terms[1:], terms[0])


def _norm_bound(a2: Array) -> Array:
    """At least the spectral norm of A: no eigenvalue of A^2 is further from their mean than
    the root of all their squared deviations."""
    dim = len(a2)
    mean = trace(a2) / dim
    deviations = jnp.maximum(arrays.squared_size(a2).sum() - dim * mean**2, 0)
    return jnp.sqrt(mean + jnp.sqrt(deviations))


def _halvings(ratio: Array) -> tuple[Array, Array]:
    """The least s >= 0 with ratio < 2^s, and exactly 2^-s (`exp2` rounds). Bounded for NaN too."""
    info = jnp.finfo(ratio.dtype)
    bias = info.maxexp - 1
    bits = lax.bitcast_convert_type(ratio, jnp.dtype(f"int{info.bits}"))
    count = jnp.clip((bits >> info.nmant) - bias + 1, 0, bias - 1)
    shrink = lax.bitcast_convert_type((bias - count) << info.nmant, ratio.dtype)
    return count.astype(jnp.int32), shrink


def polynomial_for_kernel(dtype: np.dtype) -> np.ndarray:
    """The numbers of `Polynomial` in `kernel/exponential.h`."""
    reach, coefficients = _polynomial(epsilon(dtype))
    return np.array([reach, *coefficients], np.float64)


@functools.cache
def _polynomial(eps: float) -> tuple[float, tuple[float, ...]]:
    """The reach r, and a polynomial within eps of exp on [-r, r], in the nested form

        y = x^2 (c3 x + c4 x^2)
        (y + d1 x + d2 x^2) (y + e2 x^2) + e0 y + b0 + b1 x + b2 x^2

    which covers degree 8 (Sastre, "Efficient evaluation of matrix polynomials", 2018). Cutting the
    Chebyshev series, where one would cut Taylor's, nearly doubles the reach.
    """
    reach = 2 * (eps * math.factorial(9) / 2) ** (1 / 9)
    taylor = [reach**j / math.factorial(j) for j in range(21)]
    chebyshev = np.polynomial.chebyshev
    b = chebyshev.cheb2poly(chebyshev.poly2cheb(taylor)[:9]) / reach ** np.arange(9)
    c4 = math.sqrt(b[8])
    c3 = b[7] / (2 * c4)
    d2_plus_e2 = (b[6] - c3**2) / c4
    d1 = (b[5] - c3 * d2_plus_e2) / c4
    e2 = np.roots([1, c4 * d1 / c3 - d2_plus_e2, b[4] - c3 * d1 - c4 * b[3] / c3]).max()
    e0 = (b[3] - d1 * e2) / c3
    return reach, tuple(map(float, (c3, c4, d1, d2_plus_e2 - e2, e0, e2, *b[:3])))
