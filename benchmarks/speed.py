"""The learners against the plain baselines: one stream, and a sweep of 64."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import matrix_online as mo
from benchmarks import baselines, streams
from benchmarks.products import products_in_a_round
from benchmarks.registry import suite
from benchmarks.timing import Effort, Row, microseconds, on_cpu, product_rate, race
from matrix_online._backend import kernel

KINDS: tuple[Any, ...] = (mo.Squint, mo.IProd, mo.AdaHedge)
STREAMS = 64


@suite
def one_stream(effort: Effort) -> Iterator[Row]:
    """float32, with the other ways to run beside `mo.run`."""
    rows, peak = [], 0.0
    for dim, kind in itertools.product(effort.sizes, KINDS):
        learner = kind(dim)
        state = streams.warm_state(learner)
        rows.append(_time_one(learner, state, effort.repeats, other_ways=True))
        if kind is not mo.AdaHedge:
            rows[-1]["products"] = products_in_a_round(learner, state)
        peak = max(peak, product_rate("float32"))  # a shared machine is seldom at its best
    for row in rows:
        if "products" in row:
            # A product that is known to be Hermitian needs d^3 operations, half of the usual.
            rate = row["products"] * row["dim"] ** 3 / (row["us"]["run"] * 1e-6)
            row |= {"share_of_peak": rate / peak, "peak_flops": peak}
        yield row


@suite
def other_dtypes(effort: Effort) -> Iterator[Row]:
    sizes = [dim for dim in effort.sizes if dim <= 64]
    for dtype, dim, kind in itertools.product(("float64", "complex64"), sizes, KINDS):
        with jax.enable_x64(dtype == "float64"):
            yield _time_one(kind(dim), streams.warm_state(kind(dim), dtype), 3, other_ways=False)


def _time_one(learner: Any, state: mo.State, repeats: int, other_ways: bool) -> Row:
    rounds = streams.rounds_to_time(learner.dim)
    losses = jnp.asarray(streams.dense_losses(rounds, learner.dim, 0, state.play.dtype.name))
    # The baselines are slow, and their cost for a round does not depend on the number of rounds.
    fewer = losses[: rounds // (4 if isinstance(learner, mo.AdaHedge) else 8)]
    plain = baselines.rivals(learner, state, fewer)

    def run(learner: Any, losses: Any = losses) -> Any:
        return mo.run(learner, losses, state=state)[0].play

    ours = {"run": lambda: run(learner)}
    if other_ways:
        in_jax = type(learner)(learner.dim, method="matmul" if hasattr(learner, "grid") else "eigh")
        ours["step"] = lambda: jax.lax.scan(learner.step, state, losses)[0].play
        ours["pure JAX"] = lambda: run(in_jax)
    jax.clear_caches()  # so that the first call compiles
    timings = race(ours | plain, repeats)
    us = microseconds({name: timings[name] for name in ours}, rounds)
    us |= microseconds({name: timings[name] for name in plain}, len(fewer))

    reference = baselines.reference_play(learner, state, fewer)
    error = float(np.abs(np.asarray(run(learner, fewer)) - reference).max())
    if other_ways and on_cpu():
        for name in kernel.instruction_sets()[1:]:
            with kernel.use(name):
                us |= microseconds(race({name: ours["run"]}, 3), rounds)
    return _label(learner, state) | {
        "us": us,
        "compile_seconds": timings["run"].compile_seconds,
        "error": error,
    }


@suite
def sweep(effort: Effort) -> Iterator[Row]:
    """Every stream starts from the same warm state, and sees losses of its own."""
    for dim, kind in itertools.product((4, 16) if effort.quick else (4, 16, 64), KINDS):
        learner = kind(dim)
        state = streams.warm_state(learner)
        rounds = streams.rounds_to_time(dim) // STREAMS
        losses = streams.dense_losses(STREAMS * rounds, dim, 0)
        stacked = jnp.asarray(losses.reshape(STREAMS, rounds, dim, dim))
        calls = {
            name: functools.partial(jax.jit(jax.vmap(one)), stacked)
            for name, one in _single_runs(learner, state).items()
        }
        yield _label(learner, state) | {"us": microseconds(race(calls, 3), STREAMS * rounds)}


def _single_runs(learner: Any, state: mo.State) -> dict[str, Any]:
    return {
        "run": lambda losses: mo.run(learner, losses, state=state)[0].play,
        "jax": functools.partial(baselines.jax_scan, *baselines.plain_form(learner, state)),
    }


def _label(learner: Any, state: mo.State) -> Row:
    return {
        "learner": type(learner).__name__,
        "dim": learner.dim,
        "dtype": state.play.dtype.name,
        "after_rounds": int(state.rounds),
        "kernel": kernel.describe() if on_cpu() else "none",
    }
