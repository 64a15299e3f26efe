"""The arguments that `run` and `simulate` share."""

import functools
import math
import warnings
from typing import Any, Literal, NamedTuple, get_args

import jax
import numpy as np

from matrix_online._backend.transforms import is_traced
from matrix_online._core.learner import Learner, holds_tracer
from matrix_online._core.state import State
from matrix_online._inputs import arguments
from matrix_online._runner import functions
from matrix_online._runner.records import Record, Recorder, record_arrays

OnInvalid = Literal["auto", "raise", "skip"]

_RECORD_BYTES_PER_STRETCH = 2**22


class Options(NamedTuple):
    recorder: Recorder
    one_record: Any  # its shapes and dtypes; None without `record`
    skip_invalid: bool
    progress: bool
    traced: bool  # whether JAX is transforming the call, so that the host cannot see its values

    def limit(self, size: int) -> int:
        """A stretch of at most `size` rounds whose records fit the budget, or that has only one."""
        leaves = jax.tree.leaves(self.one_record)
        nbytes = sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in leaves)
        slots = max(1, _RECORD_BYTES_PER_STRETCH // max(nbytes, 1))
        return min(size, slots * self.recorder.every)


def check_arguments(learner: Any, record: Any, record_every: Any, on_invalid: Any) -> int:
    """What can be checked before any input is read. Returns `record_every` as an int."""
    if not isinstance(learner, Learner):
        raise TypeError(f"learner must be a learner, such as Squint(dim); got {learner!r}.")
    if _overrides_step(type(learner)):
        warnings.warn(
            f"{type(learner).__name__} overrides step, which run and simulate never call. "
            "For a rule of your own, use matrix_online.Custom or matrix_online.rotations.Custom.",
            stacklevel=3,
        )
    if record is not None:
        functions.check_callable("record", record, "(learner, state)")
    arguments.choice("on_invalid", on_invalid, get_args(OnInvalid))
    return arguments.integer("record_every", record_every, 1, 2**30 - 1)


def settle(
    learner: Learner,
    state: State,
    inputs: Any,
    record: Record | None,
    every: int,
    on_invalid: OnInvalid,
    progress: bool,
) -> Options:
    """`inputs` are all the other arrays that the rounds depend on."""
    recorder, one_record = Recorder(None, every), None
    if record is not None:
        probe = functions.probe(record, record_arrays, learner, state)
        recorder, one_record = Recorder(probe.function, every), probe.result
        inputs = inputs, probe.inputs()
    traced = is_traced(learner, state, inputs, _constant())
    traced = traced or holds_tracer(learner, state.play.dtype)
    if traced and on_invalid == "raise":
        raise ValueError(
            'on_invalid="raise" cannot work under jit, vmap or grad. Use "skip" or "auto", '
            "and look at history.valid."
        )
    if traced and progress:
        warnings.warn("There is no progress bar under jit, vmap or grad.", stacklevel=3)
    return Options(recorder, one_record, on_invalid == "skip", bool(progress), traced)


@jax.jit
def _constant() -> Any:
    """Inside a caller's `jit` even this is a tracer, though every argument may be concrete."""
    return np.int32(0)


@functools.lru_cache
def _overrides_step(kind: type) -> bool:
    """The library's own classes define `step` only to add arguments whose defaults `run` takes."""
    owner = next(base for base in kind.__mro__ if "step" in vars(base))
    return owner.__module__.partition(".")[0] != __name__.partition(".")[0]
