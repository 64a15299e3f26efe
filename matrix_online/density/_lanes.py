"""AdaHedge, Optimistic, Tracking and Hedge in the kernel's lanes: their states, in and out."""

from typing import Any

import jax
from jax import Array

from matrix_online._backend.dtypes import tolerance_of
from matrix_online._core.state import Outcome, State
from matrix_online._linalg.arrays import scale, unit_trace, weighted_sum
from matrix_online._linalg.gibbs import exact_gibbs_states
from matrix_online._linalg.spectral import Spectrum, decompose
from matrix_online._linalg.sums import Sum
from matrix_online._rules import lanes
from matrix_online._rules.lanes import Rule, Sums
from matrix_online._rules.ledger import discounts
from matrix_online.density._losses import Units, as_matrix
from matrix_online.density._self_tuning import gaps_of, gibbs_play

Played = tuple[State, Outcome]


def adahedge_lanes(learner: Any, state: State, losses: Any, count: Array) -> Played:
    old, discounted = state.private, learner.discount is not None

    def finish(new: Sums, _: Array) -> tuple[Array, Any]:
        S, Delta, largest = lanes.only_copy((new.matrices, new.gaps, new.largest_losses))
        W, spectrum = _gibbs(learner, S.total, Delta, state.play)
        own = old._replace(regret=S, gaps=Delta, spectrum=spectrum)
        return W, own._replace(largest_loss=largest) if discounted else own

    largest = old.largest_loss if discounted else None
    sums = lanes.as_copies(Sums(old.regret, gaps=old.gaps, largest_losses=largest))
    return _play(
        state, sums, losses, count, finish, discounts=learner.discount if discounted else 1
    )


def optimistic_lanes(learner: Any, state: State, losses: Any, count: Array) -> Played:
    """Each hint is the last loss."""
    old = state.private

    def finish(new: Sums, _: Array) -> tuple[Array, Any]:
        S, Delta, E = lanes.only_copy((new.matrices, new.gaps, new.signed_gaps))
        W, hinted = _gibbs(learner, S.total - new.lean, Delta, state.play)
        own = old._replace(regret=S, gaps=Delta, signed_gaps=E, hint=new.lean)
        return W, own._replace(spectrum=decompose(S.total, learner.method), hinted_spectrum=hinted)

    sums = lanes.as_copies(Sums(old.regret, gaps=old.gaps, signed_gaps=old.signed_gaps))
    return _play(state, sums._replace(lean=old.hint), losses, count, finish, rule=Rule.OPTIMISTIC)


def tracking_lanes(learner: Any, state: State, losses: Any, count: Array) -> Played:
    old = state.private

    def finish(new: Sums, _: Any) -> tuple[Array, Any]:
        assert new.ledger is not None
        regrets, S = lanes.split_mixture(new.matrices)
        plays, spectra = jax.vmap(lambda *copy: _gibbs(learner, *copy))(
            regrets.total, new.gaps, old.plays
        )
        copies = old.copies._replace(
            regret=regrets, gaps=new.gaps, spectrum=spectra, largest_loss=new.largest_losses
        )
        W = unit_trace(weighted_sum(new.ledger.weights(), plays))
        return W, old._replace(regret=S, plays=plays, copies=copies, ledger=new.ledger)

    sums = Sums(
        lanes.with_mixture(old.copies.regret, old.regret),
        gaps=old.copies.gaps,
        largest_losses=old.copies.largest_loss,
        ledger=old.ledger,
    )
    return _play(
        state, sums, losses, count, finish, discounts=discounts(learner.size, state.play.dtype)
    )


def hedge_lanes(learner: Any, state: State, losses: Any, count: Array) -> Played:
    old, dtype = state.private, state.play.dtype
    rates = learner._next_rates(state, len(jax.tree.leaves(losses)[0]) + 1)

    def finish(new: Sums, accepted: Array) -> tuple[Array, Any]:
        S = lanes.only_copy(new.matrices)
        exponent = old.log_prior + scale(rates[accepted], S.total)
        W = exact_gibbs_states(exponent[None], learner.method)[0]
        return W, learner._with_rates_used(old, rates, accepted)._replace(regret=S)

    sums = lanes.as_copies(Sums(old.regret))._replace(lean=-old.log_prior)
    units = learner._losses.units(dtype)
    return _play(state, sums, losses, count, finish, units, rule=Rule.HEDGE, rates=rates)


def _gibbs(learner: Any, A: Array, Delta: Sum, first_play: Array) -> tuple[Array, Spectrum]:
    spectrum = decompose(A, learner.method)
    return gibbs_play(gaps_of(Delta, learner.dim), A, spectrum, first_play), spectrum


def _play(
    state: State,
    sums: Sums,
    losses: Any,
    count: Array,
    finish: Any,
    units: Units | None = None,
    **options: Any,
) -> Played:
    dtype, given = state.play.dtype, jax.tree.leaves(losses)[0].dtype
    matrices = jax.vmap(lambda loss: as_matrix(loss, dtype))(losses)
    if units is None:
        options["tolerance"] = tolerance_of(given, dtype)
    else:
        options["tolerance"] = units.tolerance(given)
        options["loss_range"] = units.origin, units.width, units.bottom
    return lanes.play(state, sums, matrices, count, finish, **options)
