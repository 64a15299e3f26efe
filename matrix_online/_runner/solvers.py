"""One chunk of given losses: which solver takes it, how long it is, and how it is played."""

import functools
from collections.abc import Callable
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from matrix_online._backend import tuning
from matrix_online._backend.platforms import on_cpu
from matrix_online._backend.transforms import differentiated_as
from matrix_online._core import learner as core
from matrix_online._core.learner import Learner, chosen_kernel, holds_tracer, play_round
from matrix_online._core.losses import Screened
from matrix_online._core.state import Outcome, State
from matrix_online._inputs import arguments
from matrix_online._linalg.arrays import scale
from matrix_online._runner.records import NO_RECORD, Progress, Recorder
from matrix_online._runner.rounds import play_rounds

Solver = Literal["auto", "scan", "parallel"]

# Bytes for one stack of matrices. The parallel solver holds about ten such stacks at a time.
_CPU_BUDGET = 2**22
_ACCELERATOR_BUDGET = 2**26
_NATIVE_BUDGET = 2**20  # the kernel is so fast that padding a larger chunk would show
_FEWEST_NATIVE_ROUNDS = 16  # enough to outweigh moving the state in and out
_MOST_ROUNDS = 4096
_MOST_PARALLEL_ROUNDS_ON_CPU = 1024


def best_solver(learner: Learner, dtype: np.dtype, rounds: int, recording: bool) -> Solver:
    """What the tuning table picks for so many rounds on the default device."""
    pays = (
        not _obstacle(learner, dtype, recording)
        and rounds >= tuning.PARALLEL_FROM_ROUNDS
        and tuning.default_platform() in _parallel_platforms(learner, dtype)
        and not (tuning.default_platform() == "cpu" and chosen_kernel(learner, dtype))
    )
    return "parallel" if pays else "scan"


def settle_solver(
    learner: Learner, solver: Solver, dtype: np.dtype, rounds: int, recording: bool
) -> Solver:
    """Checks the caller's choice. "auto" stays only where it means blocks on the default device:
    the program may yet be compiled for another, or for a wide `vmap`."""
    arguments.choice("solver", solver, get_args(Solver))
    if solver == "parallel" and (obstacle := _obstacle(learner, dtype, recording)):
        raise ValueError(f'solver="parallel" cannot be used: {obstacle}. Use solver="scan".')
    if solver == "auto" and best_solver(learner, dtype, rounds, recording) == "scan":
        return "scan"
    return solver


def solver_for_streams(solver: Solver, streams: int) -> Solver:
    return "scan" if solver == "auto" and streams >= tuning.PARALLEL_BELOW_STREAMS else solver


def _obstacle(learner: Learner, dtype: np.dtype, recording: bool) -> str | None:
    """Why the rounds cannot be solved in blocks, if they cannot."""
    offered = learner._fast_paths()
    if offered.block is None:
        return f"{type(learner).__name__} {offered.why_no_block}"
    if holds_tracer(learner, dtype):
        return "the schedule closes over a traced value"
    return "record needs every state" if recording else None


def _parallel_platforms(learner: Learner, dtype: np.dtype) -> list[str]:
    parallel = learner._fast_paths().block
    sweeps = parallel is not None and parallel.kind == "sweeps"
    return [
        platform
        for platform, row in tuning.TABLE.items()
        if learner.dim <= (row.sweeps if sweeps else row.one_pass).get(dtype.name, 0)
    ]


def chunk_size(
    learner: Learner, state: State, solver: Solver, loss_bytes: int = 0, streams: int = 1
) -> int:
    """The most rounds that are in memory at once."""
    cpu = tuning.default_platform() == "cpu"
    parallel = None if solver == "scan" else learner._fast_paths().block
    matrices = parallel.matrices if parallel else 1
    per_round = streams * max(matrices * state.play.size * state.play.dtype.itemsize, loss_bytes)
    most = _MOST_PARALLEL_ROUNDS_ON_CPU if cpu and parallel else _MOST_ROUNDS
    if cpu and not parallel and chosen_kernel(learner, state.play.dtype):
        most = min(most, max(_NATIVE_BUDGET // per_round, _FEWEST_NATIVE_ROUNDS))
    return max(1, min((_CPU_BUDGET if cpu else _ACCELERATOR_BUDGET) // per_round, most))


def rounds_to_play(count: int, size: int) -> np.int32 | None:
    """On an accelerator a full chunk gets a program of its own, which never waits for the host to
    learn whether another round follows. On a CPU one program serves every length."""
    return None if count == size and tuning.default_platform() != "cpu" else np.int32(count)


@core.taking_offsets
def play_chunk(
    learner: Learner,
    progress: Progress,
    losses: Any,
    count: Array | None,
    solver: Solver,
    recorder: Recorder,
    stop_early: bool,
) -> tuple[Progress, Outcome]:
    """Plays the first `count` losses of the chunk, or all for None; the rest is padding."""
    in_jax = functools.partial(_in_jax, solver=solver, recorder=recorder, stop_early=stop_early)
    offer = chosen_kernel(learner, progress.state.play.dtype)
    size = len(jax.tree.leaves(losses)[0])
    if offer is None or solver == "parallel":
        return in_jax(learner, progress, losses, count)
    if recorder.record:
        if tuning.default_platform() != "cpu":
            return in_jax(learner, progress, losses, count)
        play = functools.partial(play_round, learner)
        return play_rounds(learner, progress, play, losses, size, count, recorder, stop_early)

    def natively(
        learner: Learner, progress: Progress, losses: Any, count: Array | None
    ) -> tuple[Progress, Outcome]:
        count = jnp.asarray(size if count is None else count, jnp.int32)
        state, outcome = core.play_in_kernel(offer, learner, progress.state, losses, count)
        return progress._replace(state=state), outcome

    plain = functools.partial(in_jax, solver="scan", stop_early=False)
    return differentiated_as(on_cpu(natively, in_jax), plain)(learner, progress, losses, count)


def _in_jax(
    learner: Learner,
    progress: Progress,
    losses: Any,
    count: Array | None,
    solver: Solver,
    recorder: Recorder,
    stop_early: bool,
) -> tuple[Progress, Outcome]:
    dtype = progress.state.play.dtype
    screened = jax.vmap(lambda loss: core.screen(learner, loss, dtype))(losses)
    if solver == "scan":
        return _in_turn(learner, progress, screened, count, recorder, stop_early)
    plain = functools.partial(_in_turn, recorder=NO_RECORD, stop_early=False)
    fast: Callable[..., tuple[Progress, Outcome]] = _at_once
    if solver == "auto":
        blocks = dict.fromkeys(_parallel_platforms(learner, dtype), _at_once)
        in_turn = functools.partial(plain, stop_early=True)
        fast = functools.partial(lax.platform_dependent, default=in_turn, **blocks)
    return differentiated_as(fast, plain)(learner, progress, screened, count)


def _in_turn(
    learner: Learner,
    progress: Progress,
    screened: Screened,
    count: Array | None,
    recorder: Recorder,
    stop_early: bool,
) -> tuple[Progress, Outcome]:
    def play(state: State, given: Screened) -> tuple[State, Outcome]:
        return core.advance(learner, state, given)

    size = len(screened[1])
    return play_rounds(learner, progress, play, screened, size, count, recorder, stop_early)


def _at_once(
    learner: Learner, progress: Progress, screened: Screened, count: Array | None
) -> tuple[Progress, Outcome]:
    """If the block is not solved, it is replayed round by round."""
    losses, faults, parallel = screened.loss, screened.fault, learner._fast_paths().block
    assert parallel is not None
    count = jnp.int32(len(faults)) if count is None else count
    active = jnp.arange(len(faults), dtype=jnp.int32) < count
    losses = jax.tree.map(lambda x: scale(active, x), losses)  # the screen zeroed the invalid
    update, converged = parallel.solve(progress.state, losses, active & screened.usable)
    solved = converged & jnp.isfinite(update.play).all() & jnp.isfinite(update.paid).all()
    block = core.accept(learner, progress.state, update, screened, active)

    # A loop of no rounds, not a `cond`: under `vmap`, that would always run the scan.
    again, outcome = _in_turn(
        learner, progress, screened, jnp.where(solved, 0, count), NO_RECORD, True
    )
    state, outcome = optax.tree.where(solved, block, (again.state, outcome))
    return progress._replace(state=state), outcome
