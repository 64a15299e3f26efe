"""`run(..., loss_fn=f)`: each round's loss is the gradient of f(W, item) at the play."""

import functools
import numbers
from collections.abc import Callable
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from matrix_online._backend.dtypes import has_complex, real_dtype
from matrix_online._backend.transforms import varying_like
from matrix_online._core.faults import CAUSES, Fault
from matrix_online._core.learner import Learner, play_round, read_loss, read_state
from matrix_online._core.state import Outcome, State
from matrix_online._inputs import arguments, gradients
from matrix_online._inputs.arrays import ShapeError, as_array, as_floats, for_device
from matrix_online._runner import functions, solvers
from matrix_online._runner.feed import Feed
from matrix_online._runner.functions import Probe, UserFunction
from matrix_online._runner.records import Progress, Recorder
from matrix_online._runner.results import History, history_of
from matrix_online._runner.rounds import play_rounds
from matrix_online._runner.solvers import Solver
from matrix_online._runner.windows import entries_per_round, is_key, length_of

LossFn = Callable[[Array, Any], Any]

_CAUSES = CAUSES | {
    Fault.NOT_FINITE: "the value or the gradient of loss_fn is not finite, in the state's dtype",
    Fault.OUT_OF_RANGE: (
        "the gradient of loss_fn has an eigenvalue outside loss_range: widen the range, or use "
        "AdaHedge, which needs none"
    ),
}


def check_arguments(learner: Learner, loss_fn: Any, solver: Any) -> None:
    functions.check_callable("loss_fn", loss_fn, "(W, item)")
    if not learner._losses.takes_gradients:
        raise TypeError(
            "loss_fn needs a learner of density matrices, such as matrix_online.AdaHedge; "
            f"got {learner!r}."
        )
    arguments.choice("solver", solver, get_args(Solver))
    if solver == "parallel":
        raise ValueError(
            'solver="parallel" cannot be used: loss_fn needs each play in turn. Use solver="scan".'
        )


def read_data(data: Any) -> Any:
    """A pytree of arrays that share their first axis. They keep their dtypes."""

    def read(path: Any, leaf: Any) -> Any:
        name = f"data{jax.tree_util.keystr(path)}"
        array = leaf if is_key(leaf) else as_array(name, leaf)
        if array.ndim == 0:
            raise ShapeError(
                f"{name} must have time as its first axis, got a single number. "
                "Let loss_fn close over what is the same in every round."
            )
        return array

    arrays = jax.tree.map_with_path(read, data, is_leaf=_is_list_of_numbers)
    lengths = sorted({len(array) for array in jax.tree.leaves(arrays)})
    if len(lengths) != 1:
        raise ShapeError(
            f"data must hold arrays with one length along their first axis, time; got {lengths}. "
            "For T rounds without data, pass numpy.arange(T)."
        )
    return arrays


def feed(learner: Learner, first: Any, state: State | None, loss_fn: LossFn) -> Feed:
    """`first` is the first chunk of data, or None.

    A new state is complex if the data is, or if `loss_fn` computes with complex numbers.
    """
    is_new = state is None
    if state is None:
        state = learner.init(complex if has_complex(first) else None)
    state = read_state(learner, state)
    held, inputs = UserFunction.opaque(loss_fn), ()
    if first is not None:
        probe = _probe(loss_fn, state, first)
        if is_new and gradients.uses_complex(probe.program.jaxpr):
            state = learner.init(complex)
        held, inputs = probe.function, probe.inputs()
    itemsize = state.play.dtype.itemsize
    return Feed(
        state=state,
        inputs=inputs,
        check=lambda chunk: None,
        stage=lambda data: jax.tree.map(_stage, data),
        size=lambda data: solvers.chunk_size(
            learner, state, "scan", entries_per_round(data) * itemsize
        ),
        advance=functools.partial(_advance, learner, held),
        run_traced=Partial(_run_traced, learner, held),
        causes=_CAUSES,
    )


def _play_round(
    learner: Learner, loss_fn: UserFunction, state: State, item: Any
) -> tuple[State, Outcome]:
    dtype = state.play.dtype
    value, gradient = gradients.value_and_gradient("loss_fn", loss_fn, state.play, item)
    value = value.astype(real_dtype(dtype))
    gradient = jnp.where(jnp.isfinite(value), gradient, jnp.nan)  # so the learner rejects it
    state, outcome = play_round(learner, state, read_loss(learner, gradient, dtype))
    return state, outcome._replace(paid=jnp.where(outcome.fault == 0, value, jnp.nan))


@jax.jit
def _advance(
    learner: Learner,
    loss_fn: UserFunction,
    recorder: Recorder,
    data: Any,
    state: State,
    phase: Array,
    count: Array | None,
) -> tuple[Progress, Outcome]:
    play, size = functools.partial(_play_round, learner, loss_fn), length_of(data)
    start = recorder.begin(learner, state, size, phase)
    return play_rounds(learner, start, play, data, size, count, recorder, stop_early=True)


@jax.jit
def _run_traced(
    learner: Learner, loss_fn: UserFunction, recorder: Recorder, data: Any, state: State
) -> tuple[State, History]:
    # Under `shard_map`, the gradient at a play that does not vary would be summed over the mesh.
    # What loss_fn closes over may be all that varies; a sample value shows that.
    sample = loss_fn(state.play, jax.tree.map(lambda x: x[0], data))
    state = varying_like(state, learner, state, recorder, data, sample)
    end, outcome = _advance(learner, loss_fn, recorder, data, state, jnp.int32(0), None)
    length = length_of(data)
    return end.state, history_of(outcome, end.records, length, length // recorder.every)


def _is_list_of_numbers(node: Any) -> bool:
    """Such a list is an array. A list of arrays is a node of the pytree, as for `lax.scan`."""
    if not isinstance(node, list):
        return False
    return not node or _is_list_of_numbers(node[0]) or _is_number(node[0])


def _is_number(item: Any) -> bool:
    return isinstance(item, numbers.Number) or getattr(item, "shape", None) == ()


def _stage(array: Any) -> Any:
    if isinstance(array, np.ndarray) and array.dtype.kind in "fc":
        return as_floats(array)
    array = for_device(array)
    if isinstance(array, np.ndarray) and array.dtype.kind in "iu":
        narrow = jax.dtypes.canonicalize_dtype(array.dtype)
        if (array.astype(narrow) != array).any():
            raise ValueError(
                f"data holds integers beyond {narrow}, which JAX would wrap around. Convert them "
                "to floats, or call jax.config.update('jax_enable_x64', True) first."
            )
    return array


def _probe(loss_fn: LossFn, state: State, data: Any) -> Probe:
    staged = jax.tree.map(lambda x: x if isinstance(x, jax.Array) else _stage(x[:1]), data)
    item = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], jax.typeof(x).dtype), staged)
    try:
        return functions.probe(loss_fn, _call, state.play, item)
    except (TypeError, ValueError, AttributeError) as error:
        if isinstance(data, list):
            error.add_note(
                "data is a list of arrays, so an item is a list with one round of each. "
                "If each array is one round, pass numpy.stack(data)."
            )
        raise


def _call(loss_fn: UserFunction, play: Array, item: Any) -> Any:
    return loss_fn(play, item)
