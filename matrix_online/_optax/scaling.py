"""From a gradient of any size to a loss whose eigenvalues differ by at most 1.

docs/theory/training.md explains the rule.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from matrix_online._linalg import arrays
from matrix_online.density._base import DensityLearner
from matrix_online.density._hedge import Hedge
from matrix_online.density._log_barrier import LogBarrier
from matrix_online.density._tuning import SelfTuning

_SPIKE_RATIO = 100  # a gradient so many times the recent ones is a spike, and counts as one of them
_FALL_RATIO = 32  # gradients that have shrunk so much take the divisor down with them
_HEADROOM = 4  # from then on it is at most so many times their size
_TRIAL_STEPS = 10  # but a fall that ends within so many steps only corrects the first guess
_EARLY_STEPS = 150  # until then the recent size fades faster, since it rests on few gradients
_HEAVY_STEPS, _HEAVY_WEIGHT = 16, 2.25  # of `early_weight`
_PRODUCTS = 3  # for the bound on the spread


class Scale(NamedTuple):
    """The size of a matrix's gradients. Both numbers are 0 until a gradient is not."""

    divisor: Array  # B
    recent: Array  # R
    is_falling: Array  # whether B is tied to R

    def after(self, size: Array, counted: Array, step: Array, decay: Array) -> "Scale":
        fading = decay ** jnp.maximum(_EARLY_STEPS / step, 1)
        recent = jnp.clip(size, fading * self.recent, 2 * self.recent)
        on_trial = step <= _TRIAL_STEPS
        is_falling = self.is_falling | (recent < self.divisor / _FALL_RATIO)
        ceiling = jnp.where(is_falling, jnp.where(on_trial, 1, _HEADROOM) * recent, jnp.inf)
        divisor = jnp.minimum(jnp.clip(counted, self.divisor, 2 * self.divisor), ceiling)
        is_falling &= ~on_trial | (size < recent)
        is_first = self.recent == 0
        return Scale(
            jnp.where(is_first, size, jnp.where(size > 0, divisor, self.divisor)),
            jnp.where(is_first, size, jnp.where(size > 0, recent, self.recent)),
            jnp.where(size > 0, is_falling, self.is_falling),
        )


def as_loss(
    learner: DensityLearner, grad: Array, old: Scale, step: Array, decay: Array
) -> tuple[Array, Scale]:
    """The loss of this step, counted from 1, and the new scale. An invalid gradient gives NaN."""
    # In units of a power of two, nothing below can overflow or underflow.
    unit = arrays.power_of_two_below(lax.stop_gradient(arrays.size_of(grad)))
    G = arrays.hermitian_part(arrays.scale(1 / unit, grad))
    G = arrays.shift(G, -G[0, 0].real)  # a large multiple of I would round the next line away
    norm = _root(arrays.inner(G, G) - arrays.trace(G) ** 2 / len(G))  # of G less its mean
    size = width = 2**0.5 * norm  # at least the spread of the eigenvalues
    in_unit_range = not isinstance(learner, SelfTuning | LogBarrier)
    if in_unit_range:  # a learner with a range learns more slowly for a loose bound
        G = arrays.centre(G)
        middle, radius = _enclosure(arrays.scale(1 / jnp.where(norm > 0, norm, 1), G), _PRODUCTS)
        G = arrays.shift(G, -middle * norm)
        size = width = 2 * radius * norm
        if not isinstance(learner, Hedge):  # whose step would take twice as long
            size *= _filled_share(arrays.scale(2 / jnp.where(width > 0, width, 1), G))

    looseness, size = width / jnp.where(size > 0, size, 1), size * unit
    too_small = (old.recent == 0) & (width > 0) & (size == 0)  # it cannot set the first scale
    is_valid = jnp.isfinite(size) & ~too_small
    is_spike = (old.recent > 0) & (size > _SPIKE_RATIO * old.recent)
    counted = jnp.where(is_spike, old.recent, size)
    new = old.after(size, counted, step, decay)
    spread = jnp.minimum(looseness * counted / jnp.where(size > 0, new.divisor, 1), 1)
    loss = arrays.scale(jnp.where(is_valid, spread / jnp.where(width > 0, width, 1), jnp.nan), G)
    return arrays.shift(loss, 0.5) if in_unit_range else loss, new


def early_weight(step: Array) -> Array:
    """It brings a self-tuned rate down sooner, so that the last parameters are less noisy."""
    return jnp.where(step <= _HEAVY_STEPS, _HEAVY_WEIGHT, jnp.ones_like(step))


def _enclosure(X: Array, products: int) -> tuple[Array, Array]:
    """The middle and the radius of an interval that holds the eigenvalues of a traceless matrix.

    For any a and b, an eigenvalue x of X gives the eigenvalue x^2 - a x - b of Y = X^2 - a X - b I.
    So a bound on those of Y confines x. Least squares makes Y small: 0 if X has two eigenvalues.
    """
    squares = arrays.inner(X, X)
    if products == 0:
        return jnp.zeros_like(squares), _root(squares)
    X_squared = arrays.square_product(X, X)
    a, b = arrays.inner(X_squared, X) / jnp.where(squares > 0, squares, 1), squares / len(X)
    middle, radius = _enclosure(arrays.shift(X_squared - arrays.scale(a, X), -b), products - 1)
    return a / 2, _root(a * a / 4 + b + middle + radius)


def _filled_share(X: Array) -> Array:
    """Nearly how much of [-1, 1] the eigenvalues span, and never more than they do.

    Each end is a mean of the eigenvalues x, with the weights (x^2 + x)^8 or (x^2 - x)^8.
    """
    X_squared, ends = arrays.square_product(X, X), []
    for weights in X_squared + X, X_squared - X:
        for _ in range(3):  # to the eighth power
            weights = arrays.square_product(weights, weights)
        total = arrays.trace(weights)
        ends.append(arrays.inner(weights, X) / jnp.where(total > 0, total, 1))
    return (ends[0] - ends[1]) / 2


def _root(x: Array) -> Array:
    """With a finite derivative at 0. NaN stays NaN."""
    return jnp.where(x <= 0, 0, jnp.sqrt(jnp.where(x <= 0, 1, x)))
