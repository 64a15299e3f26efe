"""The loop on the host: chunk by chunk, with the progress bar, the history and the errors."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from matrix_online._backend.dtypes import real_dtype
from matrix_online._core.faults import Fault
from matrix_online._core.learner import Learner
from matrix_online._core.state import Outcome, State
from matrix_online._inputs.functions import compiled
from matrix_online._runner.job import Job
from matrix_online._runner.plan import Machine, Plan, choose
from matrix_online._runner.records import Recorder, play_rounds
from matrix_online._runner.results import History, InvalidLossError, history_of
from matrix_online._runner.sources import Adversary, Source
from matrix_online._runner.stream import Stream, UnreadableChunk, length_of, padded_chunk

_SPOILT = "the state is NaN, as an earlier run under jit, vmap or grad met an invalid round"


class _Call(NamedTuple):
    """A chunk that has been started. The device may still be working on its results."""

    play: Callable[[np.int32], tuple[State, Outcome, Any]]  # plays its first rounds again
    rounds: int
    results: tuple[State, Outcome, Any]


class _Done(NamedTuple):
    """The work so far. It is replaced in one assignment, so Ctrl-C never sees half of a change."""

    state: State
    rounds: int
    histories: int


class _Pace:
    """How many rounds fit in a quarter of a second: Ctrl-C has to wait for a compiled call."""

    def __init__(self) -> None:
        self.rounds, self._quickest = 0, math.inf

    def update(self, rounds: int, seconds: float, was_awaited: bool) -> None:
        if was_awaited:
            self._quickest = min(self._quickest, seconds)
        allowed = max(0.25, 2 * self._quickest)  # or what each call costs anyway would dominate
        # It grows by steps, since the rounds so far may have been cheap ones.
        self.rounds = int(min(allowed / seconds * rounds, 64 * max(rounds, self.rounds)))


def play_on_host(job: Job, state: State, stream: Stream, progress: bool) -> tuple[State, History]:
    histories, done = [no_history(job, state)], _Done(state, 0, 1)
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
        is_spoilt = np.asarray(state.rejected) > 0 and np.isnan(np.asarray(state.play)).all()
        cause = _SPOILT if is_spoilt else job.source.causes[fault]
        raise _invalid(cause, done, history, stream.after(done.rounds + 1))
    return done.state, history


def no_history(job: Job, state: State) -> History:
    records = job.recorder.blank(np.zeros, 0) if job.recorder else None
    return History._make([np.zeros(0, real_dtype(state.play.dtype)), np.zeros(0, bool), records])


def _calls(job: Job, state: State, stream: Stream) -> Iterator[_Call]:
    """Starts chunk n + 1 before chunk n is read, so the device never idles, unless they are slow.

    It never reads ahead in the caller's iterator, which a fault must leave where it is.
    """
    learner, recorder, dtype = job.learner, job.recorder, state.play.dtype
    machine, pace, played = Machine.current(), _Pace(), 0
    for items in stream.parts(dtype):
        source = job.source.for_items(state, items)
        plan = choose(learner, job.workload(state, items), machine)
        stage = functools.partial(_stage, job, dtype)
        start, length, waiting = 0, length_of(items), None
        while start < length:
            began, most = time.perf_counter(), min(max(pace.rounds, plan.least), plan.chunk)
            phase = played % recorder.every if recorder else 0
            count = min(_up_to_a_record(most, phase, recorder), length - start)
            chunk = padded_chunk(items, start, plan, stage)
            play = functools.partial(
                _play, learner, source, recorder, state, chunk, np.int32(phase), plan=plan
            )
            # On an accelerator a full chunk gets a program of its own, which never waits for the
            # host to learn whether another round follows.
            is_full = count == plan.chunk and not plan.on_cpu
            call = _Call(play, count, play(None if is_full else np.int32(count)))
            state, start, played = call.results[0], start + count, played + count
            if waiting is not None:
                yield waiting
            waiting = call if most == plan.chunk and start < length else None
            if waiting is None:
                yield call
            pace.update(count, time.perf_counter() - began, was_awaited=waiting is None)


def _stage(job: Job, dtype: np.dtype, items: Any) -> Any:
    """Matrices that JAX can use in place need no copy: the caller cannot refill them in time."""
    is_ready = type(items) is np.ndarray and items.dtype == dtype and items.ctypes.data % 64 == 0
    if is_ready and job.learner._losses.takes_gradients:
        return items
    return job.source.stage(job.learner, items, dtype)


def _up_to_a_record(most: int, phase: int, recorder: Recorder | None) -> int:
    """A chunk holds whole intervals between records, or else lies within one."""
    if recorder is None:
        return most
    if phase == 0 and most >= recorder.every:
        return most - most % recorder.every
    return min(most, recorder.every - phase)


@compiled
def _play(
    learner: Learner,
    source: Source,
    recorder: Recorder | None,
    state: State,
    items: Any,
    phase: Any,
    count: Any,
    *,
    plan: Plan,
) -> tuple[State, Outcome, Any]:
    state, outcome, records = play_rounds(
        plan, learner, source, recorder, state, items, count, phase
    )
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
