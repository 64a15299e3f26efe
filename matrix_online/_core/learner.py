"""The learner protocol. A round is written once, here; a learner adds only its mathematics."""

import abc
import dataclasses
import functools
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from matrix_online._core import checks
from matrix_online._core.faults import Fault, first_fault
from matrix_online._core.pytree import STATIC, Pytree, stable_method
from matrix_online._linalg.arrays import select


class State(NamedTuple):
    """What a learner remembers: arrays only, of sizes that never change.

    Attributes:
        play: The matrix for the coming round.
        rounds: The number of accepted losses (int32, saturating).
        rejected: The number of rejected losses (int32, saturating).
        private: The learner's own sums. Save it with the rest, but do not read it.
    """

    play: Array
    rounds: Array
    rejected: Array
    private: Any


class Update(NamedTuple):
    """The result of one round, or of a block of rounds with a `paid` for each."""

    play: Array
    private: Any
    paid: Array  # in the caller's units


def saturating_add(counter: Array, amount: Array) -> Array:
    return counter + jnp.minimum(amount.astype(jnp.int32), np.iinfo(np.int32).max - counter)


@dataclasses.dataclass(frozen=True, eq=False)
class Learner(Pytree, abc.ABC):
    """A frozen dataclass and a pytree: hyperparameters only, with the state kept by the caller."""

    dim: int = dataclasses.field(metadata=STATIC)

    _dtypes: ClassVar[tuple[str, ...]] = ("float32", "float64", "complex64", "complex128")
    # Checking the new play keeps the old state alive beside the new, which costs a copy.
    _may_overflow: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self._set(dim=checks.integer("dim", self.dim, 2))

    def init(self, dtype: DTypeLike | None = None) -> State:
        """The state before any round. Its dtype is JAX's default float unless given."""
        if dtype is None:
            dtype = complex if checks.has_complex(self) else float
        return self._init(checks.state_dtype(dtype, self._dtypes))

    def predict(self, state: State) -> Array:
        """The play for the coming round."""
        return jnp.asarray(self._read_state(state).play)

    @stable_method
    def step(self, state: State, loss: Any) -> tuple[State, Array]:
        """Plays one round, and returns the new state and the NEXT round's play.

        Under `lax.scan`, output t therefore meets loss t + 1. If the loss is invalid, the state
        is kept, `state.rejected` goes up by one, and the returned play is NaN.
        """
        state = self._read_state(state)
        return self._step(state, self._read_loss(loss, state.play.dtype))

    def regret(self, state: State, comparator: Any = None) -> Array:
        """The loss paid so far, less that of `comparator`: a density matrix, or a rotation.

        None stands for the best fixed play in hindsight.
        """
        return self._regret(*self._read_query(state, comparator))

    def bound(self, state: State, comparator: Any = None) -> Array:
        """The proved bound on `regret(state, comparator)`; infinite where none is proved."""
        return self._bound(*self._read_query(state, comparator))

    # What a learner supplies.

    @abc.abstractmethod
    def _start(self, dtype: np.dtype) -> tuple[Array, Any]:
        """The first play and the private part of the state."""

    @abc.abstractmethod
    def _parse(self, name: str, losses: Any, leading: tuple[str, ...]) -> Any:
        """The caller's loss, or stack of losses, as a pytree of arrays with checked shapes."""

    @abc.abstractmethod
    def _screen(self, loss: Any, dtype: np.dtype) -> tuple[Any, Array]:
        """The loss as `_update` wants it, harmless if it is invalid, and its `Fault`."""

    @abc.abstractmethod
    def _update(self, state: State, loss: Any) -> Update:
        """Pays for a screened loss, and learns from it."""

    @abc.abstractmethod
    def _read_comparator(self, comparator: Any) -> Any:
        """The caller's comparator as a checked array."""

    @abc.abstractmethod
    def _regret(self, state: State, comparator: Array | None) -> Array: ...

    @abc.abstractmethod
    def _bound(self, state: State, comparator: Array | None) -> Array: ...

    def _stage(self, losses: Any, dtype: np.dtype) -> Any:
        """Parsed losses in the dtypes in which they go to the device."""
        return jax.tree.map(checks.as_floats, losses)

    def _conflict(self, state: State, loss: Any) -> Array:
        """A `Fault` that shows only beside the state."""
        return jnp.int32(0)

    def _is_traced(self) -> bool:
        return checks.is_traced(self)

    # What a learner supplies if it can solve many rounds at once.

    def _why_not_parallel(self) -> str | None:
        return f"{type(self).__name__} takes its rounds one by one"

    def _parallel_platforms(self) -> list[str]:
        """The platforms on which `_update_block` was measured to beat the scan."""
        return []

    def _matrices_per_round(self) -> int:
        return 1

    def _update_block(self, state: State, losses: Any, valid: Array) -> tuple[Update, Array]:
        """`_update` over a stack, passing over invalid rounds; and whether it converged."""
        raise NotImplementedError(self._why_not_parallel())

    # The round itself.

    @functools.partial(jax.jit, static_argnames="dtype")
    def _init(self, dtype: np.dtype) -> State:
        play, private = self._start(dtype)
        return State(play, jnp.int32(0), jnp.int32(0), private)

    @jax.jit
    def _step(self, state: State, loss: Any) -> tuple[State, Array]:
        state, _, fault = self._advance(state, *self._screen(loss, state.play.dtype))
        return state, jnp.where(fault == 0, state.play, jnp.nan)

    def _advance(self, state: State, loss: Any, fault: Array) -> tuple[State, Array, Array]:
        """One round on a screened loss: the new state, what was paid, and the final `Fault`."""
        update = self._update(state, loss)
        conflict = self._conflict(state, loss)
        fault = first_fault(
            (fault == 0, fault),
            (conflict == 0, conflict),
            (jnp.isfinite(update.play).all() if self._may_overflow else True, Fault.OVERFLOW),
        )
        valid = fault == 0
        play, private = select(valid, (update.play, update.private), (state.play, state.private))
        counters = saturating_add(state.rounds, valid), saturating_add(state.rejected, ~valid)
        return State(play, *counters, private), jnp.where(valid, update.paid, jnp.nan), fault

    def _read_loss(self, loss: Any, dtype: np.dtype) -> Any:
        loss = self._parse("loss", loss, ())
        checks.check_castable("loss", loss, dtype)
        return self._stage(loss, dtype)

    def _read_query(self, state: State, comparator: Any) -> tuple[State, Any]:
        checked = None if comparator is None else self._read_comparator(comparator)
        return self._read_state(state), checked

    def _read_state(self, state: State) -> State:
        if not isinstance(state, State):
            raise TypeError(
                f"state must come from init, step or run, got {type(state).__name__}. "
                "Restore a checkpoint into learner.init()."
            )
        checks.state_dtype(state.play.dtype, self._dtypes)
        self._check_layout(state)
        return state

    @jax.jit  # for its cache: each layout is compared once
    def _check_layout(self, state: State) -> None:
        checks.check_shape("state.play", state.play, (self.dim, self.dim))
        wanted = jax.eval_shape(lambda learner: learner._init(state.play.dtype), self)
        if _layout(state) != _layout(wanted):
            raise checks.ShapeError(
                f"state does not fit this {type(self).__name__}: it comes from another kind of "
                f"learner or another grid. Wanted {_layout(wanted)[1]}, got {_layout(state)[1]}."
            )


def _layout(state: State) -> tuple[Any, list[tuple[int, ...]]]:
    leaves, structure = jax.tree.flatten(state)
    return structure, [leaf.shape for leaf in leaves]
