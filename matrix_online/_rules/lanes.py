"""The call to `kernel/lanes/`, which plays K copies of AdaHedge with a round in each vector lane.

The kernel checks the losses and updates the sums. It forms no play, so a learner ends each chunk
with one ordinary decomposition.
"""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from matrix_online._backend import kernel
from matrix_online._backend.dtypes import real_dtype
from matrix_online._core.state import Outcome, State
from matrix_online._linalg.sums import Sum
from matrix_online._rules.ledger import Ledger
from matrix_online._rules.mixers import FixedShareMixer


class Rule(enum.IntEnum):
    """The numbers of `Rule` in `kernel/lanes/recursion.h`."""

    ADAHEDGE = 0
    OPTIMISTIC = 1
    HEDGE = 2


class Sums(NamedTuple):
    """What the kernel updates; None if a learner lacks it. Copies are on the first axis."""

    matrices: Sum  # the S of each copy, and last that of their mixture
    gains: Sum | None = None  # likewise, for rotations
    gaps: Sum | None = None  # Delta
    signed_gaps: Sum | None = None
    largest_losses: Array | None = None  # with these, Delta has a floor
    lean: Array | None = None  # Optimistic's hint, or minus the logarithm of Hedge's prior
    ledger: Ledger | None = None


def play(
    state: State,
    sums: Sums,
    losses: Array,
    count: Array,
    finish: Callable[[Sums, Array], tuple[Array, Any]],
    *,
    rule: Rule = Rule.ADAHEDGE,
    discounts: Any = 1,
    loss_range: tuple[Any, Any, Any] = (0, 1, 0),
    tolerance: Any = 0,
    rates: Array | None = None,
    weights: Array | None = None,
    faults: Array | None = None,
) -> tuple[State, Outcome]:
    """Plays the first `count` of a stack of matrices.

    Args:
        finish: From the new sums and the number of accepted rounds, the play and the private state.
        discounts: One for each copy.
        loss_range: Its origin, width and bottom, for Hedge.
        tolerance: For rounding in a loss: in widths for Hedge, or else relative to the loss.
        rates: Hedge's rate after each number of accepted rounds, from 0 to `len(losses)`.
        weights, faults: For rotations, whose rounds come checked: each loss is the sum of y x^T.
    """
    real = real_dtype(state.play.dtype)
    nothing = np.zeros(0, real)

    def array(value: Any) -> Any:
        """A `Sum` goes as one array, and None as an empty one."""
        return nothing if value is None else jnp.stack(value) if isinstance(value, Sum) else value

    ledger = sums.ledger
    # In the order of `LaneArrays` in `kernel/lanes/blocks.h`.
    constants = {
        "losses": losses,
        "count": count,
        "range": jnp.stack([jnp.asarray(x, real) for x in (*loss_range, tolerance)]),
        "discounts": jnp.asarray(discounts, real).reshape(-1),
        "play": state.play,
        "rates": rates,
        "weights": weights,
        "faults": faults,
    }
    old = {
        "lean": state.play if sums.lean is None else sums.lean,  # it tells the kernel the shape
        "rounds": state.rounds,
        "rejected": state.rejected,
        "matrices": sums.matrices,
        "gains": sums.gains,
        "gaps": sums.gaps,
        "signed_gaps": sums.signed_gaps,
        "largest_losses": sums.largest_losses,
        "log_weights": ledger and ledger.mixer.log_weights,
        "mixer_gaps": ledger and ledger.mixer.gaps,
        "costs": ledger and ledger.costs,
        "spreads": ledger and ledger.spreads,
    }
    arrays = [array(value) for value in old.values()]
    *results, accepted, paid, found = kernel.call(
        "lanes",
        [*map(array, constants.values()), *arrays],
        [*arrays, state.rounds, *Outcome.blank(len(losses), state)],
        rule=np.int32(rule),
        rotations=weights is not None,
        discounted=sums.largest_losses is not None,
    )
    new: dict[str, Any] = {
        name: None if like is None else Sum(*result) if isinstance(like, Sum) else result
        for (name, like), result in zip(old.items(), results, strict=True)
    }
    mixer = FixedShareMixer(new["log_weights"], new["mixer_gaps"])
    new["ledger"] = ledger and Ledger(mixer, new["costs"], new["spreads"])
    ending = finish(Sums(*(new[name] for name in Sums._fields)), accepted)
    W, private = optax.tree.where(accepted > 0, ending, (state.play, state.private))
    return State(W, new["rounds"], new["rejected"], private), Outcome(paid, found)


def as_copies(tree: Any) -> Any:
    """The arrays of a learner, as those of a stack of one copy."""
    return jax.tree.map(lambda x: x[None], tree)


def only_copy(tree: Any) -> Any:
    return jax.tree.map(lambda x: x[0], tree)


def with_mixture(copies: Sum, mixture: Sum) -> Sum:
    """The sums of the copies, and then that of their mixture."""
    return jax.tree.map(lambda many, one: jnp.concatenate([many, one[None]]), copies, mixture)


def split_mixture(sums: Sum) -> tuple[Sum, Sum]:
    return Sum(sums.total[:-1], sums.excess[:-1]), Sum(sums.total[-1], sums.excess[-1])
