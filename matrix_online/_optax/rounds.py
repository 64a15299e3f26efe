"""What the optimiser does to one leaf of the parameters: its start, and one step."""

import enum
import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import optax
from jax import Array, lax

from matrix_online._backend.dtypes import common_dtype, real_dtype
from matrix_online._backend.transforms import varying_like
from matrix_online._core.learner import play_round
from matrix_online._inputs.functions import compiled
from matrix_online._linalg.arrays import scale
from matrix_online._linalg.sums import Sum
from matrix_online._optax import rates, starts
from matrix_online._optax.matrices import MOST_REJECTIONS, MatrixState, Settings, is_rounding_of
from matrix_online._optax.scaling import as_loss
from matrix_online._optax.stacks import for_each_matrix, for_each_shard, sharded_like


class Event(enum.IntEnum):
    """What a step found, for the checks that only code outside `jit` can make."""

    NONE = 0
    CHANGED = 1  # the parameter was set from outside, and the learner has started from it
    REFUSED = 2  # the learner cannot start from the parameter, so the update is NaN


@compiled
def start(settings: Settings, param: Array, *, average: bool) -> MatrixState:
    def start_stack(settings: Settings, param: Array) -> MatrixState:
        start_matrix = functools.partial(starts.first_start, settings, average)
        return for_each_matrix(start_matrix, param)(param)

    return for_each_shard(start_stack, param)(settings, param.astype(common_dtype(param)))


@compiled
def step(
    settings: Settings, grad: Array, param: Array, old: MatrixState, *, grid_may_change: bool
) -> tuple[Array, MatrixState, Array]:
    """The update of the parameter, the new state, and the `Event` of each matrix."""
    play = old.learner.play
    step_stack = for_each_shard(functools.partial(_step_stack, grid_may_change), param, grad, play)
    update, new, events = step_stack(settings, grad.astype(play.dtype), param, old)
    return sharded_like(update.astype(param.dtype), param), new, events


def _step_stack(
    grid_may_change: bool, settings: Settings, grad: Array, param: Array, old: MatrixState
) -> tuple[Array, MatrixState, Array]:
    def each(function: Callable[..., Any]) -> Callable[..., Any]:
        return for_each_matrix(functools.partial(function, settings), param)

    def reasons(settings: Settings, param: Array, old: MatrixState) -> tuple[Array, Array]:
        new_rate = rates.has_new_rate(old.started(settings.learner), old.learner, grid_may_change)
        return ~is_rounding_of(param, old.param), new_rate

    def restart(old: MatrixState) -> tuple[MatrixState, Array]:
        return varying_like(each(starts.restart)(param, old, changed, new_rate), param, settings)

    def keep(old: MatrixState) -> tuple[MatrixState, Array]:
        return varying_like((old, jnp.zeros(changed.shape, bool)), param, settings)

    changed, new_rate = each(reasons)(param, old)
    # Outside the `vmap`, the `cond` saves the decompositions of a start in every other step.
    old, refused = lax.cond((changed | new_rate).any(), restart, keep, old)
    return each(_step_matrix)(grad, param, old, changed, refused)


def _step_matrix(
    settings: Settings, grad: Array, param: Array, old: MatrixState, changed: Array, refused: Array
) -> tuple[Array, MatrixState, Array]:
    origin, decay = old.origin, jnp.asarray(settings.scale_decay, old.running_spread.dtype)
    loss, running = as_loss(grad, old.running_spread, old.learner.rounds, decay)
    state, outcome = play_round(old.started(settings.learner), old.learner, loss)
    paused, accepted = rates.is_paused(settings.learner), outcome.fault == 0

    learnt = old._replace(learner=state, running_spread=running)
    if old.mean is not None and old.excess is not None:
        mean = _mean_with(Sum(old.mean, old.excess), old.param, old.learner.rounds)
        learnt = learnt._replace(mean=mean.total, excess=mean.excess)
    waits = paused | (accepted & origin.is_gentle & (running == 0))  # for a gradient that is not 0
    new = optax.tree.where(accepted, learnt, old._replace(learner=state))
    new = optax.tree.where(waits, old, new)

    rejections = jnp.where(
        accepted | paused, 0, jnp.minimum(origin.rejections + 1, MOST_REJECTIONS)
    )
    new = new._replace(packed_origin=origin._replace(rejections=rejections).packed())
    # Aim at the parameter itself: differences of plays would let its rounding build up.
    update = jnp.where(accepted, new.param - param.astype(grad.dtype), 0)
    update = jnp.where(refused | (rejections == MOST_REJECTIONS), jnp.nan, update)

    event = jnp.where(refused, int(Event.REFUSED), jnp.where(changed, int(Event.CHANGED), 0))
    gave_up = origin.rejections == MOST_REJECTIONS  # so a NaN in the parameter is our own
    return update, new, jnp.where(gave_up, int(Event.NONE), event)


def _mean_with(mean: Sum, param: Array, rounds: Array) -> Sum:
    """Adds the parameter of step t with the weight t^2. The weights sum to t (t+1) (2t+1) / 6."""
    t = rounds.astype(real_dtype(param.dtype)) + 1
    return mean.plus(scale(6 * t / ((t + 1) * (2 * t + 1)), param - mean.total))
