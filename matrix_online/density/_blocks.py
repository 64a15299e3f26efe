"""A block of rounds at once, for learners whose play is a function of S with its eigenvectors.

A play moves S only by a multiple of I. So the regret matrices are summed as if the play stood
still, and all those *provisional* sums are decomposed in one batch. A scan then takes the learner's
rule through the rounds. It keeps each play in the basis of its sum, so it takes no product.
"""

import functools
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from matrix_online._backend.transforms import varying_like
from matrix_online._backend.tuning import Method
from matrix_online._core.faults import unless_finite
from matrix_online._core.fields import Scalar
from matrix_online._core.state import State, Update, saturating_add
from matrix_online._linalg import arrays
from matrix_online._linalg.gibbs import exact_gibbs_states
from matrix_online._linalg.spectral import Spectrum
from matrix_online._linalg.sums import Decay, Sum, before_each_round
from matrix_online._linalg.tempered import Eigenbasis, Gibbs
from matrix_online._rules.gaps import is_too_small
from matrix_online._rules.ledger import discounts
from matrix_online._rules.rates import Rates
from matrix_online.density import _shared_squint as shared
from matrix_online.density._adahedge import AdaHedge
from matrix_online.density._hedge import Hedge
from matrix_online.density._losses import Hinted, expected_loss, regret_of
from matrix_online.density._optimistic import Optimistic
from matrix_online.density._shared_squint import SharedSquint
from matrix_online.density._tracking import Tracking
from matrix_online.density._tuning import SelfTuning, Tuning


class Seen(NamedTuple):
    """What a rule sees of a round. Each tuple has an item for S, and with hints one for S - H."""

    bases: tuple[Eigenbasis, ...]  # of the provisional sums after the round
    offset: Array  # the true sums are those, plus so many times I
    loss_size: Array
    correction: Array  # the true regret matrix is the provisional one, plus so many times I
    regret: Array  # the provisional one, in the first basis
    old_gains: Array  # what it comes to under each of the last plays

    def gibbs(self, temperature: Array) -> Gibbs:
        found = self.bases[0].gibbs_in_basis(temperature)
        return found._replace(soft_maximum=found.soft_maximum + self.offset)


Numbers = TypeVar("Numbers")  # what a learner keeps beside S, such as its `Tuning`
# (the learner's numbers, the round) -> (the new numbers, a play in each basis, any record)
# The last of those plays is the one that is played.
Rule = Callable[[Numbers, Seen], tuple[Numbers, Array, Any]]
Carry = tuple[Numbers, Array, Array]  # the numbers, the plays and the offset


class Solution(NamedTuple, Generic[Numbers]):
    numbers: Numbers
    regret: Sum  # S
    last_bases: tuple[Eigenbasis, ...]
    offset: Array  # from those to S
    succeeded: Array  # false if a round may have overflowed or underflowed
    # These have a row for each round.
    corrections: Array  # the true loss, less that of the block's first play
    paid: Array
    records: Any


def solve(
    rule: Rule[Numbers],
    numbers: Numbers,
    S: Sum,
    plays: Array,
    losses: Array,
    valid: Array,
    method: Method,
    discount: Scalar | None = None,
    hints: Array | None = None,
) -> Solution[Numbers]:
    """Plays the valid rounds. `plays` has the one that `rule` would give for each basis."""
    Rs = provisional_regrets(plays[-1], losses, valid)
    decay = Decay.of(discount, valid, Rs.dtype)
    kept, added = decay.kept_before_each_round(), decay.running_sums(Rs)
    totals = jax.vmap(lambda kept, added: S.times(kept).plus(added))(kept, added)
    stacks = [totals] if hints is None else [totals, totals.plus(-arrays.centre(hints))]
    bases = tuple(map(jax.vmap(lambda A: Eigenbasis.of(A, method)), stacks))

    # A round meets the plays of the last valid one, which are in its bases. Row 0 is the start.
    last_valid = lax.cummax(jnp.where(valid, jnp.arange(1, len(valid) + 1, dtype=jnp.int32), 0))
    earlier = before_each_round(jnp.int32(0), last_valid)
    identity = jnp.eye(len(S.total), dtype=Rs.dtype)
    old_vectors = [jnp.concatenate([identity[None], basis.vectors])[earlier] for basis in bases]
    old_Rs = jnp.stack([_turned(Rs, vectors) for vectors in old_vectors], 1)

    def one_round(old: Carry[Numbers], now: Any) -> tuple[Carry[Numbers], Any]:
        (numbers, plays, offset), (bases, old_R, R, size, is_valid) = old, now
        gains = arrays.inner(plays, old_R)
        correction = -gains[-1]
        seen = Seen(bases, offset + correction, size, correction, R, gains)
        numbers, plays, record = rule(numbers, seen)
        new = optax.tree.where(is_valid, (numbers, plays, decay.factor * seen.offset), old)
        return new, (correction, record)

    sizes = arrays.size_of(losses)
    start = varying_like((numbers, plays, jnp.zeros_like(decay.factor)), totals)
    rows = bases, old_Rs, _turned(Rs, bases[0].vectors), sizes, valid
    (numbers, _, offset), (corrections, records) = lax.scan(one_round, start, rows)

    last_bases = jax.tree.map(lambda x: x[last_valid[-1] - 1], bases)
    last_bases = tuple(x._replace(unit=x.unit * decay.factor) for x in last_bases)
    left = decay.factor * decay.over(decay.counts[-1] - decay.counts)  # of each round, at the end
    added = arrays.scale(left, arrays.shift(Rs, corrections)).sum(0)
    S = S.times(decay.over(decay.counts[-1])).plus(added)
    # A round that may underflow or overflow must be accepted or rejected on its own.
    extremes = [basis.unit[:, None] * basis.values for basis in bases]
    succeeded = ~is_too_small(sizes).any() & (unless_finite(extremes, numbers, S) == 0)
    paid = jax.vmap(expected_loss, (None, 0))(plays[-1], losses) + corrections
    return Solution(numbers, S, last_bases, offset, succeeded, corrections, paid, records)


def provisional_regrets(play: Array, losses: Array, valid: Array) -> Array:
    """Each regret matrix if the play stood still, and 0 for a round that is not valid."""
    return arrays.scale(valid, jax.vmap(regret_of, (None, 0))(play, losses))


def _turned(matrices: Array, vectors: Array) -> Array:
    return arrays.square_product(arrays.adjoint(vectors), arrays.square_product(matrices, vectors))


def adahedge(learner: AdaHedge, state: State, losses: Array, valid: Array) -> tuple[Update, Array]:
    old = state.private
    W, block = _adahedge(learner, losses, valid, learner.discount, state.play, old.regret, old.gaps)
    private = old._replace(regret=block.regret, gaps=block.numbers)
    return Update(W, private, block.paid), block.succeeded


def _adahedge(
    learner: SelfTuning,
    losses: Array,
    valid: Array,
    discount: Scalar | None,
    W: Array,
    S: Sum,
    gaps: Tuning,
) -> tuple[Array, Solution[Tuning]]:
    def rule(gaps: Tuning, seen: Seen) -> tuple[Tuning, Array, Any]:
        gaps, gibbs = gaps.retuned(seen.gibbs, learner.dim, seen.loss_size, discount)
        return gaps, _once_started(gaps, gibbs.play[None]), (gaps, gibbs.spread)

    block = solve(rule, gaps, S, W[None], losses, valid, learner.method, discount)
    return _last_plays(block, W)[0], block


def optimistic(
    learner: Optimistic, state: State, losses: Hinted, valid: Array
) -> tuple[Update, Array]:
    def rule(gaps: Tuning, seen: Seen) -> tuple[Tuning, Array, None]:
        def trapezoid(unhinted: Array) -> Array:
            return seen.correction + (seen.old_gains[0] + arrays.inner(unhinted, seen.regret)) / 2

        gaps, plain = gaps.retuned(seen.gibbs, learner.dim, seen.loss_size, trapezoid=trapezoid)
        hinted = seen.bases[1].gibbs_in_basis(gaps.play_temperature(learner.dim))
        return gaps, _once_started(gaps, jnp.stack([plain.play, hinted.play])), None

    old, (Ls, hints) = state.private, losses
    plays = jnp.stack([old.unhinted, state.play])
    block = solve(rule, old.gaps, old.regret, plays, Ls, valid, learner.method, hints=hints)
    unhinted, W = _last_plays(block, state.play)
    private = old._replace(regret=block.regret, gaps=block.numbers, unhinted=unhinted)
    return Update(W, private, block.paid), block.succeeded


def tracking(learner: Tracking, state: State, losses: Array, valid: Array) -> tuple[Update, Array]:
    """Solves the block for each copy, and then scans the ledger."""
    old, centred = state.private, arrays.centre(losses)
    betas = discounts(learner.size, losses.dtype)
    solve_copy = functools.partial(_adahedge, learner, losses, valid)
    plays, block = jax.vmap(solve_copy)(betas, *old.copies)
    gaps, spreads = jax.tree.map(lambda x: x.swapaxes(0, 1), block.records)
    # What each copy lost in each round, less what the block's first play would have lost.
    leads = old.copies.play - state.play[None]
    excess = jax.vmap(lambda L: arrays.inner(leads, L[None]))(centred) + block.corrections.T
    ledger, corrections = old.ledger.after_block(
        valid,
        excess,
        arrays.size_of(centred),
        state.rounds,
        old.copies.gaps.worst_bound(None),
        gaps.worst_bound(None),
        betas[None] * spreads,
    )
    W = arrays.unit_trace(arrays.weighted_sum(ledger.weights(), plays))
    regrets = arrays.shift(provisional_regrets(state.play, losses, valid), corrections)
    S = old.regret.plus(regrets.sum(0))
    paid = jax.vmap(expected_loss, (None, 0))(state.play, losses) + corrections
    copies = old.copies._make((plays, block.regret, block.numbers))
    private = old._replace(regret=S, copies=copies, ledger=ledger)
    return Update(W, private, paid), block.succeeded.all() & (unless_finite(S, ledger) == 0)


def hedge(learner: Hedge, state: State, matrices: Array, valid: Array) -> tuple[Update, Array]:
    """The plays do not depend on multiples of I in S, so they are one batch of Gibbs states."""
    old, dtype = state.private, state.play.dtype
    regrets = provisional_regrets(state.play, matrices, valid)
    decay = Decay.of(None, valid, dtype)
    totals, counts = decay.totals(old.regret.total, regrets), decay.counts
    rate_after = jax.vmap(lambda rounds: learner._rate(rounds, dtype))
    exponents = arrays.scale(rate_after(saturating_add(state.rounds, counts)), totals)
    after = exact_gibbs_states(old.log_prior[None] + exponents, learner.method, is_block=True)
    plays = before_each_round(state.play, after)

    # The valid rounds use the next counts[-1] rates, wherever in the block they fall.
    new = learner._with_rates_used(old, learner._next_rates(state, len(valid)), counts[-1])
    added = arrays.scale(valid, jax.vmap(regret_of)(plays, matrices)).sum(0)
    new = new._replace(regret=old.regret.plus(added))
    paid = jax.vmap(expected_loss)(plays, matrices)
    return Update(after[-1], new, paid), jnp.array(True)


def shared_squint(
    learner: SharedSquint, state: State, losses: Array, valid: Array
) -> tuple[Update, Array]:
    old, rates = state.private, Rates.of(learner.grid, state.play.dtype)

    def rule(V: Array, seen: Seen) -> tuple[Array, Array, None]:
        (basis,) = seen.bases
        values = basis.unit * basis.values + seen.offset
        V = shared.shared_variance(rates, values, V)
        play = jnp.diag(shared.shares_of(rates, values, V).sum(0))
        return V, play.astype(losses.dtype)[None], None

    block = solve(rule, old.clock, old.regret, state.play[None], losses, valid, learner.method)
    S = block.regret.total
    (basis,) = block.last_bases
    spectrum = Spectrum(basis.unit * basis.values + block.offset, basis.vectors)
    W = shared.mixed_play(rates, S, spectrum, block.numbers)
    private = shared.SharedSquintState(block.regret, block.numbers)
    return Update(W, private, block.paid), block.succeeded


def _once_started(gaps: Tuning, plays: Array) -> Array:
    """Until then the play is I/d, in every basis."""
    dim = plays.shape[-1]
    return jnp.where(gaps.started, plays, jnp.eye(dim, dtype=plays.dtype)[None] / dim)


def _last_plays(block: Solution, first_play: Array) -> list[Array]:
    gaps = block.numbers
    temperature = gaps.play_temperature(len(first_play))
    return [jnp.where(gaps.started, x.play(temperature), first_play) for x in block.last_bases]
