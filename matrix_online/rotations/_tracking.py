"""AdaHedge at many memories at once, for a rotation that moves."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matrix_online._core import fields
from matrix_online._core.learner import read_interval, read_state
from matrix_online._core.state import FastPaths, State, Update
from matrix_online._linalg.arrays import inner, weighted_sum
from matrix_online._linalg.singular import Svd, svd
from matrix_online._linalg.sums import Sum
from matrix_online._rules.ledger import Ledger, discounts, growth, in_order, read_path_length
from matrix_online.rotations import _adahedge as adahedge
from matrix_online.rotations._adahedge import bound_of
from matrix_online.rotations._base import (
    RotationLearner,
    RotationState,
    Round,
    gain_of,
    in_resting_frame,
    rounding_in,
)
from matrix_online.rotations._blocks import blocks, decomposed_sums
from matrix_online.rotations._lanes import tracking_lanes, with_lanes
from matrix_online.rotations._pairs import Pairs


class TrackingState(NamedTuple):
    plays: Array  # of the copies, in the resting frame, the shortest memory first
    copies: RotationState  # of a discounted AdaHedge, with the copies on the first axis
    ledger: Ledger


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Tracking(RotationLearner):
    """Follows a rotation that drifts or jumps, with nothing to tune.

    It runs K copies of `AdaHedge` with the memories 2, 4, .., 2^(K-1) and infinity, and mixes
    their plays by fixed share, so the weight goes to the memory that has predicted best of late.

    `regret` and `bound` are against one fixed rotation, with no discount. `moving_bound` covers
    comparators that switch, and `bound_since` covers every interval. A round costs K SVDs.

    For a gyroscope and an accelerometer use `attitude`. An accelerometer's errors last many
    rounds, so the shortest memory predicts its readings best, and is the worst estimate.

    Args:
        dim: The dimension n, at least 2.
        size: The number K of copies, from 2 to 32. The default's longest finite memory is 2,048
            rounds; raise it if the rotation changes more slowly than that.
        motion: Whether rounds may bring a known motion; see `Pairs`.

    Examples:
        >>> import matrix_online as mo
        >>> learner = mo.rotations.Tracking(2)
        >>> state, _ = mo.run(learner, (100 * [[1, 0]], 90 * [[1, 0]] + 10 * [[0, 1]]))
        >>> print(learner.rotation(state).round().astype(int))
        [[ 0 -1]
         [ 1  0]]

    Reference:
        docs/theory/tracking.md has the proofs. Fixed share is from Herbster and Warmuth, "Tracking
        the Best Expert" (1998).
    """

    size: int = fields.integer(12, low=2, high=32)

    _saved_name = "rotations.Tracking"
    _plays_in_hull = True

    def _start(self, dtype: np.dtype) -> tuple[Array, Any]:
        W = jnp.zeros((self.dim, self.dim), dtype)
        own = adahedge.first_state(self.dim, dtype, discounted=True)
        copy = RotationState(Sum.zeros(W.shape, dtype), Sum.zeros((), dtype), own)
        plays, copies = jax.vmap(lambda: (W, copy), axis_size=self.size)()
        return self._starting_at(W, TrackingState(plays, copies, Ledger.fresh(self.size, dtype)))

    def _update(self, state: State, loss: Pairs) -> Update:
        seen = self._observe(state, loss)
        return seen.update(*self._learn(state.private, seen, state.rounds))

    def _learn(
        self, sums: RotationState, seen: Round, rounds: Array, parts: Svd | None = None
    ) -> tuple[Array, RotationState, Array]:
        old, betas = sums.own, discounts(self.size, seen.W.dtype)

        def update_copy(beta: Array, W: Array, copy: RotationState, parts: Svd | None) -> Any:
            return adahedge.learn(copy, seen.with_play(W), beta, parts)

        plays, copies = jax.vmap(update_copy)(betas, old.plays, old.copies, parts)
        values = copies.own.parts.values
        ledger = old.ledger.after(
            losses=inner(seen.W[None] - old.plays, seen.M[None]),
            loss_size=copies.own.largest_weight[0],
            rounds=rounds,
            old_bounds=bound_of(old.copies.own),
            new_bounds=bound_of(copies.own),
            spreads=values.sum(-1) - _least_gain(values),
        )
        W = weighted_sum(ledger.weights(), plays)
        fault = adahedge.fault_of(old.copies.own.gaps.total[-1], seen, W, copies.own)
        return W, seen.added_to(sums)._replace(own=TrackingState(plays, copies, ledger)), fault

    def _guarantee(self, state: State, comparator: Array) -> Array:
        return state.private.own.ledger.moving_bound(0.0)

    def _fast_paths(self) -> FastPaths:
        def decompose(sums: RotationState, terms: Array, valid: Array) -> Svd:
            totals, betas = sums.own.copies.correlation.total, discounts(self.size, terms.dtype)
            return jax.vmap(decomposed_sums, (0, None, None, 0), 1)(totals, terms, valid, betas)

        paths = blocks(self.dim, self._learn, decompose, self.size)
        return with_lanes(paths, self.dim, tracking_lanes)

    def moving_bound(self, state: State, path_length: Any) -> Array:
        """The proved bound on the regret against rotations R_1, .., R_T that switch so often.

        `path_length` counts the rounds in which R changes, by any angle, beyond the known motion.
        At 0 this is `bound`.

        Examples:
            >>> import matrix_online as mo
            >>> learner = mo.rotations.Tracking(2)
            >>> state, history = mo.run(learner, (100 * [[1, 0]], 50 * [[1, 0]] + 50 * [[0, 1]]))
            >>> print(bool(history.loss.sum() <= learner.moving_bound(state, 1) < 10))
            True
        """
        state = read_state(self, state)
        return _moving_bound(state, read_path_length(path_length))

    def regret_since(self, state: State, earlier: State, comparator: Any = None) -> Array:
        """The regret on the rounds between two states of one run. None is their best rotation.

        With a known motion, the comparator is the attitude at `state`.

        Examples:
            >>> import matrix_online as mo
            >>> learner = mo.rotations.Tracking(2)
            >>> earlier = learner.init()
            >>> state, _ = learner.step(earlier, ([1, 0], [0, 1]))
            >>> print(f"{learner.regret_since(state, earlier):.1f}")
            1.0
        """
        return _regret_since(*read_interval(self, state, earlier, comparator))

    def bound_since(self, state: State, earlier: State, comparator: Any = None) -> Array:
        """The proved bound on `regret_since`, whatever happened before `earlier`.

        Examples:
            >>> import matrix_online as mo
            >>> learner = mo.rotations.Tracking(2)
            >>> earlier, _ = mo.run(learner, (50 * [[1, 0]], 50 * [[1, 0]]))
            >>> state, _ = mo.run(learner, (50 * [[1, 0]], 50 * [[0, 1]]), state=earlier)
            >>> regret = learner.regret_since(state, earlier)
            >>> print(bool(regret <= learner.bound_since(state, earlier) < 10))
            True
        """
        return _bound_since(*read_interval(self, state, earlier, comparator))

    def memory_weights(self, state: State) -> Array:
        """Each memory's share of the play, the shortest memory first.

        Examples:
            >>> import matrix_online as mo
            >>> learner = mo.rotations.Tracking(3, size=4)  # the memories 2, 4, 8 and infinity
            >>> print(learner.memory_weights(learner.init()))
            [0.25 0.25 0.25 0.25]
        """
        return read_state(self, state).private.own.ledger.weights()


def _least_gain(values: Array) -> Array:
    """The least <R, S> over rotations, from the signed singular values along the last axis.

    It is minus the best gain of -S. For odd n, negating S changes the sign of the last value.
    """
    last = values[..., -1] if values.shape[-1] % 2 == 0 else -values[..., -1]
    return -(values[..., :-1].sum(-1) + last)


@jax.jit
def _moving_bound(state: State, path_length: Any) -> Array:
    S, own = state.private.correlation.total, state.private.own
    return own.ledger.moving_bound(path_length) + rounding_in(svd(S, True).values)


@jax.jit
def _regret_since(state: State, earlier: State, comparator: Array | None) -> Array:
    S = growth(state.private.correlation, earlier.private.correlation)
    gains = growth(state.private.gains, earlier.private.gains)
    regret = gain_of(in_resting_frame(state, comparator), S) - gains
    return in_order(regret, state, earlier)


@jax.jit
def _bound_since(state: State, earlier: State, comparator: Array | None) -> Array:
    then, R = earlier.private.own, in_resting_frame(state, comparator)
    copies, values = then.copies, then.copies.own.parts.values
    # The interval's best rotation is unknown, so assume the least gain that any had before it.
    gains = _least_gain(values) if R is None else inner(R[None], copies.correlation.total)
    slacks = bound_of(copies.own) - (gains - copies.gains.total) + rounding_in(values)
    S = growth(state.private.correlation, earlier.private.correlation)
    bound = state.private.own.ledger.bound_since(then.ledger, slacks)
    return in_order(bound + rounding_in(svd(S, True).values), state, earlier)
