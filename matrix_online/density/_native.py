"""The offers of whole rounds in the C++ kernel. This file lays out the arrays that it expects."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from matrix_online._backend import kernel
from matrix_online._backend.dtypes import real_dtype, tolerance_of
from matrix_online._core.state import Kernel, Outcome, State
from matrix_online._linalg.exponential import polynomial_for_kernel
from matrix_online._rules.rates import Rates
from matrix_online.density._losses import Units, as_matrix


def second_order_offer(learner: Any) -> Kernel:
    """For Squint and iProd: `kernel/second_order.h`."""
    return Kernel(_second_order_rounds, "second_order", learner.method)


def _second_order_rounds(
    learner: Any, state: State, losses: Any, count: Array
) -> tuple[State, Outcome]:
    own, dtype = state.private, state.play.dtype
    rates, units = Rates.of(learner.grid, dtype), Units.of(learner.loss_range, dtype)
    discount = jnp.asarray(learner.discount, rates.eta.dtype)
    tolerance = units.tolerance(jax.tree.leaves(losses)[0].dtype)
    settings = jnp.stack([discount, units.origin, units.width, units.bottom, tolerance])
    new, outcome = _play(
        "second_order",
        state._replace(private=(own.log_partitions, own.sums)),
        losses,
        count,
        constants=(rates.eta, rates.log_weights, settings, own.log_prior),
        polynomial=polynomial_for_kernel(dtype),
        iprod=bool(own.sums.logarithms),
    )
    log_partitions, sums = new.private
    return new._replace(private=own._replace(sums=sums, log_partitions=log_partitions)), outcome


def adahedge_offer(learner: Any) -> Kernel:
    """`kernel/adahedge.h`."""
    return Kernel(_adahedge_rounds, "adahedge", learner.method)


def _adahedge_rounds(
    learner: Any, state: State, losses: Any, count: Array
) -> tuple[State, Outcome]:
    own, dtype = state.private, state.play.dtype
    discount = 1 if learner.discount is None else learner.discount
    rounding = tolerance_of(jax.tree.leaves(losses)[0].dtype, dtype)
    settings = jnp.stack([jnp.asarray(x, real_dtype(dtype)) for x in (discount, rounding)])
    new, outcome = _play(
        "adahedge",
        state._replace(private=own._replace(log_prior=None)),
        losses,
        count,
        constants=(settings, own.log_prior),
        prior=learner.prior is not None,
        discounted=learner.discount is not None,
    )
    return new._replace(private=new.private._replace(log_prior=own.log_prior)), outcome


def _play(
    handler: str, state: State, losses: Any, count: Array, constants: Sequence[Any], **options: Any
) -> tuple[State, Outcome]:
    """The arrays in the order of `kernel/rounds.h`."""
    matrices = jax.vmap(lambda loss: as_matrix(loss, state.play.dtype))(losses)
    outputs, structure = jax.tree.flatten((state, Outcome.blank(len(matrices), state)))
    arrays = jax.tree.leaves(state)
    inputs = (matrices, count, *constants, *arrays)
    results = kernel.call(handler, inputs, outputs, updates=len(arrays), **options)
    return jax.tree.unflatten(structure, results)
