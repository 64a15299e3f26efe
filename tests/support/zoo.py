"""One of every learner, with a stream that suits it."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np

import matrix_online as mo
from tests.support import data

DIM = 3


@dataclasses.dataclass(frozen=True)
class Case:
    """`build(h)` makes the learner from one hyperparameter in (0, 1], if it has any."""

    build: Callable
    kind: str = "density"
    tunable: bool = True

    @property
    def learner(self):
        return self.build(0.5)

    def stream(self, rounds, seed=0):
        if self.kind in ("density", "other"):
            stream = data.losses(rounds, DIM, seed)
        elif self.kind == "rows":
            stream = 5 + data.gaussian((rounds, DIM), seed) * [3, 2, 1]
        else:
            xs, ys = data.pairs(rounds, self.learner.dim, seed)
            stream = (np.ones_like(xs) if self.kind == "fixed instance" else xs), ys
        return jax.tree.map(np.float32, stream)


def _grid(h):
    return mo.Grid([h / 2, h / 8])


R = mo.rotations
CASES = {
    "Squint": Case(lambda h: mo.Squint(DIM, discount=0.5 + h / 2)),
    "IProd": Case(lambda h: mo.IProd(DIM, grid=_grid(h), prior=np.diag([0.5, 0.3, 0.2]))),
    "SharedSquint": Case(lambda h: mo.SharedSquint(DIM, loss_range=(-h, 1))),
    "Hedge": Case(lambda h: mo.Hedge(DIM, learning_rate=h)),
    "AdaHedge": Case(lambda h: mo.AdaHedge(DIM), tunable=False),
    "PlainProduct": Case(lambda h: mo.experimental.PlainProduct(DIM, grid=_grid(h)), "other"),
    "Sandwich": Case(lambda h: mo.experimental.Sandwich(DIM, grid=_grid(h))),
    "StreamingPCA": Case(lambda h: mo.StreamingPCA(DIM, rank=1), "rows", tunable=False),
    "rotations.Minimax": Case(lambda h: R.Minimax(2, horizon=8 * h), "pairs"),
    "rotations.Minimax-fixed": Case(
        lambda h: R.Minimax(DIM, fixed_instance=True), "fixed instance", tunable=False
    ),
    "rotations.WaterFilling": Case(lambda h: R.WaterFilling(DIM, horizon=8 * h), "pairs"),
    "rotations.GradientDescent": Case(lambda h: R.GradientDescent(DIM, learning_rate=h), "pairs"),
    "rotations.LieGradient": Case(lambda h: R.LieGradient(DIM, learning_rate=h), "pairs"),
    "rotations.Squint": Case(lambda h: R.Squint(DIM, discount=0.5 + h / 2), "pairs"),
    "rotations.IProd": Case(lambda h: R.IProd(DIM, grid=_grid(h)), "pairs"),
    "rotations.AdaHedge": Case(lambda h: R.AdaHedge(DIM), "pairs", tunable=False),
}
DENSITY_KINDS = (mo.Squint, mo.IProd, mo.SharedSquint, mo.Hedge, mo.AdaHedge)
METHODS = ("eigh", "matmul")


def part(stream, index):
    return jax.tree.map(lambda x: x[index], stream)
