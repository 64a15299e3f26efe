"""The faster ways through a chunk of rounds, for AdaHedge and Tracking at n = 3.

The sums S do not depend on the plays. So a block takes all their SVDs in one batch, and a scan does
the rest. Only the 3 x 3 SVD is one batch on every device.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from matrix_online._backend.transforms import varying_like
from matrix_online._core.fields import Scalar
from matrix_online._core.learner import fast_paths
from matrix_online._core.state import Block, FastPaths, Kernel, State, Update, saturating_add
from matrix_online._linalg.arrays import scale, square_product
from matrix_online._linalg.singular import Svd, svd
from matrix_online._linalg.sums import Decay, scan_in_parallel
from matrix_online._rules.ledger import discounts
from matrix_online.rotations._adahedge import AdaHedge
from matrix_online.rotations._base import MovingState, RotationState, Round, resting_play
from matrix_online.rotations._geometry import reorthogonalized
from matrix_online.rotations._lanes import adahedge_lanes, tracking_lanes
from matrix_online.rotations._pairs import Pairs
from matrix_online.rotations._tracking import Tracking

# (the sums, the round, the rounds before it, the SVD of the new S) -> (play, sums, fault)
Learn = Callable[[RotationState, Round, Array, Svd], tuple[Array, RotationState, Array]]
# (the sums, each round's M, which are valid) -> each round's SVD
Decompose = Callable[[RotationState, Array, Array], Svd]
Carry = tuple[Array, RotationState, Array]  # the play, the sums and the count of rounds


_ONLY_IN_THREE = FastPaths(why_no_block="takes its rounds one by one, except for dim=3")


@fast_paths.register
def _of_adahedge(learner: AdaHedge) -> FastPaths:
    def decompose(old: RotationState, terms: Array, valid: Array) -> Svd:
        return _decomposed_sums(old.correlation.total, terms, valid, learner.discount)

    paths = FastPaths(
        _block(learner._learn, decompose), lanes=Kernel(adahedge_lanes, "lanes", "auto")
    )
    return paths if learner.dim == 3 else _ONLY_IN_THREE


@fast_paths.register
def _of_tracking(learner: Tracking) -> FastPaths:
    def decompose(sums: RotationState, terms: Array, valid: Array) -> Svd:
        totals, betas = sums.own.copies.correlation.total, discounts(learner.size, terms.dtype)
        return jax.vmap(_decomposed_sums, (0, None, None, 0), 1)(totals, terms, valid, betas)

    block = _block(learner._learn, decompose, learner.size)
    paths = FastPaths(block, lanes=Kernel(tracking_lanes, "lanes", "auto"))
    return paths if learner.dim == 3 else _ONLY_IN_THREE


def _block(learn: Learn, decompose: Decompose, copies: int = 1) -> Block:
    def solve(state: State, losses: Pairs, valid: Array) -> tuple[Update, Array]:
        W, sums = resting_play(state), RotationState(*state.private[:3])
        frames = _frames(state, losses.motion, len(valid))
        rounds = jax.vmap(lambda pairs, F: Round.of(pairs, F, W, True))(losses, frames)
        parts = decompose(sums, scale(valid, rounds.M), valid)

        def one_round(old: Carry, now: tuple[Round, Svd, Array]) -> tuple[Carry, Any]:
            (W, sums, count), (seen, parts, is_valid) = old, now
            seen = seen.with_play(W)
            *new, fault = learn(sums, seen, count, parts)
            new = optax.tree.where(is_valid, (*new, saturating_add(count, is_valid)), old)
            return new, (seen.weight - seen.gain, is_valid & (fault != 0))

        start = varying_like((W, sums, state.rounds), rounds.M)
        (W, sums, _), (paid, failed) = lax.scan(one_round, start, (rounds, parts, valid))
        last = jax.tree.map(lambda x: x[-1], rounds)
        # With no valid round the runner keeps the old state, which would lose the motions.
        succeeded = ~failed.any() & (valid.any() | (losses.motion is None))
        return last.update(W, sums)._replace(paid=paid), succeeded

    return Block(solve, "rotations", copies)


def _decomposed_sums(S: Array, terms: Array, valid: Array, discount: Scalar | None) -> Svd:
    totals = Decay.of(discount, valid, S.dtype).totals(S, terms)
    return jax.vmap(lambda total: svd(total, True))(totals)


def _frames(state: State, motions: Array | None, rounds: int) -> Array | None:
    """The frame after each round's motion."""
    if not isinstance(state.private, MovingState):
        return None
    F = state.private.frame
    if motions is None:
        return jnp.broadcast_to(F, (rounds, *F.shape))
    is_padding = (motions == 0).all((1, 2), keepdims=True)
    motions = jnp.where(is_padding, jnp.eye(len(F), dtype=F.dtype)[None], motions)
    product = jax.vmap(lambda early, late: reorthogonalized(square_product(late, early)))
    return scan_in_parallel(product, jnp.concatenate([F[None], motions]))[1:]
