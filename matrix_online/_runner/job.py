"""One call of `run` or `simulate`, with its arguments read."""

import math
from typing import Any, NamedTuple

import jax

from matrix_online._backend.dtypes import real_dtype
from matrix_online._core.learner import Learner
from matrix_online._core.state import State
from matrix_online._inputs.functions import closed_over_by, found_in
from matrix_online._runner.plan import Solver, Workload
from matrix_online._runner.records import Recorder
from matrix_online._runner.sources import Given, Source
from matrix_online._runner.stream import length_of


class Job(NamedTuple):
    learner: Learner
    source: Source
    recorder: Recorder | None
    solver: Solver
    skip_invalid: bool

    @property
    def record_bytes(self) -> int:
        shapes = jax.tree.leaves(self.recorder and self.recorder.record.result)
        return sum(math.prod(x.shape) * x.dtype.itemsize for x in shapes)

    def records_in(self, rounds: int) -> int:
        return rounds // self.recorder.every if self.recorder else 0

    def history_bytes(self, state: State, rounds: int) -> int:
        per_round = real_dtype(state.play.dtype).itemsize + 1  # the loss, and whether it was valid
        return rounds * per_round + self.records_in(rounds) * self.record_bytes

    def workload(self, state: State, items: Any) -> Workload:
        entries = sum(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(items))
        return Workload(
            dtype=state.play.dtype,
            rounds=length_of(items),
            round_bytes=max(state.play.size, entries) * state.play.dtype.itemsize,
            solver=self.solver,
            given=isinstance(self.source, Given),
            record_every=self.recorder.every if self.recorder else None,
            record_bytes=self.record_bytes,
            calls_user=bool(found_in(self)),
            holds_tracer=bool(closed_over_by(self.learner)),
        )
