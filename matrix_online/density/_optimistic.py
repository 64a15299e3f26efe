"""AdaHedge that leans on a guess of the next loss."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from matrix_online._backend.dtypes import real_dtype
from matrix_online._backend.pytree import stable_method
from matrix_online._backend.transforms import varying_like
from matrix_online._backend.tuning import DECOMPOSITIONS, Decomposition
from matrix_online._core import fields
from matrix_online._core.learner import compiled_step, read_loss, read_state_for_step
from matrix_online._core.losses import Offset, Screened
from matrix_online._core.state import Block, FastPaths, Kernel, State, Update
from matrix_online._linalg.arrays import centre, shift, size_of
from matrix_online._linalg.spectral import Spectrum
from matrix_online._linalg.sums import Sum, discounted_totals
from matrix_online.density._base import (
    Comparator,
    LearnerWithPrior,
    prior_or_uniform,
)
from matrix_online.density._blocks import (
    PRIOR_HAS_NO_BLOCK,
    EigenRound,
    decompose_all,
    in_scale,
    provisional_regrets,
)
from matrix_online.density._lanes import optimistic_lanes
from matrix_online.density._losses import HermitianLosses, expected_loss, regret_of, screen_loss
from matrix_online.density._self_tuning import (
    gaps_of,
    gibbs_bound,
    gibbs_play,
    gibbs_weights,
    with_prior,
)


class OptimisticState(NamedTuple):
    regret: Sum  # S
    gaps: Sum  # Delta, the sum of the gaps that are positive
    signed_gaps: Sum  # E, the sum of all the gaps
    hint: Array  # H, less its mean eigenvalue
    spectrum: Spectrum  # of S, plus ln U / rate if there is a prior
    hinted_spectrum: Spectrum  # of that, less H


class Hinted(NamedTuple):
    """A round's loss, and a guess of the next one. None stands for the loss itself."""

    loss: Any
    hint: Any


class HintedLosses(HermitianLosses):
    """Hermitian losses, each of which may come with a hint."""

    def screen(self, loss: Any, dtype: np.dtype) -> Screened:
        given = loss if isinstance(loss, Hinted) else Hinted(loss, None)
        screened = screen_loss(given.loss, dtype, None)
        if given.hint is None:
            return screened._replace(loss=Hinted(screened.loss, screened.loss))
        hint = screen_loss(given.hint, dtype, None)
        return screened._replace(loss=Hinted(screened.loss, hint.loss)).rejected_for(hint.fault)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Optimistic(LearnerWithPrior):
    """AdaHedge with a hint: a guess H of the next loss. It pays only for the guess's errors.

    It plays W proportional to exp(ln U + rate (S - H)), where S sums the regret matrices. The rate
    is ln d / Delta. A round's gap can be negative: E sums all gaps, and Delta the positive ones.

    The regret against X is at most E + Delta KL(X, U) / ln d, which can be negative. With U = I/d
    that is at most sqrt(ln d sum e_t^2) + 2 max e_t, where e_t is the spread of the eigenvalues of
    L_t - H_t. Until a loss tells two directions apart, the play is U and hints count as 0. It needs
    no loss range. A round costs two eigendecompositions, or four with a prior.

    Args:
        dim: The size d of the matrices, at least 2.
        prior, method: As for `AdaHedge`.

    Examples:
        >>> import matrix_online as mo
        >>> learner = mo.Optimistic(2)
        >>> state, _ = mo.run(learner, 100 * [[[1, 0], [0, 0]]])  # each hint is the last loss
        >>> print(f"{learner.regret(state):.2f} <= {learner.bound(state):.2f}")
        0.58 <= 0.92
    """

    method: Decomposition = fields.method(DECOMPOSITIONS)

    _saved_name = "Optimistic"

    @stable_method
    def step(self, state: State, loss: Any, hint: Any = None) -> tuple[State, Array]:
        """Plays one round, and returns the new state and the NEXT round's play.

        `hint` guesses the next loss, in any form that a loss may have. None takes `loss`, as `run`
        does; a hint of zeros gives `AdaHedge`. If the loss or the hint is invalid, the state is
        kept, `state.rejected` goes up by one, and the returned play is NaN.

        Examples:
            >>> import matrix_online as mo
            >>> learner = mo.Optimistic(2)
            >>> state, W = learner.step(learner.init(), [[1, 0], [0, 0]], hint=[[0, 0], [0, 2]])
            >>> print(f"{W[0, 0]:.1f}")  # it avoids the second axis, though the first has lost more
            0.8
        """
        state = read_state_for_step(self, state)
        dtype = state.play.dtype
        loss = read_loss(self, loss, dtype)
        if hint is not None:
            both = loss, read_loss(self, hint, dtype, "hint")
            loss = Hinted(*(x.rest if isinstance(x, Offset) else x for x in both))
        return compiled_step(self, state, loss)

    @property
    def _losses(self) -> HintedLosses:
        return HintedLosses(self.dim)

    def _log_prior(self, state: State) -> Array:
        """Stored states have no field for it."""
        return prior_or_uniform(self.prior, self.dim, state.play.dtype).log

    def _start(self, dtype: np.dtype) -> tuple[Array, OptimisticState]:
        W, real = prior_or_uniform(self.prior, self.dim, dtype).matrix, real_dtype(dtype)
        spectrum = Spectrum(jnp.zeros(self.dim, real), jnp.eye(self.dim, dtype=dtype))
        S, Delta, E = Sum.zeros(W.shape, dtype), Sum.zeros((), real), Sum.zeros((), real)
        return W, OptimisticState(S, Delta, E, jnp.zeros_like(W), spectrum, spectrum)

    def _update(self, state: State, loss: Hinted) -> Update:
        old, W, L, H = state.private, state.play, loss.loss, centre(loss.hint)
        S, log_U = old.regret.plus(regret_of(W, L)), self._log_prior(state)

        def score_and_spectra(Delta: Sum) -> tuple[Array, Spectrum]:
            gaps = gaps_of(Delta, self.dim)
            score = S.total if self.prior is None else with_prior(S.total, gaps, log_U)
            return score, decompose_all(jnp.stack([score, score - H]), self.method)

        score, spectra = score_and_spectra(old.gaps)
        seen = _steps(W, old.hint, L, old.hinted_spectrum, old.spectrum, spectra.part(0))
        Delta, E = self._learn(old.gaps, old.signed_gaps, *seen, spectra.values[0, -1])
        if self.prior is not None:  # the rate has changed, and with it the score
            score, spectra = score_and_spectra(Delta)
        next_W = gibbs_play(gaps_of(Delta, self.dim), score - H, spectra.part(1), W)
        results = next_W, Delta.total, E.total, spectra.values
        fault = gaps_of(old.gaps, self.dim).fault(size_of(L), results)
        own = OptimisticState(S, Delta, E, H, spectra.part(0), spectra.part(1))
        return Update(next_W, own, expected_loss(W, L), fault)

    def _learn(
        self, Delta: Sum, E: Sum, to_new: EigenRound, to_old: EigenRound, regret: Array
    ) -> tuple[Sum, Sum]:
        """Adds the round's gap to Delta and E. Single rounds and blocks share this."""
        gaps = gaps_of(Delta, self.dim)
        gap = to_new.gap(gaps.temperature) - to_old.gap(gaps.temperature)
        Delta = gaps.plus(jnp.maximum(gap, 0), regret, to_new.loss_size).sum
        return Delta, optax.tree.where(gaps.started, E.plus(gap), Delta)

    def _guarantee(self, state: State, comparator: Comparator) -> Array:
        own = state.private
        gaps = gaps_of(own.gaps, self.dim)
        return gibbs_bound(own.signed_gaps.total, gaps, own.spectrum, comparator.divergence)

    def _fast_paths(self) -> FastPaths:
        if self.prior is not None:
            return FastPaths(why_no_block=PRIOR_HAS_NO_BLOCK)
        return FastPaths(
            Block(self._update_block, "one pass", matrices=2),
            lanes=Kernel(optimistic_lanes, "lanes", self.method),
        )

    def _update_block(self, state: State, losses: Hinted, valid: Array) -> tuple[Update, Array]:
        """`solve_block`, with a second stack: the provisional sums less their hints."""
        old, W, Ls = state.private, state.play, losses.loss
        Rs = provisional_regrets(W, Ls, valid)
        totals = jnp.concatenate(
            [old.regret.total[None], discounted_totals(old.regret.total, Rs, None)]
        )
        last_valid = lax.cummax(jnp.where(valid, jnp.arange(1, len(totals), dtype=jnp.int32), 0))
        hints = jnp.concatenate([old.hint[None], centre(losses.hint)])[jnp.pad(last_valid, (1, 0))]
        spectra = decompose_all(jnp.concatenate([totals, totals - hints]), self.method)
        plain, hinted = spectra.part(slice(len(totals))), spectra.part(slice(len(totals), None))
        before, after = slice(-1), slice(1, None)
        steps = jax.vmap(functools.partial(_steps, W))(
            hints[before], Ls, hinted.part(before), plain.part(before), plain.part(after)
        )

        def one_round(sums: tuple[Sum, Sum], now: Any) -> tuple[tuple[Sum, Sum], Array]:
            (to_new, to_old), is_valid = now
            weights = gibbs_weights(gaps_of(sums[0], self.dim), to_new.before)
            regret = to_new.after[-1]  # read only while Delta is 0, when nothing is corrected
            (to_new, with_loss), (to_old, of_hint) = (
                to_new.corrected(weights),
                to_old.corrected(weights),
            )
            new = optax.tree.where(is_valid, self._learn(*sums, to_new, to_old, regret), sums)
            return new, jnp.where(is_valid, with_loss - of_hint, 0)

        start = varying_like((old.gaps, old.signed_gaps), totals)
        (Delta, E), corrections = lax.scan(one_round, start, (steps, valid))

        S, offset = old.regret.plus(shift(Rs, corrections).sum(0)), corrections.sum()
        plain, hinted = (Spectrum(x.values[-1] + offset, x.vectors[-1]) for x in (plain, hinted))
        next_W = gibbs_play(gaps_of(Delta, self.dim), S.total - hints[-1], hinted, W)
        own = OptimisticState(S, Delta, E, hints[-1], plain, hinted)
        paid = jax.vmap(expected_loss, (None, 0))(W, Ls) + corrections
        return Update(next_W, own, paid), in_scale(size_of(Ls), spectra.values, Delta, E)


def _steps(
    W: Array, hint: Array, L: Array, played: Spectrum, before: Spectrum, after: Spectrum
) -> tuple[EigenRound, EigenRound]:
    """A round's gap is M(new S) - M(old S). Its stable form must start from the matrix whose Gibbs
    state was played, old S - hint. So it is the difference of the gaps of two steps from there."""
    return (
        EigenRound.between(played, after, regret_of(W, L - hint), L),
        EigenRound.between(played, before, regret_of(W, -hint), L),
    )
