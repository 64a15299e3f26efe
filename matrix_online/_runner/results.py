"""What a run returns and records, and what it raises."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from matrix_online._backend.pytree import STATIC, Pytree
from matrix_online._backend.transforms import varying_like
from matrix_online._core.learner import Learner
from matrix_online._core.state import Outcome, State
from matrix_online._inputs.functions import UserFunction, trace


class History(NamedTuple):
    """The rounds of one call.

    Attributes:
        loss: `(T,)`, in the caller's units: what each play lost, chosen before the loss was seen.
            NaN where the round was invalid.
        valid: `(T,)`, false where the round was rejected.
        records: `record(learner, state)` stacked after every `record_every`-th round, or None.

    Examples:
        >>> import matrix_online as mo
        >>> losses = [[[1, 0], [0, 0]], [[9, 0], [0, 0]]]
        >>> state, history = mo.run(mo.Hedge(2), losses, on_invalid="skip")
        >>> print(history.loss, history.valid)
        [0.5 nan] [ True False]
    """

    loss: Array
    valid: Array
    records: Any


def history_of(outcome: Outcome, records: Any, rounds: int, taken: int) -> History:
    """The history of so many rounds and records, without the padding."""
    records = jax.tree.map(lambda buffer: buffer[:taken], records)
    return History(outcome.paid[:rounds], outcome.fault[:rounds] == 0, records)


class InvalidLossError(ValueError):
    """A round was rejected. Nothing is lost: go on from `state`, with `remaining`.

    Attributes:
        cause: What was wrong with the loss.
        round: Its index, from 0, within the call.
        state: The state with all that was valid up to there. Of the bad round it has only what
            `on_invalid="skip"` would keep: a known motion, and the good pairs or rows. For
            `simulate`, which would make that round again, it has nothing of it.
        history: The `History` of the rounds before it.
        remaining: The losses after the bad one, in a form that `run` takes. It is None for
            `simulate`, and in a pickled copy of the error.

    Examples:
        >>> import matrix_online as mo
        >>> learner, good, bad = mo.Hedge(2), [[1, 0], [0, 0]], [[9, 0], [0, 0]]
        >>> try:
        ...     mo.run(learner, [good, bad, good])
        ... except mo.InvalidLossError as error:
        ...     state, _ = mo.run(learner, error.remaining, state=error.state)
        ...     print(error.round, error.cause, state.rounds, sep="; ")
        1; the loss has an eigenvalue outside loss_range; 2
    """

    def __init__(self, cause: str, round: int, state: State, history: History) -> None:
        super().__init__(cause, round, state, history)
        self.cause, self.round, self.state, self.history = cause, round, state, history
        self.remaining: Any = None

    def __str__(self) -> str:
        rest = "" if self.remaining is None else ", and the losses after it are its .remaining"
        return (
            f"Round {self.round}: {self.cause}. The state so far is this error's .state{rest}; "
            'on_invalid="skip" passes over rounds with bad values.'
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle leaves out the remaining losses, which may be a generator or a whole file."""
        return type(self), self.args, vars(self) | {"remaining": None}


Record = Callable[[Any, State], Any]  # not `Learner`, so that a user's may name one class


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


def _as_arrays(record: Record, learner: Learner, state: State) -> Any:
    values = jax.tree.map(jnp.asarray, record(learner, state))
    return jax.tree.map(lambda x: x.astype(x.dtype), values)  # drops weak types
