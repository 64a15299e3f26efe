"""`record`: keeping a function of the state every so many rounds."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from matrix_online._backend.pytree import STATIC, Pytree
from matrix_online._backend.transforms import varying_like
from matrix_online._core.learner import Learner
from matrix_online._core.state import State
from matrix_online._runner.functions import UserFunction

Record = Callable[[Any, State], Any]


class Progress(NamedTuple):
    """What one stretch of rounds hands to the next."""

    state: State
    records: Any  # a buffer with a slot for each `every` rounds; None without `record`
    played: Array | None  # the rounds since the buffer's first slot began


def record_arrays(record: Record, learner: Learner, state: State) -> Any:
    values = jax.tree.map(jnp.asarray, record(learner, state))
    return jax.tree.map(lambda x: x.astype(x.dtype), values)  # drops weak types


@dataclasses.dataclass(frozen=True, eq=False)
class Recorder(Pytree):
    record: UserFunction | None
    every: int = dataclasses.field(metadata=STATIC)

    def begin(self, learner: Learner, state: State, rounds: int, played: Array) -> Progress:
        """The start of so many rounds, `played` rounds into the first slot."""
        if self.record is None:
            return Progress(state, None, None)
        slots = rounds // self.every + 2
        one = jax.eval_shape(record_arrays, self.record, learner, state)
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
        return record_arrays(self.record, learner, state)


NO_RECORD = Recorder(None, 1)
