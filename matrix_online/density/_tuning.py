"""How AdaHedge, Optimistic and Tracking set their temperature, which is 1 / rate.

A round's *mixability gap* is what it adds to the soft maximum M of S, at the old temperature. Delta
sums the gaps, and the temperature is Delta / ln d. Each gap is a small difference of large numbers,
so a sum of them would drift. But they telescope: with C the sum of what each rise in the
temperature has taken off M, they add up to M + C. Only the rounding of the last M is in that.

`kernel/tuning.h` does the same in C++.
"""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from matrix_online._backend.dtypes import epsilon, real_dtype
from matrix_online._backend.transforms import with_derivative_of
from matrix_online._backend.tuning import METHODS, Method
from matrix_online._core import fields
from matrix_online._core.faults import Fault, first_fault, first_of, unless_finite
from matrix_online._core.fields import Scalar
from matrix_online._core.state import Loss, State, Update
from matrix_online._linalg import tempered
from matrix_online._linalg.arrays import scale, size_of
from matrix_online._linalg.sums import Sum
from matrix_online._linalg.tempered import Gibbs, GibbsStates
from matrix_online._rules.gaps import faded, is_too_small, rounding_level
from matrix_online.density._base import LearnerWithPrior, uniform
from matrix_online.density._losses import Hinted


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class SelfTuning(LearnerWithPrior):
    """A learner that plays Gibbs states, at a temperature that it sets from its gaps."""

    method: Method = fields.method(METHODS)

    @abc.abstractmethod
    def _round(self, solver: tempered.Solver, state: State, loss: Loss) -> Update:
        """`_update`, with any way to find Gibbs states."""

    def _update(self, state: State, loss: Loss) -> Update:
        def rule(solver: tempered.Solver, learner: "SelfTuning", *args: Any) -> Update:
            return learner._round(solver, *args)

        return tempered.by_method(self.method, state.play, rule, self, state, loss)

    def _fault(self, state: State, loss: Array | Hinted, update: Update) -> Array:
        """The loss and Delta may be so small that the gap is flushed to 0. Or a sum overflows."""
        size = size_of(loss.loss if isinstance(loss, Hinted) else loss)
        underflows = is_too_small(size) & is_too_small(self._longest_gaps(state).total)
        overflow = unless_finite(update.play, self._may_overflow(update.private))
        return first_of(first_fault((~underflows, Fault.UNDERFLOW)), overflow)

    def _may_overflow(self, private: Any) -> Any:
        return private.gaps

    def _longest_gaps(self, state: State) -> "Tuning":
        return state.private.gaps

    def _unless_uniform(self, of_prior: Array) -> Array | None:
        """A state holds nothing of the prior I/d."""
        return None if self.prior is None else of_prior

    def _log_prior(self, state: State) -> Array:
        log_U = state.private.log_prior
        return uniform(self.dim, state.play.dtype).log if log_U is None else log_U


class Tuning(NamedTuple):
    """The numbers behind a temperature. They share an array, since a call pays for each array."""

    numbers: Array  # on the last axis

    @classmethod
    def of(cls, gaps: Sum, cooling: Sum, soft_maximum: Array, largest_loss: Array) -> "Tuning":
        return cls(jnp.stack([*gaps, *cooling, soft_maximum, largest_loss], -1))

    @classmethod
    def fresh(cls, dtype: np.dtype) -> "Tuning":
        return cls(jnp.zeros(6, real_dtype(dtype)))

    @property
    def total(self) -> Array:
        """Delta."""
        return self.numbers[..., 0]

    @property
    def sum(self) -> Sum:
        return Sum(self.total, self.numbers[..., 1])

    @property
    def cooling(self) -> Sum:
        """C."""
        return Sum(self.numbers[..., 2], self.numbers[..., 3])

    @property
    def soft_maximum(self) -> Array:
        """M, at the present temperature."""
        return self.numbers[..., 4]

    @property
    def largest_loss(self) -> Array:
        """The size of the recent losses. With a discount, it sets a floor under Delta."""
        return self.numbers[..., 5]

    @property
    def signed(self) -> Array:
        """The sum of the gaps. It is Delta, unless some were negative."""
        return self.soft_maximum + self.cooling.total

    @property
    def started(self) -> Array:
        """While Delta is 0 the rate is infinite, and the learner keeps its first play."""
        return self.total > 0

    def temperature(self, dim: int) -> Array:
        return _temperature(self.total, dim)

    def play_temperature(self, dim: int) -> Array:
        """A harmless 1 while there is no Gibbs state to play."""
        return jnp.where(self.started, self.temperature(dim), 1)

    def retuned(
        self,
        gibbs: GibbsStates,
        dim: int,
        loss_size: Array,
        discount: Scalar | None = None,
        trapezoid: Callable[[Array], Array] | None = None,
    ) -> tuple["Tuning", Gibbs]:
        """The numbers after a round, and the Gibbs state at the new temperature.

        Args:
            gibbs: Of S after the round, before any discount.
            loss_size: The largest entry of the loss.
            discount: By which S is about to shrink. These numbers shrink alike.
            trapezoid: For a learner whose gaps can be negative, so that their positive parts must
                be summed. It estimates the gap from the Gibbs state at the old temperature.
        """
        before = gibbs(self.temperature(dim))
        gaps = self._with_gap(before, loss_size, trapezoid)
        started = gaps.total > 0

        # On a constant loss, a discount would let Delta decay to 0 while S does not.
        floor, largest = before.least_temperature * math.log(dim), self.largest_loss
        if discount is not None:
            largest = faded(largest, discount, loss_size)
            floor = jnp.maximum(floor, rounding_level(largest))
        lift = jnp.where(started, jnp.maximum(floor - gaps.total, 0), 0)
        gaps = gaps.plus(lift)

        temperature = jnp.where(started, _temperature(gaps.total, dim), 1)
        after = gibbs(temperature)
        old_temperature = jnp.maximum(self.temperature(dim), before.least_temperature)
        fall = jnp.where(started, _fall(before, after, old_temperature, temperature), 0)
        M = jnp.where(started, after.soft_maximum, before.soft_maximum)
        cooling = self.cooling.plus(lift + fall)
        if discount is not None:
            gaps, cooling, M = gaps.times(discount), cooling.times(discount), scale(discount, M)
        return Tuning.of(gaps, cooling, M, largest), after

    def _with_gap(
        self, now: Gibbs, loss_size: Array, trapezoid: Callable[[Array], Array] | None
    ) -> Sum:
        M = now.soft_maximum
        if trapezoid is None:  # no gap is negative, so only rounding could lower Delta
            gaps = Sum(jnp.maximum(self.total, M + self.cooling.total), jnp.zeros_like(M))
        else:
            rise, estimate = M - self.soft_maximum, trapezoid(now.play)
            rounding = 4 * epsilon(M.dtype) * (now.spread + self.total)
            gap = jnp.where(jnp.abs(estimate - rise) <= rounding, estimate, rise)
            gaps = self.sum.plus(jnp.maximum(with_derivative_of(gap, rise), 0))
        # The first gap is the regret so far. If that is only rounding, it must not set the scale.
        first = jnp.where(rounding_level(loss_size) < M, M, 0)
        return optax.tree.where(self.started, gaps, Sum(first, jnp.zeros_like(M)))

    def bound(self, summed_gaps: Array, dim: int, divergence: Array) -> Array:
        """On the regret against a comparator that is this far from the prior."""
        flushed = dim * jnp.finfo(summed_gaps.dtype).tiny  # subnormal entries of S become 0
        return self._once_started(summed_gaps + flushed) + divergence * self.temperature(dim)

    def worst_bound(self, depth: Array | None) -> Array:
        """AdaHedge's bound against every comparator, if none is further than `depth` ln d."""
        return self._once_started((2 if depth is None else 1 + depth) * self.total)

    def _once_started(self, bound: Array) -> Array:
        """While Delta is 0 the regret, mere rounding, stands in."""
        return jnp.where(self.started, bound, jnp.maximum(self.soft_maximum, 0))


def resume(
    gibbs: GibbsStates, first_play: Array, gaps: Sum, signed: Array, largest_loss: Array
) -> tuple[Array, Tuning]:
    """The play and the numbers after rounds that kept only Delta and the signed sum of the gaps."""
    started, found = gaps.total > 0, gibbs(_temperature(gaps.total, len(first_play)))
    cooling = jnp.where(started, jnp.maximum(signed - found.soft_maximum, 0), 0)
    numbers = Tuning.of(gaps, Sum(cooling, 0 * cooling), found.soft_maximum, largest_loss)
    return jnp.where(started, found.play, first_play), numbers


def _temperature(gaps: Array, dim: int) -> Array:
    return jnp.maximum(gaps / math.log(dim), jnp.finfo(gaps.dtype).tiny)


def _fall(before: Gibbs, after: Gibbs, old_temperature: Array, temperature: Array) -> Array:
    """What the rise in the temperature takes off M. A small fall would be lost in the rounding of
    M, so it comes from the trapezoid rule."""
    rise, fall = temperature - old_temperature, before.soft_maximum - after.soft_maximum
    is_small = rise < epsilon(rise.dtype) ** (1 / 3) / 5 * temperature
    accurate = jnp.where(is_small, rise * (before.divergence + after.divergence) / 2, fall)
    return with_derivative_of(jnp.maximum(accurate, 0), fall)
