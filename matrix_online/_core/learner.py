"""The base class of all learners: the public methods, and the hooks that a learner fills in.

A *family* (density matrices, rotations, PCA) says what a loss, a play and a comparator are. A final
class adds its arguments, its state, its round and its bound.
"""

import abc
import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar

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
from matrix_online._backend.transforms import differentiated_as, is_traced
from matrix_online._core import fields
from matrix_online._core.faults import Fault, first_fault, unless_finite
from matrix_online._core.losses import LossFormat, Screened
from matrix_online._core.state import (
    FastPaths,
    Kernel,
    Loss,
    Outcome,
    State,
    Update,
    saturating_add,
)
from matrix_online._inputs import arguments
from matrix_online._inputs.arrays import ShapeError, check_castable, check_shape
from matrix_online._inputs.functions import Use, closed_over_by, replayed

AnyLearner = TypeVar("AnyLearner", bound="Learner")

_MOST_STATE_BYTES = 2**33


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

    _saved_name: ClassVar[str]  # in stored files, so it never changes

    def init(self, dtype: DTypeLike | None = None) -> State:
        """The state before any round. Its dtype is JAX's default float unless given."""
        if dtype is None:
            dtype = complex if has_complex(self) else float
        return first_state(self, dtype)

    def predict(self, state: State) -> Array:
        """The play for the coming round."""
        return jnp.asarray(read_state(self, state).play)

    @stable_method
    def step(self, state: State, loss: Loss) -> tuple[State, Array]:
        """Plays one round, and returns the new state and the NEXT round's play.

        Under `lax.scan`, output t therefore meets loss t + 1. If the loss is invalid, the state
        is kept, `state.rejected` goes up by one, and the returned play is NaN.
        """
        stepper, dtype = stepper_for(self, state), state.play.dtype
        if self._losses.is_ready(loss, dtype):  # reading it would take as long as a small round
            return stepper(state, loss.copy() if type(loss) is np.ndarray else loss)
        staged = read_loss(self, loss, dtype)
        return stepper_for(staged.learner, state)(state, staged.losses)

    def regret(self, state: State, comparator: Any = None) -> Array:
        """The loss paid so far, less that of `comparator`: a density matrix, or a rotation.

        None stands for the best fixed play in hindsight.
        """
        query = read_query(self, state, comparator)
        return _for_jit(self, Use("start", state.play.dtype))._regret(*query)

    def bound(self, state: State, comparator: Any = None) -> Array:
        """The proved bound on `regret(state, comparator)`; infinite where none is proved."""
        query = read_query(self, state, comparator)
        return _for_jit(self, Use("bound", state.play.dtype, query[1]), query)._bound(*query)

    @functools.cached_property
    def _steppers(self) -> dict[tuple[np.dtype, bool], "Stepper"]:
        """For `stepper_for`: by the state's dtype, and whether JAX has double precision."""
        return {}

    # What a family supplies.

    @property
    @abc.abstractmethod
    def _losses(self) -> LossFormat: ...

    @abc.abstractmethod
    def _read_comparator(self, comparator: Any) -> Any:
        """The caller's comparator as a checked array."""

    @abc.abstractmethod
    def _regret(self, state: State, comparator: Array | None) -> Array: ...

    @abc.abstractmethod
    def _bound(self, state: State, comparator: Array | None) -> Array:
        """Calls the final class's `_guarantee`."""

    def _skip(self, state: State, loss: Loss) -> State:
        """The state after a round from which nothing can be learnt."""
        return state

    def _stage(self, losses: Loss, dtype: np.dtype) -> "Staged":
        """On the host: losses that have been read, made ready for the device."""
        return Staged(self, self._losses.stage(losses, dtype))

    def _placed(self, state: State, losses: Loss) -> State:
        """The state, split over a mesh as the coming rounds will leave it."""
        return state

    # What a final class supplies.

    @abc.abstractmethod
    def _start(self, dtype: np.dtype) -> tuple[Array, Any]:
        """The first play and the private part of the state."""

    @abc.abstractmethod
    def _update(self, state: State, loss: Loss) -> Update:
        """Pays for a screened loss, and learns from it."""

    def _fault(self, state: State, loss: Loss, update: Update) -> Array:
        """Why the round must be rejected, unless its `Update` says."""
        return unless_finite(update.play)

    def _trace_functions(self, use: Use) -> dict[str, Any]:
        """For each argument that is a function: its trace, or None if `use` does not call it."""
        return {}


# On the host: reading what the caller gave.


class Staged(NamedTuple):
    """Losses that are ready for the device, less an amount that every play loses alike.

    Left in, a large amount would round the rest away when a loss is narrowed to float32.
    """

    learner: Learner  # the one that plays on these as the caller's would on the losses
    losses: Loss
    offsets: np.ndarray | float = 0.0  # for each round, or for all


def first_state(learner: Learner, dtype: DTypeLike) -> State:
    dtype = _read_dtype(learner, dtype)
    return _first_state(_for_jit(learner, Use("start", dtype)), dtype)


def read_state(learner: Learner, state: State) -> State:
    dtype = read_state_for_step(learner, state).play.dtype
    _check_layout(_for_jit(learner, Use("start", dtype)), state)
    return state


def read_state_for_step(learner: Learner, state: State) -> State:
    """Leaves the layout to `compiled_step`, which checks it once for each compiled program."""
    if not isinstance(state, State):
        raise TypeError(
            f"state must come from init, step or run, got {type(state).__name__}. "
            "Open a checkpoint with matrix_online.load."
        )
    _read_dtype(learner, state.play.dtype)
    return state


def read_query(learner: Learner, state: State, comparator: Any) -> tuple[State, Any]:
    checked = None if comparator is None else learner._read_comparator(comparator)
    return read_state(learner, state), checked


def read_loss(learner: Learner, loss: Loss, dtype: np.dtype, name: str = "loss") -> Staged:
    loss = learner._losses.read(name, loss, ())
    check_castable(name, loss, dtype)
    return learner._stage(loss, dtype)


Stepper = Callable[[State, Any], tuple[State, Array]]  # `step`, on a loss that has been read


def stepper_for(learner: Learner, state: State) -> Stepper:
    """A Python loop gets one that is kept: to check and move the learner's arguments again would
    take as long as a small round."""
    if type(state) is not State or isinstance(state.play, jax.core.Tracer):
        read_state_for_step(learner, state)
        return functools.partial(_traced_step, learner)
    key = state.play.dtype, jax.enable_x64.value
    if key not in learner._steppers:
        read_state_for_step(learner, state)
        leaves, structure = jax.tree.flatten(learner)
        if is_traced(leaves) or learner._trace_functions(Use("start", key[0])):
            return functools.partial(_traced_step, learner)
        with jax.ensure_compile_time_eval():
            leaves = jax.device_put(leaves)
        learner._steppers[key] = functools.partial(_step_from_python(structure), leaves)
    return learner._steppers[key]


def _traced_step(learner: Learner, state: State, loss: Loss) -> tuple[State, Array]:
    learner = _for_jit(learner, Use("round", state.play.dtype), state, loss)
    return _step_in_place(learner, state, loss)


@functools.lru_cache(256)
def _step_from_python(structure: Any) -> Callable[..., tuple[State, Array]]:
    return jax.jit(lambda leaves, *args: compiled_step(False, structure.unflatten(leaves), *args))


def with_traced_functions(learner: AnyLearner, use: Use) -> AnyLearner:
    """The learner with its functions read as they are now. `jit` knows them only by identity."""
    if functions := learner._trace_functions(use):
        learner = copy.copy(learner)
        learner._set(**functions)
    return learner


def _for_jit(learner: Learner, use: Use, *args: Any) -> Learner:
    traced = with_traced_functions(learner, use)
    return learner if traced is learner else replayed((traced, args))[0]


@functools.singledispatch
def fast_paths(learner: Learner) -> FastPaths:
    """Faster ways through a chunk of rounds, each equal to `_update` round by round.

    A family registers them in its `_fast_paths.py`.
    """
    return FastPaths()


def chosen_kernel(learner: Learner, dtype: np.dtype) -> Kernel | None:
    """The learner's rounds in the C++ kernel, if a CPU is to take them."""
    offer = fast_paths(learner).kernel
    if offer is None or closed_over_by(learner):  # `on_cpu` could not see such a value
        return None
    return offer if kernel.chosen(offer.method, offer.job, learner.dim, dtype) else None


# On the device. A round is `screen`, the learner's `_update`, and `accept`. On a CPU, the C++
# kernel may do all three in one call.


def compiled_step(
    in_place: bool, learner: Learner, state: State, loss: Loss
) -> tuple[State, Array]:
    _check_layout(learner, state)
    new, outcome = play_round(learner, learner._placed(state, loss), loss, in_place=in_place)
    learnt = (outcome.fault == 0) | (new.rounds != state.rounds)
    return new, jnp.where(learnt, new.play, jnp.nan)


_step_in_place = jax.jit(functools.partial(compiled_step, True))


def play_round(
    learner: Learner, state: State, loss: Loss, in_place: bool = True
) -> tuple[State, Outcome]:
    """One round on a staged loss."""
    offer = chosen_kernel(learner, state.play.dtype)
    if offer is None:
        return _round_in_jax(learner, state, loss)

    def natively(learner: Learner, state: State, loss: Loss) -> tuple[State, Outcome]:
        losses = jax.tree.map(lambda x: x[None], loss)
        state, outcome = play_in_kernel(
            offer, learner, state, losses, jnp.int32(1), in_place=in_place
        )
        return state, Outcome(outcome.paid[0], outcome.fault[0])

    return differentiated_as(on_cpu(natively, _round_in_jax), _round_in_jax)(learner, state, loss)


def play_in_kernel(
    offer: Kernel, learner: Learner, state: State, losses: Loss, count: Array, **options: bool
) -> tuple[State, Outcome]:
    """The first `count` of the staged losses. The kernel checks losses, but not settings."""
    fits = fields.all_fit(learner)
    state, (paid, faults) = offer.play(learner, state, losses, jnp.where(fits, count, 0), **options)
    rejected = jnp.where(fits, state.rejected, saturating_add(state.rejected, count))
    outcome = Outcome(
        jnp.where(fits, paid, jnp.nan), jnp.where(fits, faults, int(Fault.BAD_SETTING))
    )
    return state._replace(rejected=rejected), outcome


def screen(learner: Learner, loss: Loss, dtype: np.dtype) -> Screened:
    """Checks the values of a staged loss, and of the learner's settings."""
    settings = first_fault((fields.all_fit(learner), Fault.BAD_SETTING))
    return learner._losses.screen(loss, dtype).rejected_for(settings)


def advance(learner: Learner, state: State, screened: Screened) -> tuple[State, Outcome]:
    """One round on a screened loss."""
    update = learner._update(state, screened.loss)
    fault = learner._fault(state, screened.loss, update) if update.fault is None else update.fault
    skipped = learner._skip(state, screened.loss)
    return accept(learner, skipped, update, screened.rejected_for(fault))


def accept(
    learner: Learner, state: State, update: Update, screened: Screened, active: Array | bool = True
) -> tuple[State, Outcome]:
    """Accepts or rejects one round, or each round of a block that is `active` (not padding).

    If no round is usable, `state` is kept.
    """
    used = active & screened.usable
    new, old = (update.play, update.private), (state.play, state.private)
    play, private = optax.tree.where(used.any(), new, old)
    rounds = saturating_add(state.rounds, used.sum())
    rejected = saturating_add(state.rejected, jnp.where(active, screened.dropped, 0).sum())
    paid = jnp.where(used, learner._losses.unscale(update.paid), jnp.nan)
    return State(play, rounds, rejected, private), Outcome(paid, screened.fault)


def _round_in_jax(learner: Learner, state: State, loss: Loss) -> tuple[State, Outcome]:
    return advance(learner, state, screen(learner, loss, state.play.dtype))


def _read_dtype(learner: Learner, dtype: DTypeLike) -> np.dtype:
    losses = learner._losses
    checked = arguments.state_dtype(dtype, losses.dtypes)
    losses.check_dtype(checked)
    return checked


def _new_state(learner: Learner, dtype: np.dtype) -> State:
    play, private = learner._start(dtype)
    state = State(play, jnp.int32(0), jnp.int32(0), private)
    size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state))
    if size > _MOST_STATE_BYTES:  # while tracing, so nothing has been allocated
        raise ValueError(
            f"The state of this {type(learner).__name__}, with dim={learner.dim:,}, would take "
            f"{size / 2**30:,.0f} GiB, and the limit is {_MOST_STATE_BYTES // 2**30} GiB. Take a "
            "smaller dim, grid, size or rank. For a very large dim, use SketchedAdaHedge or "
            "SketchedPCA."
        )
    return state


_first_state = jax.jit(_new_state, static_argnames="dtype")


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
