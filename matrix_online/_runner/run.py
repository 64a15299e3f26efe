"""`run`: a learner on a given sequence."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

from matrix_online._core.learner import Learner
from matrix_online._core.state import State
from matrix_online._runner import convex, driver, given, windows
from matrix_online._runner.convex import LossFn
from matrix_online._runner.feed import Feed
from matrix_online._runner.meshes import call_on_mesh
from matrix_online._runner.options import OnInvalid, Options, check_arguments, settle
from matrix_online._runner.records import Record
from matrix_online._runner.results import History
from matrix_online._runner.solvers import Solver
from matrix_online._runner.stream import Stream


def run(
    learner: Learner,
    losses: Any,
    *,
    loss_fn: LossFn | None = None,
    state: State | None = None,
    record: Record | None = None,
    record_every: int = 1,
    solver: Solver = "auto",
    on_invalid: OnInvalid = "auto",
    progress: bool = False,
) -> tuple[State, History]:
    """Plays a sequence of losses, in memory that does not grow with its length beyond the history.

    It works under `jit`, `vmap`, `grad` and `shard_map`. Outside them, an exception that stops the
    run, Ctrl-C included, carries the `.state` and `.history` so far, and the `.remaining` losses.

    Args:
        learner: Any learner of this library.
        losses: An array, list, memory map or `LowRank` with time first; `(xs, ys)` for rotations.
            An iterator is read as chunks of that kind, of any lengths.
        loss_fn: For a density learner, a real function `(W, item)` that is convex in W. `losses`
            is then its data: any pytree with time first, or an iterator of such chunks. The
            learner is given the gradient at its play, and `history.loss` holds the values.
            `regret` is that of the gradients, which is at least the regret on `loss_fn`.
        state: The state to go on from. None starts afresh, in JAX's default precision, and
            complex if the losses are, or if `loss_fn` computes with complex numbers.
        record: A function of `(learner, state)`, whose values go to `history.records`.
        record_every: Record after every so many rounds of this call.
        solver: "scan", "parallel" (blocks of rounds at once), or "auto" (the one measured faster).
        on_invalid: "raise" an `InvalidLossError`, or "skip" the round. "auto" raises, except
            under a trace, where it skips.
        progress: Show a progress bar.

    Returns:
        The last state, and the `History`.

    Examples:
        >>> import matrix_online as mo
        >>> losses = 2 * [[[1, 0], [0, 0]]]
        >>> state, history = mo.run(mo.Hedge(2, learning_rate=1.0), losses)
        >>> print(*(f"{loss:.3f}" for loss in history.loss))
        0.500 0.269
        >>> squared_error = lambda W, target: (W[0, 0] - target) ** 2
        >>> state, history = mo.run(mo.AdaHedge(2), 200 * [0.8], loss_fn=squared_error)
        >>> print(f"{state.play[0, 0]:.2f}")
        0.80
    """
    every = check_arguments(learner, record, record_every, on_invalid)
    if loss_fn is None:
        stream = Stream(losses, functools.partial(learner._losses.read, "losses", leading=("T",)))
        feed = given.feed(learner, stream.first, state, solver, recording=record is not None)
    else:
        convex.check_arguments(learner, loss_fn, solver)
        stream = Stream(losses, convex.read_data)
        feed = convex.feed(learner, stream.first, state, loss_fn)
    options = settle(
        learner, feed.state, (stream.first, feed.inputs), record, every, on_invalid, progress
    )

    chunks = stream.chunks(feed.check)
    if not options.traced:
        stretches = _stretches(chunks, feed, options)
        return driver.drive(
            feed.state, stretches, stream.length, options, stream.after, feed.causes
        )
    rounds = windows.whole(chunks, feed.stage)
    if rounds is None or windows.length_of(rounds) == 0:
        return driver.drive(feed.state, (), 0, options._replace(progress=False))
    return call_on_mesh(feed.run_traced, options.recorder, rounds, feed.state)


def _stretches(chunks: Iterable[Any], feed: Feed, options: Options) -> Iterator[driver.Stretch]:
    for chunk in chunks:
        size, length = options.limit(feed.size(chunk)), windows.length_of(chunk)
        for start in range(0, length, size):
            window = windows.window(chunk, start, size, feed.stage)
            advance = functools.partial(feed.advance, options.recorder, window)
            yield driver.Stretch(advance, size, min(size, length - start), start + size >= length)
