"""A block of Squint or iProd rounds, solved at once.

Later rounds depend on a play only through one number, the loss tr(WL) that it paid. A sweep takes
a guess of those numbers, forms every exponent of the block by a running sum, exponentiates them in
one batch, and computes a better guess from the plays. Round t is exact after t sweeps, so the only
fixed point of this iteration is the answer of the scan.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from matrix_online._backend.dtypes import epsilon
from matrix_online._backend.transforms import varying_like
from matrix_online._core.state import State, Update
from matrix_online._linalg import arrays
from matrix_online._linalg.gibbs import gibbs_states
from matrix_online._linalg.sums import Decay, before_each_round, totals_of
from matrix_online._rules.rates import Rates
from matrix_online.density._losses import expected_loss
from matrix_online.density._squint import SecondOrderState, Squint, Sums

_MOST_SWEEPS = 40
_SCALAR_PASSES = 8


class _Sweep(NamedTuple):
    """One pass over the block, made from a guess of what each round paid."""

    play: Array  # after the last round
    added: Sums  # what the block adds to the sums
    log_partitions: Array
    paid: Array  # the guess
    better: Array  # the next guess
    converged: Array
    sweeps: Array


def solve_by_sweeps(
    learner: Squint, state: State, losses: Array, valid: Array
) -> tuple[Update, Array]:
    play, (sums, log_prior, _) = state.play, state.private
    mixture = Rates.of(learner.grid, play.dtype)
    rates, log_weights = mixture.eta, mixture.log_weights
    decay = Decay.of(learner.discount, valid, rates.dtype)
    kept = decay.over(decay.counts)  # the share of the old sums that is left
    added_shares = jnp.where(valid, decay.factor, 0)
    first_guess = jax.vmap(expected_loss, (None, 0))(play, losses)

    def accumulate(per_round: Array) -> Array:
        return decay.running_sums(arrays.scale(added_shares, per_round))

    def improve(paid: Array, rate_losses: Array, log_terms: Array) -> Array:
        """Better guesses from a scalar model, in which each rate keeps its Gibbs states.

        A change in a guess mostly reweights the rates, so this saves most of the sweeps.
        """

        def gains(guess: Array) -> Array:
            return learner._rule.gain(rates[None, :] * (guess[:, None] - rate_losses))

        def reweight(_: Array, guess: Array) -> Array:
            moved = accumulate(gains(guess) - gains(paid))
            log_shares = log_terms + before_each_round(jnp.zeros_like(rates), moved)
            return (jax.nn.softmax(log_shares) * rate_losses).sum(-1)

        return lax.fori_loop(0, _SCALAR_PASSES, reweight, paid)

    def sweep(last: _Sweep) -> _Sweep:
        paid = last.better
        added = jax.tree.map(accumulate, jax.vmap(learner._terms)(losses, paid))
        totals = jax.tree.map(
            lambda new, old: new + arrays.scale(kept, old[None]), added, totals_of(sums)
        )
        stack = jax.vmap(learner._exponents, (0, None))(totals, log_prior)
        states, log_partitions = jax.tree.map(
            lambda x: x.reshape(*stack.shape[:2], *x.shape[1:]),
            gibbs_states(lax.collapse(stack, 0, 2), learner.method, is_block=True),
        )
        log_terms = log_weights[None, :] + log_partitions
        # The states after round t meet the loss of round t + 1.
        # The first round's loss is known, so every rate is given that one.
        met = jax.vmap(jax.vmap(expected_loss, (0, None)))(states[:-1], losses[1:])
        rate_losses = jnp.concatenate([jnp.full_like(rates, first_guess[0])[None], met])
        better = improve(paid, rate_losses, before_each_round(log_weights, log_terms))

        weights = jax.nn.softmax(log_terms)
        # A Gibbs state is only as exact as eps times its exponent, so more sweeps cannot do better.
        noise = (weights * jnp.abs(stack).max((-2, -1))).sum(-1).max()
        tolerance = epsilon(paid.dtype) * (4 + noise / 2)
        return _Sweep(
            play=arrays.unit_trace(arrays.weighted_sum(weights[-1], states[-1])),
            added=jax.tree.map(lambda x: x[-1], added),
            log_partitions=log_partitions[-1],
            paid=paid,
            better=better,
            converged=(jnp.abs(better - paid) <= tolerance).all(),
            sweeps=last.sweeps + 1,
        )

    start = _Sweep(
        play=play,
        added=jax.tree.map(jnp.zeros_like, totals_of(sums)),
        log_partitions=jnp.zeros_like(rates),
        paid=first_guess,
        better=first_guess,
        converged=jnp.array(False),
        sweeps=jnp.int32(0),
    )
    end = lax.while_loop(
        lambda last: ~last.converged & (last.sweeps < _MOST_SWEEPS),
        sweep,
        varying_like(start, first_guess),
    )
    sums = jax.tree.map(lambda new, old: old.times(kept[-1]).plus(new), end.added, sums)
    private = SecondOrderState(sums, log_prior, end.log_partitions)
    return Update(end.play, private, end.paid), end.converged
