"""One chunk of given losses: screened in one batch, then played by the scan or all at once."""

import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from matrix_online._core.learner import Learner, State, saturating_add
from matrix_online._linalg.arrays import scale, select
from matrix_online._linalg.transforms import differentiated_as, varying_like
from matrix_online._runner.rounds import NO_RECORD, Outcome, Progress, Recorder, play_rounds

Solver = Literal["auto", "scan", "parallel"]

# Bytes for one stack of matrices. The parallel solver holds about ten such stacks at a time.
_CPU_BUDGET = 2**22
_ACCELERATOR_BUDGET = 2**26
_MOST_ROUNDS = {"scan": 2048, "parallel": 4096}


def chunk_size(learner: Learner, state: State, solver: Solver, loss_bytes: int = 0) -> int:
    """The most rounds that are in memory at once."""
    budget = _CPU_BUDGET if jax.default_backend() == "cpu" else _ACCELERATOR_BUDGET
    matrices = learner._matrices_per_round() if solver == "parallel" else 1
    per_round = max(matrices * state.play.size * state.play.dtype.itemsize, loss_bytes)
    return max(1, min(budget // per_round, _MOST_ROUNDS[solver]))


def play_chunk(
    learner: Learner,
    progress: Progress,
    losses: Any,
    count: Array,
    solver: Solver,
    recorder: Recorder,
    stop_early: bool,
) -> tuple[Progress, Outcome]:
    """Plays the first `count` losses of the chunk; the rest is padding."""
    dtype = progress.state.play.dtype
    screened = jax.vmap(lambda loss: learner._screen(loss, dtype))(losses)
    if solver == "scan":
        return _in_turn(learner, progress, screened, count, recorder, stop_early)
    plain = functools.partial(_in_turn, recorder=NO_RECORD, stop_early=False)
    return differentiated_as(_at_once, plain)(learner, progress, screened, count)


def _in_turn(
    learner: Learner,
    progress: Progress,
    screened: tuple[Any, Array],
    count: Array,
    recorder: Recorder,
    stop_early: bool,
) -> tuple[Progress, Outcome]:
    size = len(screened[1])
    return play_rounds(
        learner, progress, lambda _, given: given, screened, size, count, recorder, stop_early
    )


def _at_once(
    learner: Learner, progress: Progress, screened: tuple[Any, Array], count: Array
) -> tuple[Progress, Outcome]:
    losses, faults = screened
    old = varying_like(progress.state, learner, progress, screened)
    active = jnp.arange(len(faults), dtype=jnp.int32) < count
    valid = active & (faults == 0)
    losses = jax.tree.map(lambda x: scale(active, x), losses)  # the screen zeroed the invalid
    update, converged = learner._update_block(old, losses, valid)
    solved = converged & jnp.isfinite(update.play).all() & jnp.isfinite(update.paid).all()

    play, private = select(valid.any(), (update.play, update.private), (old.play, old.private))
    rounds = saturating_add(old.rounds, valid.sum())
    rejected = saturating_add(old.rejected, (active & ~valid).sum())
    block = (
        State(play, rounds, rejected, private),
        Outcome(jnp.where(valid, update.paid, jnp.nan), faults),
    )
    # A loop of no rounds, not a `cond`: under `vmap`, that would always run the scan.
    again, outcome = _in_turn(
        learner, progress, screened, jnp.where(solved, 0, count), NO_RECORD, True
    )
    state, outcome = select(solved, block, (again.state, outcome))
    return Progress(state, None, progress.played + len(faults)), outcome
