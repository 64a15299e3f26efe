"""One chunk of given losses: screened in one batch, then played by the scan or all at once."""

import functools
from collections.abc import Callable
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
from jax import Array, lax

from matrix_online._core import checks
from matrix_online._core.learner import Learner, State, saturating_add
from matrix_online._linalg.arrays import scale, select
from matrix_online._linalg.transforms import differentiated_as
from matrix_online._linalg.tuning import PARALLEL_FROM_ROUNDS
from matrix_online._runner.rounds import NO_RECORD, Outcome, Progress, Recorder, play_rounds

Solver = Literal["auto", "scan", "parallel"]

# Bytes for one stack of matrices. The parallel solver holds about ten such stacks at a time.
_CPU_BUDGET = 2**22
_ACCELERATOR_BUDGET = 2**26
_MOST_ROUNDS = 4096
_MOST_PARALLEL_ROUNDS_ON_CPU = 1024


def default_is_cpu() -> bool:
    device = jax.default_device.value or jax.default_backend()
    return getattr(device, "platform", device) == "cpu"


def settle_solver(learner: Learner, solver: Solver, recorder: Recorder, rounds: int) -> Solver:
    """Checks the choice. It stays "auto" only where the answer depends on the platform."""
    checks.choice("solver", solver, get_args(Solver))
    obstacle = learner._why_not_parallel() or (recorder.record and "record needs every state")
    if solver == "parallel" and obstacle:
        raise ValueError(f'solver="parallel" cannot be used: {obstacle}. Use solver="scan".')
    may_pay = not obstacle and rounds >= PARALLEL_FROM_ROUNDS and learner._parallel_platforms()
    return "scan" if solver == "auto" and not may_pay else solver


def chunk_size(learner: Learner, state: State, solver: Solver, loss_bytes: int = 0) -> int:
    """The most rounds that are in memory at once."""
    on_cpu, in_blocks = default_is_cpu(), solver != "scan"
    matrices = learner._matrices_per_round() if in_blocks else 1
    per_round = max(matrices * state.play.size * state.play.dtype.itemsize, loss_bytes)
    most = _MOST_PARALLEL_ROUNDS_ON_CPU if on_cpu and in_blocks else _MOST_ROUNDS
    return max(1, min((_CPU_BUDGET if on_cpu else _ACCELERATOR_BUDGET) // per_round, most))


def play_chunk(
    learner: Learner,
    progress: Progress,
    losses: Any,
    count: Array,
    solver: Solver,
    recorder: Recorder,
    stop_early: bool,
) -> tuple[Progress, Outcome]:
    """Plays the first `count` losses of the chunk; the rest is padding."""
    dtype = progress.state.play.dtype
    screened = jax.vmap(lambda loss: learner._screen(loss, dtype))(losses)
    if solver == "scan":
        return _in_turn(learner, progress, screened, count, recorder, stop_early)
    plain = functools.partial(_in_turn, recorder=NO_RECORD, stop_early=False)
    fast: Callable[..., tuple[Progress, Outcome]] = _at_once
    if solver == "auto":
        blocks = dict.fromkeys(learner._parallel_platforms(), _at_once)
        in_turn = functools.partial(plain, stop_early=True)
        fast = functools.partial(lax.platform_dependent, default=in_turn, **blocks)
    return differentiated_as(fast, plain)(learner, progress, screened, count)


def _in_turn(
    learner: Learner,
    progress: Progress,
    screened: tuple[Any, Array],
    count: Array,
    recorder: Recorder,
    stop_early: bool,
) -> tuple[Progress, Outcome]:
    size = len(screened[1])
    return play_rounds(
        learner, progress, lambda _, given: given, screened, size, count, recorder, stop_early
    )


def _at_once(
    learner: Learner, progress: Progress, screened: tuple[Any, Array], count: Array
) -> tuple[Progress, Outcome]:
    losses, faults = screened
    old = progress.state
    active = jnp.arange(len(faults), dtype=jnp.int32) < count
    valid = active & (faults == 0)
    losses = jax.tree.map(lambda x: scale(active, x), losses)  # the screen zeroed the invalid
    update, converged = learner._update_block(old, losses, valid)
    solved = converged & jnp.isfinite(update.play).all() & jnp.isfinite(update.paid).all()

    play, private = select(valid.any(), (update.play, update.private), (old.play, old.private))
    rounds = saturating_add(old.rounds, valid.sum())
    rejected = saturating_add(old.rejected, (active & ~valid).sum())
    block = (
        State(play, rounds, rejected, private),
        Outcome(jnp.where(valid, update.paid, jnp.nan), faults),
    )
    # A loop of no rounds, not a `cond`: under `vmap`, that would always run the scan.
    again, outcome = _in_turn(
        learner, progress, screened, jnp.where(solved, 0, count), NO_RECORD, True
    )
    state, outcome = select(solved, block, (again.state, outcome))
    return progress._replace(state=state), outcome
