"""What the optimiser does to one leaf of the parameters: its start, and one step."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from matrix_online._backend.dtypes import common_dtype, real_dtype
from matrix_online._backend.transforms import varying_like
from matrix_online._backend.tuning import Decomposition
from matrix_online._core.learner import first_state, play_round
from matrix_online._core.state import State
from matrix_online._linalg import arrays, spectral
from matrix_online._linalg.arrays import scale, shift
from matrix_online._linalg.sums import Sum
from matrix_online._optax.scaling import as_loss
from matrix_online._optax.stacks import for_each_matrix, for_each_shard, sharded_like
from matrix_online.density._base import DensityLearner


class Settings(NamedTuple):
    learner: DensityLearner
    warm_start: Any
    scale_decay: Any


class LeafState(NamedTuple):
    """One leaf's part of each field of the optimiser's state, in the same order."""

    learner: State
    prior: Array
    running_spread: Array
    mean: Array | None = None
    excess: Array | None = None


@functools.partial(jax.jit, static_argnames="average")
def start(settings: Settings, param: Array, average: bool) -> LeafState:
    def start_stack(settings: Settings, param: Array) -> LeafState:
        return for_each_matrix(functools.partial(_start_matrix, settings, average), param)(param)

    return for_each_shard(start_stack, param)(settings, param.astype(common_dtype(param)))


@jax.jit
def step(settings: Settings, grad: Array, param: Array, old: LeafState) -> tuple[Array, LeafState]:
    """The update of the parameter, and the new state."""
    dtype = old.prior.dtype
    step_stack = for_each_shard(_step_stack, param, grad, old.prior)
    update, new = step_stack(settings, grad.astype(dtype), param.astype(dtype), old)
    return sharded_like(update.astype(param.dtype), param), new


def _step_stack(
    settings: Settings, grad: Array, param: Array, old: LeafState
) -> tuple[Array, LeafState]:
    restart = for_each_matrix(functools.partial(_restart_matrix, settings), param)
    old = varying_like(old, param, settings)
    # Outside the `vmap`, the `cond` saves the start's decompositions in every later step.
    old = lax.cond((old.learner.rounds == 0).any(), restart, lambda _, old: old, param, old)
    return for_each_matrix(functools.partial(_step_matrix, settings), param)(grad, param, old)


def _start_matrix(settings: Settings, average: bool, param: Array) -> LeafState:
    share = jnp.asarray(settings.warm_start, real_dtype(param.dtype))
    prior = shift(scale(1 - share, _without_rounding(param)), share / len(param))
    state = first_state(settings.learner._with_prior(prior), param.dtype)
    mean = (state.play, jnp.zeros_like(state.play)) if average else ()
    return LeafState(state, prior, jnp.zeros_like(share), *mean)


def _without_rounding(param: Array) -> Array:
    """The Hermitian part with its negative eigenvalues set to 0, scaled to trace one."""
    matrix = arrays.hermitian_part(param)
    values, vectors = spectral.decompose(matrix)
    clipped = jnp.maximum(values, 0)
    slopes = spectral.divided_differences(values, clipped, 1.0)
    return arrays.unit_trace(spectral.matrix_function(matrix, vectors, clipped, slopes))


def _restart_matrix(settings: Settings, param: Array, old: LeafState) -> LeafState:
    """Until its first round a learner starts from the parameter, which may have been loaded
    after `init`."""
    new = _start_matrix(settings, old.mean is not None, param)
    new = new._replace(learner=new.learner._replace(rejected=old.learner.rejected))
    return optax.tree.where((old.learner.rounds == 0) & jnp.isfinite(new.prior).all(), new, old)


def _step_matrix(
    settings: Settings, grad: Array, param: Array, old: LeafState
) -> tuple[Array, LeafState]:
    learner = settings.learner._with_prior(old.prior)
    method: Decomposition = "eigh" if getattr(learner, "method", None) == "eigh" else "auto"
    decay = jnp.asarray(settings.scale_decay, old.running_spread.dtype)
    loss, running = as_loss(grad, old.running_spread, old.learner.rounds, decay, method)
    state, outcome = play_round(learner, old.learner, loss)
    accepted = outcome.fault == 0
    new = old._replace(
        learner=state, running_spread=optax.tree.where(accepted, running, old.running_spread)
    )
    if old.mean is not None and old.excess is not None:
        mean = Sum(old.mean, old.excess)
        mean = optax.tree.where(accepted, _mean_with(mean, old.learner), mean)
        new = new._replace(mean=mean.total, excess=mean.excess)
    # Aim at the play itself: differences of plays would let the rounding of params build up.
    return jnp.where(accepted, state.play - param, 0), new


def _mean_with(mean: Sum, state: State) -> Sum:
    """Adds the play of round t with the weight t^2. The weights sum to t (t + 1) (2t + 1) / 6."""
    t = state.rounds.astype(real_dtype(state.play.dtype)) + 1
    return mean.plus(scale(6 * t / ((t + 1) * (2 * t + 1)), state.play - mean.total))
