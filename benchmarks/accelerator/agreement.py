"""Each learner plays one stream on two devices, and must give the same results."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import matrix_online as mo
from benchmarks import streams
from benchmarks.timing import Row

_DIM = 16
_ROUNDS = 2048  # enough for "auto" to take blocks
# Products in TF32 would be off by about 1e-3.
_TOLERANCE = 2e-4
REHEARSAL = ["AdaHedge", "rotations.AdaHedge"]


def learners() -> dict[str, Any]:
    """One of each class, with its defaults, and the cases that take another path on a GPU."""
    plain = [
        mo.Squint,
        mo.IProd,
        mo.Hedge,
        mo.AdaHedge,
        mo.SharedSquint,
        mo.Optimistic,
        mo.Tracking,
        mo.LogBarrier,
    ]
    experimental = [getattr(mo.experimental, name) for name in mo.experimental.__all__]
    R = mo.rotations
    rotations = [R.AdaHedge, R.Tracking, R.Squint, R.IProd, R.WaterFilling, R.GradientDescent]
    return {
        **{kind.__name__: kind(_DIM) for kind in plain + experimental},
        "Squint, complex": mo.Squint(_DIM, prior=np.eye(_DIM, dtype=complex) / _DIM),
        "AdaHedge, discount": mo.AdaHedge(_DIM, discount=0.99),
        "AdaHedge, d = 33": mo.AdaHedge(33),  # cuSOLVER changes its method after 32
        "Custom": mo.Custom(_DIM, _start_hedge, _step_hedge),
        "SketchedAdaHedge": mo.SketchedAdaHedge(256 * _DIM, size=31),
        "StreamingPCA": mo.StreamingPCA(_DIM, rank=2),
        "SketchedPCA": mo.SketchedPCA(4 * _DIM, rank=2),
        **{f"rotations.{kind.__name__}": kind(3) for kind in rotations},
        "rotations.AdaHedge, moving": R.AdaHedge(3, discount=0.99, motion=True),
        "rotations.AdaHedge, n = 8": R.AdaHedge(8),
        "rotations.Minimax": R.Minimax(2),
        "rotations.Quartic": R.Quartic(3, horizon=_ROUNDS // 2),
        "rotations.LieGradient": R.LieGradient(3, learning_rate=0.1),
        "rotations.Custom": R.Custom(3, _start_mean, _step_mean),
    }


@dataclasses.dataclass(frozen=True)
class Results:
    paid: np.ndarray
    play: np.ndarray


def compare(learner: Any, cpu: Any, device: Any) -> Row:
    """The device's default against single rounds on the CPU.

    The errors are the largest differences, each as a share of the largest value.
    """
    expected, got = _play_on(cpu, learner, "scan"), _play_on(device, learner, "auto")
    errors = {
        field: float(np.abs(getattr(got, field) - wanted).max() / np.abs(wanted).max())
        for field, wanted in vars(expected).items()
    }
    return {**errors, "agrees": all(e <= _TOLERANCE for e in errors.values())}


def _play_on(device: Any, learner: Any, solver: Any) -> Results:
    losses = stream_for(learner, _ROUNDS)
    with jax.default_device(device):  # a rejection shows as NaN
        state, history = mo.run(learner, losses, solver=solver, on_invalid="skip")
    play = np.asarray(state.play)
    if play.shape != 2 * (learner.dim,):  # a sketch plays vectors, whose signs are arbitrary
        vectors = play if len(play) == learner.dim else play.T
        play = vectors @ vectors.T
    return Results(np.asarray(history.loss), play)


def stream_for(learner: Any, rounds: int, seed: int = 0, dtype: str = "float32") -> Any:
    family, dim = type(learner).__module__.split(".")[1], learner.dim
    if isinstance(learner, mo.SketchedAdaHedge):
        rows = streams.unit_rows(rounds, 1 / np.arange(1, dim + 1), seed)
        return mo.LowRank(rows[..., None], scale=-1)
    if family == "pca":
        return streams.unit_rows(8 * rounds, 0.8 ** np.arange(dim), seed).reshape(rounds, 8, -1)
    if family != "rotations":
        return streams.dense_losses(rounds, dim, seed, dtype)
    x, noise = (streams.unit_rows(rounds, np.ones(dim), 2 * seed + i) for i in (0, 1))
    if not learner.motion:
        return x, x + noise / 2
    # The true rotation turns about the last axis, by 0.01 radians a round.
    angles = 0.01 * np.arange(1, rounds + 1)
    turns = np.tile(np.eye(dim), (rounds, 1, 1))
    turns[:, 0, 0] = turns[:, 1, 1] = np.cos(angles)
    turns[:, 1, 0], turns[:, 0, 1] = np.sin(angles), -np.sin(angles)
    y = np.einsum("tij,tj->ti", turns, x) + noise / 2
    motion = np.tile(turns[0].astype(np.float32), (rounds, 1, 1))
    return mo.rotations.Pairs(x, y.astype(np.float32), motion=motion)


def _start_hedge(dtype: Any) -> tuple[Any, Any]:
    return jnp.zeros((_DIM, _DIM), dtype), jnp.eye(_DIM, dtype=dtype) / _DIM


def _step_hedge(total: Any, loss: Any) -> tuple[Any, Any]:
    total = 0.9 * total - loss
    return total, mo.gibbs(total)


def _start_mean(dtype: Any) -> tuple[Any, Any]:
    return jnp.zeros((3, 3), dtype), jnp.zeros((3, 3), dtype)


def _step_mean(mean: Any, pair: Any) -> tuple[Any, Any]:
    mean = 0.9 * mean + 0.1 * jnp.outer(pair[1], pair[0])
    return mean, mean
