"""`simulate`: a learner against an adversary that makes each loss on the device."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from matrix_online._backend.dtypes import has_complex
from matrix_online._backend.transforms import varying_like
from matrix_online._core.learner import Learner, play_round, read_loss, read_state
from matrix_online._core.state import Outcome, State
from matrix_online._inputs import arguments
from matrix_online._inputs.arrays import as_array, as_floats
from matrix_online._runner import driver, functions
from matrix_online._runner.functions import UserFunction
from matrix_online._runner.meshes import call_on_mesh
from matrix_online._runner.options import OnInvalid, check_arguments, settle
from matrix_online._runner.records import Progress, Record, Recorder
from matrix_online._runner.results import History, history_of
from matrix_online._runner.rounds import play_rounds
from matrix_online._runner.solvers import chunk_size

Adversary = Callable[[Array, State], Any]


def simulate(
    learner: Learner,
    adversary: Adversary,
    *,
    rounds: int,
    key: Array | None = None,
    state: State | None = None,
    record: Record | None = None,
    record_every: int = 1,
    on_invalid: OnInvalid = "auto",
    progress: bool = False,
) -> tuple[State, History]:
    """Plays against `adversary(key, state) -> loss`, a JAX function that may read `state.play`.

    A round's key is folded from `key` and the state's counters, so a run that is resumed with the
    same key goes on as the unbroken one would. `key=None` is `jax.random.key(0)`. The other
    arguments and the results are those of `run`.

    What the adversary closes over is read once, when it is first compiled. To vary a value between
    calls, pass `jax.tree_util.Partial(adversary, value)`: its arrays and floats are traced.

    Examples:
        >>> import matrix_online as mo
        >>> learner = mo.AdaHedge(2)
        >>> state, history = mo.simulate(learner, lambda key, state: state.play, rounds=10)
        >>> print(history.loss.sum())
        5.0
    """
    every = check_arguments(learner, record, record_every, on_invalid)
    rounds = arguments.integer("rounds", rounds, 0)
    functions.check_callable("adversary", adversary, "(key, state)")
    key = jax.random.key(0) if key is None else key
    is_new = state is None
    state = read_state(learner, learner.init() if state is None else state)
    probe = functions.probe(adversary, _loss_arrays, key, state)
    if is_new and has_complex(probe.result):
        state = learner.init(complex)
    options = settle(learner, state, (key, probe.inputs()), record, every, on_invalid, progress)

    fixed = learner, probe.function, options.recorder, key
    if options.traced:
        all_rounds = Partial(functools.partial(_advance, size=rounds), *fixed)
        end, outcome = call_on_mesh(all_rounds, state, np.int32(0), None)
        return end.state, history_of(outcome, end.records, rounds, rounds // every)
    size = options.limit(chunk_size(learner, state, "scan"))
    advance = functools.partial(_advance, *fixed, size=size)
    stretches = (
        driver.Stretch(advance, size, min(size, rounds - start), start + size >= rounds)
        for start in range(0, rounds, size)
    )
    return driver.drive(state, stretches, rounds, options)


def _loss_arrays(adversary: UserFunction, key: Array, state: State) -> list[Any]:
    leaves = jax.tree.leaves(adversary(key, state))
    return [as_floats(as_array("The adversary's loss", leaf)) for leaf in leaves]


@functools.partial(jax.jit, static_argnames="size")
def _advance(
    learner: Learner,
    adversary: UserFunction,
    recorder: Recorder,
    key: Array,
    state: State,
    phase: Array,
    count: Array | None,
    size: int,
) -> tuple[Progress, Outcome]:
    dtype = state.play.dtype

    def next_loss(state: State) -> Any:
        round_key = jax.random.fold_in(jax.random.fold_in(key, state.rounds), state.rejected)
        loss = read_loss(learner, adversary(round_key, state), dtype)
        return jax.tree.map(jnp.asarray, loss)

    def play(state: State, _: None) -> tuple[State, Outcome]:
        return play_round(learner, state, next_loss(state))

    # The key or the adversary may be all that varies over a mesh. A sample loss shows that.
    state = varying_like(state, learner, state, recorder, next_loss(state))
    progress = recorder.begin(learner, state, size, phase)
    return play_rounds(learner, progress, play, None, size, count, recorder, stop_early=True)
