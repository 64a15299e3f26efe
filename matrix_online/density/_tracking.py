"""AdaHedge at many memories at once, for a target that moves."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matrix_online._backend.tuning import DECOMPOSITIONS, Decomposition
from matrix_online._core import fields
from matrix_online._core.learner import read_interval, read_state
from matrix_online._core.state import Block, FastPaths, Kernel, State, Update
from matrix_online._linalg.arrays import centre, inner, shift, size_of, unit_trace, weighted_sum
from matrix_online._linalg.spectral import decompose
from matrix_online._linalg.sums import Sum, before_each_round
from matrix_online._rules.ledger import Ledger, discounts, growth, in_order, read_path_length
from matrix_online.density._adahedge import AdaHedge, DiscountedState
from matrix_online.density._base import (
    Comparator,
    LearnerWithPrior,
    pairing,
    prior_or_uniform,
    rounding_in,
)
from matrix_online.density._blocks import PRIOR_HAS_NO_BLOCK, provisional_regrets
from matrix_online.density._lanes import tracking_lanes
from matrix_online.density._losses import expected_loss, regret_of
from matrix_online.density._self_tuning import gaps_of


class TrackingState(NamedTuple):
    regret: Sum  # S of the mixture, with no discount
    plays: Array  # of the copies, the shortest memory first
    copies: DiscountedState  # with the copies on the first axis
    ledger: Ledger


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Tracking(LearnerWithPrior):
    """Follows a target that moves. It has nothing to tune, and needs no loss range.

    It runs K copies of `AdaHedge` with the memories 2, 4, .., 2^(K-1) and infinity, and mixes
    their plays by fixed share, so the weight goes to the memory that has done best of late.

    `regret` and `bound` are against one fixed matrix, with no discount. `moving_bound` covers
    comparators that move, and `bound_since` covers every interval. A round costs one batch of K
    eigendecompositions; the state is O(K d^2). docs/theory/tracking.md has the proofs.

    Args:
        dim: The size d of the matrices, at least 2.
        size: The number K of copies, from 2 to 32. The default's longest finite memory is 2,048
            rounds; raise it if the target changes more slowly than that.
        prior, method: As for `AdaHedge`.

    Examples:
        >>> import matrix_online as mo
        >>> losses = 50 * [[[1, 0], [0, 0]]] + 50 * [[[0, 0], [0, 1]]]  # the best axis switches
        >>> learner = mo.Tracking(2)
        >>> state, history = mo.run(learner, losses)
        >>> print(f"{history.loss.sum():.0f} <= {learner.moving_bound(state, 1):.0f}")
        3 <= 4
    """

    size: int = fields.integer(12, low=2, high=32)
    method: Decomposition = fields.method(DECOMPOSITIONS)

    _saved_name = "Tracking"

    def _copy(self, discount: Array) -> AdaHedge:
        return AdaHedge(self.dim, prior=self.prior, discount=discount, method=self.method)

    def _start(self, dtype: np.dtype) -> tuple[Array, TrackingState]:
        W = prior_or_uniform(self.prior, self.dim, dtype).matrix
        betas = discounts(self.size, dtype)
        plays, copies = jax.vmap(lambda beta: self._copy(beta)._start(dtype))(betas)
        assert isinstance(copies, DiscountedState)
        ledger = Ledger.fresh(self.size, dtype)
        return W, TrackingState(Sum.zeros(W.shape, dtype), plays, copies, ledger)

    def _log_prior(self, state: State) -> Array:
        return state.private.copies.log_prior[0]

    def _update(self, state: State, L: Array) -> Update:
        old = state.private

        def update_copy(beta: Array, play: Array, own: DiscountedState) -> Update:
            return self._copy(beta)._update(state._replace(play=play, private=own), L)

        betas = discounts(self.size, L.dtype)
        plays, copies, _, _ = jax.vmap(update_copy)(betas, old.plays, old.copies)
        centred = centre(L)  # so that a multiple of I cannot hide the mixer's first gap
        (old_bounds, _), (new_bounds, spreads) = (self._limits(x) for x in (old.copies, copies))
        ledger = old.ledger.after(
            losses=inner(old.plays - state.play[None], centred[None]),
            loss_size=size_of(centred),
            rounds=state.rounds,
            old_bounds=old_bounds,
            new_bounds=new_bounds,
            spreads=spreads,
        )
        W = unit_trace(weighted_sum(ledger.weights(), plays))
        S = old.regret.plus(regret_of(state.play, L))
        longest = gaps_of(jax.tree.map(lambda x: x[-1], old.copies.gaps), self.dim)
        fault = longest.fault(size_of(L), W, S.total, copies.gaps.total, copies.spectrum.values)
        own = TrackingState(S, plays, copies, ledger)
        return Update(W, own, expected_loss(state.play, L), fault)

    def _limits(self, copies: DiscountedState) -> tuple[Array, Array]:
        """Each copy's bound against every comparator, and the range of its regret over them."""
        Delta, values = copies.gaps.total, copies.spectrum.values
        if self.prior is None:
            return _limits(Delta, values)
        # KL(X, U) is at most `depth`. The values are those of S + ln U / rate, not of S.
        depth = -decompose(copies.log_prior[0]).values[0] / math.log(self.dim)
        bounds, spreads = _limits(Delta, values)
        return bounds + (depth - 1) * Delta, spreads + depth * Delta

    def _guarantee(self, state: State, comparator: Comparator) -> Array:
        return state.private.ledger.moving_bound(0.0)

    def _fast_paths(self) -> FastPaths:
        if self.prior is not None:
            return FastPaths(why_no_block=PRIOR_HAS_NO_BLOCK)
        return FastPaths(
            Block(self._update_block, "one pass", matrices=self.size),
            lanes=Kernel(tracking_lanes, "lanes", self.method),
        )

    def _update_block(self, state: State, losses: Array, valid: Array) -> tuple[Update, Array]:
        """Solves the block for each copy, and then scans the ledger."""
        old, centred = state.private, centre(losses)

        def solve_copy(beta: Array, play: Array, own: DiscountedState) -> Any:
            return self._copy(beta)._solve(play, own, losses, valid)

        betas = discounts(self.size, losses.dtype)
        plays, copies, solutions = jax.vmap(solve_copy)(betas, old.plays, old.copies)
        # What each copy lost in each round, less what the block's first play would have lost.
        leads = old.plays - state.play[None]
        excess = jax.vmap(lambda L: inner(leads, L[None]))(centred) + solutions.corrections.T
        bounds, spreads = _limits(solutions.owns.gaps.total.T, solutions.values.swapaxes(0, 1))
        old_bounds = before_each_round(self._limits(old.copies)[0], bounds)
        ledger, corrections = old.ledger.after_block(
            valid, excess, size_of(centred), state.rounds, old_bounds, bounds, spreads
        )
        W = unit_trace(weighted_sum(ledger.weights(), plays))
        Rs = provisional_regrets(state.play, losses, valid)
        S = old.regret.plus(shift(Rs, corrections).sum(0))
        paid = jax.vmap(expected_loss, (None, 0))(state.play, losses) + corrections
        stands = solutions.stands.all() & jnp.isfinite(S.total).all()
        return Update(W, TrackingState(S, plays, copies, ledger), paid), stands

    def moving_bound(self, state: State, path_length: Any) -> Array:
        """The proved bound on the regret against any comparators X_1, .., X_T that move this far.

        `path_length` is the sum of the trace distances |X_{t+1} - X_t|_1 / 2. A switch adds at
        most 1 to it, so the number of switches will do. At 0 this is `bound`.

        Examples:
            >>> import matrix_online as mo
            >>> learner = mo.Tracking(2)
            >>> state, _ = mo.run(learner, [[[1, 0], [0, 0]]])
            >>> print(*(f"{learner.moving_bound(state, P):.1f}" for P in (0, 1)))
            1.0 1.5
        """
        state = read_state(self, state)
        return _moving_bound(state, read_path_length(path_length))

    def regret_since(self, state: State, earlier: State, comparator: Any = None) -> Array:
        """The regret on the rounds between two states of one run. None is their best fixed play.

        Examples:
            >>> import matrix_online as mo
            >>> learner = mo.Tracking(2)
            >>> earlier, _ = mo.run(learner, 50 * [[[1, 0], [0, 0]]])
            >>> state, _ = mo.run(learner, 50 * [[[0, 0], [0, 1]]], state=earlier)
            >>> print(f"{learner.regret_since(state, earlier):.1f}")
            1.9
        """
        return _regret_since(*read_interval(self, state, earlier, comparator))

    def bound_since(self, state: State, earlier: State, comparator: Any = None) -> Array:
        """The proved bound on `regret_since`, whatever happened before `earlier`.

        Examples:
            >>> import matrix_online as mo
            >>> learner = mo.Tracking(2)
            >>> earlier, _ = mo.run(learner, 50 * [[[1, 0], [0, 0]]])
            >>> state, _ = mo.run(learner, 50 * [[[0, 0], [0, 1]]], state=earlier)
            >>> print(f"{learner.bound_since(state, earlier):.1f}")
            2.4
        """
        return _bound_since(self, *read_interval(self, state, earlier, comparator))

    def memory_weights(self, state: State) -> Array:
        """Each memory's share of the play, the shortest memory first.

        Examples:
            >>> import matrix_online as mo
            >>> learner = mo.Tracking(2, size=4)  # the memories 2, 4, 8 and infinity
            >>> print(learner.memory_weights(learner.init()))
            [0.25 0.25 0.25 0.25]
        """
        return read_state(self, state).private.ledger.weights()


def _limits(Delta: Array, values: Array) -> tuple[Array, Array]:
    """`Tracking._limits` for the prior I/d. While Delta is 0, the regret is only rounding."""
    bounds = jnp.where(Delta > 0, 2 * Delta, jnp.maximum(values[..., -1], 0))
    return bounds, values[..., -1] - values[..., 0]


@jax.jit
def _moving_bound(state: State, path_length: Any) -> Array:
    own = state.private
    return own.ledger.moving_bound(path_length) + rounding_in(own.regret.total)


@jax.jit
def _regret_since(state: State, earlier: State, X: Array | None) -> Array:
    S = growth(state.private.regret, earlier.private.regret)
    regret = decompose(S).values[-1] if X is None else pairing(X, S)
    return in_order(regret, state, earlier)


@jax.jit
def _bound_since(learner: Tracking, state: State, earlier: State, X: Array | None) -> Array:
    now, then = state.private, earlier.private
    if X is None:  # the least regret that the best play of the interval can have had before it
        regrets = then.copies.spectrum.values[:, 0]
    else:
        regrets = jax.vmap(pairing, (None, 0))(X, then.copies.regret.total)
    slacks = learner._limits(then.copies)[0] - regrets + rounding_in(then.copies.regret.total)
    allowance = rounding_in(growth(now.regret, then.regret))
    bound = now.ledger.bound_since(then.ledger, slacks) + allowance
    return in_order(bound, state, earlier)
