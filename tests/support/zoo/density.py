"""One of each density learner."""

import numpy as np

import matrix_online as mo
from tests.support.zoo.case import DIM, Case, small_grid

CASES = {
    "Squint": Case(lambda h: mo.Squint(DIM, discount=0.5 + h / 2)),
    "IProd": Case(lambda h: mo.IProd(DIM, grid=small_grid(h), prior=np.diag([0.5, 0.3, 0.2]))),
    "SharedSquint": Case(lambda h: mo.SharedSquint(DIM, loss_range=(-h, 1))),
    "Hedge": Case(lambda h: mo.Hedge(DIM, learning_rate=h)),
    "AdaHedge": Case(lambda h: mo.AdaHedge(DIM), tunable=False),
    "AdaHedge-discount": Case(lambda h: mo.AdaHedge(DIM, discount=0.5 + h / 2)),
    "Tracking": Case(lambda h: mo.Tracking(DIM, size=3), tunable=False),
    "Optimistic": Case(lambda h: mo.Optimistic(DIM), tunable=False),
    "LogBarrier": Case(lambda h: mo.LogBarrier(DIM), tunable=False),
    "DampedSquint": Case(
        lambda h: mo.experimental.DampedSquint(DIM, grid=mo.Grid([h / 3, h / 12])),
        differentiable=False,
    ),
    "PlainProduct": Case(
        lambda h: mo.experimental.PlainProduct(DIM, grid=small_grid(h)), "other", proved=False
    ),
    "Sandwich": Case(lambda h: mo.experimental.Sandwich(DIM, grid=small_grid(h)), proved=False),
}
