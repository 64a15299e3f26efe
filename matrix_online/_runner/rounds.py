"""The compiled loop over rounds."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from matrix_online._core.learner import Learner, State
from matrix_online._linalg.arrays import real_dtype, select
from matrix_online._linalg.transforms import varying_like

Record = Callable[[Any, State], Any]


class Outcome(NamedTuple):
    """One entry a round."""

    paid: Array
    fault: Array

    @classmethod
    def blank(cls, rounds: int, state: State) -> "Outcome":
        return cls(jnp.zeros(rounds, real_dtype(state.play.dtype)), jnp.zeros(rounds, jnp.int32))


class Progress(NamedTuple):
    """What one stretch of rounds hands to the next."""

    state: State
    records: Any  # a buffer with a slot for each `every` rounds; None without `record`
    played: Array | None  # the rounds since the buffer's first slot began


@dataclasses.dataclass(frozen=True)
class Recorder:
    record: Record | None
    every: int

    def begin(self, learner: Learner, state: State, rounds: int, played: Array) -> Progress:
        """The start of so many rounds, `played` rounds into the first slot."""
        if self.record is None:
            return Progress(state, None, None)
        slots = rounds // self.every + 2
        one = jax.eval_shape(self._arrays, learner, state)
        records = jax.tree.map(lambda x: jnp.zeros((slots, *x.shape), x.dtype), one)
        return Progress(state, varying_like(records, state), played)

    def after_round(self, learner: Learner, progress: Progress) -> Progress:
        """Writes this round's slot. Only the last round of a slot computes the record."""
        state, records, played = progress
        if played is None:
            return progress

        def take() -> Any:
            return varying_like(self._arrays(learner, state), state)

        def skip() -> Any:
            return jax.tree.map(lambda buffer: jnp.zeros_like(buffer[0]), records)

        due = (played + 1) % self.every == 0
        value = take() if self.every == 1 else lax.cond(due, take, skip)
        slot = played // self.every
        records = jax.tree.map(
            lambda buffer, x: buffer.at[slot].set(x, mode="drop"), records, value
        )
        return Progress(state, records, played + 1)

    def _arrays(self, learner: Learner, state: State) -> Any:
        assert self.record is not None
        values = jax.tree.map(jnp.asarray, self.record(learner, state))
        return jax.tree.map(lambda x: x.astype(x.dtype), values)  # drops weak types


NO_RECORD = Recorder(None, 1)


def play_rounds(
    learner: Learner,
    progress: Progress,
    next_loss: Callable[[State, Any], tuple[Any, Array]],
    inputs: Any,
    size: int,
    count: Array,
    recorder: Recorder,
    stop_early: bool,
) -> tuple[Progress, Outcome]:
    """Plays the first `count` of `size` rounds; `next_loss` gives each screened loss and fault.

    With `stop_early`, the loop ends at `count`, so one compiled program serves every length.
    Without, it is a scan that discards the later rounds, which reverse-mode derivatives need.
    """

    def one_round(progress: Progress, given: Any) -> tuple[Progress, Outcome]:
        state, paid, fault = learner._advance(progress.state, *next_loss(progress.state, given))
        return recorder.after_round(learner, progress._replace(state=state)), Outcome(paid, fault)

    if not stop_early:

        def masked(progress: Progress, given: Any) -> tuple[Progress, Outcome]:
            new, outcome = one_round(progress, given[1])
            return new._replace(state=select(given[0], new.state, progress.state)), outcome

        return lax.scan(masked, progress, (jnp.arange(size, dtype=jnp.int32) < count, inputs))

    def indexed(t: Array, carry: tuple[Progress, Outcome]) -> tuple[Progress, Outcome]:
        given = jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, t, keepdims=False), inputs)
        progress, outcome = one_round(carry[0], given)
        write = lambda column, x: lax.dynamic_update_index_in_dim(column, x, t, 0)  # noqa: E731
        return progress, jax.tree.map(write, carry[1], outcome)

    blank = varying_like(Outcome.blank(size, progress.state), progress.state)
    return lax.fori_loop(jnp.int32(0), count, indexed, (progress, blank))
