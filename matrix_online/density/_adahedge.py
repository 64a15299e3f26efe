"""Matrix AdaHedge."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from matrix_online._core.gaps import first_gap, mixability_gap
from matrix_online._core.learner import State, Update
from matrix_online._linalg import spectral
from matrix_online._linalg.arrays import (
    adjoint,
    matmul,
    real_dtype,
    scale,
    select,
    shift,
    unit_trace,
)
from matrix_online._linalg.spectral import Spectrum, decompose
from matrix_online._linalg.sums import Sum, before_each_round
from matrix_online._linalg.transforms import varying_like
from matrix_online.density._base import HasPrior, provisional_sums
from matrix_online.density._losses import Loss, expected_loss, regret_of


class AdaHedgeState(NamedTuple):
    regret: Sum
    log_prior: Array
    gaps: Sum
    spectrum: Spectrum  # of S + temperature * ln(prior); of S alone without a prior


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class AdaHedge(HasPrior):
    """Matrix Hedge that tunes its own rate. It takes any Hermitian loss, at any scale.

    The rate is ln d / Delta, where Delta sums the mixability gaps of the rounds so far.

    The regret against X is at most Delta (1 + KL(X, U) / ln d). With U = I/d that is at most
    sqrt(ln d sum s_t^2) + 2 max s_t, where s_t is the spread of the eigenvalues of L_t; on easy
    data Delta stops growing. A round costs one eigendecomposition, or two with a prior.

    Args:
        dim: The size d of the matrices, at least 2.
        prior: The first play U, a positive definite density matrix. None is I/d.

    Example:
        >>> import matrix_online as mo
        >>> learner = mo.AdaHedge(2)
        >>> state, _ = mo.run(learner, 100 * [[[1000, 0], [0, 0]]])
        >>> print(f"{learner.regret(state):.0f} <= {learner.bound(state):.0f}")
        808 <= 1232

    Reference:
        De Rooij, Van Erven, Grünwald and Koolen (2014), for vectors.
    """

    def _start(self, dtype: np.dtype) -> tuple[Array, AdaHedgeState]:
        prior, log_prior = self._prior_and_log(dtype)
        real = real_dtype(dtype)
        spectrum = Spectrum(jnp.zeros(self.dim, real), jnp.eye(self.dim, dtype=dtype))
        regret = Sum.zeros(prior.shape, dtype)
        return prior, AdaHedgeState(regret, log_prior, Sum.zeros((), real), spectrum)

    def _temperature(self, gaps: Sum) -> Array:
        return gaps.total / math.log(self.dim)

    def _add_gap(
        self, gaps: Sum, before: Array, after: Array, overlaps: Array, regret: Array, size: Array
    ) -> Sum:
        started = gaps.total > 0
        temperature = jnp.where(started, self._temperature(gaps), 1)
        gap = mixability_gap(before, after, overlaps, regret, temperature)
        # Until the first gap the play has not moved, so the rounds so far count as one.
        return gaps.plus(jnp.where(started, gap, first_gap(after[-1], size)))

    def _play(self, gaps: Sum, score: Array, spectrum: Spectrum, first_play: Array) -> Array:
        started = gaps.total > 0
        temperature = jnp.where(started, self._temperature(gaps), 1)
        play = unit_trace(spectral.softmax_matrix(score, spectrum, 1 / temperature))
        return jnp.where(started, play, first_play)

    def _update(self, state: State, loss: Loss) -> Update:
        old, matrix = state.private, loss.matrix()
        term = regret_of(state.play, matrix)
        regret = old.regret.plus(term)

        def score(gaps: Sum) -> Array:
            if self.prior is None:
                return regret.total
            return regret.total + scale(self._temperature(gaps), old.log_prior)

        spectrum = decompose(score(old.gaps))
        overlaps, crossed = _across(term, old.spectrum.vectors, spectrum.vectors)
        values = old.spectrum.values, spectrum.values
        gaps = self._add_gap(old.gaps, *values, overlaps, crossed, jnp.abs(matrix).max())
        if self.prior is not None:
            spectrum = decompose(score(gaps))
        play = self._play(gaps, score(gaps), spectrum, state.play)
        # An overflow must show in the play, which is what the protocol checks.
        play = jnp.where(jnp.isfinite(gaps.total + spectrum.values[-1]), play, jnp.nan)
        private = AdaHedgeState(regret, old.log_prior, gaps, spectrum)
        return Update(play, private, expected_loss(state.play, matrix))

    def _why_not_parallel(self) -> str | None:
        return None if self.prior is None else "AdaHedge with a prior takes its rounds one by one"

    def _update_block(self, state: State, losses: Loss, valid: Array) -> tuple[Update, Array]:
        old = state.private
        matrices, regrets, totals = provisional_sums(state, losses)
        after = jax.vmap(decompose)(totals)
        before = jax.tree.map(before_each_round, old.spectrum, after)
        overlaps, crossed = jax.vmap(_across)(regrets, before.vectors, after.vectors)
        diagonals = jax.vmap(spectral.diagonal_in)(regrets, before.vectors)

        def one_round(carry: tuple[Sum, Array], given: tuple) -> tuple[tuple[Sum, Array], Array]:
            gaps, offset = carry  # the true S is the provisional one plus offset * I
            was, becomes, overlap, cross, diagonal, size, counts = given
            started = gaps.total > 0
            temperature = jnp.where(started, self._temperature(gaps), 1)
            weights = jax.nn.softmax((was - was[-1]) / temperature)
            extra = jnp.where(started & counts, -(weights * diagonal).sum(), 0)
            cross = cross + scale(extra, overlap)
            new = self._add_gap(gaps, was + offset, becomes + offset + extra, overlap, cross, size)
            return (select(counts, new, gaps), offset + extra), extra

        sizes = jnp.abs(matrices).max((-2, -1))
        rounds = before.values, after.values, overlaps, crossed, diagonals, sizes, valid
        start = varying_like((old.gaps, jnp.zeros_like(old.gaps.total)), totals)
        (gaps, offset), extras = lax.scan(one_round, start, rounds)

        regret = old.regret.plus(shift(regrets, extras).sum(0))
        spectrum = Spectrum(after.values[-1] + offset, after.vectors[-1])
        play = self._play(gaps, regret.total, spectrum, state.play)
        paid = jax.vmap(expected_loss, (None, 0))(state.play, matrices) + extras
        private = AdaHedgeState(regret, old.log_prior, gaps, spectrum)
        return Update(play, private, paid), jnp.isfinite(gaps.total + after.values.sum())

    def _guarantee(self, state: State, comparator: Array, divergence: Array) -> Array:
        gaps, spectrum = state.private.gaps, state.private.spectrum
        ignored = jnp.maximum(spectrum.values[-1], 0)  # the regret that was put down to rounding
        return jnp.where(gaps.total > 0, gaps.total + divergence * self._temperature(gaps), ignored)


def _across(regret: Array, left: Array, right: Array) -> tuple[Array, Array]:
    """I and R, each with one basis on its left and another on its right."""
    return matmul(adjoint(left), right), spectral.in_bases(regret, left, right)
