"""Whole rounds in the C++ kernel: each learner's arrays, in the order that the kernel expects."""

import enum
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matrix_online._backend import kernel
from matrix_online._backend.dtypes import real_dtype, tolerance_of
from matrix_online._backend.tuning import NativeJob
from matrix_online._core.state import Kernel, Outcome, State
from matrix_online._linalg.exponential import polynomials_for_kernel
from matrix_online._linalg.sums import Sum
from matrix_online._rules.ledger import discounts
from matrix_online._rules.rates import Rates
from matrix_online.density._losses import Hinted, as_matrix

Played = tuple[State, Outcome]


class _Variant(enum.IntEnum):
    """The numbers of `HedgeRounds` in `kernel/hedge.h`. The last two are added to the others."""

    HEDGE = 0
    ADAHEDGE = 1
    OPTIMISTIC = 2
    TRACKING = 3
    SHARED_SQUINT = 4
    DISCOUNT = 8
    HINTS = 16


def second_order_offer(learner: Any) -> Kernel:
    """For Squint and iProd: `kernel/second_order.h`."""
    return Kernel(_second_order, "second_order", learner.method)


def _second_order(learner: Any, state: State, losses: Any, count: Array, **options: bool) -> Played:
    own, rates = state.private, Rates.of(learner.grid, state.play.dtype)
    settings = _numbers(state, learner.discount, *limits_of(learner, state, losses))
    constants = rates.eta, rates.log_weights, settings, own.log_prior
    is_iprod = isinstance(own.sums.logarithms, Sum)
    state = state._replace(private=(own.log_partitions, own.sums))
    state, outcome = _play("second_order", is_iprod, state, losses, count, constants, **options)
    log_partitions, sums = state.private
    return state._replace(private=own._replace(sums=sums, log_partitions=log_partitions)), outcome


class _Own(NamedTuple):
    """What differs between the learners of `kernel/hedge.h`."""

    variant: int
    constant: Array | None = None
    discount: Any = 1


def hedge(learner: Any, state: State, losses: Any) -> _Own:
    rates = learner._next_rates(state, len(jax.tree.leaves(losses)[0]) + 1)
    return _Own(_Variant.HEDGE, jnp.concatenate([state.private.depth[None], rates]))


def adahedge(learner: Any, state: State, losses: Any) -> _Own:
    if learner.discount is None:
        return _Own(_Variant.ADAHEDGE)
    return _Own(_Variant.ADAHEDGE + _Variant.DISCOUNT, discount=learner.discount)


def optimistic(learner: Any, state: State, losses: Any) -> _Own:
    if not isinstance(losses, Hinted):
        return _Own(_Variant.OPTIMISTIC)
    return _Own(_Variant.OPTIMISTIC + _Variant.HINTS, as_matrices(losses.hint, state))


def tracking(learner: Any, state: State, losses: Any) -> _Own:
    depth = _numbers(state, 1 if state.private.depth is None else state.private.depth)
    return _Own(_Variant.TRACKING, jnp.concatenate([depth, discounts(learner.size, depth.dtype)]))


def shared_squint(learner: Any, state: State, losses: Any) -> _Own:
    return _Own(_Variant.SHARED_SQUINT, jnp.concatenate(Rates.of(learner.grid, state.play.dtype)))


def hedge_offer(learner: Any, describe: Callable[..., _Own], job: NativeJob = "hedge") -> Kernel:
    """`describe` is one of the five functions above."""
    return Kernel(functools.partial(_hedge, describe), job, learner.method)


def _hedge(
    describe: Callable[..., _Own],
    learner: Any,
    state: State,
    losses: Any,
    count: Array,
    **options: bool,
) -> Played:
    """The fields of the private state are in the kernel's order, apart from those of the prior."""
    old, nothing = state.private, np.zeros(0, state.play.dtype)
    variant, own_constant, discount = describe(learner, state, losses)
    losses, hints = losses if isinstance(losses, Hinted) else (losses, losses)
    hint_tolerance = limits_of(learner, state, hints)[-1]
    settings = _numbers(state, *limits_of(learner, state, losses), hint_tolerance, discount)
    fixed = {name: x for name, x in old._asdict().items() if name in ("log_prior", "depth")}
    constants = (
        settings,
        *(nothing if x is None else x for x in (fixed.get("log_prior"), own_constant)),
    )
    state = state._replace(private=old._replace(**dict.fromkeys(fixed)))
    state, outcome = _play("hedge", variant, state, losses, count, constants, **options)
    return state._replace(private=state.private._replace(**fixed)), outcome


def _play(
    job: str, variant: int, state: State, losses: Any, count: Array, constants: Any, **options: bool
) -> Played:
    """Passes the arrays in the order of `kernel/rounds.h`."""
    matrices = as_matrices(losses, state)
    return kernel.call(
        job,
        (matrices, count, constants),
        state,
        results=Outcome.blank(len(matrices), state),
        variant=variant,
        polynomials=polynomials_for_kernel(state.play.dtype),
        **options,
    )


def as_matrices(losses: Any, state: State) -> Array:
    return jax.vmap(lambda loss: as_matrix(loss, state.play.dtype))(losses)


def limits_of(learner: Any, state: State, losses: Any) -> tuple[Any, Any, Any, Any]:
    """The numbers of `Range` in `kernel/screen.h`."""
    dtype, given = state.play.dtype, jax.tree.leaves(losses)[0].dtype
    if learner._losses.range is None:
        return 0, 1, 0, tolerance_of(given, dtype)
    units = learner._losses.units(dtype)
    return units.origin, units.width, units.bottom, units.tolerance(given)


def _numbers(state: State, *values: Any) -> Array:
    return jnp.stack([jnp.asarray(x, real_dtype(state.play.dtype)) for x in values])
