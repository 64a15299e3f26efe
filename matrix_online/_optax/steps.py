"""What the optimiser does to one leaf of the parameters: a step, and a new start when one is due.

An ordinary step takes no decomposition. All else is behind `when`, and costs it nothing.
"""

import enum
import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array, lax

from matrix_online._backend import dtypes, transforms
from matrix_online._core.fields import Scalar
from matrix_online._core.learner import first_state, play_round
from matrix_online._core.state import State
from matrix_online._inputs.functions import compiled
from matrix_online._linalg import arrays, spectral
from matrix_online._linalg.sums import Sum
from matrix_online._optax import parameters
from matrix_online._optax.scaling import Scale, as_loss, early_weight
from matrix_online._optax.state import AdapterState, Progress
from matrix_online.density._base import DensityLearner, LearnerWithPrior, Prior, uniform
from matrix_online.density._hedge import Hedge
from matrix_online.density._shared_squint import SharedSquint
from matrix_online.density._squint import Squint
from matrix_online.density._tuning import SelfTuning

MOST_REJECTIONS = 20  # so many in a row turn the parameter NaN


class Settings(NamedTuple):
    learner: DensityLearner
    warm_start: Scalar
    scale_decay: Scalar


class Event(enum.IntEnum):
    """What a step found, for the checks that only code outside `jit` can make."""

    NONE = 0
    CHANGED = 1  # the parameter was set from outside, and the learner has started from it
    REFUSED = 2  # the learner cannot start from the parameter, so the update is NaN


class _Ready(NamedTuple):
    """What a step starts from."""

    state: AdapterState
    origin: Array  # of a gentle start
    event: Array


@compiled
def start(learner: DensityLearner, param: Array, *, average: bool) -> AdapterState:
    """At I/d. The first step notices any other parameter, and starts again from that."""

    def of_stack(learner: DensityLearner, param: Array) -> AdapterState:
        state = _start_at(learner, uniform(learner.dim, dtypes.common_dtype(param)), average)
        return parameters.for_each_matrix(lambda _: transforms.varying_like(state, param), param)(
            param
        )

    return transforms.on_each_device(of_stack, (False, True), param.ndim - 2)(learner, param)


@compiled
def step(
    settings: Settings, grad: Array, param: Array, old: AdapterState
) -> tuple[Array, AdapterState, Array]:
    """The update of the parameter, the new state, and the `Event` of each matrix."""
    of_stack = transforms.on_each_device(_step_stack, (False, True, True, True), param.ndim - 2)
    update, new, events = of_stack(settings, param, grad.astype(old.learner.play.dtype), old)
    return transforms.sharded_like(update.astype(param.dtype), param), new, events


def _step_stack(
    settings: Settings, param: Array, grad: Array, old: AdapterState
) -> tuple[Array, AdapterState, Array]:
    def is_ordinary(param: Array, old: AdapterState) -> Array:
        is_play = parameters.is_rounding_of(param, parameters.definite(old.learner.play))
        return is_play & (old.progress.gentle_steps == 0)

    new_rate = parameters.for_each_matrix(
        functools.partial(_has_new_rate, settings.learner), param
    )(old)
    is_due = new_rate | ~parameters.for_each_matrix(is_ordinary, param)(param, old)
    ready = _Ready(old, old.learner.play, jnp.zeros(is_due.shape, jnp.int32))
    ready = transforms.when(is_due.any(), _prepare, ready, settings, param, new_rate)
    return parameters.for_each_matrix(functools.partial(_step_matrix, settings), param)(
        param, grad, *ready
    )


def _step_matrix(
    settings: Settings, param: Array, grad: Array, old: AdapterState, origin: Array, event: Array
) -> tuple[Array, AdapterState, Array]:
    learner, before = settings.learner, old.progress
    t = old.learner.rounds.astype(before.scale.divisor.dtype) + 1
    decay = jnp.asarray(settings.scale_decay, t.dtype)
    loss, scale = as_loss(learner, grad, before.scale, t, decay)
    if isinstance(learner, SelfTuning):
        # A gentle start takes its gradients away from the plays, so they get no extra weight.
        loss = arrays.scale(jnp.where(before.gentle_steps > 0, 1, early_weight(t)), loss)
    state, outcome = play_round(learner, old.learner, loss)
    accepted, paused = outcome.fault == 0, _is_paused(learner)

    has_moved = accepted & (scale.divisor > 0)  # a gentle start waits for a gradient that is not 0
    rejections = jnp.minimum(before.rejections + 1, MOST_REJECTIONS)
    progress = Progress(
        scale=optax.tree.where(accepted, scale, before.scale),
        gentle_steps=jnp.maximum(before.gentle_steps - has_moved.astype(jnp.int32), 0),
        rejections=jnp.where(accepted | paused, 0, rejections),
        grid=_grid_of(learner, t.dtype),
    )
    state = state._replace(rejected=jnp.where(paused, old.learner.rejected, state.rejected))
    new = old._replace(learner=state, progress=progress)
    if old.mean is not None:  # step t has the weight t^2, and the weights sum to t (t+1) (2t+1) / 6
        share = jnp.where(accepted, 6 * t / ((t + 1) * (2 * t + 1)), 0)
        last = parameters.definite(parameters.eased_play(old, origin))
        mean = Sum(old.mean, old.excess).plus(arrays.scale(share, last - old.mean))
        new = new._replace(mean=mean.total, excess=mean.excess)

    # Aim at the parameter itself: differences of plays would let its rounding build up.
    target = parameters.definite(parameters.eased_play(new, origin))
    update = jnp.where(accepted, target - param.astype(grad.dtype), 0)
    gives_up = (event == int(Event.REFUSED)) | (progress.rejections == MOST_REJECTIONS)
    gave_up = before.rejections == MOST_REJECTIONS  # so a NaN in the parameter is our own
    return jnp.where(gives_up, jnp.nan, update), new, jnp.where(gave_up, 0, event)


def _prepare(ready: _Ready, settings: Settings, param: Array, new_rate: Array) -> _Ready:
    def restart(ready: _Ready, settings: Settings, *stacks: Array) -> _Ready:
        return parameters.for_each_matrix(functools.partial(_restart, settings), stacks[0])(
            ready, *stacks
        )

    ready = ready._replace(
        origin=parameters.for_each_matrix(parameters.origin_of, param)(ready.state)
    )
    changed = ~parameters.for_each_matrix(parameters.was_left_alone, param)(
        param, ready.state, ready.origin
    )
    return transforms.when(
        (changed | new_rate).any(), restart, ready, settings, param, changed, new_rate
    )


def _restart(
    settings: Settings, ready: _Ready, param: Array, changed: Array, new_rate: Array
) -> _Ready:
    old, dtype = ready.state, ready.origin.dtype
    last = parameters.definite(parameters.eased_play(old, ready.origin))
    wanted = jnp.where(changed, param.astype(dtype), last)
    # Restarts may come at every step. So that they do not add up to a pull towards I/d, they mix
    # in only as much of it as lifts the least eigenvalue to a floor.
    warm_start = jnp.asarray(settings.warm_start, dtypes.real_dtype(dtype))
    floor = jnp.where(changed, warm_start / len(param), 0)
    prior = _prior_near(
        wanted, floor, least_share=jnp.where(old.learner.rounds == 0, warm_start, 0)
    )
    new = _start_at(settings.learner, prior, old.mean is not None)

    # At a new rate only the learner's sums start again. The scale and the mean go on.
    learner = new.learner._replace(rejected=old.learner.rejected)
    progress = new.progress._replace(rejections=old.progress.rejections)
    afresh = new._replace(learner=learner, progress=progress)
    going_on = old._replace(learner=learner._replace(rounds=old.learner.rounds))

    event = jnp.where(changed, jnp.int32(Event.CHANGED), 0)
    if not isinstance(settings.learner, LearnerWithPrior):
        error = jnp.abs(learner.play - wanted).max()
        is_first_play = error <= dtypes.tolerance_of(param.dtype, dtype)
        event = jnp.where(is_first_play, event, int(Event.REFUSED))
    restarted = _Ready(optax.tree.where(changed, afresh, going_on), learner.play, event)
    return optax.tree.where(changed | new_rate, restarted, ready)


def _start_at(learner: DensityLearner, prior: Prior, average: bool) -> AdapterState:
    if isinstance(learner, LearnerWithPrior):
        private = learner._with_prior(prior.matrix)._private_at(prior)
        state = State(prior.matrix, jnp.int32(0), jnp.int32(0), private)
        is_uniform = prior.depth - math.log(learner.dim) <= dtypes.tolerance_of(prior.depth.dtype)
        # With a rate of the user's, the size of the first step is the user's choice.
        is_gentle = ~is_uniform & (not isinstance(learner, Hedge) or not learner._has_given_rate)
    else:
        state, is_gentle = first_state(learner, prior.matrix.dtype), jnp.array(False)
    zero = jnp.zeros_like(prior.depth)
    progress = Progress(
        scale=Scale(zero, zero, jnp.array(False)),
        gentle_steps=jnp.where(is_gentle, jnp.int32(parameters.GENTLE_STEPS), 0),
        rejections=jnp.int32(0),
        grid=_grid_of(learner, zero.dtype),
    )
    mean = (state.play, jnp.zeros_like(state.play)) if average else (None, None)
    return AdapterState(state, progress, *mean)


def _prior_near(param: Array, floor: Array, least_share: Array) -> Prior:
    """Negative eigenvalues are set to 0 and the trace to 1, and then a share of I/d is mixed in.

    A matrix with no positive eigenvalue becomes I/d. An eigenvalue left at 0 could never grow.
    """
    dim, rounding = len(param), dtypes.epsilon(param.dtype)
    matrix = arrays.hermitian_part(jnp.where(jnp.isfinite(param), param, 0))
    values, vectors = spectral.decompose(matrix, "auto")
    clipped = jnp.where(values[-1] <= 0, 1, jnp.maximum(values, 0))
    total, added = clipped.sum(), parameters.least_eigenvalue(param.dtype)
    least = lax.stop_gradient(clipped[0] / total)
    missing = jnp.maximum(floor, added + rounding) - least
    share = jnp.clip(missing / jnp.maximum(1 / dim - least, rounding), least_share, 1)
    # These weights leave out what `parameters.definite` will add.
    slope = (1 - share) / (total * (1 - dim * added))
    weights = jnp.maximum(slope * clipped + (share / dim - added) / (1 - dim * added), rounding)
    slopes = spectral.divided_differences(values, weights, slope)
    U = spectral.matrix_function(matrix, vectors, weights, slopes)
    return Prior.of(U, spectral.Spectrum(weights, vectors))


def _has_new_rate(learner: DensityLearner, old: AdapterState) -> Array:
    """Whether a rate has changed since the last step, as under `optax.inject_hyperparams`.

    A learner applies its rate to the sum of all its losses. So a new rate would rescale all that it
    has learnt, and it starts again from the parameter instead.
    """
    state, real = old.learner, old.progress.scale.divisor.dtype
    if isinstance(learner, Hedge):
        rate, last = learner._rate(state.rounds - 1, real), state.private.temperature
        return (last > 0) & (rate > 0) & (jnp.abs(rate * last - 1) > 4 * dtypes.epsilon(real))
    if (last := old.progress.grid) is None:
        return jnp.array(False)
    change = jnp.abs(_grid_of(learner, real) - last)
    return ((last > 0) & (change > 16 * dtypes.epsilon(real) * last)).any()


def _grid_of(learner: DensityLearner, real: jnp.dtype) -> Array | None:
    if not isinstance(learner, Squint | SharedSquint):
        return None
    return jnp.stack([jnp.asarray(x, real) for x in (learner.grid.rates, learner.grid.masses)])


def _is_paused(learner: DensityLearner) -> Array:
    """An injected schedule may begin or end at 0, which is no valid rate for the learner."""
    rate = learner.learning_rate if isinstance(learner, Hedge) else None
    return jnp.asarray(rate is not None and rate == 0)
