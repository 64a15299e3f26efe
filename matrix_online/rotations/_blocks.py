"""A block of rounds at once, for AdaHedge and Tracking.

The sums S do not depend on the plays. So all their SVDs are one batch, and a scan does the rest.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from matrix_online._backend.transforms import varying_like
from matrix_online._core.fields import Scalar
from matrix_online._core.state import Block, FastPaths, State, Update, saturating_add
from matrix_online._linalg.arrays import scale, square_product
from matrix_online._linalg.singular import Svd, svd
from matrix_online._linalg.sums import discounted_totals, scan_in_parallel
from matrix_online.rotations._base import MovingState, RotationState, Round, resting_play
from matrix_online.rotations._group import polished
from matrix_online.rotations._pairs import Pairs

# (the sums, the round, the rounds before it, the SVD of the new S) -> (play, sums, fault)
Learn = Callable[[RotationState, Round, Array, Svd], tuple[Array, RotationState, Array]]
# (the sums, each round's M, which are valid) -> each round's SVD
Decompose = Callable[[RotationState, Array, Array], Svd]


def blocks(dim: int, learn: Learn, decompose: Decompose, copies: int = 1) -> FastPaths:
    """Only the 3 x 3 SVD is one batch on every device."""
    if dim != 3:
        return FastPaths(why_no_block="takes its rounds one by one, except for dim=3")

    def solve(state: State, losses: Pairs, valid: Array) -> tuple[Update, Array]:
        W, sums = resting_play(state), RotationState(*state.private[:3])
        frames = _frames(state, losses.motion, len(valid))
        rounds = jax.vmap(lambda pairs, F: Round.of(pairs, F, W, True))(losses, frames)
        parts = decompose(sums, scale(valid, rounds.M), valid)

        def one_round(old: Any, now: Any) -> tuple[Any, Any]:
            (W, sums, count), (seen, parts, is_valid) = old, now
            seen = seen.with_play(W)
            *new, fault = learn(sums, seen, count, parts)
            new = optax.tree.where(is_valid, (*new, saturating_add(count, is_valid)), old)
            return new, (seen.weight - seen.gain, is_valid & (fault != 0))

        start = varying_like((W, sums, state.rounds), rounds.M)
        (W, sums, _), (paid, failed) = lax.scan(one_round, start, (rounds, parts, valid))
        last = jax.tree.map(lambda x: x[-1], rounds)
        # With no valid round the runner keeps the old state, which would lose the motions.
        stands = ~failed.any() & (valid.any() | (losses.motion is None))
        return last.update(W, sums)._replace(paid=paid), stands

    return FastPaths(Block(solve, "rotations", copies))


def decomposed_sums(S: Array, terms: Array, valid: Array, discount: Scalar | None) -> Svd:
    decays = None if discount is None else jnp.where(valid, jnp.asarray(discount, S.dtype), 1)
    return jax.vmap(lambda total: svd(total, True))(discounted_totals(S, terms, decays))


def _frames(state: State, motions: Array | None, rounds: int) -> Array | None:
    """The frame after each round's motion."""
    if not isinstance(state.private, MovingState):
        return None
    F = state.private.frame
    if motions is None:
        return jnp.broadcast_to(F, (rounds, *F.shape))
    is_padding = (motions == 0).all((1, 2), keepdims=True)
    motions = jnp.where(is_padding, jnp.eye(len(F), dtype=F.dtype)[None], motions)
    product = jax.vmap(lambda early, late: polished(square_product(late, early)))
    return scan_in_parallel(product, jnp.concatenate([F[None], motions]))[1:]
