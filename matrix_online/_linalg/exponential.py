"""exp(A) / tr exp(A) and ln tr exp(A) of Hermitian matrices, by products alone.

Centre A, halve it until its spectrum is small, take a polynomial of degree 8 in three products,
and square the result back up. Each squaring divides by the trace, so nothing overflows.
`kernel/exponential.h` does the same in C++.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from matrix_online._backend.dtypes import epsilon
from matrix_online._backend.transforms import varying_like
from matrix_online._backend.tuning import UNROLLED_PRODUCT_UP_TO
from matrix_online._linalg import arrays

Product = Callable[[Array, Array], Array]
Scaled = tuple[Array, Array]  # a power, and the logarithm of what it has been divided by


def exponentiate(a: Array, *, unrolled: bool = False) -> tuple[Array, Array]:
    """The Gibbs state and the log-partition of one matrix.

    Each squaring doubles the rounding, so both are off by about eps times the norm of `a` in
    single precision. In double precision the polynomial reaches a tenth as far, so ten times that.

    `unrolled` writes products as multiply-adds.
    """
    product = _unrolled_product if unrolled else _library_product
    A = Centred.of(a, product)
    halvings, power = A.halved_exponential(A.size, product)

    def square(_: Array, carry: Scaled) -> Scaled:
        power, log_scale = carry
        total = arrays.trace(power)
        return arrays.scale(1 / total**2, product(power, power)), 2 * (log_scale + jnp.log(total))

    start = power, jnp.zeros_like(A.mean)
    power, log_scale = lax.fori_loop(jnp.int32(0), halvings, square, start)
    total = arrays.trace(power)
    return arrays.scale(1 / total, power), A.mean + log_scale + jnp.log(total)


class Centred(NamedTuple):
    """A matrix as mean I + size X, where X has trace 0 and entries near 1."""

    mean: Array
    size: Array
    x: Array
    x_squared: Array
    norm: Array  # at least the spectral norm of X

    @classmethod
    def of(cls, a: Array, product: Product | None = None) -> "Centred":
        mean = arrays.trace(a) / len(a)
        a = arrays.shift(a, -mean)
        # The norm bound takes fourth powers, which this exact scaling keeps finite.
        unit = arrays.power_of_two_below(lax.stop_gradient(arrays.size_of(a)))
        x = arrays.scale(1 / unit, a)
        x_squared = (product or _library_product)(x, x)
        return cls(mean, unit, x, x_squared, _norm_bound(x_squared))

    def spread(self, ceiling: Array) -> Array:
        """At least the range of the eigenvalues, none of which is above `ceiling`."""
        norm = self.size * self.norm
        return norm + jnp.minimum(norm, ceiling - self.mean)

    def least_temperature(self) -> Array:
        """The lowest that `exponentiate_in_fixed_steps` takes: about the rounding of the matrix."""
        reach = _polynomial(epsilon(self.x.dtype))[0]
        return self.size * (self.norm / (reach * 2.0 ** _most_squarings(self.x.dtype)))

    def exponentiate_in_fixed_steps(self, temperature: Array) -> tuple[Array, Array]:
        """The Gibbs state and the log-partition of size X / temperature, with no loop or branch.

        It always takes the most squarings that the dtype can use, and keeps those that are due.
        """
        product = _unrolled_product if len(self.x) <= UNROLLED_PRODUCT_UP_TO else _library_product
        halvings, power = self.halved_exponential(self.size / temperature, product)
        # At trace sqrt(d), the top eigenvalue is within that factor of 1. Its 16th power then fits
        # float32 up to d = 2,048, and its 8th beyond.
        between_scalings = 3 if len(power) <= 2048 else 2
        groups, rest = divmod(_most_squarings(power.dtype), between_scalings)

        def group(count: int, carry: Scaled, first: Any) -> tuple[Scaled, None]:
            power, log_scale = carry
            for step in range(count):
                squared, log_squared = product(power, power), 2 * log_scale
                if step == 0:
                    total = arrays.trace(power) / math.sqrt(len(power))
                    squared = arrays.scale(1 / total**2, squared)
                    log_squared = 2 * (log_scale + jnp.log(total))
                power = jnp.where(first + step < halvings, squared, power)
                log_scale = jnp.where(first + step < halvings, log_squared, log_scale)
            return (power, log_scale), None

        firsts = between_scalings * np.arange(groups, dtype=np.int32)
        start = varying_like((power, jnp.zeros_like(self.mean)), power)
        loop = functools.partial(
            lax.scan, functools.partial(group, between_scalings), start, firsts
        )
        # A CPU gains nothing from unrolling, and would compile for much longer.
        carry, _ = lax.platform_dependent(cpu=loop, default=functools.partial(loop, unroll=True))
        (power, log_scale), _ = group(rest, carry, groups * between_scalings)
        return arrays.unit_trace(power), log_scale + jnp.log(arrays.trace(power))

    def halved_exponential(self, strength: Array, product: Product) -> tuple[Array, Array]:
        """A count s, and exp(strength X / 2^s)."""
        reach, (c3, c4, d1, d2, e0, e2, b0, b1, b2) = _polynomial(epsilon(self.x.dtype))
        largest_factor = reach / self.norm
        halvings, shrink = _halvings(strength / largest_factor)
        h = jnp.minimum(strength * shrink, largest_factor)  # the polynomial is taken at h X

        def terms(linear: float, quadratic: float) -> Array:
            return arrays.scale(linear * h, self.x) + arrays.scale(
                quadratic * h * h, self.x_squared
            )

        y = arrays.scale(h * h, product(self.x_squared, terms(c3, c4)))
        power = product(y + terms(d1, d2), y + arrays.scale(e2 * h * h, self.x_squared))
        return halvings, arrays.shift(power + e0 * y + terms(b1, b2), b0)


def _most_squarings(dtype: np.dtype) -> int:
    """After these, the rounding has grown to the size of the result."""
    return int(jnp.finfo(dtype).nmant)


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
    mean = arrays.trace(a2) / dim
    deviations = arrays.squared_size(a2).sum() - dim * mean**2
    return _root(mean + _root(deviations))


def _root(x: Array) -> Array:
    """With a finite derivative at 0."""
    return jnp.sqrt(jnp.maximum(x, jnp.finfo(x.dtype).tiny))


def _halvings(ratio: Array) -> tuple[Array, Array]:
    """The least s >= 0 with ratio < 2^s, and exactly 2^-s (`exp2` rounds). Bounded for NaN too."""
    info = jnp.finfo(ratio.dtype)
    bias = info.maxexp - 1
    bits = lax.bitcast_convert_type(ratio, jnp.dtype(f"int{info.bits}"))
    count = jnp.clip((bits >> info.nmant) - bias + 1, 0, bias - 1)
    shrink = lax.bitcast_convert_type((bias - count) << info.nmant, ratio.dtype)
    return count.astype(jnp.int32), shrink


@functools.cache
def polynomials_for_kernel(dtype: np.dtype) -> np.ndarray:
    """The numbers of `Polynomials` in `kernel/exponential.h`."""
    reach, coefficients = _polynomial(epsilon(dtype))
    return np.array([reach, *coefficients, *_one_sided_polynomial()], np.float64)


def _one_sided_polynomial() -> tuple[float, ...]:
    """For a matrix whose top eigenvalue is known to be near 0: its reach, nested form and pivot.

    It has Taylor's terms up to degree 4, and spends the others on staying under 0.16 from -2 down
    to -reach. Squaring makes all that vanish. It is written in x + pivot, where it rounds least.
    """
    reach, pivot = 14.0, 4.0
    x = -reach * (1 + np.cos(np.linspace(0, np.pi, 200))) / 2
    taylor, orders = np.polynomial.Polynomial([1, 1, 1 / 2, 1 / 6, 1 / 24]), np.arange(5, 9)
    rest = np.linalg.lstsq((x[:, None] / reach) ** orders, np.exp(x) - taylor(x))[0]
    whole = np.polynomial.Polynomial([*taylor.coef, *(rest / reach**orders)])
    return reach, *_nested(whole(np.polynomial.Polynomial([-pivot, 1])).coef), pivot


@functools.cache
def _polynomial(eps: float) -> tuple[float, tuple[float, ...]]:
    """The reach r, and a polynomial within eps of exp on [-r, r], in nested form.

    Cutting the Chebyshev series, where one would cut Taylor's, nearly doubles the reach.
    """
    reach = 2 * (eps * math.factorial(9) / 2) ** (1 / 9)
    taylor = [reach**j / math.factorial(j) for j in range(21)]
    chebyshev = np.polynomial.chebyshev
    cut = chebyshev.cheb2poly(chebyshev.poly2cheb(taylor)[:9])
    return reach, _nested(cut / reach ** np.arange(9))


def _nested(b: np.ndarray) -> tuple[float, ...]:
    """A polynomial of degree 8 with the coefficients b, in a form that takes three products:

        y = x^2 (c3 x + c4 x^2)
        (y + d1 x + d2 x^2) (y + e2 x^2) + e0 y + b0 + b1 x + b2 x^2

    See Sastre, "Efficient evaluation of matrix polynomials" (2018).
    """
    c4 = math.sqrt(b[8])
    c3 = b[7] / (2 * c4)
    d2_plus_e2 = (b[6] - c3**2) / c4
    d1 = (b[5] - c3 * d2_plus_e2) / c4
    e2 = np.roots([1, c4 * d1 / c3 - d2_plus_e2, b[4] - c3 * d1 - c4 * b[3] / c3]).max()
    e0 = (b[3] - d1 * e2) / c3
    return tuple(map(float, (c3, c4, d1, d2_plus_e2 - e2, e0, e2, *b[:3])))
