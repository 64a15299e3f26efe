"""One chunk of rounds on the device, by each of the four paths.

A chunk has a fixed length, so that one program serves all. Only its first `count` rounds are
played, and the rest is padding. A `count` of None stands for all of them.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from matrix_online._backend.dtypes import real_dtype
from matrix_online._backend.platforms import on_cpu
from matrix_online._backend.transforms import differentiated_as, varying_like
from matrix_online._core.learner import Learner, accept, play_in_kernel, taking_offsets
from matrix_online._core.state import Outcome, State
from matrix_online._linalg.arrays import scale
from matrix_online._runner.plan import Plan
from matrix_online._runner.sources import Given, Source
from matrix_online._runner.stream import length_of


def play_chunk(
    plan: Plan, learner: Learner, source: Source, state: State, items: Any, count: Array | None
) -> tuple[State, Outcome]:
    """Plays staged items. Whatever the path, derivatives are those of the scan."""
    scan = functools.partial(_scan, source, not plan.traced)
    if plan.path == "scan":
        return taking_offsets(scan)(learner, state, items, count)
    fast = _blocks if plan.path == "blocks" else on_cpu(functools.partial(_native, plan), scan)
    play = differentiated_as(fast, functools.partial(_scan, source, False))
    return taking_offsets(play)(learner, state, items, count)


def _scan(
    source: Source, stop_early: bool, learner: Learner, state: State, items: Any, count: Any
) -> tuple[State, Outcome]:
    real = real_dtype(state.play.dtype)

    def play(state: State, item: Any) -> tuple[State, Array]:
        """With its outcome in one array: a small round pays for each that it writes to."""
        state, (paid, fault) = source.play(learner, state, item)
        return state, jnp.stack([paid, fault.astype(real)])

    blank = jnp.zeros((length_of(items), 2), real) if stop_early else None
    state, outcomes = scan_first(play, state, source.prepare(learner, state, items), count, blank)
    return state, Outcome(outcomes[:, 0], outcomes[:, 1].astype(jnp.int32))


def _native(
    plan: Plan, learner: Learner, state: State, losses: Any, count: Array | None
) -> tuple[State, Outcome]:
    offered = learner._fast_paths()
    offer = offered.lanes if plan.path == "lanes" else offered.kernel
    assert offer is not None
    count = jnp.int32(length_of(losses)) if count is None else count
    return play_in_kernel(offer, learner, state, losses, count)


def _blocks(
    learner: Learner, state: State, losses: Any, count: Array | None
) -> tuple[State, Outcome]:
    """The chunk as one block. If that does not stand, its rounds are played in turn."""
    block, size, source = learner._fast_paths().block, length_of(losses), Given()
    assert block is not None
    count = jnp.int32(size) if count is None else count
    active = jnp.arange(size, dtype=jnp.int32) < count
    screened = source.prepare(learner, state, losses)
    losses = jax.tree.map(lambda x: scale(active, x), screened.loss)
    update, stands = block.solve(state, losses, active & screened.usable)
    stands &= jnp.isfinite(update.play).all() & jnp.isfinite(update.paid).all()

    # A loop of no rounds, not a `cond`: under `vmap`, that would always run the scan.
    play, blank = functools.partial(source.play, learner), Outcome.blank(size, state)
    in_turn = scan_first(play, state, screened, jnp.where(stands, 0, count), blank)
    return optax.tree.where(stands, accept(learner, state, update, screened, active), in_turn)


def scan_first(
    step: Callable[[State, Any], tuple[State, Any]],
    state: State,
    items: Any,
    count: Array | None,
    blank: Any,
) -> tuple[State, Any]:
    """`lax.scan` over the first `count` items.

    Given `blank` outputs to fill in, the loop ends at `count`; an accelerator then waits for the
    host at each step. Given None, it takes every step and discards the later ones, as reverse-mode
    derivatives need.
    """
    if count is None:
        return lax.scan(step, state, items)

    def masked(state: State, now: tuple[Array, Any]) -> tuple[State, Any]:
        new, output = step(state, now[1])
        return optax.tree.where(now[0] < count, new, state), output

    def filling(t: Array, carry: tuple[State, Any]) -> tuple[State, Any]:
        at = {"index": t, "axis": 0, "allow_negative_indices": False}  # one task less in each round
        item = jax.tree.map(
            functools.partial(lax.dynamic_index_in_dim, keepdims=False, **at), items
        )
        state, output = step(carry[0], item)
        write = functools.partial(lax.dynamic_update_index_in_dim, **at)
        return state, jax.tree.map(write, carry[1], output)

    if blank is None:
        return lax.scan(masked, state, (jnp.arange(length_of(items), dtype=jnp.int32), items))
    return lax.fori_loop(jnp.int32(0), count, filling, (state, varying_like(blank, state)))
