"""What following a moving target needs, whatever kind of matrix is played.

K copies of a learner have the memories 2, 4, .., 2^(K-1) and infinity, and fixed share mixes their
plays. Each copy must bound its own discounted regret. docs/tracking.md has the proofs.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from matrix_online._backend.dtypes import epsilon, real_dtype
from matrix_online._backend.transforms import is_traced
from matrix_online._core.learner import Learner, read_query, read_state
from matrix_online._core.state import State
from matrix_online._inputs import arguments
from matrix_online._linalg.sums import Sum
from matrix_online._rules.mixers import FixedShareMixer


def discounts(size: int, dtype: DTypeLike) -> Array:
    """1 - 1 / memory for each copy, the shortest memory first."""
    return jnp.asarray(np.append(1 - 0.5 ** np.arange(1, size), 1), real_dtype(dtype))


class Ledger(NamedTuple):
    """The weights of the copies, and the two numbers a copy that the bounds are made of."""

    mixer: FixedShareMixer
    costs: Sum  # A_k: the mixture's regret against copy k, plus all that k's bound has gained
    spreads: Array  # H_k: the most that copy k's regret has differed between two comparators

    @classmethod
    def fresh(cls, size: int, dtype: DTypeLike) -> "Ledger":
        real = real_dtype(dtype)
        mixer = FixedShareMixer.fresh(size, real)
        return cls(mixer, Sum.zeros((size,), real), jnp.zeros(size, real))

    def weights(self) -> Array:
        return self.mixer.weights()

    def after(
        self,
        losses: Array,
        loss_size: Array,
        rounds: Array,
        old_bounds: Array,
        new_bounds: Array,
        spreads: Array,
    ) -> "Ledger":
        """The ledger after a round.

        Args:
            losses: What each copy lost, less any one number; the mixture's loss rounds least.
            loss_size, rounds: As for `FixedShareMixer.after`.
            old_bounds, new_bounds: Each copy's bound against every comparator, before the round
                and after it (and after shrinking).
            spreads: The range of each copy's discounted regret over the comparators, now.
        """
        regrets = (self.weights() * losses).sum() - losses
        gained = new_bounds / discounts(len(losses), losses.dtype) - old_bounds
        return Ledger(
            self.mixer.after(regrets, loss_size, rounds),
            self.costs.plus(regrets + gained),
            jnp.maximum(self.spreads, spreads),
        )

    def moving_bound(self, path_length: Any) -> Array:
        """min_k A_k + P H_k. A traced P below 0 gives NaN."""
        P = jnp.asarray(path_length, self.spreads.dtype)
        return jnp.where(P >= 0, (self.costs.total + P * self.spreads).min(), jnp.nan)

    def bound_since(self, earlier: "Ledger", slacks: Array) -> Array:
        """`slacks` is each copy's bound less its discounted regret, at the earlier time."""
        return (growth(self.costs, earlier.costs) + slacks).min()


def growth(now: Sum, earlier: Sum) -> Array:
    """What a sum has gained. With the compensation, a short interval of a long run stays exact."""
    return (now.total - earlier.total) - (now.excess - earlier.excess)


def rounding_in(S: Array) -> Array:
    """An allowance for the rounding in a regret that is read from S: 8 eps times its norm.

    On a constant loss a discounted bound decays to almost 0, and S stays large.
    """
    return 8 * epsilon(S.dtype) * jnp.abs(S).sum(-1).max(-1)


def read_path_length(value: Any) -> Any:
    return arguments.number("path_length", value, "finite and at least 0", lambda x: x >= 0)


def read_interval(
    learner: Learner, state: State, earlier: State, comparator: Any
) -> tuple[State, State, Any]:
    """Two states of one run, and the comparator."""
    state, comparator = read_query(learner, state, comparator)
    earlier = read_state(learner, earlier)
    if earlier.play.dtype != state.play.dtype:
        raise TypeError(
            f"earlier is {earlier.play.dtype} and state is {state.play.dtype}, "
            "but both must come from the same run."
        )
    if not is_traced(state.rounds, earlier.rounds) and earlier.rounds > state.rounds:
        raise ValueError(
            f"earlier has played {earlier.rounds} rounds and state only {state.rounds}: "
            "pass the later state first."
        )
    return state, earlier, comparator


def in_order(value: Array, state: State, earlier: State) -> Array:
    """`value`, or NaN if traced states came in the wrong order."""
    return jnp.where(earlier.rounds <= state.rounds, value, jnp.nan)
