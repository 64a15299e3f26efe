"""The compiled programs of a run on losses that are given in advance."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from matrix_online._backend import tuning
from matrix_online._backend.dtypes import has_complex
from matrix_online._backend.transforms import counting_vmap, differentiated_as, varying_like
from matrix_online._core.faults import CAUSES
from matrix_online._core.learner import Learner, holds_tracer, read_state
from matrix_online._core.state import Outcome, State
from matrix_online._inputs.arrays import check_castable
from matrix_online._runner import solvers
from matrix_online._runner.feed import Feed
from matrix_online._runner.records import Progress, Recorder
from matrix_online._runner.results import History, history_of
from matrix_online._runner.solvers import Solver
from matrix_online._runner.windows import entries_per_round, length_of, take


def feed(
    learner: Learner, first: Any, state: State | None, solver: Solver, recording: bool
) -> Feed:
    """`first` is the first chunk, or None. It settles the solver, and the dtype of a new state."""
    if state is None:
        state = learner.init(complex if has_complex(first) else None)
    else:
        state = read_state(learner, state)
    dtype, length = state.play.dtype, 0 if first is None else length_of(first)
    solver = solvers.settle_solver(learner, solver, dtype, length, recording=recording)
    check_castable("losses", first, dtype)
    return Feed(
        state=state,
        inputs=(),
        check=lambda chunk: check_castable("a chunk of losses", chunk, dtype),
        stage=lambda losses: learner._losses.stage(losses, dtype),
        size=lambda chunk: _chunk_size(learner, state, chunk, solver),
        advance=functools.partial(advance, learner, solver=solver),
        run_traced=Partial(functools.partial(_run_traced, solver=solver), learner),
        causes=CAUSES,
    )


@functools.partial(jax.jit, static_argnames="solver")
def advance(
    learner: Learner,
    recorder: Recorder,
    losses: Any,
    state: State,
    phase: Array,
    count: Array | None,
    solver: Solver,
) -> tuple[Progress, Outcome]:
    """The first `count` rounds of a window, or all for None, `phase` rounds after a record."""
    size = length_of(losses)
    start = recorder.begin(learner, state, size, phase)
    end, outcome = solvers.play_chunk(
        learner, start, losses, count, solver, recorder, stop_early=True
    )
    if count is not None:  # a NaN in the padding would stop a valid run under `jax_debug_nans`
        played = jnp.arange(size, dtype=jnp.int32) < count
        outcome = outcome._replace(paid=jnp.where(played, outcome.paid, 0))
    return end, outcome


@functools.partial(jax.jit, static_argnames="solver")
def _run_traced(
    learner: Learner, recorder: Recorder, losses: Any, state: State, solver: Solver
) -> tuple[State, History]:
    play = functools.partial(_scan_chunks, solver=solver, recorder=recorder)
    if (
        tuning.default_platform() == "cpu"
        or recorder.record is not None
        or holds_tracer(learner, state.play.dtype)
    ):
        return play(1, learner, state, losses)
    # An accelerator's chunks are large, so the streams of a `vmap` must share one budget.
    counted = differentiated_as(counting_vmap(play), functools.partial(play, 1))
    return counted(learner, state, losses)


def _scan_chunks(
    streams: int, learner: Learner, state: State, losses: Any, solver: Solver, recorder: Recorder
) -> tuple[State, History]:
    """A scan over chunks of equal size, with fewer padded rounds than there are chunks."""
    length = length_of(losses)
    state = varying_like(state, learner, state, losses, recorder)
    start = recorder.begin(learner, state, length, jnp.int32(0))
    solver = solvers.solver_for_streams(solver, streams)
    chunks = math.ceil(length / _chunk_size(learner, state, losses, solver, streams))
    size = math.ceil(length / chunks)

    def one_chunk(progress: Progress, start: Array) -> tuple[Progress, Outcome]:
        window = losses if chunks == 1 else jax.tree.map(lambda x: take(x, start, size), losses)
        count = None if chunks * size == length else jnp.minimum(length - start, size)
        return solvers.play_chunk(
            learner, progress, window, count, solver, recorder, stop_early=False
        )

    end, outcome = lax.scan(one_chunk, start, size * jnp.arange(chunks, dtype=jnp.int32))
    outcome = jax.tree.map(jnp.ravel, outcome)
    return end.state, history_of(outcome, end.records, length, length // recorder.every)


def _chunk_size(
    learner: Learner, state: State, losses: Any, solver: Solver, streams: int = 1
) -> int:
    loss_bytes = entries_per_round(losses) * state.play.dtype.itemsize
    return solvers.chunk_size(learner, state, solver, loss_bytes, streams)
