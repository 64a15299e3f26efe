"""The compiled loop over rounds."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from matrix_online._backend.transforms import varying_like
from matrix_online._core.learner import Learner
from matrix_online._core.state import Outcome, State
from matrix_online._runner.records import Progress, Recorder


def play_rounds(
    learner: Learner,
    progress: Progress,
    play: Callable[[State, Any], tuple[State, Outcome]],
    inputs: Any,
    size: int,
    count: Array | None,
    recorder: Recorder,
    stop_early: bool,
) -> tuple[Progress, Outcome]:
    """Calls `play(state, input)` for the first `count` of `size` rounds. None is all of them.

    With `stop_early`, the loop ends at `count`, so one compiled program serves every length; but
    an accelerator then waits for the host every round. Without, it is a scan that discards the
    later rounds, which reverse-mode derivatives need.
    """

    def one_round(progress: Progress, given: Any) -> tuple[Progress, Outcome]:
        state, outcome = play(progress.state, given)
        return recorder.after_round(learner, progress._replace(state=state)), outcome

    if count is None:
        return lax.scan(one_round, progress, inputs, length=size)

    if not stop_early:

        def masked(progress: Progress, given: Any) -> tuple[Progress, Outcome]:
            new, outcome = one_round(progress, given[1])
            return new._replace(
                state=optax.tree.where(given[0], new.state, progress.state)
            ), outcome

        return lax.scan(masked, progress, (jnp.arange(size, dtype=jnp.int32) < count, inputs))

    def indexed(t: Array, carry: tuple[Progress, Outcome]) -> tuple[Progress, Outcome]:
        given = jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, t, keepdims=False), inputs)
        progress, outcome = one_round(carry[0], given)
        write = lambda column, x: lax.dynamic_update_index_in_dim(column, x, t, 0)  # noqa: E731
        return progress, jax.tree.map(write, carry[1], outcome)

    blank = varying_like(Outcome.blank(size, progress.state), progress.state)
    return lax.fori_loop(jnp.int32(0), count, indexed, (progress, blank))
