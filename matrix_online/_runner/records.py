"""Records wrap `play_chunk`: play `record_every` rounds, record, and repeat."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from matrix_online._backend.pytree import STATIC, Pytree
from matrix_online._backend.transforms import varying_like
from matrix_online._core.learner import Learner
from matrix_online._core.state import Outcome, State
from matrix_online._inputs.functions import UserFunction, trace
from matrix_online._runner.chunks import play_chunk, scan_first
from matrix_online._runner.plan import Plan, equal_share
from matrix_online._runner.sources import Source
from matrix_online._runner.stream import length_of, take

Record = Callable[[Any, State], Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Recorder(Pytree):
    record: UserFunction
    every: int = dataclasses.field(metadata=STATIC)

    @classmethod
    def of(cls, record: Record, every: int, learner: Learner, state: State) -> "Recorder":
        return cls(trace(Partial(_as_arrays, record, learner), state), every)

    def blank(self, zeros: Callable[..., Any], *leading: int) -> Any:
        """Room for records, from `np.zeros` or `jnp.zeros`."""
        return jax.tree.map(lambda x: zeros((*leading, *x.shape), x.dtype), self.record.result)

    def take(self, state: State, due: Array | bool | None) -> Any:
        """The record if it is due, and otherwise zeros. None is always."""

        def record() -> Any:
            return varying_like(self.record(state), state)

        if due is None:
            return record()
        return lax.cond(due, record, lambda: varying_like(self.blank(jnp.zeros), state))


def play_rounds(
    plan: Plan,
    learner: Learner,
    source: Source,
    recorder: Recorder | None,
    state: State,
    items: Any,
    count: Array | None,
    phase: Array | int = 0,
) -> tuple[State, Outcome, Any]:
    """Plays any number of items, and takes a record after each whole interval.

    `phase` rounds have passed since the last record. Unless it is 0, the rounds may not go past the
    next one.
    """

    def in_chunks(state: State, items: Any, count: Array | None) -> tuple[State, Outcome]:
        length, play = length_of(items), functools.partial(play_chunk, plan, learner, source)
        state, outcome = _in_parts(play, equal_share(length, plan.chunk), state, items, count)
        return state, jax.tree.map(lambda x: x.ravel()[:length], outcome)

    if recorder is None:
        return *in_chunks(state, items, count), None
    length = length_of(items)
    size = min(recorder.every, length)

    def interval(state: State, items: Any, count: Array | None) -> tuple[State, Any]:
        state, outcome = in_chunks(state, items, count)
        is_whole = count is None and size == recorder.every
        due = None if is_whole else phase + (size if count is None else count) == recorder.every
        return state, (outcome, recorder.take(state, due))

    blank = None
    if not plan.traced:
        outcomes = jax.tree.map(lambda x: x.reshape(-1, size), Outcome.blank(length, state))
        blank = outcomes, recorder.blank(jnp.zeros, length // size)
    state, (outcome, records) = _in_parts(interval, size, state, items, count, blank)
    return state, jax.tree.map(lambda x: x.ravel()[:length], outcome), records


def _in_parts(
    play: Callable[[State, Any, Array | None], tuple[State, Any]],
    size: int,
    state: State,
    items: Any,
    count: Array | None,
    blank: Any = None,
) -> tuple[State, Any]:
    """Calls `play` on `size` items at a time, and stacks its outputs. See `scan_first`."""
    length = length_of(items)
    if size == length:
        state, output = play(state, items, count)
        return state, jax.tree.map(lambda x: x[None], output)
    is_even = length % size == 0
    cut = lax.dynamic_slice_in_dim if is_even else take

    def one_part(state: State, start: Array) -> tuple[State, Any]:
        is_full = size == 1 or (count is None and is_even)
        left = None if is_full else jnp.clip((length if count is None else count) - start, 0, size)
        return play(state, jax.tree.map(lambda x: cut(x, start, size), items), left)

    starts = size * jnp.arange(math.ceil(length / size), dtype=jnp.int32)
    return scan_first(one_part, state, starts, None if count is None else -(-count // size), blank)


def _as_arrays(record: Record, learner: Learner, state: State) -> Any:
    values = jax.tree.map(jnp.asarray, record(learner, state))
    return jax.tree.map(lambda x: x.astype(x.dtype), values)  # drops weak types
