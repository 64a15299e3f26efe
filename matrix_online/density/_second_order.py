"""The density side of Squint and iProd: a Gibbs state for each rate, mixed."""

import abc
import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matrix_online._core.grid import checked_grid
from matrix_online._core.learner import State, Update
from matrix_online._core.mixture import RateMixture
from matrix_online._linalg import tuning
from matrix_online._linalg.arrays import real_dtype, shift, square_product
from matrix_online._linalg.gibbs import gibbs_mixture, gibbs_states
from matrix_online._linalg.sums import Sum, totals_of
from matrix_online.density._base import HasMethod, HasPrior, HasRange, pairing, resolve_comparator
from matrix_online.density._losses import Loss, expected_loss
from matrix_online.density._sweeps import solve_block

# A skipped rate is looked at again as if it trailed by no more than this. Far below, adding a
# small rate to its ceiling would be lost to rounding, and it could never come back.
_DEEPEST_SLEEP = 128.0


class Sums(NamedTuple):
    """What the rounds add up: as one round's terms, as totals, or as compensated `Sum`s."""

    regret: Any  # S, the sum of R
    squares: Any  # Q, the sum of R^2
    logarithms: Any  # iProd's sums of ln(I + rate R); empty for Squint


class SecondOrderState(NamedTuple):
    sums: Sums
    log_prior: Array
    log_partitions: Array  # or upper bounds on them, for skipped rates

    @property
    def regret(self) -> Sum:
        return self.sums.regret


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class SecondOrder(HasMethod, HasRange, HasPrior, RateMixture):
    _may_overflow = False  # a round adds a bounded amount

    def variance(self, state: State, comparator: Any = None) -> Array:
        """tr(X sum_t R_t^2), which takes the place of T in the bound. In loss units, squared."""
        return self._variance(*self._read_query(state, comparator))

    @abc.abstractmethod
    def _exponents(self, totals: Sums) -> Array:
        """The `(K, d, d)` exponents, without the prior."""

    def _logarithms(self, loss: Loss, paid: Array) -> Any:
        return ()

    def _terms(self, loss: Loss, paid: Array) -> Sums:
        regret = shift(-loss.core, paid)
        squared = square_product(regret, regret)
        return Sums(loss.expand(regret), loss.expand(squared), self._logarithms(loss, paid))

    def _start(self, dtype: np.dtype) -> tuple[Array, SecondOrderState]:
        prior, log_prior = self._prior_and_log(dtype)
        terms = jax.eval_shape(self._terms, Loss(prior), jnp.zeros((), real_dtype(dtype)))
        sums = jax.tree.map(lambda term: Sum.zeros(term.shape, dtype), terms)
        log_partitions = jnp.zeros(self._rates(dtype)[0].shape, real_dtype(dtype))
        return prior, SecondOrderState(sums, log_prior, log_partitions)

    def _update(self, state: State, loss: Loss) -> Update:
        old, dtype = state.private, state.play.dtype
        paid = expected_loss(state.play, loss.matrix())
        sums = jax.tree.map(
            lambda term, total: total.plus(term).times(self.discount),
            self._terms(loss, paid),
            old.sums,
        )
        # A round raises a log-partition by at most the rate, and the discount is convex.
        floor = old.log_partitions.max() - _DEEPEST_SLEEP
        ceilings = jnp.maximum(old.log_partitions, floor) + self._rates(dtype)[0]
        play, log_partitions = gibbs_mixture(
            self._exponents(totals_of(sums)) + old.log_prior[None],
            self._log_weights(dtype),
            ceilings * jnp.asarray(self.discount, ceilings.dtype),
            self.method,
        )
        private = SecondOrderState(sums, old.log_prior, log_partitions)
        return Update(play, private, self._in_callers_units(paid))

    def _why_not_parallel(self) -> None:
        return None

    def _parallel_platforms(self) -> list[str]:
        return [name for name, row in tuning.MEASURED.items() if self.dim <= row.parallel_sweeps]

    def _matrices_per_round(self) -> int:
        return len(checked_grid(self.grid).rates)

    def _update_block(self, state: State, losses: Loss, valid: Array) -> tuple[Update, Array]:
        old, dtype = state.private, state.play.dtype
        play, sums, log_partitions, paid, converged = solve_block(
            terms=self._terms,
            exponents=lambda totals: self._exponents(totals) + old.log_prior[None],
            gain=self._rule.gain,
            method=self.method,
            rates=self._rates(dtype)[0],
            log_weights=self._log_weights(dtype),
            discount=jnp.asarray(self.discount, real_dtype(dtype)),
            play=state.play,
            sums=old.sums,
            losses=losses,
            valid=valid,
        )
        private = SecondOrderState(sums, old.log_prior, log_partitions)
        return Update(play, private, self._in_callers_units(paid)), converged

    @jax.jit
    def _log_partitions(self, state: State) -> Array:
        exponents = self._exponents(totals_of(state.private.sums))
        return gibbs_states(exponents + state.private.log_prior[None], "eigh")[1]

    @jax.jit
    def _variance(self, state: State, comparator: Array | None) -> Array:
        variance = pairing(
            resolve_comparator(state, comparator)[0], state.private.sums.squares.total
        )
        return jnp.maximum(variance, 0) * self._width(variance.dtype) ** 2

    def _guarantee(self, state: State, comparator: Array, divergence: Array) -> Array:
        variance = pairing(comparator, state.private.sums.squares.total)
        return self._certificate(divergence, jnp.maximum(variance, 0))
