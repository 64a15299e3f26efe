"""Squint and iProd, apart from the kind of matrix they play.

Each rate keeps an exponent A_i, and the play is proportional to sum_i mass_i rate_i exp(A_i). A
`Rule` says what a round adds to an exponent. A subclass says how exp(A_i) is computed.
"""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from matrix_online._core import checks
from matrix_online._core.certificate import certificate
from matrix_online._core.grid import Grid, checked_grid
from matrix_online._core.learner import Learner, State


class Rule(NamedTuple):
    """A round adds gain(rate R), and gain(rate x) >= rate x - cost(rate) x^2 for |x| <= 1."""

    gain: Callable[[Array], Array]
    cost: Callable[[Array], Array]


def _prod_cost(rates: Array) -> Array:
    """-ln(1 - rate) - rate, by its series: the closed form cancels at small rates."""
    orders = jnp.arange(2, 56, dtype=rates.dtype)[None, :]
    return (rates[:, None] ** orders / orders).sum(-1)


SQUINT = Rule(gain=lambda x: x - x * x, cost=jnp.square)
IPROD = Rule(gain=jnp.log1p, cost=_prod_cost)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class GridLearner(Learner):
    """A learner with a grid of rates."""

    grid: Grid | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(grid=checked_grid(self.grid))

    def _rates(self, dtype: DTypeLike) -> tuple[Array, Array]:
        """The rates, and the logarithms of their masses."""
        return checked_grid(self.grid)._arrays(dtype)

    def _log_weights(self, dtype: DTypeLike) -> Array:
        """ln(mass * rate): the weight of each exp(A_i) in the play."""
        rates, log_masses = self._rates(dtype)
        return log_masses + jnp.log(rates)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class RateMixture(GridLearner):
    discount: Any = 1.0

    _rule: ClassVar[Rule]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(discount=checks.fraction("discount", self.discount))

    def log_potential(self, state: State) -> Array:
        """ln sum_i mass_i tr exp(A_i). It starts at 0, and without a discount never rises."""
        log_partitions = self._log_partitions(self._read_state(state))
        return jax.nn.logsumexp(self._rates(state.play.dtype)[1] + log_partitions)

    def rate_weights(self, state: State) -> Array:
        """Each rate's share of the play, in the order of the grid."""
        log_partitions = self._log_partitions(self._read_state(state))
        return jax.nn.softmax(self._log_weights(state.play.dtype) + log_partitions)

    @abc.abstractmethod
    def _log_partitions(self, state: State) -> Array:
        """Each ln tr exp(A_i), computed afresh."""

    def _certificate(self, divergence: Array, variance: Array) -> Array:
        rates, log_masses = self._rates(variance.dtype)
        return certificate(rates, log_masses, self._rule.cost(rates) * variance, divergence)
