"""The classes that an `OnlinePCA` pickled by release 0.2 names. `_sklearn.pickles` reads them."""

from typing import NamedTuple

import numpy as np

from matrix_online._core.state import State
from matrix_online.pca._base import PCALearner


class Features(NamedTuple):
    rows: int
    mean: np.ndarray
    squares: np.ndarray


class Axes(NamedTuple):
    components: np.ndarray
    variances: np.ndarray
    total_variance: float


class Model:
    learner: PCALearner
    state: State
    features: Features
    recent: np.ndarray | None
    previous: np.ndarray | None
    axes: Axes | None = None  # only if they had been read
