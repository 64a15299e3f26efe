"""Learners and rounds that several files use, so that they share their compiled programs."""

import numpy as np

from matrix_online import rotations as R
from tests.support import data

MOVING = R.AdaHedge(3, motion=True)
WITH_BLOCKS = {
    "AdaHedge": MOVING,
    "discounted": R.AdaHedge(3, discount=0.9, motion=True),
    "Tracking": R.Tracking(3, size=3, motion=True),
}


def random_rounds(rounds=20, seed=0):
    """Two pairs a round, with weights that sum to less than 1, and any motion."""
    x, y = data.gaussian((2, rounds, 2, 3), seed)
    motions = np.array([data.rotation(3, 100 * seed + t) for t in range(rounds)])
    return R.Pairs(x, y, np.random.default_rng(seed).random((rounds, 2)) / 2, motions)
