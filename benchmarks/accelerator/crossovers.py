"""The CPU against the accelerator, and on the accelerator each explicit choice against "auto"."""

import dataclasses
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax

import matrix_online as mo
from benchmarks import baselines
from benchmarks.accelerator.agreement import stream_for
from benchmarks.timing import Row, race

Player = Callable[[mo.State, Any], Any]  # plays a stream from a state


class Case(NamedTuple):
    name: str
    learner: Any
    warm_rounds: int
    timed_rounds: int
    dtype: str = "float32"


# The most telling come first, in case time runs out. The timed rounds fill whole blocks.
CASES = [
    Case("AdaHedge", mo.AdaHedge(16), 10_000, 4096),
    Case("Squint", mo.Squint(16), 10_000, 4096),
    Case("Tracking", mo.Tracking(16), 10_000, 4096),
    Case("Hedge", mo.Hedge(16), 10_000, 4096),
    Case("AdaHedge", mo.AdaHedge(32), 10_000, 4096),
    Case("Squint", mo.Squint(32), 10_000, 1365),
    Case("AdaHedge", mo.AdaHedge(64), 10_000, 4096),
    Case("Squint", mo.Squint(64), 10_000, 1023),
    Case("Tracking", mo.Tracking(64), 2000, 1023),
    Case("AdaHedge", mo.AdaHedge(256), 500, 256),
    Case("Squint", mo.Squint(256), 500, 84),
    Case("Hedge", mo.Hedge(256), 500, 256),
    Case("Optimistic", mo.Optimistic(16), 10_000, 4096),
    Case("rotations.AdaHedge", mo.rotations.AdaHedge(3), 10_000, 4096),
    Case("rotations.Tracking", mo.rotations.Tracking(3), 10_000, 4096),
    Case("SharedSquint", mo.SharedSquint(16), 10_000, 4096),
    Case("AdaHedge", mo.AdaHedge(1024), 16, 16),
    Case("Squint", mo.Squint(1024), 4, 2),
    Case("AdaHedge", mo.AdaHedge(4), 10_000, 4096),
    Case("Squint, complex64", mo.Squint(16), 10_000, 2730, "complex64"),
    Case("AdaHedge, float64", mo.AdaHedge(64), 2000, 2048, "float64"),
]
REHEARSAL = [Case("AdaHedge", mo.AdaHedge(2), 8, 8), Case("Hedge", mo.Hedge(2), 8, 8)]
_MOST_STEPS = 128  # a scan's cost for a round does not depend on its length


def measure(case: Case, cpu: Any, device: Any) -> Row:
    """In microseconds a round."""
    learner, precision = case.learner, functools.partial(jax.enable_x64, case.dtype == "float64")
    losses = stream_for(learner, case.timed_rounds, dtype=case.dtype)
    with jax.default_device(cpu), precision():
        warm = mo.run(learner, stream_for(learner, case.warm_rounds, 1, case.dtype))[0]
    warm = jax.device_get(warm)

    def on(place: Any, play: Player, rounds: int) -> Callable[[], Any]:
        with precision():
            given = jax.device_put((warm, jax.tree.map(lambda x: x[:rounds], losses)), place)

        def call() -> Any:
            with jax.default_device(place), precision():
                return play(*given)

        return call

    runs, scans = _runs(learner), _scans(learner, warm)
    steps = min(case.timed_rounds, _MOST_STEPS)
    rounds = dict.fromkeys(["cpu", *runs], case.timed_rounds) | dict.fromkeys(scans, steps)
    calls = {name: on(device, play, rounds[name]) for name, play in (runs | scans).items()}
    # Compiling is most of the time. The defaults come later, as they repeat one of these.
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: calls[name](), calls.keys() - {"auto", "step"}))
    timings = race({"cpu": on(cpu, runs["auto"], case.timed_rounds)} | calls, 2)
    us = {name: timing.seconds / rounds[name] * 1e6 for name, timing in timings.items()}
    return {"after_rounds": case.warm_rounds, "us": us}


def _runs(learner: Any) -> dict[str, Player]:
    """Ways through `mo.run`, which knows all the losses."""

    def run(solver: Any) -> Player:
        return lambda state, stream: mo.run(learner, stream, state=state, solver=solver)[0].play

    return {solver: run(solver) for solver in ("auto", "parallel")}


def _scans(learner: Any, warm: mo.State) -> dict[str, Player]:
    """`lax.scan(step)` with each method, and the plain scan."""

    def scan(learner: Any) -> Player:
        return jax.jit(lambda state, stream: jax.lax.scan(learner.step, state, stream)[0].play)

    scans = {"step": scan(learner)}
    if isinstance(learner, mo.Squint | mo.Hedge | mo.AdaHedge | mo.Optimistic | mo.Tracking):
        for method in ("eigh", "matmul"):
            scans[f"{method} step"] = scan(dataclasses.replace(learner, method=method))
        round_, *start = baselines.plain_form(learner, warm)
        start = jax.device_get(start)
        scans["plain scan"] = jax.jit(lambda _, stream: baselines.jax_scan(round_, *start, stream))
    return scans


def tuning_row(rows: list[Row]) -> str:
    """For each choice, the largest size up to which it always won, in every dtype."""

    def wins_up_to(rows: list[Row], new: str, old: list[str]) -> int:
        def loses(us: dict[str, float]) -> bool:
            return us[new] >= min(us[name] for name in old if name in us)

        timed = [row for row in rows if new in row["us"]]
        first_loss = min((row["dim"] for row in timed if loses(row["us"])), default=float("inf"))
        return max((row["dim"] for row in timed if row["dim"] < first_loss), default=0)

    squints = [row for row in rows if row["learner"].startswith("Squint")]
    scans = ["step", "eigh step", "matmul step"]
    sizes = {
        "eigh": wins_up_to(rows, "eigh step", ["matmul step"]),
        "sweeps": wins_up_to(squints, "parallel", scans),
        "one_pass": wins_up_to([row for row in rows if row not in squints], "parallel", scans),
    }
    return ", ".join(f"{choice}={size}" for choice, size in sizes.items())
