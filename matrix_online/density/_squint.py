"""Matrix Squint."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matrix_online._backend.tuning import METHODS, Method
from matrix_online._core import fields
from matrix_online._core.fields import Interval, Matrix, Scalar
from matrix_online._core.learner import read_query, read_state
from matrix_online._core.state import Shortcuts, State, Update
from matrix_online._linalg.arrays import outer
from matrix_online._linalg.gibbs import log_partitions, mix_gibbs
from matrix_online._linalg.sums import Sum, totals_of
from matrix_online._rules.grid import Grid, grid_field
from matrix_online._rules.rates import SQUINT, Rates, rounded_up
from matrix_online.density import _sweeps as sweeps
from matrix_online.density._base import Comparator, DensityLearner, prior_or_uniform
from matrix_online.density._losses import Loss, expected_loss
from matrix_online.density._native import second_order_offer
from matrix_online.density._second_order import (
    SecondOrderState,
    Sums,
    variance_along,
    variance_in_callers_units,
)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Squint(DensityLearner):
    """Matrix Squint: a bound that follows the variance of the data, not the number of rounds.

    With R_t = tr(W_t L_t) I - L_t, S = sum R_t and Q = sum R_t^2, it plays

        W  proportional to  sum_i mass_i rate_i exp(ln U + rate_i S - rate_i^2 Q).

    For losses in [0, 1] and the default grid of K rates, the regret against any X is at most
    2.122 sqrt(v C) + 2 C, with v = tr(XQ) and C = KL(X, U) + 2 ln K, while v <= 2 C 4^K. `bound`
    is sharper, and holds for any grid. A round costs O(K d^3); the state is O(d^2).

    Args:
        dim: The size d of the matrices, at least 2.
        grid: The rates and their masses. None is `Grid.anytime()`.
        prior: The first play U, a positive definite density matrix. None is I/d.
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
    prior: Matrix | None = fields.prior()
    loss_range: Interval = fields.loss_range()
    method: Method = fields.method(METHODS)

    _may_overflow = False  # a round adds a bounded amount

    def _start(self, dtype: np.dtype) -> tuple[Array, SecondOrderState]:
        U, log_U = prior_or_uniform(self.prior, self.dim, dtype)
        S, Q = Sum.zeros(U.shape, dtype), Sum.zeros(U.shape, dtype)
        log_z = jnp.zeros_like(Rates.of(self.grid, dtype).eta)
        return U, SecondOrderState(Sums(S, Q, ()), log_U, log_z)

    def _update(self, state: State, loss: Loss) -> Update:
        old, rates = state.private, Rates.of(self.grid, state.play.dtype)
        paid = expected_loss(state.play, loss.matrix())
        R, R2, _ = self._terms(loss, paid)
        S = old.sums.regret.plus(R).times(self.discount)
        Q = old.sums.squares.plus(R2).times(self.discount)
        A = self._exponents(Sums(S.total, Q.total, ()), old.log_prior)
        W, log_z = mix_gibbs(
            A, rates.eta, rates.log_weights, old.log_partitions, self.discount, self.method
        )
        return Update(W, SecondOrderState(Sums(S, Q, ()), old.log_prior, log_z), paid)

    def _terms(self, loss: Loss, paid: Array) -> Sums:
        """R = tr(WL) I - L, and R^2."""
        return Sums(*loss.regret_and_square(paid), ())

    def _exponents(self, totals: Sums, log_U: Array) -> Array:
        """A_i = ln U + eta_i S - eta_i^2 Q."""
        eta = Rates.of(self.grid, log_U.dtype).eta
        return outer(eta, totals.regret) - outer(eta**2, totals.squares) + log_U[None]

    def _guarantee(self, state: State, comparator: Comparator) -> Array:
        v = variance_along(state, comparator.matrix)
        return Rates.of(self.grid, v.dtype).bound(SQUINT, rounded_up(comparator.divergence), v)

    def _shortcuts(self) -> Shortcuts:
        return Shortcuts(
            parallel=sweeps.offer(self, SQUINT, self._terms, self._exponents),
            native=second_order_offer(self),
        )

    def variance(self, state: State, comparator: Any = None) -> Array:
        """tr(XQ), which takes the place of T in the bound. In loss units, squared."""
        state, comparator = read_query(self, state, comparator)
        return variance_in_callers_units(state, comparator, self._units(state.play.dtype).width)

    def log_potential(self, state: State) -> Array:
        """ln sum_i mass_i tr exp(A_i). It starts at 0, and without a discount never rises."""
        log_z = self._log_partitions(read_state(self, state))
        return Rates.of(self.grid, log_z.dtype).log_potential(log_z)

    def rate_weights(self, state: State) -> Array:
        """Each rate's share of the play, in the order of the grid."""
        log_z = self._log_partitions(read_state(self, state))
        return Rates.of(self.grid, log_z.dtype).shares(log_z)

    @jax.jit
    def _log_partitions(self, state: State) -> Array:
        own = state.private
        return log_partitions(self._exponents(totals_of(own.sums), own.log_prior))
