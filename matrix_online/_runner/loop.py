"""The loop on the host: chunk by chunk, with the progress bar, the history and the errors."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from matrix_online._backend.dtypes import real_dtype
from matrix_online._backend.pace import Pace
from matrix_online._backend.transforms import mesh_of
from matrix_online._core.faults import Fault
from matrix_online._core.learner import Learner, Staged
from matrix_online._core.state import Loss, Outcome, State
from matrix_online._inputs.functions import compiled
from matrix_online._runner.chunks import play_rounds
from matrix_online._runner.plan import Job, Plan, choose
from matrix_online._runner.results import History, InvalidLossError, history_of
from matrix_online._runner.sources import Adversary, Given
from matrix_online._runner.stream import Stream, UnreadableChunk, length_of, padded_chunk

_SPOILT = "the state is NaN, as an earlier run under jit, vmap or grad met an invalid round"


class _Call(NamedTuple):
    """A chunk that has been started. The device may still be working on its results."""

    play: Callable[[np.int32], tuple[State, Outcome, Any]]  # plays its first rounds again
    rounds: int
    results: tuple[State, Outcome, Any]
    offsets: np.ndarray | float  # what staging took off the losses


class _Done(NamedTuple):
    """The work so far. It is replaced in one assignment, so Ctrl-C never sees half of a change."""

    state: State
    rounds: int
    histories: int


def play_on_host(job: Job, state: State, stream: Stream, progress: bool) -> tuple[State, History]:
    histories, done = [no_history(job, state)], _Done(state, 0, 1)
    if not job.skip_invalid and np.asarray(state.rejected) and jnp.isnan(state.play).all():
        raise _invalid(_SPOILT, done, _joined(histories), stream.after(0))
    bar = tqdm(total=stream.length, unit=" rounds") if progress else None
    try:
        fault = Fault.NONE
        for call in _calls(job, state, stream):
            new, history, fault = _collect(job, call, done)
            histories.append(history)
            done = _Done(new, done.rounds + len(history.loss), len(histories))
            if bar is not None:
                bar.update(len(history.loss))
            if fault:
                break
        history = _joined(histories)
    except UnreadableChunk as error:
        cause = str(error).rstrip(".")
        raise _invalid(cause, done, _joined(histories), stream.after(done.rounds)) from error
    except InvalidLossError:
        raise  # from a run inside the caller's iterator, with the state of that run
    except BaseException as error:
        _keep_work(error, done, histories, stream.after(done.rounds))
        raise
    finally:
        if bar is not None:
            bar.close()
    if fault:
        raise _invalid(job.source.causes[fault], done, history, stream.after(done.rounds + 1))
    return done.state, history


def no_history(job: Job, state: State) -> History:
    records = job.recorder.blank(np.zeros, 0) if job.recorder else None
    return History._make([np.zeros(0, real_dtype(state.play.dtype)), np.zeros(0, bool), records])


def _calls(job: Job, state: State, stream: Stream) -> Iterator[_Call]:
    """Starts chunk n + 1 before chunk n is read, so the device never idles, unless they are slow.

    It never reads ahead in the caller's iterator, which a fault must leave where it is.
    """
    pace, played, every = Pace(), 0, job.recorder.every if job.recorder else 1
    stage, on_cpu = functools.partial(_stage, job, state.play.dtype), job.platform == "cpu"

    def up_to_a_record(most: int) -> int:
        """A chunk holds whole intervals between records, or else lies within one."""
        if played % every == 0 and most >= every:
            return most - most % every
        return min(most, every - played % every)

    for items in stream.parts(state.play.dtype):
        job = dataclasses.replace(job, source=job.source.for_items(state, items))
        plan, waiting = choose(job, state, items), None
        for rounds in pace.chunks(range(length_of(items)), plan.least, plan.chunk, up_to_a_record):
            learner, chunk, offsets = padded_chunk(items, rounds.start, plan.chunk, on_cpu, stage)
            now = job if learner is job.learner else dataclasses.replace(job, learner=learner)
            if played == 0 and isinstance(job.source, Given):
                state = _placed(learner, state, chunk)
            play = functools.partial(_play, now, state, chunk, np.int32(played % every), plan=plan)
            # On an accelerator a full chunk gets a program of its own, which never waits for the
            # host to learn whether another round follows.
            is_full = len(rounds) == plan.chunk
            results = play(None if is_full and not on_cpu else np.int32(len(rounds)))
            call = _Call(play, len(rounds), results, offsets)
            state, played = results[0], played + len(rounds)
            if waiting is not None:
                yield waiting
            waiting = call if is_full and rounds.stop < length_of(items) else None
            if waiting is None:
                yield call


def _stage(job: Job, dtype: np.dtype, items: Loss) -> Staged:
    """Matrices that JAX can use in place need no copy: the caller cannot refill them in time."""
    is_ready = type(items) is np.ndarray and items.dtype == dtype and items.ctypes.data % 64 == 0
    if is_ready and job.learner._losses.takes_gradients:
        return Staged(job.learner, items)
    return job.source.stage(job.learner, items, dtype)


def _placed(learner: Learner, state: State, losses: Loss) -> State:
    """On a mesh as each chunk will leave it, or the first would need a program of its own."""
    for layout in (x.sharding for x in jax.tree.leaves(losses) if isinstance(x, jax.Array)):
        if isinstance(layout, jax.NamedSharding) and isinstance(layout.mesh, jax.sharding.Mesh):
            with jax.set_mesh(layout.mesh):
                return learner._placed(state, losses)
    return state


@compiled
def _play(
    job: Job, state: State, items: Loss, phase: Any, count: Any, *, plan: Plan
) -> tuple[State, Outcome, Any]:
    with jax.sharding.use_abstract_mesh(mesh_of(state, items)):
        state, outcome, records = play_rounds(plan, job, state, items, count, phase)
    if count is not None:  # a NaN in the padding would stop a valid run under `jax_debug_nans`
        played = jnp.arange(plan.chunk, dtype=jnp.int32) < count
        outcome = outcome._replace(paid=jnp.where(played, outcome.paid, 0))
    return state, outcome, records


def _collect(job: Job, call: _Call, done: _Done) -> tuple[State, History, Fault]:
    """The state and history after a chunk, or at the round whose fault stops the run."""
    state, outcome, records = call.results
    count, fault, faults = call.rounds, Fault.NONE, np.asarray(outcome.fault)
    if not job.skip_invalid and faults[:count].any():
        count = int(faults.nonzero()[0][0])
        fault = Fault(faults[count])
        # Play it again, through that round: its motion, and its good pairs or rows, still count.
        # But a run that goes on against an adversary meets that same round again.
        through = count if isinstance(job.source, Adversary) else count + 1
        state, outcome, records = call.play(np.int32(through))
        state = state._replace(rejected=done.state.rejected)
    outcome, records = jax.tree.map(np.asarray, (outcome, records))
    taken = job.records_in(done.rounds + count) - job.records_in(done.rounds)
    history = history_of(outcome, records, count, taken)
    if np.any(offsets := np.atleast_1d(call.offsets)[:count]):
        history = history._replace(loss=(history.loss + offsets).astype(history.loss.dtype))
    is_padded = count < len(faults)  # a view would keep the padding alive
    return state, jax.tree.map(np.copy, history) if is_padded else history, fault


def _joined(histories: list[History]) -> History:
    return jax.device_put(jax.tree.map(lambda *parts: np.concatenate(parts), *histories))


def _invalid(cause: str, done: _Done, history: History, remaining: Any) -> InvalidLossError:
    error = InvalidLossError(cause, done.rounds, done.state, history)
    error.remaining = remaining
    return error


def _keep_work(error: BaseException, done: _Done, histories: list[History], remaining: Any) -> None:
    """Hands the rounds played to whoever catches the error, or finds it in `sys.last_value`."""
    vars(error).update(state=done.state, history=None, remaining=remaining)
    with contextlib.suppress(MemoryError):  # which may be what stopped the run
        vars(error).update(history=_joined(histories[: done.histories]))
    if done.rounds == 0 and isinstance(error, Exception):
        return  # most likely a wrong argument, and a note would only distract
    rest = "" if remaining is None else ", and the losses not yet played are its .remaining"
    with contextlib.suppress(AttributeError):  # a frozen exception takes no note
        error.add_note(
            f"matrix_online had played {done.rounds:,} rounds. They are kept in this "
            f"exception's .state and .history{rest}. At a prompt, it is sys.last_value."
        )
