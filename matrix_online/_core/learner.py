"""The base class of all learners: the public methods, and the hooks that a learner fills in.

A *family* (density matrices, rotations, PCA) says what a loss, a play and a comparator are. A final
class adds its arguments, its state, its round and its bound.
"""

import abc
import dataclasses
import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import DTypeLike

from matrix_online._backend import kernel
from matrix_online._backend.dtypes import has_complex
from matrix_online._backend.platforms import on_cpu
from matrix_online._backend.pytree import Pytree, stable_method
from matrix_online._backend.transforms import differentiated_as
from matrix_online._core import fields
from matrix_online._core.faults import Fault, first_fault
from matrix_online._core.state import Native, Outcome, Shortcuts, State, Update, saturating_add
from matrix_online._inputs import arguments
from matrix_online._inputs.arrays import ShapeError, as_floats, check_castable, check_shape


@dataclasses.dataclass(frozen=True, eq=False)
class Learner(Pytree, abc.ABC):
    """What every learner can do. Use it in type annotations; for a learner of your own, `Custom`.

    A learner is a frozen dataclass and a pytree. It holds its arguments only, and the caller keeps
    the state.

    Examples:
        >>> import matrix_online as mo
        >>> learner = mo.Hedge(2, learning_rate=1.0)
        >>> state, W = learner.step(learner.init(), [[1, 0], [0, 0]])
        >>> print(f"{W[0, 0]:.3f}, {learner.regret(state):.3f} <= {learner.bound(state):.3f}")
        0.269, 0.500 <= 0.818
    """

    dim: int = fields.dim()

    _dtypes: ClassVar[tuple[str, ...]] = ("float32", "float64", "complex64", "complex128")
    _most_dim: ClassVar[int] = 2**20
    _takes_gradients: ClassVar[bool] = False  # whether the gradient of f(play) is a loss
    # Whether a new play must be checked for overflow. The check costs a copy of the state.
    _may_overflow: ClassVar[bool] = True

    def init(self, dtype: DTypeLike | None = None) -> State:
        """The state before any round. Its dtype is JAX's default float unless given."""
        if dtype is None:
            dtype = complex if has_complex(self) else float
        return first_state(self, dtype)

    def predict(self, state: State) -> Array:
        """The play for the coming round."""
        return jnp.asarray(read_state(self, state).play)

    @stable_method
    def step(self, state: State, loss: Any) -> tuple[State, Array]:
        """Plays one round, and returns the new state and the NEXT round's play.

        Under `lax.scan`, output t therefore meets loss t + 1. If the loss is invalid, the state
        is kept, `state.rejected` goes up by one, and the returned play is NaN.
        """
        state = read_state_for_step(self, state)
        return compiled_step(self, state, read_loss(self, loss, state.play.dtype))

    def regret(self, state: State, comparator: Any = None) -> Array:
        """The loss paid so far, less that of `comparator`: a density matrix, or a rotation.

        None stands for the best fixed play in hindsight.
        """
        return self._regret(*read_query(self, state, comparator))

    def bound(self, state: State, comparator: Any = None) -> Array:
        """The proved bound on `regret(state, comparator)`; infinite where none is proved."""
        return self._bound(*read_query(self, state, comparator))

    # What a final class supplies. Its bound is `_guarantee(state, comparator)`, of the family.

    @abc.abstractmethod
    def _start(self, dtype: np.dtype) -> tuple[Array, Any]:
        """The first play and the private part of the state."""

    @abc.abstractmethod
    def _update(self, state: State, loss: Any) -> Update:
        """Pays for a screened loss, and learns from it."""

    def _shortcuts(self) -> Shortcuts:
        """Faster ways through a chunk of rounds, each equal to `_update` round by round."""
        return Shortcuts()

    def _conflict(self, state: State, loss: Any) -> Array:
        """A `Fault` that shows only beside the state."""
        return jnp.int32(0)

    def _closes_over_tracer(self) -> bool:
        """Whether a function among the arguments is made from a traced value."""
        return False

    # What a family supplies.

    @abc.abstractmethod
    def _parse(self, name: str, losses: Any, leading: tuple[str, ...]) -> Any:
        """The caller's loss, or stack of losses, as a pytree of arrays with checked shapes."""

    def _stage(self, losses: Any, dtype: np.dtype) -> Any:
        """Parsed losses in the dtypes in which they go to the device."""
        return jax.tree.map(as_floats, losses)

    @abc.abstractmethod
    def _screen(self, loss: Any, dtype: np.dtype) -> tuple[Any, Array]:
        """The loss as `_update` wants it, harmless if it is invalid, and its `Fault`."""

    def _in_callers_units(self, paid: Array) -> Array:
        """Undoes any change of units that `_screen` made."""
        return paid

    def _check_dtype(self, dtype: np.dtype) -> None:
        """Raises if an argument cannot be held in the precision of a state."""

    @abc.abstractmethod
    def _read_comparator(self, comparator: Any) -> Any:
        """The caller's comparator as a checked array."""

    @abc.abstractmethod
    def _regret(self, state: State, comparator: Array | None) -> Array: ...

    @abc.abstractmethod
    def _bound(self, state: State, comparator: Array | None) -> Array: ...


# On the host: reading what the caller gave.


def first_state(learner: Learner, dtype: DTypeLike) -> State:
    return _first_state(learner, _read_dtype(learner, dtype))


def read_state(learner: Learner, state: State) -> State:
    _check_layout(learner, read_state_for_step(learner, state))
    return state


def read_state_for_step(learner: Learner, state: State) -> State:
    """Leaves the layout to `step`, which checks it once for each compiled program."""
    if not isinstance(state, State):
        raise TypeError(
            f"state must come from init, step or run, got {type(state).__name__}. "
            "Restore a checkpoint into learner.init()."
        )
    _read_dtype(learner, state.play.dtype)
    return state


def read_query(learner: Learner, state: State, comparator: Any) -> tuple[State, Any]:
    checked = None if comparator is None else learner._read_comparator(comparator)
    return read_state(learner, state), checked


def read_loss(learner: Learner, loss: Any, dtype: np.dtype) -> Any:
    """One loss, checked and staged."""
    loss = learner._parse("loss", loss, ())
    check_castable("loss", loss, dtype)
    return stage(learner, loss, dtype)


def read_losses(learner: Learner, name: str, losses: Any) -> Any:
    """A sequence as a pytree of arrays with time first. Nothing is copied until it is staged."""
    return learner._parse(name, losses, ("T",))


def stage(learner: Learner, losses: Any, dtype: np.dtype) -> Any:
    """Losses that have been read, in the form in which they go to the device."""
    return learner._stage(losses, dtype)


def takes_gradients(learner: Learner) -> bool:
    """Whether the learner plays density matrices, so that a gradient is a loss for it."""
    return learner._takes_gradients


def holds_tracer(learner: Learner) -> bool:
    """If so, the learner cannot be an argument of a function with its own rule for a transform."""
    return learner._closes_over_tracer()


def shortcuts(learner: Learner) -> Shortcuts:
    return learner._shortcuts()


def native_offer(learner: Learner, dtype: np.dtype) -> Native | None:
    """The learner's offer of rounds in the C++ kernel, if a CPU is to take it."""
    offer = learner._shortcuts().native
    return offer if offer and kernel.chosen(offer.method, offer.job, learner.dim, dtype) else None


# On the device: a round.


@jax.jit
def compiled_step(learner: Learner, state: State, loss: Any) -> tuple[State, Array]:
    _check_layout(learner, state)
    state, outcome = play_round(learner, state, loss)
    return state, jnp.where(outcome.fault == 0, state.play, jnp.nan)


def play_round(learner: Learner, state: State, loss: Any) -> tuple[State, Outcome]:
    """One round on a staged loss."""
    offer = native_offer(learner, state.play.dtype)
    if offer is None:
        return _round_in_jax(learner, state, loss)

    def natively(learner: Learner, state: State, loss: Any) -> tuple[State, Outcome]:
        losses = jax.tree.map(lambda x: x[None], loss)
        state, outcome = offer.play(learner, state, losses, jnp.int32(1))
        return state, Outcome(outcome.paid[0], outcome.fault[0])

    return differentiated_as(on_cpu(natively, _round_in_jax), _round_in_jax)(learner, state, loss)


def _round_in_jax(learner: Learner, state: State, loss: Any) -> tuple[State, Outcome]:
    return advance(learner, state, *screen(learner, loss, state.play.dtype))


def screen(learner: Learner, loss: Any, dtype: np.dtype) -> tuple[Any, Array]:
    """A staged loss as the learner wants it, made harmless if it is invalid, and its `Fault`."""
    return learner._screen(loss, dtype)


def advance(learner: Learner, state: State, loss: Any, fault: Array) -> tuple[State, Outcome]:
    """One round on a screened loss."""
    update = learner._update(state, loss)
    conflict = learner._conflict(state, loss)
    fault = first_fault(
        (fault == 0, fault),
        (conflict == 0, conflict),
        (jnp.isfinite(update.play).all() if learner._may_overflow else True, Fault.OVERFLOW),
    )
    return accept(learner, state, update, fault)


def accept(
    learner: Learner, state: State, update: Update, faults: Array, active: Array | bool = True
) -> tuple[State, Outcome]:
    """Accepts or rejects one round, or each round of a block that is `active` (not padding).

    If no round is valid, the old state is kept.
    """
    valid, invalid = active & (faults == 0), active & (faults != 0)
    play, private = optax.tree.where(
        valid.any(), (update.play, update.private), (state.play, state.private)
    )
    rounds = saturating_add(state.rounds, valid.sum())
    rejected = saturating_add(state.rejected, invalid.sum())
    paid = jnp.where(valid, learner._in_callers_units(update.paid), jnp.nan)
    return State(play, rounds, rejected, private), Outcome(paid, faults)


def _read_dtype(learner: Learner, dtype: DTypeLike) -> np.dtype:
    checked = arguments.state_dtype(dtype, learner._dtypes)
    learner._check_dtype(checked)
    return checked


@functools.partial(jax.jit, static_argnames="dtype")
def _first_state(learner: Learner, dtype: np.dtype) -> State:
    play, private = learner._start(dtype)
    return State(play, jnp.int32(0), jnp.int32(0), private)


@jax.jit  # for its cache: each layout is compared once
def _check_layout(learner: Learner, state: State) -> None:
    wanted = _first_state.eval_shape(learner, state.play.dtype)
    check_shape("state.play", state.play, wanted.play.shape)
    if _layout(state) != _layout(wanted):
        raise ShapeError(
            f"state does not fit this {type(learner).__name__}: it comes from another kind of "
            f"learner or another grid. Wanted {_layout(wanted)[1]}, got {_layout(state)[1]}."
        )


def _layout(state: State) -> tuple[Any, list[tuple[int, ...]]]:
    leaves, structure = jax.tree.flatten(state)
    return structure, [leaf.shape for leaf in leaves]
