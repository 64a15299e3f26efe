"""Matrix AdaHedge."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from matrix_online._backend.dtypes import real_dtype
from matrix_online._backend.tuning import DECOMPOSITIONS, Decomposition
from matrix_online._core import fields
from matrix_online._core.fields import Scalar
from matrix_online._core.state import Block, FastPaths, Kernel, State, Update
from matrix_online._linalg.arrays import scale, size_of
from matrix_online._linalg.spectral import Spectrum, decompose
from matrix_online._linalg.sums import Sum
from matrix_online._rules.gaps import Gaps, rounding_level
from matrix_online.density._base import (
    Comparator,
    LearnerWithPrior,
    prior_or_uniform,
)
from matrix_online.density._blocks import PRIOR_HAS_NO_BLOCK, EigenRound, Solution, solve_block
from matrix_online.density._lanes import adahedge_lanes
from matrix_online.density._losses import expected_loss, regret_of
from matrix_online.density._native import adahedge_offer
from matrix_online.density._self_tuning import (
    gaps_of,
    gibbs_bound,
    gibbs_play,
    gibbs_weights,
    with_prior,
)


class AdaHedgeState(NamedTuple):
    regret: Sum  # S
    log_prior: Array
    gaps: Sum  # Delta
    spectrum: Spectrum  # of S + ln(prior) / rate; of S alone without a prior


class DiscountedState(NamedTuple):
    """`AdaHedgeState`, and what sets the floor under Delta."""

    regret: Sum
    log_prior: Array
    gaps: Sum
    spectrum: Spectrum
    largest_loss: Array  # the largest entry of any loss so far


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class AdaHedge(LearnerWithPrior):
    """Matrix Hedge that tunes its own rate. It takes any Hermitian loss, and needs no range.

    With S the sum of the regret matrices tr(W_t L_t) I - L_t, it plays W proportional to
    exp(ln U + rate S). The rate is ln d / Delta, where Delta sums the mixability gaps so far.

    The regret against X is at most Delta (1 + KL(X, U) / ln d). With U = I/d that is at most
    sqrt(ln d sum s_t^2) + 2 max s_t, where s_t is the spread of the eigenvalues of L_t; on easy
    data Delta stops growing. A round costs one eigendecomposition, or two with a prior.

    Args:
        dim: The size d of the matrices, at least 2.
        prior: The first play U, a density matrix. None is I/d.
        discount: In (0, 1]. S and Delta shrink by it after each round, so `regret` and `bound`
            then speak of the discounted regret. None never forgets. `Tracking` needs no discount.
        method: "eigh" (JAX's decomposition, the plain path), "native" (whole rounds in the C++
            kernel, on a CPU), or "auto" (the faster). Results differ only by rounding.

    Examples:
        >>> import matrix_online as mo
        >>> learner = mo.AdaHedge(2)
        >>> state, _ = mo.run(learner, 100 * [[[1000, 0], [0, 0]]])
        >>> print(f"{learner.regret(state):.0f} <= {learner.bound(state):.0f}")
        836 <= 1273

    Reference:
        De Rooij, Van Erven, Grünwald and Koolen, "Follow the Leader If You Can, Hedge If You Must"
        (2014), for vectors.
    """

    discount: Scalar | None = fields.fraction(None)
    method: Decomposition = fields.method(DECOMPOSITIONS)

    _saved_name = "AdaHedge"

    def _start(self, dtype: np.dtype) -> tuple[Array, AdaHedgeState | DiscountedState]:
        U, log_U = prior_or_uniform(self.prior, self.dim, dtype)
        real = real_dtype(dtype)
        spectrum = Spectrum(jnp.zeros(self.dim, real), jnp.eye(self.dim, dtype=dtype))
        own = AdaHedgeState(Sum.zeros(U.shape, dtype), log_U, Sum.zeros((), real), spectrum)
        return U, own if self.discount is None else DiscountedState(*own, jnp.zeros((), real))

    def _update(self, state: State, L: Array) -> Update:
        old, R = state.private, regret_of(state.play, L)
        S = old.regret.plus(R)
        spectrum = decompose(self._score(old, S.total), self.method)
        own = self._learn(old, EigenRound.between(old.spectrum, spectrum, R, L))
        if self.discount is not None:  # S and Delta shrink alike, so the play is the same
            S = S.times(self.discount)
            spectrum = spectrum._replace(values=scale(self.discount, spectrum.values))
        if self.prior is not None:  # the rate has changed, and with it the score
            spectrum = decompose(self._score(own, S.total), self.method)
        own = own._replace(regret=S, spectrum=spectrum)
        W = self._play(own, state.play)
        fault = self._gaps(old).fault(size_of(L), W, own.gaps.total, spectrum.values)
        return Update(W, own, expected_loss(state.play, L), fault)

    def _learn(self, own: Any, seen: EigenRound) -> Any:
        """Adds the round's mixability gap to Delta. Single rounds and blocks share this."""
        gaps = self._gaps(own)
        gaps = gaps.plus(seen.gap(gaps.temperature), seen.after[-1], seen.loss_size)
        if self.discount is None:
            return own._replace(gaps=gaps.sum)
        largest = jnp.maximum(own.largest_loss, seen.loss_size)
        Delta = gaps.at_least(rounding_level(largest)).sum.times(self.discount)
        return own._replace(gaps=Delta, largest_loss=largest)

    def _play(self, own: Any, first_play: Array) -> Array:
        score = self._score(own, own.regret.total)
        return gibbs_play(self._gaps(own), score, own.spectrum, first_play)

    def _score(self, own: Any, S: Array) -> Array:
        """The matrix whose Gibbs state is the play."""
        return S if self.prior is None else with_prior(S, self._gaps(own), own.log_prior)

    def _gaps(self, own: Any) -> Gaps:
        return gaps_of(own.gaps, self.dim)

    def _guarantee(self, state: State, comparator: Comparator) -> Array:
        own = state.private
        return gibbs_bound(own.gaps.total, self._gaps(own), own.spectrum, comparator.divergence)

    def _fast_paths(self) -> FastPaths:
        kernel = adahedge_offer(self)
        if self.prior is not None:
            return FastPaths(kernel=kernel, why_no_block=PRIOR_HAS_NO_BLOCK)
        return FastPaths(
            Block(self._update_block, "one pass"),
            kernel,
            Kernel(adahedge_lanes, "lanes", self.method),
        )

    def _update_block(self, state: State, losses: Array, valid: Array) -> tuple[Update, Array]:
        W, own, solution = self._solve(state.play, state.private, losses, valid)
        return Update(W, own, solution.paid(state.play, losses)), solution.stands

    def _solve(
        self, play: Array, old: Any, losses: Array, valid: Array
    ) -> tuple[Array, Any, Solution]:
        """The play and the private state after a block. `Tracking` maps this over its copies."""
        solution = solve_block(
            self._learn,
            lambda own, values: gibbs_weights(self._gaps(own), values),
            old._replace(regret=None, log_prior=None, spectrum=None),
            old.regret,
            play,
            losses,
            valid,
            self.method,
            self.discount,
        )
        own = solution.own._replace(
            regret=solution.regret, log_prior=old.log_prior, spectrum=solution.spectrum
        )
        return self._play(own, play), own, solution
