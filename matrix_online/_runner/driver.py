"""The loop on the host: stretch by stretch, with the progress bar, the history and the errors."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from matrix_online._backend.dtypes import real_dtype
from matrix_online._core.faults import CAUSES, Fault
from matrix_online._core.state import Outcome, State
from matrix_online._runner.options import Options
from matrix_online._runner.records import Progress
from matrix_online._runner.results import History, InvalidLossError, history_of
from matrix_online._runner.solvers import rounds_to_play
from matrix_online._runner.stream import UnreadableChunk


class Stretch(NamedTuple):
    """The rounds of one compiled call."""

    # (state, rounds since the last record, how many rounds to play or None for all)
    advance: Callable[[State, np.int32, np.int32 | None], tuple[Progress, Outcome]]
    size: int  # with the padding
    rounds: int
    ends_chunk: bool  # whether the next stretch would ask the caller's iterator for more


class _Call(NamedTuple):
    """A stretch that has been started. The device may still be working on its results."""

    stretch: Stretch
    start: State
    phase: np.int32
    progress: Progress
    outcome: Outcome


class _Done(NamedTuple):
    """The work so far. It is replaced in one assignment, so Ctrl-C never sees half of a change."""

    state: State
    rounds: int
    pieces: int  # of the history


def drive(
    state: State,
    stretches: Iterable[Stretch],
    total: int | None,
    options: Options,
    after: Callable[[int], Any] = lambda rounds: None,
    causes: Mapping[Fault, str] = CAUSES,
) -> tuple[State, History]:
    """Plays the stretches. `after(n)` is the input without its first n rounds, for an error."""
    pieces, done = [_no_history(state, options)], _Done(state, 0, 1)
    bar = tqdm(total=total, unit=" rounds") if options.progress else None
    try:
        fault = Fault.NONE
        for call in _calls(stretches, state, options.recorder.every):
            state, piece, fault = _collect(call, options)
            pieces.append(piece)
            done = _Done(state, done.rounds + len(piece.loss), len(pieces))
            if bar is not None:
                bar.update(len(piece.loss))
            if fault:
                break
        history = _joined(pieces)
    except UnreadableChunk as error:
        cause = str(error).rstrip(".")
        raise _invalid(cause, done, _joined(pieces), after(done.rounds)) from error
    except InvalidLossError:
        raise  # from a run inside the caller's iterator, with the state of that run
    except BaseException as error:
        _keep_work(error, done, _joined(pieces[: done.pieces]), after(done.rounds))
        raise
    finally:
        if bar is not None:
            bar.close()
    if fault:
        raise _invalid(causes[fault], done, history, after(done.rounds + 1))
    return done.state, history


def _calls(stretches: Iterable[Stretch], state: State, every: int) -> Iterator[_Call]:
    """Starts each stretch before the one before it is collected, so the device need not wait.

    It never reads ahead in the caller's iterator, which a fault must leave where it is.
    """
    rounds, waiting = 0, None
    for stretch in stretches:
        phase, count = np.int32(rounds % every), rounds_to_play(stretch.rounds, stretch.size)
        call = _Call(stretch, state, phase, *stretch.advance(state, phase, count))
        state, rounds = call.progress.state, rounds + stretch.rounds
        if waiting is not None:
            yield waiting
        waiting = None if stretch.ends_chunk else call
        if stretch.ends_chunk:
            yield call


def _collect(call: _Call, options: Options) -> tuple[State, History, Fault]:
    """The state and history after a stretch, or just before the round whose fault stops the run."""
    progress, outcome, faults = call.progress, call.outcome, np.asarray(call.outcome.fault)
    count, fault = call.stretch.rounds, Fault.NONE
    if not options.skip_invalid and faults[:count].any():  # play it again, up to that round
        count = int(faults.nonzero()[0][0])
        fault = Fault(faults[count])
        progress, outcome = call.stretch.advance(call.start, call.phase, np.int32(count))
    outcome, records = jax.tree.map(np.asarray, (outcome, progress.records))
    slots = (int(call.phase) + count) // options.recorder.every
    piece = history_of(outcome, records, count, slots)
    return progress.state, jax.tree.map(np.copy, piece), fault  # a view would keep the padding


def _no_history(state: State, options: Options) -> History:
    records = jax.tree.map(lambda x: np.zeros((0, *x.shape), x.dtype), options.one_record)
    return History._make([np.zeros(0, real_dtype(state.play.dtype)), np.zeros(0, bool), records])


def _joined(pieces: list[History]) -> History:
    return jax.device_put(jax.tree.map(lambda *parts: np.concatenate(parts), *pieces))


def _invalid(cause: str, done: _Done, history: History, remaining: Any) -> InvalidLossError:
    error = InvalidLossError(cause, done.rounds, done.state, history)
    error.remaining = remaining
    return error


def _keep_work(error: BaseException, done: _Done, history: History, remaining: Any) -> None:
    """Hands the rounds played to whoever catches the error, or finds it in `sys.last_value`."""
    vars(error).update(state=done.state, history=history, remaining=remaining)
    if done.rounds == 0 and isinstance(error, Exception):
        return  # most likely a wrong argument, and a note would only distract
    rest = "" if remaining is None else ", and the losses not yet played are its .remaining"
    with contextlib.suppress(AttributeError):  # a frozen exception takes no note
        error.add_note(
            f"matrix_online had played {done.rounds:,} rounds. They are kept in this "
            f"exception's .state and .history{rest}. At a prompt, it is sys.last_value."
        )
