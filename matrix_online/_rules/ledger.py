"""What following a moving target needs, whatever kind of matrix is played.

K copies of a learner have the memories 2, 4, .., 2^(K-1) and infinity, and fixed share mixes their
plays. Each copy must bound its own discounted regret. docs/theory/tracking.md has the proofs.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.typing import DTypeLike

from matrix_online._backend.dtypes import real_dtype
from matrix_online._backend.transforms import varying_like
from matrix_online._core.state import saturating_add
from matrix_online._linalg.sums import Sum, running_count
from matrix_online._rules.mixers import FixedShareMixer


def discounts(size: int, dtype: DTypeLike) -> Array:
    """1 - 1 / memory for each copy, the shortest memory first."""
    return jnp.asarray(np.append(1 - 0.5 ** np.arange(1, size), 1), real_dtype(dtype))


class Ledger(NamedTuple):
    """The weights of the copies, and for each copy the sums A_k and H_k that the bounds need."""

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
        # The mixer's D never falls, so one huge loss would freeze its weights. It sees no regret
        # beyond D, or at first beyond a copy's bound. The costs sum the true regrets.
        D, size = self.mixer.gaps.total, jnp.abs(regrets).max()
        limit = jnp.where(D > 0, D, old_bounds[-1])
        is_beyond = size > limit
        clip = jnp.where(is_beyond, limit / jnp.where(is_beyond, size, 1), 1)
        return Ledger(
            self.mixer.after(clip * regrets, clip * loss_size, rounds),
            self.costs.plus(regrets + gained),
            jnp.maximum(self.spreads, spreads),
        )

    def after_block(
        self,
        valid: Array,
        losses: Array,
        loss_sizes: Array,
        rounds: Array,
        old_bounds: Array,
        new_bounds: Array,
        spreads: Array,
    ) -> tuple["Ledger", Array]:
        """`after` for each valid round in turn, and what the mixture lost in each.

        `rounds` and `old_bounds` are those of the first. The others have a row for each round.
        """

        def one_round(old: tuple[Ledger, Array], now: Any) -> tuple[Any, Array]:
            (ledger, old_bounds), (is_valid, losses, size, rounds, bounds, spreads) = old, now
            mixed = (ledger.weights() * losses).sum()
            new = ledger.after(losses - mixed, size, rounds, old_bounds, bounds, spreads), bounds
            return optax.tree.where(is_valid, new, old), jnp.where(is_valid, mixed, 0)

        counts = saturating_add(rounds, running_count(valid) - 1)
        rows = valid, losses, loss_sizes, counts, new_bounds, spreads
        (ledger, _), paid = lax.scan(one_round, varying_like((self, old_bounds), losses), rows)
        return ledger, paid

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
