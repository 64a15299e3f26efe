"""The CPU against the accelerator, and on the accelerator each explicit choice against "auto"."""

import dataclasses
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import matrix_online as mo
from benchmarks import baselines
from benchmarks.accelerator.agreement import stream_for
from benchmarks.timing import Row, microseconds, race
from matrix_online._backend import tuning

# Puts loops in CUDA graphs, where they need not wait for the host. For a top-level jit only.
# `XLA_FLAGS` would take "+WHILE". As an option of `jit`, the value replaces XLA's default list.
_IN_GRAPHS = "CONDITIONAL,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,FUSION,WHILE"
WHILE_GRAPHS = {"xla_gpu_enable_command_buffer": _IN_GRAPHS}


Player = Callable[[mo.State, Any], Any]  # plays a stream from a state


class Case(NamedTuple):
    name: str
    learner: Any
    warm_rounds: int
    timed_rounds: int


# The most telling come first, in case time runs out.
CASES = [
    Case("AdaHedge", mo.AdaHedge(16), 10_000, 4096),
    Case("Tracking", mo.Tracking(16), 10_000, 4096),
    Case("Squint", mo.Squint(16), 10_000, 4096),
    Case("Hedge", mo.Hedge(16), 10_000, 4096),
    Case("Optimistic", mo.Optimistic(16), 10_000, 4096),
    Case("rotations.AdaHedge", mo.rotations.AdaHedge(3), 10_000, 4096),
    Case("AdaHedge", mo.AdaHedge(64), 10_000, 1024),
    Case("Squint", mo.Squint(64), 10_000, 1024),
    Case("Squint", mo.Squint(4), 10_000, 4096),
    Case("Hedge", mo.Hedge(64), 10_000, 1024),
    Case("rotations.Tracking", mo.rotations.Tracking(3), 10_000, 4096),
    Case("AdaHedge, discount", mo.AdaHedge(16, discount=0.99), 10_000, 4096),
    Case("SharedSquint", mo.SharedSquint(16), 10_000, 4096),
    Case("Squint", mo.Squint(256), 500, 32),
    Case("Hedge", mo.Hedge(256), 500, 128),
    Case("AdaHedge", mo.AdaHedge(256), 500, 128),
    Case("Squint", mo.Squint(1024), 8, 2),
    Case("Squint", mo.Squint(32), 10_000, 1024),
    Case("Squint", mo.Squint(33), 10_000, 1024),
]
REHEARSAL = [Case("AdaHedge", mo.AdaHedge(2), 8, 8), Case("Hedge", mo.Hedge(2), 8, 8)]


def measure(case: Case, cpu: Any, device: Any) -> Row:
    """float32, in microseconds a round."""
    learner, losses = case.learner, stream_for(case.learner, case.timed_rounds)
    with jax.default_device(cpu):
        warm = mo.run(learner, stream_for(learner, case.warm_rounds, seed=1))[0]

    def on(place: Any, play: Player) -> Callable[[], Any]:
        state, stream = jax.device_put((warm, losses), place)
        return jax.default_device(place)(lambda: play(state, stream))

    has_products = isinstance(learner, mo.Squint | mo.Hedge)
    choices = {"auto": _run(learner)} | (_methods if has_products else _solvers)(learner)
    calls = {name: on(device, play) for name, play in choices.items()}
    with ThreadPoolExecutor() as pool:  # compiling is most of the time, and takes one core each
        list(pool.map(lambda call: call(), calls.values()))
    timings = race({"cpu": on(cpu, _run(learner))} | calls, 2)
    return {"after_rounds": case.warm_rounds, "us": microseconds(timings, case.timed_rounds)}


def _solvers(learner: Any) -> dict[str, Player]:
    """Single rounds against blocks, for a learner that needs its decompositions."""
    blocks = _run(learner, "parallel")
    return {"scan": _run(learner, "scan"), "parallel": blocks, "parallel +WHILE": _graphed(blocks)}


def _methods(learner: Any) -> dict[str, Player]:
    """Products against `eigh` too, for a learner that needs only Gibbs states."""
    products, eigh = (dataclasses.replace(learner, method=name) for name in ("matmul", "eigh"))
    choices = {
        "eigh scan": _run(eigh, "scan"),
        "matmul scan": _run(products, "scan"),
        "matmul scan +WHILE": _graphed(_run(products, "scan")),
    }
    if learner.dim <= 256:  # beyond, a block holds one round
        choices["matmul parallel"] = _run(products, "parallel")
    if learner.dim <= 16:  # where a round is nearly all launches and waits
        choices["matmul parallel +WHILE"] = _graphed(_run(products, "parallel"))
    if isinstance(learner, mo.Squint):
        choices["plain scan"] = functools.partial(_plain_scan, learner)
    return choices


def _run(learner: Any, solver: Any = "auto") -> Player:
    return lambda state, stream: mo.run(learner, stream, state=state, solver=solver)[0].play


def _graphed(play: Player) -> Player:
    return jax.jit(play, compiler_options=WHILE_GRAPHS)


def _plain_scan(learner: Any, state: mo.State, losses: Any) -> Any:
    return baselines.jax_scan(*baselines.plain_form(learner, state), jnp.asarray(losses))


def tuning_row(rows: list[Row]) -> str:
    """For each choice, the largest size up to which it always won."""

    def wins_up_to(learners: set[str], new: list[str], old: list[str]) -> int:
        def best(row: Row, names: list[str]) -> float:
            return min(row["us"].get(name, float("inf")) for name in names)

        own = [row for row in rows if row["learner"] in learners]
        losses = [row["dim"] for row in own if best(row, new) >= best(row, old)]
        first_loss = min(losses, default=float("inf"))
        return max((row["dim"] for row in own if row["dim"] < first_loss), default=0)

    both, one_pass = {"Squint", "Hedge"}, {row["learner"] for row in rows} - {"Squint"}
    scans, blocks = ["scan", "eigh scan", "matmul scan"], ["parallel", "matmul parallel"]
    matmul = wins_up_to(both, ["matmul scan", "matmul parallel"], ["eigh scan"])
    also_in_turn = wins_up_to(both, ["matmul scan"], ["eigh scan"]) >= matmul
    row = tuning.Crossovers(
        matmul={"float32": matmul},
        sweeps={"float32": wins_up_to({"Squint"}, blocks, scans)},
        one_pass={"float32": wins_up_to(one_pass, blocks, scans)},
        matmul_from_stack=1 if also_in_turn else tuning.TABLE["cuda"].matmul_from_stack,
    )
    return f'"{tuning.default_platform()}": {row}'
