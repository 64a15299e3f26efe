"""Matrix AdaHedge."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from matrix_online._backend.dtypes import real_dtype
from matrix_online._backend.transforms import varying_like
from matrix_online._backend.tuning import DECOMPOSITIONS, Decomposition
from matrix_online._core import fields
from matrix_online._core.fields import Matrix, Scalar
from matrix_online._core.state import Parallel, Shortcuts, State, Update
from matrix_online._linalg import spectral
from matrix_online._linalg.arrays import scale, shift
from matrix_online._linalg.spectral import Spectrum, decompose
from matrix_online._linalg.sums import Sum, before_each_round
from matrix_online._rules.gaps import Gaps, is_too_small, mixability_gap, rounding_level
from matrix_online._rules.ledger import rounding_in
from matrix_online.density._base import (
    Comparator,
    DensityLearner,
    prior_or_uniform,
    provisional_sums,
)
from matrix_online.density._losses import Loss, expected_loss, regret_of
from matrix_online.density._native import adahedge_offer
from matrix_online.density._self_tuning import (
    across,
    gap_between,
    gaps_of,
    gibbs_bound,
    gibbs_play,
    size_of,
    underflow,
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


class BlockRound(NamedTuple):
    """One round of a block, with S and R as if the play had stood still since the block began."""

    values_before: Array  # the eigenvalues of S before the round
    values_after: Array
    overlaps: Array  # u_j^H w_k, for the eigenvectors u before the round and w after it
    R_across: Array  # u_j^H R w_k
    R_diagonal: Array  # u_j^H R u_j
    loss_size: Array
    valid: Array


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class AdaHedge(DensityLearner):
    """Matrix Hedge that tunes its own rate. It takes any Hermitian loss, and needs no range.

    With S the sum of the regret matrices tr(W_t L_t) I - L_t, it plays W proportional to
    exp(ln U + rate S). The rate is ln d / Delta, where Delta sums the mixability gaps so far.

    The regret against X is at most Delta (1 + KL(X, U) / ln d). With U = I/d that is at most
    sqrt(ln d sum s_t^2) + 2 max s_t, where s_t is the spread of the eigenvalues of L_t; on easy
    data Delta stops growing. A round costs one eigendecomposition, or two with a prior.

    Args:
        dim: The size d of the matrices, at least 2.
        prior: The first play U, a positive definite density matrix. None is I/d.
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

    prior: Matrix | None = fields.prior()
    discount: Scalar | None = fields.fraction(None)
    method: Decomposition = fields.method(DECOMPOSITIONS)

    def _start(self, dtype: np.dtype) -> tuple[Array, AdaHedgeState | DiscountedState]:
        U, log_U = prior_or_uniform(self.prior, self.dim, dtype)
        real = real_dtype(dtype)
        spectrum = Spectrum(jnp.zeros(self.dim, real), jnp.eye(self.dim, dtype=dtype))
        own = AdaHedgeState(Sum.zeros(U.shape, dtype), log_U, Sum.zeros((), real), spectrum)
        return U, own if self.discount is None else DiscountedState(*own, jnp.zeros((), real))

    def _update(self, state: State, loss: Loss) -> Update:
        old, L = state.private, loss.matrix()
        R = regret_of(state.play, L)
        S = old.regret.plus(R)

        def score(gaps: Gaps) -> Array:
            """S + ln U / rate, whose Gibbs state is the play."""
            if self.prior is None:
                return S.total
            return S.total + scale(gaps.sum.total / gaps.capacity, old.log_prior)

        gaps = gaps_of(old.gaps, self.dim)
        spectrum = decompose(score(gaps), self.method)
        gap = gap_between(old.spectrum, spectrum, R, gaps)
        gaps = gaps.plus(gap, spectrum.values[-1], size_of(L))
        if self.discount is not None:
            largest_loss = jnp.maximum(old.largest_loss, size_of(L))
            gaps = gaps.at_least(rounding_level(largest_loss))
        if self.prior is not None:  # the rate has changed, and with it the score
            spectrum = decompose(score(gaps), self.method)
        W, paid = gibbs_play(gaps, score(gaps), spectrum, state.play), expected_loss(state.play, L)
        if self.discount is None:
            return Update(W, AdaHedgeState(S, old.log_prior, gaps.sum, spectrum), paid)

        # Shrinking S and Delta alike leaves the play and the eigenvectors as they are.
        S, Delta = S.times(self.discount), gaps.sum.times(self.discount)
        spectrum = spectrum._replace(values=scale(self.discount, spectrum.values))
        return Update(W, DiscountedState(S, old.log_prior, Delta, spectrum, largest_loss), paid)

    def _conflict(self, state: State, loss: Loss) -> Array:
        return underflow(gaps_of(state.private.gaps, self.dim), loss.matrix())

    def _guarantee(self, state: State, comparator: Comparator) -> Array:
        own = state.private
        gaps = gaps_of(own.gaps, self.dim)
        bound = gibbs_bound(own.gaps.total, gaps, own.spectrum, comparator.divergence)
        return bound if self.discount is None else bound + rounding_in(own.regret.total)

    def _shortcuts(self) -> Shortcuts:
        native = adahedge_offer(self)
        if self.prior is not None or self.discount is not None:
            option = "a prior" if self.prior is not None else "a discount"
            return Shortcuts(None, f"with {option} takes its rounds one by one", native)
        return Shortcuts(parallel=Parallel(self._update_block, "one pass"), native=native)

    def _update_block(self, state: State, losses: Loss, valid: Array) -> tuple[Update, Array]:
        """The plays move S only by multiples of I, so all its decompositions can be one batch.

        A scan over the eigenvalues then finds each round's true tr(WL), and with it the gap.
        """
        old = state.private
        Ls, Rs, totals = provisional_sums(state, losses)
        after = jax.vmap(lambda S: decompose(S, self.method))(totals)
        before = jax.tree.map(before_each_round, old.spectrum, after)
        overlaps, R_across = jax.vmap(across)(Rs, before.vectors, after.vectors)
        R_diagonal = jax.vmap(spectral.diagonal_in)(Rs, before.vectors)
        rounds = BlockRound(
            before.values, after.values, overlaps, R_across, R_diagonal, size_of(Ls), valid
        )

        def one_round(carry: tuple[Sum, Array], now: BlockRound) -> tuple[tuple[Sum, Array], Array]:
            gaps, offset = gaps_of(carry[0], self.dim), carry[1]  # true S = provisional + offset I
            weights = jax.nn.softmax((now.values_before - now.values_before[-1]) / gaps.temperature)
            # The true R is the provisional one plus correction * I, which makes tr(WR) = 0.
            correction = jnp.where(gaps.started & now.valid, -(weights * now.R_diagonal).sum(), 0)
            values = now.values_before + offset, now.values_after + offset + correction
            R = now.R_across + scale(correction, now.overlaps)
            gap = mixability_gap(*values, now.overlaps, R, gaps.temperature)
            new = gaps.plus(gap, values[1][-1], now.loss_size)
            return (optax.tree.where(now.valid, new.sum, gaps.sum), offset + correction), correction

        start = varying_like((old.gaps, jnp.zeros_like(old.gaps.total)), totals)
        (Delta, offset), corrections = lax.scan(one_round, start, rounds)

        S = old.regret.plus(shift(Rs, corrections).sum(0))
        spectrum = Spectrum(after.values[-1] + offset, after.vectors[-1])
        W = gibbs_play(gaps_of(Delta, self.dim), S.total, spectrum, state.play)
        paid = jax.vmap(expected_loss, (None, 0))(state.play, Ls) + corrections
        # A round that may overflow or underflow must be accepted or rejected on its own.
        solved = jnp.isfinite(after.values).all() & ~is_too_small(rounds.loss_size).any()
        return Update(W, AdaHedgeState(S, old.log_prior, Delta, spectrum), paid), solved
