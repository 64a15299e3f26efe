"""Matrix Squint and iProd. They differ only in what a round adds to each rate's exponent."""

import dataclasses
import functools
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from matrix_online._backend.tuning import METHODS, Method
from matrix_online._core import fields
from matrix_online._core.faults import NO_FAULT
from matrix_online._core.fields import Interval, Scalar
from matrix_online._core.state import State, Update
from matrix_online._linalg import arrays, gibbs
from matrix_online._linalg.chebyshev import shifted_logarithms
from matrix_online._linalg.sums import Sum, totals_of
from matrix_online._rules.queries import SecondOrderQueries
from matrix_online._rules.rates import IPROD, SQUINT, Grid, Rates, Rule, grid_field, rounded_up
from matrix_online.density import _base as base
from matrix_online.density._losses import HermitianLosses, expected_loss


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Squint(SecondOrderQueries, base.LearnerWithPrior):
    """Matrix Squint: a bound that follows the variance of the data, not the number of rounds.

    With R_t = tr(W_t L_t) I - L_t, S = sum R_t and Q = sum R_t^2, it plays

        W  proportional to  sum_i mass_i rate_i exp(ln U + rate_i S - rate_i^2 Q).

    For losses in [0, 1] and the default grid of K rates, the regret against any X is at most
    2.122 sqrt(v C) + 2 C, with v = tr(XQ) and C = KL(X, U) + 2 ln K, while v <= 2 C 4^K. `bound`
    is sharper, and holds for any grid. A round costs O(K d^3); the state is O(d^2).

    Args:
        dim: The size d of the matrices, at least 2.
        grid: The rates and their masses. None is `Grid.anytime()`.
        prior: The first play U, a density matrix. None is I/d.
        discount: In (0, 1]. S and Q shrink by it after each round, so `regret` and `bound` then
            speak of the discounted regret.
        loss_range: The interval that holds the eigenvalues of every loss.
        method: "eigh" (one batched eigendecomposition a round), "matmul" (products only),
            "native" (whole rounds in the C++ kernel, on a CPU), or "auto" (the fastest).

    Examples:
        >>> import matrix_online as mo
        >>> learner = mo.Squint(2)
        >>> state, _ = mo.run(learner, 100 * [[[1, 0], [0, 0]]])
        >>> print(f"{learner.regret(state):.2f} <= {learner.bound(state):.2f}")
        1.92 <= 2.15

    Reference:
        Wouter Koolen, "Matrix iProd and Squint"; for vectors, Koolen and Van Erven, "Second-order
        Quantile Methods for Experts and Combinatorial Games" (2015).
    """

    grid: Grid = grid_field()
    discount: Scalar = fields.fraction(1.0)
    loss_range: Interval = fields.loss_range()
    method: Method = fields.method(METHODS)

    _saved_name = "Squint"
    _rule: ClassVar[Rule] = SQUINT

    def _update(self, state: State["SecondOrderState"], L: Array) -> Update:
        old, rates = state.private, Rates.of(self.grid, state.play.dtype)
        paid = expected_loss(state.play, L)
        sums = jax.tree.map(
            lambda term, total: total.plus(term).times(self.discount),
            self._terms(L, paid),
            old.sums,
        )
        A = self._exponents(totals_of(sums), old.log_prior)
        states, log_z = gibbs.gibbs_states(A, self.method)
        W = arrays.unit_trace(arrays.weighted_sum(rates.shares(log_z), states))
        # A round adds a bounded amount, so nothing can overflow.
        return Update(W, SecondOrderState(sums, old.log_prior, log_z), paid, NO_FAULT)

    def _terms(self, L: Array, paid: Array) -> "Sums":
        """What a round adds to the sums."""
        R = arrays.shift(-L, paid)
        return Sums(R, arrays.square_product(R, R), ())

    def _exponents(self, totals: "Sums", log_U: Array) -> Array:
        """A_i = ln U + eta_i S - eta_i^2 Q."""
        eta = Rates.of(self.grid, log_U.dtype).eta
        S, Q = totals.regret, totals.squares
        return arrays.multiples(eta, S) - arrays.multiples(eta**2, Q) + log_U[None]

    def _guarantee(self, state: State, comparator: base.Comparator) -> Array:
        v = _variance_along(state, comparator.matrix)
        return Rates.of(self.grid, v.dtype).bound(self._rule, rounded_up(comparator.divergence), v)

    def _private_at(self, prior: base.Prior) -> "SecondOrderState":
        sums = jax.tree.map(Sum.zeros_like, jax.eval_shape(self._terms, prior.matrix, prior.depth))
        rates = Rates.of(self.grid, prior.matrix.dtype)
        return SecondOrderState(sums, prior.log, jnp.zeros_like(rates.eta))

    @functools.cached_property
    def _losses(self) -> HermitianLosses:
        return HermitianLosses(self.dim, self.loss_range)

    @jax.jit
    def _variance(self, state: State, comparator: Array | None) -> Array:
        X = base.resolve_comparator(state, comparator).matrix
        return _variance_along(state, X) * self._losses.units(state.play.dtype).width ** 2

    def _log_partitions(self, state: State["SecondOrderState"]) -> Array:
        private = state.private
        return gibbs.by_eigh(self._exponents(totals_of(private.sums), private.log_prior))[1]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class IProd(Squint):
    """Matrix iProd: Squint with the exact logarithm, for a sharper bound and a larger state.

    With R_t = tr(W_t L_t) I - L_t, it plays

        W  proportional to  sum_i mass_i rate_i exp(ln U + sum_t ln(I + rate_i R_t)).

    The bound is Squint's with -ln(1 - rate) - rate in place of rate^2, which is about half. A
    round costs O(K d^3) for K rates; the state is O(K d^2). The arguments are those of `Squint`.

    Examples:
        >>> import matrix_online as mo
        >>> learner = mo.IProd(2)
        >>> state, _ = mo.run(learner, 100 * [[[1, 0], [0, 0]]])
        >>> print(f"{learner.regret(state):.2f} <= {learner.bound(state):.2f}")
        1.93 <= 2.09

    Reference:
        Wouter Koolen, "Matrix iProd and Squint"; for vectors, Koolen and Van Erven, "Second-order
        Quantile Methods for Experts and Combinatorial Games" (2015).
    """

    _saved_name = "IProd"
    _rule = IPROD

    def _terms(self, L: Array, paid: Array) -> "Sums":
        """Each ln(I + eta_i R) too. Only the regret needs R, and only the bound needs R^2."""
        eta, bottom = Rates.of(self.grid, paid.dtype).eta, self._losses.units(paid.dtype).bottom
        logarithms = shifted_logarithms(arrays.shift(L, -bottom), paid - bottom, eta)
        return Squint._terms(self, L, paid)._replace(logarithms=logarithms)

    def _exponents(self, totals: "Sums", log_U: Array) -> Array:
        """A_i = ln U + F_i, where F_i sums the ln(I + eta_i R)."""
        return totals.logarithms + log_U[None]


class Sums(NamedTuple):
    """What the rounds add up: as one round's terms, as totals, or as compensated `Sum`s."""

    regret: Any  # S, the sum of R
    squares: Any  # Q, the sum of R^2
    logarithms: Any  # iProd's sums of ln(I + rate R); empty for Squint


class SecondOrderState(NamedTuple):
    sums: Sums
    log_prior: Array
    log_partitions: Array  # ln tr exp(A_i), or an upper bound where the kernel skipped a rate

    @property
    def regret(self) -> Sum:
        return self.sums.regret


def _variance_along(state: State, X: Array) -> Array:
    """tr(XQ)."""
    return jnp.maximum(base.pairing(X, state.private.sums.squares.total), 0)
