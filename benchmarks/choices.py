"""The measurements behind `method="auto"` and `solver="auto"`, and how cost grows."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import matrix_online as mo
from benchmarks import streams
from benchmarks.registry import suite
from benchmarks.timing import Effort, Row, microseconds, on_cpu, race
from matrix_online._backend import kernel
from matrix_online._linalg.gibbs import gibbs_states
from matrix_online._linalg.spectral import decompose

DTYPES = ("float32", "float64", "complex64", "complex128")


@suite
def choices(effort: Effort) -> Iterator[Row]:
    """The explicit choices that could be the best, beside "auto", for one stream in float32."""
    kinds: tuple[Any, ...] = (mo.Squint, mo.Hedge, mo.AdaHedge, mo.SharedSquint)
    for kind, dim in itertools.product(kinds, (4, 16) if effort.quick else (4, 16, 64)):
        state, rounds = streams.warm_state(kind(dim)), max(streams.rounds_to_time(dim), 1024)
        losses = jnp.asarray(streams.dense_losses(rounds, dim, 0))
        methods = ["matmul" if kind in (mo.Squint, mo.Hedge) else "eigh"]
        methods += ["native"] if on_cpu() and kernel.available() else []
        # On a CPU, the sweeps of Squint's parallel solver lose by more as d grows.
        solvers = ("scan",) if on_cpu() and kind is mo.Squint and dim > 4 else ("scan", "parallel")
        run = functools.partial(mo.run, losses=losses, state=state)
        calls = {"auto": functools.partial(run, kind(dim))} | {
            f"{method} {solver}": functools.partial(run, kind(dim, method=method), solver=solver)
            for method, solver in itertools.product(methods, solvers)
        }
        yield {"learner": kind.__name__, "dim": dim, "us": microseconds(race(calls, 3), rounds)}


@suite
def kernels(effort: Effort) -> Iterator[Row]:
    """Each job by each method, near the sizes where the best method changes."""
    rates, extra = 0.5 ** np.arange(1, 13), ["native"] if on_cpu() and kernel.available() else []
    for dtype, dim in itertools.product(DTYPES, (16,) if effort.quick else (64, 128, 256, 512)):
        with jax.enable_x64(dtype in ("float64", "complex128")):
            total = 1000 * streams.dense_losses(1, dim, 0, dtype)  # as at round 10^4
            copies = max(1, (256 // dim) ** 2)
            grid = np.tile(rates[:, None, None] * total, (max(1, copies // 4), 1, 1, 1))
            single = np.tile(total / 32, (copies, 1, 1, 1))
            jobs = {
                "12 Gibbs states": (_gibbs_in_turn, grid, ["eigh", "matmul"]),
                "one Gibbs state": (_gibbs_in_turn, single, ["eigh", "matmul"]),
                "one decomposition": (_decompose_in_turn, single, ["eigh"]),
            }
            for job, (function, stacks, methods) in jobs.items():
                given = jnp.asarray(stacks, dtype)
                calls = {m: functools.partial(function, given, m) for m in methods + extra}
                us = microseconds(race(calls, 1 if dim > 256 else 2), len(stacks))
                yield {"job": job, "dtype": dtype, "dim": dim, "us": us}


@functools.partial(jax.jit, static_argnames="method")
def _gibbs_in_turn(stacks: jax.Array, method: Any) -> Any:
    return jax.lax.map(lambda stack: gibbs_states(stack, method), stacks)


@functools.partial(jax.jit, static_argnames="method")
def _decompose_in_turn(stacks: jax.Array, method: Any) -> Any:
    return jax.lax.map(lambda stack: decompose(stack[0], method), stacks)


@suite
def growth(effort: Effort) -> Iterator[Row]:
    """Squint at d = 16: the cost of a round against the grid's size and the rounds seen."""
    dim, rounds = 16, streams.rounds_to_time(16)
    losses = jnp.asarray(streams.dense_losses(rounds, dim, 0))
    calls = {}
    for size in (3, 6, 12, 24):
        learner = mo.Squint(dim, grid=mo.Grid.anytime(size))
        state = streams.warm_state(learner)
        calls[f"K = {size}"] = functools.partial(mo.run, learner, losses, state=state)
    learner = mo.Squint(dim)
    state = learner.init()
    for seen in (0, 10**4, 10**5, 10**6):
        seeds = range(int(state.rounds) // 1000, seen // 1000)
        state = mo.run(
            learner, (streams.dense_losses(1000, dim, 1 + i) for i in seeds), state=state
        )[0]
        calls[f"T = {seen:,}"] = functools.partial(mo.run, learner, losses, state=state)
    yield {"dim": dim, "us": microseconds(race(calls, effort.repeats), rounds)}


@suite
def low_rank(effort: Effort) -> Iterator[Row]:
    """The losses I - xx^T as `LowRank` and as matrices, from the start."""
    for kind, dim in itertools.product((mo.Squint, mo.Hedge), (64, 256)):
        rounds = streams.rounds_to_time(dim)
        x = jnp.asarray(streams.unit_rows(rounds, np.ones(dim), 0))[:, :, None]
        forms = {"dense": jnp.eye(dim) - x * x.mT, "low rank": mo.LowRank(x, -1, 1)}
        calls = {name: functools.partial(mo.run, kind(dim), form) for name, form in forms.items()}
        timings = race(calls, effort.repeats)
        yield {"learner": kind.__name__, "dim": dim, "us": microseconds(timings, rounds)}
