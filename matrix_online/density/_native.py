"""The offers of whole rounds in the C++ kernel. This file lays out the arrays that it expects."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from matrix_online._backend import kernel
from matrix_online._backend.dtypes import real_dtype, tolerance_of
from matrix_online._core.state import Kernel, Outcome, State
from matrix_online._linalg.exponential import polynomial_for_kernel
from matrix_online._linalg.spectral import Spectrum
from matrix_online._linalg.sums import Sum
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
    is_iprod = isinstance(own.sums.logarithms, Sum)
    arrays = [own.log_partitions, own.sums.regret, own.sums.squares, own.sums.logarithms]
    state, (log_partitions, regret, squares, logarithms), outcome = _play(
        "second_order",
        state,
        losses,
        count,
        constants=[rates.eta, rates.log_weights, settings, own.log_prior],
        private=arrays,
        polynomial=polynomial_for_kernel(dtype),
        iprod=is_iprod,
    )
    sums = own.sums._replace(regret=regret, squares=squares, logarithms=logarithms)
    return state._replace(private=own._replace(sums=sums, log_partitions=log_partitions)), outcome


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
    discounted = learner.discount is not None
    largest = own.largest_loss if discounted else None
    state, (regret, gaps, values, vectors, largest), outcome = _play(
        "adahedge",
        state,
        losses,
        count,
        constants=[settings, own.log_prior],
        private=[own.regret, own.gaps, own.spectrum.values, own.spectrum.vectors, largest],
        prior=learner.prior is not None,
        discounted=discounted,
    )
    own = own._replace(regret=regret, gaps=gaps, spectrum=Spectrum(values=values, vectors=vectors))
    if discounted:
        own = own._replace(largest_loss=largest)
    return state._replace(private=own), outcome


def _play(
    handler: str,
    state: State,
    losses: Any,
    count: Array,
    constants: list[Array],
    private: list[Any],
    **options: Any,
) -> tuple[State, list[Any], Outcome]:
    """Passes the arrays in the order of `kernel/rounds.h`, and returns the new `private` apart.

    `constants` and `private` are in the order of the handler's enums. Each item of `private` is an
    array, a `Sum`, or empty if the learner lacks it.
    """
    matrices = jax.vmap(lambda loss: as_matrix(loss, state.play.dtype))(losses)
    parts = [[x.total, x.excess] if isinstance(x, Sum) else x for x in private]
    arrays, structure = jax.tree.flatten([state.play, state.rounds, state.rejected, *parts])
    blank = Outcome.blank(len(matrices), state)
    *results, paid, fault = kernel.call(
        handler,
        [matrices, count, *constants, *arrays],
        [*arrays, blank.paid, blank.fault],
        updates=len(arrays),
        **options,
    )
    play, rounds, rejected, *parts = jax.tree.unflatten(structure, results)
    private = [Sum(total=x[0], excess=x[1]) if isinstance(x, list) else x for x in parts]
    state = state._replace(play=play, rounds=rounds, rejected=rejected)
    return state, private, Outcome(paid=paid, fault=fault)
