"""Matrix iProd."""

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
from matrix_online._linalg.arrays import shift
from matrix_online._linalg.chebyshev import shifted_logarithms
from matrix_online._linalg.gibbs import log_partitions, mix_gibbs
from matrix_online._linalg.sums import Sum, totals_of
from matrix_online._rules.grid import Grid, grid_field
from matrix_online._rules.rates import IPROD, Rates, rounded_up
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
class IProd(DensityLearner):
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

    grid: Grid = grid_field()
    discount: Scalar = fields.fraction(1.0)
    prior: Matrix | None = fields.prior()
    loss_range: Interval = fields.loss_range()
    method: Method = fields.method(METHODS)

    _may_overflow = False  # a round adds a bounded amount

    def _start(self, dtype: np.dtype) -> tuple[Array, SecondOrderState]:
        U, log_U = prior_or_uniform(self.prior, self.dim, dtype)
        log_z = jnp.zeros_like(Rates.of(self.grid, dtype).eta)
        S, Q = Sum.zeros(U.shape, dtype), Sum.zeros(U.shape, dtype)
        F = Sum.zeros(log_z.shape + U.shape, dtype)
        return U, SecondOrderState(Sums(S, Q, F), log_U, log_z)

    def _update(self, state: State, loss: Loss) -> Update:
        old, rates = state.private, Rates.of(self.grid, state.play.dtype)
        paid = expected_loss(state.play, loss.matrix())
        R, R2, logarithms = self._terms(loss, paid)
        F = old.sums.logarithms.plus(logarithms).times(self.discount)
        S = old.sums.regret.plus(R).times(self.discount)  # only the regret needs S
        Q = old.sums.squares.plus(R2).times(self.discount)  # and only the bound needs Q
        A = self._exponents(Sums(S.total, Q.total, F.total), old.log_prior)
        W, log_z = mix_gibbs(
            A, rates.eta, rates.log_weights, old.log_partitions, self.discount, self.method
        )
        return Update(W, SecondOrderState(Sums(S, Q, F), old.log_prior, log_z), paid)

    def _terms(self, loss: Loss, paid: Array) -> Sums:
        """R = tr(WL) I - L, R^2, and each ln(I + eta_i R)."""
        eta, bottom = Rates.of(self.grid, paid.dtype).eta, self._units(paid.dtype).bottom
        logarithms = shifted_logarithms(shift(loss.core, -bottom), paid - bottom, eta)
        return Sums(*loss.regret_and_square(paid), jax.vmap(loss.expand)(logarithms))

    def _exponents(self, totals: Sums, log_U: Array) -> Array:
        """A_i = ln U + F_i, where F_i sums the ln(I + eta_i R)."""
        return totals.logarithms + log_U[None]

    def _guarantee(self, state: State, comparator: Comparator) -> Array:
        v = variance_along(state, comparator.matrix)
        return Rates.of(self.grid, v.dtype).bound(IPROD, rounded_up(comparator.divergence), v)

    def _shortcuts(self) -> Shortcuts:
        return Shortcuts(
            parallel=sweeps.offer(self, IPROD, self._terms, self._exponents),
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
