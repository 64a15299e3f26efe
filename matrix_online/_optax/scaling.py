"""From a gradient of any size to a loss with its eigenvalues in [0, 1].

With b the spread of a gradient's eigenvalues, the running spread is B = clip(b, decay B, 2 B), and
the gradient is divided by max(B, b). So a spike counts as one full loss, and only doubles B.

The first gradient has nothing to be compared with, and may itself be a spike. So the B that it
sets is provisional, until a later gradient comes near it. If none has by the end of a short trial,
B starts again. The state holds a provisional B with a minus sign.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from matrix_online._linalg.arrays import centre, hermitian_part, scale, shift
from matrix_online._linalg.spectral import decompose

SPIKE_RATIO = 100  # a first gradient is a spike if it is so much larger than the next ones
TRIAL_ROUNDS = 4  # several, so that one unusually small gradient does not lower B


class Scaled(NamedTuple):
    loss: Array  # NaN if the gradient is invalid, so that the learner rejects it
    running: Array  # the new B


def as_loss(grad: Array, running: Array, rounds: Array, decay: Array) -> Scaled:
    """`running` is B as the state holds it, after `rounds` accepted gradients."""
    finite = jnp.isfinite(grad).all()
    grad = jnp.where(finite, grad, 0)
    # In units of a power of two, no step below can overflow or underflow.
    exponent = jnp.frexp(jax.lax.stop_gradient(jnp.abs(grad).max()))[1]
    limit = -jnp.finfo(grad.dtype).minexp
    unit = jnp.ldexp(jnp.ones_like(running), jnp.clip(exponent, -limit, limit))
    centred = centre(hermitian_part(scale(1 / unit, grad)))
    values = decompose(centred, "auto").values
    width = values[-1] - values[0]
    spread = width * unit

    too_small = (running == 0) & (width > 0) & (spread == 0)  # it cannot set the first B
    valid = finite & jnp.isfinite(spread) & ~too_small
    running = _next_running(running, spread, rounds, decay)
    divisor = jnp.maximum(jnp.abs(running) / unit, width)
    loss = scale(1 / jnp.where(divisor > 0, divisor, 1), shift(centred, -values[0]))
    return Scaled(jnp.where(valid, loss, jnp.nan), running)


def _next_running(running: Array, spread: Array, rounds: Array, decay: Array) -> Array:
    size = jnp.abs(running)
    followed = jnp.clip(spread, decay * size, 2 * size)
    provisional = (running < 0) & (spread < size / SPIKE_RATIO)
    was_spike = provisional & (spread > 0) & (rounds >= TRIAL_ROUNDS)
    starts = (running == 0) | was_spike
    return jnp.where(starts, -spread, jnp.where(provisional, -followed, followed))
