"""Rates that the user sets, and may change between steps, as `optax.inject_hyperparams` does.

A learner applies its rate to the sum of all its losses. So a new rate would rescale all that it has
learnt, and the optimiser restarts it from the parameter instead.
"""

import dataclasses

import jax.numpy as jnp
from jax import Array

from matrix_online._backend.dtypes import epsilon
from matrix_online._core.learner import play_round
from matrix_online._core.state import State
from matrix_online.density._base import DensityLearner
from matrix_online.density._hedge import Hedge
from matrix_online.density._shared_squint import SharedSquint
from matrix_online.density._squint import SecondOrder

WITH_GRID = SecondOrder, SharedSquint
_PLAY_TOLERANCE = 1e-4  # above the rounding of a Gibbs state


def has_users_rate(learner: DensityLearner) -> bool:
    """If so, the size of the first step is the user's choice."""
    return isinstance(learner, Hedge) and any(
        rate is not None for rate in (learner.learning_rate, learner.horizon, learner.schedule)
    )


def is_paused(learner: DensityLearner) -> Array:
    """An injected schedule may begin or end at 0, which is no valid rate for the learner."""
    if isinstance(learner, Hedge) and learner.learning_rate is not None:
        return jnp.asarray(learner.learning_rate == 0)
    return jnp.array(False)


def has_new_rate(learner: DensityLearner, state: State, grid_may_change: bool) -> Array:
    """Whether the last round was played at other rates than this learner would have used."""
    if isinstance(learner, Hedge):
        rate, last = learner._rate(state.rounds - 1, state.play.dtype), state.private.temperature
        differs = jnp.abs(rate * last - 1) > 4 * epsilon(last.dtype)
        return (last > 0) & (rate > 0) & differs
    if not grid_may_change:
        return jnp.array(False)
    # A state does not record its grid. But with the same grid, a loss of 0 gives the same play.
    if isinstance(learner, SecondOrder):
        learner = dataclasses.replace(learner, discount=1.0)
    again = play_round(learner, state, jnp.zeros_like(state.play))[0].play
    return jnp.abs(again - state.play).max() > _PLAY_TOLERANCE
