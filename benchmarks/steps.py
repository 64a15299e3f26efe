"""`lax.scan(learner.step)` and `mo.run` against the plain scan, on three kinds of stream."""

import functools
from collections.abc import Iterator
from typing import Any

import jax

import matrix_online as mo
from benchmarks import baselines, streams
from benchmarks.registry import suite, table
from benchmarks.tables import by_dim, markdown, times
from benchmarks.timing import Effort, Row, race

_SIZES: dict[Any, tuple[int, ...]] = {
    mo.AdaHedge: (4, 16, 32, 64, 128, 256, 512),
    mo.Tracking: (4, 16, 32, 64, 128, 256),
    mo.Optimistic: (4, 16, 32, 64, 128, 256),
}


@suite
def steps(effort: Effort) -> Iterator[Row]:
    for kind, sizes in _SIZES.items():
        for dim in sizes[:2] if effort.quick else sizes:
            for stream in streams.STREAMS:
                yield time_steps(kind(dim), stream, effort.repeats)


@jax.jit
def scan_of_step(learner: Any, state: mo.State, losses: Any) -> mo.State:
    """Like the plain scan, it keeps only the last play."""
    return jax.lax.scan(learner.step, state, losses)[0]


def time_steps(learner: Any, stream: str, repeats: int) -> Row:
    rounds = rounds_to_step(learner)
    state, losses = streams.start_and_losses(learner, stream, rounds)
    fewer = losses[: streams.plain_rounds_to_time(learner)]
    plain = functools.partial(baselines.jax_scan, *baselines.plain_form(learner, state), fewer)
    calls = {"step": functools.partial(scan_of_step, learner, state, losses), "jax": plain}
    timings = race(calls, repeats, least_seconds=0.05)
    us = {"step": timings["step"].seconds / rounds, "jax": timings["jax"].seconds / len(fewer)}
    label = {"learner": type(learner).__name__, "dim": learner.dim, "stream": stream}
    return label | {"rounds": rounds, "us": {name: 1e6 * seconds for name, seconds in us.items()}}


def rounds_to_step(learner: Any) -> int:
    """Few enough that a cold start stays cold."""
    return min(max(2**23 // learner.dim**2 // streams.decompositions(learner), 24), 2000)


def _speed_up(row: Row) -> float:
    return row["us"]["jax"] / row["us"]["step"]


@table
def steps_table(rows: list[Row]) -> str:
    def each_stream(row: Row) -> str:
        alike = [r for r in rows if (r["learner"], r["dim"]) == (row["learner"], row["dim"])]
        return " / ".join(f"{_speed_up(r):.{0 if _speed_up(r) >= 10 else 1}f}" for r in alike)

    header, *lines = by_dim({"": rows}, each_stream)
    return markdown(header, lines)


@table
def slowest_steps_table(rows: list[Row]) -> str:
    """The last row of each learner and size is the one that is shown."""
    shown = [row for row in rows if row["dim"] in (4, 16, 64, 256)]
    order = list(dict.fromkeys(row["learner"] for row in shown))
    shown.sort(key=lambda row: (order.index(row["learner"]), -_speed_up(row)))
    header, *lines = by_dim({"": shown}, lambda row: times(_speed_up(row)))
    return markdown(header, lines)
