"""The CPU against the accelerator, and on the accelerator each explicit choice against "auto"."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import matrix_online as mo
from benchmarks import baselines, streams
from benchmarks.timing import Row, microseconds, race
from matrix_online._backend import tuning

# Puts loops in CUDA graphs, where they need not wait for the host. For a top-level jit only.
# `XLA_FLAGS` would take "+WHILE". As an option of `jit`, the value replaces XLA's default list.
_IN_GRAPHS = "CONDITIONAL,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,FUSION,WHILE"
WHILE_GRAPHS = {"xla_gpu_enable_command_buffer": _IN_GRAPHS}


class Case(NamedTuple):
    kind: Any
    dim: int
    warm_rounds: int
    timed_rounds: int


# The most telling come first, in case time runs out. Hedge stands for the learners of one pass.
CASES = [
    Case(mo.Squint, 16, 10_000, 4096),
    Case(mo.Squint, 64, 10_000, 1024),
    Case(mo.Squint, 4, 10_000, 4096),
    Case(mo.Hedge, 16, 10_000, 4096),
    Case(mo.Hedge, 64, 10_000, 1024),
    Case(mo.Squint, 256, 500, 32),
    Case(mo.Hedge, 256, 500, 128),
    Case(mo.Squint, 1024, 8, 2),
    Case(mo.Squint, 32, 10_000, 1024),
    Case(mo.Squint, 33, 10_000, 1024),
]
REHEARSAL = [Case(mo.Hedge, 4, 8, 8)]


def measure(case: Case, cpu: Any, device: Any) -> Row:
    """float32, in microseconds a round."""
    auto = case.kind(case.dim)
    losses = streams.dense_losses(case.timed_rounds, case.dim, 0)
    with jax.default_device(cpu):
        warm = mo.run(auto, streams.dense_losses(case.warm_rounds, case.dim, 1))[0]

    def on(place: Any, call: Callable[..., Any]) -> Callable[[], Any]:
        state, stream = jax.device_put((warm, losses), place)
        return jax.default_device(place)(lambda: call(state, stream))

    def run(learner: Any, solver: Any = "auto") -> Callable[..., Any]:
        return lambda state, stream: mo.run(learner, stream, state=state, solver=solver)[0].play

    products, eigh = (case.kind(case.dim, method=method) for method in ("matmul", "eigh"))
    graphed = functools.partial(jax.jit, compiler_options=WHILE_GRAPHS)
    choices: dict[str, Callable[..., Any]] = {
        "auto": run(auto),
        "eigh scan": run(eigh, "scan"),
        "matmul scan": run(products, "scan"),
        "matmul scan +WHILE": graphed(run(products, "scan")),
    }
    if case.dim <= 256:  # beyond, a block holds one round
        choices["matmul parallel"] = run(products, "parallel")
    if case.dim in (4, 16):  # where a round is nearly all launches and waits
        choices["matmul parallel +WHILE"] = graphed(run(products, "parallel"))
    if case.kind is mo.Squint:
        choices["plain scan"] = functools.partial(_plain_scan, auto)
    calls = {"cpu": on(cpu, run(auto))} | {name: on(device, call) for name, call in choices.items()}
    return {
        "learner": case.kind.__name__,
        "dim": case.dim,
        "after_rounds": case.warm_rounds,
        "us": microseconds(race(calls, 2), case.timed_rounds),
    }


def _plain_scan(learner: Any, state: mo.State, losses: Any) -> Any:
    return baselines.jax_scan(*baselines.plain_form(learner, state), jnp.asarray(losses))


def tuning_row(rows: list[Row]) -> str:
    """For each choice, the largest size up to which it always won."""

    def wins_up_to(learners: tuple[str, ...], new: list[str], old: list[str]) -> int:
        def best(row: Row, names: list[str]) -> float:
            return min(row["us"].get(name, float("inf")) for name in names)

        own = [row for row in rows if row["learner"] in learners]
        losses = [row["dim"] for row in own if best(row, new) >= best(row, old)]
        first_loss = min(losses, default=float("inf"))
        return max((row["dim"] for row in own if row["dim"] < first_loss), default=0)

    both, scans = ("Squint", "Hedge"), ["eigh scan", "matmul scan"]
    matmul = wins_up_to(both, ["matmul scan", "matmul parallel"], ["eigh scan"])
    also_in_turn = wins_up_to(both, ["matmul scan"], ["eigh scan"]) >= matmul
    row = tuning.Crossovers(
        matmul={"float32": matmul},
        sweeps={"float32": wins_up_to(("Squint",), ["matmul parallel"], scans)},
        one_pass={"float32": wins_up_to(("Hedge",), ["matmul parallel"], scans)},
        matmul_from_stack=1 if also_in_turn else tuning.TABLE["cuda"].matmul_from_stack,
    )
    return f'"{tuning.default_platform()}": {row}'
