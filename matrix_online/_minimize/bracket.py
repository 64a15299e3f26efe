"""How far a convex f is above its minimum over density matrices, from its tangent planes.

The plane at X is V -> f(X) + tr(G (V - X)). It lies below f, and so does any mean of such planes.
The least value of a plane V -> c + tr(GV) is c + the least eigenvalue of G: a lower bound on min f.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from matrix_online._backend.dtypes import epsilon, real_dtype
from matrix_online._linalg.arrays import inner, scale, squared_size
from matrix_online._linalg.spectral import decompose
from matrix_online._linalg.sums import Sum

# The rounding allowed for in f, its gradient and a lower bound, in units of eps (|f| + |G|).
ROUNDING_UNITS = 4
# The errors that show are only a sample of those in f, so the gap allows for a multiple of them.
NOISE_MARGIN = 4


class Tangent(NamedTuple):
    """f and its gradient at one point."""

    point: Array  # X
    value: Array  # f(X)
    gradient: Array  # G
    rounding: Array  # the error to allow for in what is computed from them

    @classmethod
    def of(cls, point: Array, value: Array, gradient: Array) -> "Tangent":
        eps = max(epsilon(point.dtype), epsilon(value.dtype))
        value = value.astype(real_dtype(point.dtype))
        size = jnp.abs(value) + _frobenius_norm(gradient)
        return cls(point, value, gradient, ROUNDING_UNITS * eps * size)

    @property
    def is_finite(self) -> Array:
        return jnp.isfinite(self.rounding) & jnp.isfinite(self.gradient).all()

    @property
    def offset(self) -> Array:
        """The c of the plane."""
        return self.value - inner(self.gradient, self.point)


class Bracket(NamedTuple):
    """The minimum lies between `lower` and `best.value`, up to `allowance`."""

    best: Tangent  # the one with the least value so far
    last: Tangent
    lower: Array  # the best lower bound so far, less its rounding
    offset: Sum  # c and G of the weighted mean of the planes
    slope: Sum
    rounding: Array  # the weighted mean of their rounding
    noise: Array  # the largest error that the values of f have shown, beyond their rounding
    floor: Array  # the least rounding that any tangent is given

    @classmethod
    def empty(cls, point: Array) -> "Bracket":
        """Before f has been evaluated."""
        zero = jnp.zeros((), real_dtype(point.dtype))
        nothing = Tangent(point, zero + np.inf, jnp.zeros_like(point), zero)
        offset, slope = Sum.zeros((), zero.dtype), Sum.zeros(point.shape, point.dtype)
        return cls(nothing, nothing, zero - np.inf, offset, slope, zero, zero, zero)

    def with_tangent(self, new: Tangent, share: Array) -> "Bracket":
        """Adds a plane, with `share` of all the weight so far."""
        # f and G may cancel to 0 at the minimum, while their terms keep the size they began with.
        floor = jnp.where(jnp.isinf(self.last.value), new.rounding / 2, self.floor)
        new = new._replace(rounding=jnp.maximum(new.rounding, floor))

        offset = self.offset.plus(share * (new.offset - self.offset.total))
        slope = self.slope.plus(scale(share, new.gradient - self.slope.total))
        rounding = self.rounding + share * (new.rounding - self.rounding)
        from_mean = offset.total + _least_eigenvalue(slope.total) - rounding
        from_new = new.offset + _least_eigenvalue(new.gradient) - new.rounding
        lower = jnp.fmax(self.lower, jnp.fmax(from_mean, from_new))
        best = optax.tree.where(new.value < self.best.value, new, self.best)
        noise = jnp.fmax(_noise_between(self.last, new), lower - best.value - best.rounding)
        return Bracket(
            best, new, lower, offset, slope, rounding, jnp.fmax(self.noise, noise), floor
        )

    @property
    def allowance(self) -> Array:
        """The least gap that rounding supports: a value and a lower bound may both be off."""
        return 2 * self.best.rounding + NOISE_MARGIN * self.noise

    @property
    def gap(self) -> Array:
        upper = self.best.value + self.best.rounding + NOISE_MARGIN * self.noise
        return jnp.maximum(upper - self.lower, self.allowance)


def _noise_between(old: Tangent, new: Tangent) -> Array:
    """The error in two values of f, if they contradict its gradients.

    From one point to the next, a convex f rises by an amount between those of the two planes. If
    it does not, or does not change at all, digits were lost inside f, or f is not convex.
    """
    step, rise = new.point - old.point, new.value - old.value
    least, most = inner(old.gradient, step), inner(new.gradient, step)
    rounding = old.rounding + new.rounding
    is_suspect = (rise < least - rounding) | (rise > most + rounding) | (rise == 0)
    error = jnp.abs(rise - (least + most) / 2) - rounding
    return jnp.where(is_suspect & jnp.isfinite(old.value), error, 0)


def _least_eigenvalue(matrix: Array) -> Array:
    return decompose(matrix, "auto").values[0]


def _frobenius_norm(matrix: Array) -> Array:
    """Scaled by the largest entry, so that the squares neither overflow nor vanish."""
    largest = jnp.maximum(jnp.abs(matrix).max(), jnp.finfo(matrix.dtype).tiny)
    return largest * jnp.sqrt(squared_size(matrix / largest.astype(matrix.dtype)).sum())
