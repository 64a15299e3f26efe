"""AdaHedge at many memories at once, for a target that moves."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matrix_online._backend.tuning import DECOMPOSITIONS, Decomposition
from matrix_online._core import fields
from matrix_online._core.learner import read_state
from matrix_online._core.state import State, Update
from matrix_online._linalg.arrays import centre, inner, unit_trace, weighted_sum
from matrix_online._linalg.spectral import decompose
from matrix_online._linalg.sums import Sum
from matrix_online._rules.ledger import (
    Ledger,
    discounts,
    growth,
    in_order,
    read_interval,
    read_path_length,
    rounding_in,
)
from matrix_online.density._adahedge import AdaHedge, DiscountedState
from matrix_online.density._base import Comparator, DensityLearner, pairing, uniform
from matrix_online.density._losses import Loss, expected_loss, regret_of
from matrix_online.density._self_tuning import gaps_of, size_of, underflow


class TrackingState(NamedTuple):
    regret: Sum  # S of the mixture, with no discount
    plays: Array  # of the copies, the shortest memory first
    copies: DiscountedState  # with the copies on the first axis
    ledger: Ledger


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Tracking(DensityLearner):
    """Follows a target that moves. It has nothing to tune, and needs no loss range.

    It runs K copies of `AdaHedge` with the memories 2, 4, .., 2^(K-1) and infinity, and mixes
    their plays by fixed share, so the weight goes to the memory that has done best of late.

    `regret` and `bound` are against one fixed matrix, with no discount. `moving_bound` covers
    comparators that move, and `bound_since` covers every interval. A round costs one batch of K
    eigendecompositions; the state is O(K d^2). docs/tracking.md has the proofs.

    Args:
        dim: The size d of the matrices, at least 2.
        size: The number K of copies, from 2 to 32. The default's longest finite memory is 2,048
            rounds; raise it if the target changes more slowly than that.
        method: As for `AdaHedge`.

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

    def _copy(self, discount: Array) -> AdaHedge:
        return AdaHedge(self.dim, discount=discount, method=self.method)

    def _start(self, dtype: np.dtype) -> tuple[Array, TrackingState]:
        W, betas = uniform(self.dim, dtype).matrix, discounts(self.size, dtype)
        plays, copies = jax.vmap(lambda beta: self._copy(beta)._start(dtype))(betas)
        assert isinstance(copies, DiscountedState)
        ledger = Ledger.fresh(self.size, dtype)
        return W, TrackingState(Sum.zeros(W.shape, dtype), plays, copies, ledger)

    def _update(self, state: State, loss: Loss) -> Update:
        old, L = state.private, loss.matrix()

        def update_copy(beta: Array, play: Array, own: DiscountedState) -> Update:
            return self._copy(beta)._update(state._replace(play=play, private=own), Loss(L))

        betas = discounts(self.size, L.dtype)
        plays, copies, _ = jax.vmap(update_copy)(betas, old.plays, old.copies)
        centred = centre(L)  # so that a multiple of I cannot hide the mixer's first gap
        ledger = old.ledger.after(
            losses=inner(old.plays - state.play[None], centred[None]),
            loss_size=size_of(centred),
            rounds=state.rounds,
            old_bounds=_bounds_of(old.copies),
            new_bounds=_bounds_of(copies),
            spreads=copies.spectrum.values[:, -1] - copies.spectrum.values[:, 0],
        )
        W = unit_trace(weighted_sum(ledger.weights(), plays))
        S = old.regret.plus(regret_of(state.play, L))
        W = jnp.where(jnp.isfinite(S.total).all(), W, jnp.nan)  # an overflow must show in the play
        return Update(W, TrackingState(S, plays, copies, ledger), expected_loss(state.play, L))

    def _conflict(self, state: State, loss: Loss) -> Array:
        longest = jax.tree.map(lambda x: x[-1], state.private.copies.gaps)
        return underflow(gaps_of(longest, self.dim), loss.matrix())

    def _guarantee(self, state: State, comparator: Comparator) -> Array:
        return _moving_bound(state, 0.0)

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
        return _bound_since(*read_interval(self, state, earlier, comparator))

    def memory_weights(self, state: State) -> Array:
        """Each memory's share of the play, the shortest memory first.

        Examples:
            >>> import matrix_online as mo
            >>> learner = mo.Tracking(2, size=4)  # the memories 2, 4, 8 and infinity
            >>> print(learner.memory_weights(learner.init()))
            [0.25 0.25 0.25 0.25]
        """
        return read_state(self, state).private.ledger.weights()


def _bounds_of(copies: DiscountedState) -> Array:
    """Each copy's bound against every comparator: 2 Delta, or its regret while that is rounding."""
    regrets = jnp.maximum(copies.spectrum.values[:, -1], 0)
    return jnp.where(copies.gaps.total > 0, 2 * copies.gaps.total, regrets)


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
def _bound_since(state: State, earlier: State, X: Array | None) -> Array:
    now, then = state.private, earlier.private
    if X is None:  # the least regret that the best play of the interval can have had before it
        regrets = then.copies.spectrum.values[:, 0]
    else:
        regrets = jax.vmap(pairing, (None, 0))(X, then.copies.regret.total)
    slacks = _bounds_of(then.copies) - regrets + rounding_in(then.copies.regret.total)
    allowance = rounding_in(growth(now.regret, then.regret))
    bound = now.ledger.bound_since(then.ledger, slacks) + allowance
    return in_order(bound, state, earlier)
